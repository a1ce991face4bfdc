// The terminal's tab. xterm.js draws on a canvas, so output never reaches the document.
import { sleep } from "./api.js";
import { fill, h, onResize } from "./dom.js";
import { Shell } from "./shell.js";
import { card, empty, sentence } from "./widgets.js";

const THEME = {
  background: "#0d1017",
  foreground: "#d8dee9",
  cursor: "#91a7ff",
  red: "#ff8787",
  green: "#69db7c",
  yellow: "#ffd43b",
  blue: "#74a7fc",
  magenta: "#da9bf5",
  cyan: "#66d9e8",
};
const SCROLLBAR_WIDTH = 16;
const MOST_QUEUED_WRITES = 8;

async function openScreen(parent) {
  const { Terminal } = await import("./xterm.js");
  if (!Terminal) throw new Error('this dsec was built without xterm.js; use "dsec shell"');
  const fontFamily = getComputedStyle(parent).fontFamily;
  const screen = new Terminal({
    fontFamily,
    fontSize: 13,
    lineHeight: 1.15,
    scrollback: 5000,
    theme: THEME,
  });
  screen.open(fill(parent));
  return screen;
}

// xterm.js 3 has no public way to ask for a cell's size, or for how far behind it is.
function fit(screen, parent) {
  const { actualCellWidth, actualCellHeight } = screen._core.renderer.dimensions;
  const cols = Math.floor((parent.clientWidth - SCROLLBAR_WIDTH) / actualCellWidth);
  const rows = Math.floor(parent.clientHeight / actualCellHeight);
  if (cols > 0 && rows > 0 && Number.isFinite(cols * rows)) screen.resize(cols, rows);
}

// While this waits the process does too, so a flood of output cannot fill the browser's memory.
async function write(screen, text) {
  screen.write(text);
  while (screen._core.writeBuffer.length > MOST_QUEUED_WRITES) await sleep(10);
}

export function terminalPane({ id, signal, isLive }) {
  const state = h("span.muted", { role: "status" });
  const button = h("button.button.primary", { onclick: () => (shell ? end() : run()) });
  const glass = h("div.glass.mono");
  const frame = h("div.screen", { hidden: true }, glass);
  const intro = isLive()
    ? empty(
        "No shell is open",
        "A shell resumes a paused sandbox. What you type goes into its trajectory, and the audit counts what you change as the agent's doing.",
      )
    : empty("This sandbox has stopped", "Only a live one can have a shell.");
  let shell = null;
  let screen = null;

  function say(text, isBusy = false) {
    fill(state, text);
    fill(button, shell ? "End the shell" : "Open a shell");
    button.disabled = isBusy || !(shell || isLive());
  }

  const complain = (error) => shell && say(sentence(error.message));
  const end = () => shell?.kill().catch(complain);

  async function prepare() {
    intro.hidden = true;
    frame.hidden = false;
    if (!screen) {
      screen = await openScreen(glass);
      screen.on("data", (text) => shell?.type(text).catch(complain));
      screen.on("resize", ({ rows, cols }) => shell?.resize({ rows, cols }).catch(complain));
    }
    fit(screen, glass);
  }

  async function run() {
    say("Starting…", true);
    let outcome;
    try {
      await prepare();
      shell = await Shell.start(id, { rows: screen.rows, cols: screen.cols });
      if (signal.aborted) end();
      say("Connected");
      screen.write("\x1bc");
      screen.focus();
      const onBreak = (isBroken) => say(isBroken ? "Reconnecting…" : "Connected");
      const code = await shell.follow((text) => write(screen, text), onBreak);
      outcome = code === null ? "The shell was ended." : `The shell ended with code ${code}.`;
    } catch (error) {
      outcome = sentence(error.message);
      frame.hidden = !shell;
      intro.hidden = Boolean(shell);
    }
    shell = null;
    say(outcome);
  }

  onResize(glass, signal, () => screen && fit(screen, glass));
  addEventListener("pagehide", end, { signal });
  signal.addEventListener("abort", () => {
    end();
    screen?.dispose();
  });
  say("");
  const pane = card("Terminal", [state, button], intro, frame);
  pane.classList.add("console");
  return pane;
}
