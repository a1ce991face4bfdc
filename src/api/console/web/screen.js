// xterm.js 3, and all that reaches past its public interface. It draws on a canvas, so output never
// becomes part of the document.
import { sleep } from "./api.js";
import { fill } from "./dom.js";

const OPTIONS = {
  fontSize: 14,
  lineHeight: 1.1,
  scrollback: 5000,
  theme: {
    background: "#0d1017",
    foreground: "#d8dee9",
    cursor: "#91a7ff",
    red: "#ff8787",
    green: "#69db7c",
    yellow: "#ffd43b",
    blue: "#74a7fc",
    magenta: "#da9bf5",
    cyan: "#66d9e8",
  },
};
const SCROLLBAR_WIDTH = 16;
const MOST_QUEUED_WRITES = 8;
// The last letters of the sequences that do something a given number of times.
const REPEATING = "@ILMPSTXZb";

// It would obey "insert two billion lines", and draws nothing more after an error in its parser.
function guard(screen) {
  const input = screen._core._inputHandler;
  for (const letter of REPEATING) {
    const handle = input._parser._csiHandlers[letter.charCodeAt(0)];
    input._parser.setCsiHandler(letter, (numbers, prefix) => {
      const most = Math.max(screen.rows, screen.cols);
      handle(numbers.with(0, Math.min(numbers[0], most)), prefix);
    });
  }
  const parse = input.parse.bind(input);
  input.parse = (text) => {
    try {
      parse(text);
    } catch (error) {
      console.warn("xterm.js could not draw some output", error);
    }
  };
}

export async function openScreen(parent) {
  const { Terminal } = await import("./xterm.js");
  if (!Terminal) throw new Error('this dsec was built without xterm.js; use "dsec shell"');
  const screen = new Terminal({ ...OPTIONS, fontFamily: getComputedStyle(parent).fontFamily });
  screen.open(fill(parent));
  guard(screen);
  return screen;
}

export function fit(screen, parent) {
  const { actualCellWidth, actualCellHeight } = screen._core.renderer.dimensions;
  const cols = Math.floor((parent.clientWidth - SCROLLBAR_WIDTH) / actualCellWidth);
  const rows = Math.floor(parent.clientHeight / actualCellHeight);
  if (cols > 0 && rows > 0 && Number.isFinite(cols * rows)) screen.resize(cols, rows);
}

// While this waits the process does too, so a flood of output cannot fill the browser's memory.
export async function write(screen, text) {
  screen.write(text);
  while (screen._core.writeBuffer.length > MOST_QUEUED_WRITES) await sleep(10);
}
