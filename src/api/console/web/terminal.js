// The terminal's tab, which joins a screen to a shell.
import { fill, h, onResize } from "./dom.js";
import { fit, openScreen, write } from "./screen.js";
import { Shell } from "./shell.js";
import { card, empty, sentence } from "./widgets.js";

const WARNING =
  "A shell resumes a paused sandbox. What you type goes into its trajectory, " +
  "and the audit counts what you change as the agent's doing.";

export function terminalPane({ id, signal, isLive }) {
  const state = h("span.muted", { role: "status" });
  const button = h("button.button.primary", { onclick: () => (shell ? end() : run()) });
  const glass = h("div.glass.mono");
  const frame = h("div.screen", { hidden: true }, glass);
  const intro = isLive()
    ? empty("No shell is open", WARNING)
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
      if (signal.aborted) return screen.dispose();
      shell = await Shell.start(id, { rows: screen.rows, cols: screen.cols });
      if (signal.aborted) return end();
      say("Connected");
      screen.write("\x1bc");
      screen.focus();
      const onBreak = (isBroken) => say(isBroken ? "Reconnecting…" : "Connected");
      const code = await shell.follow(signal, (text) => write(screen, text), onBreak);
      outcome = code === null ? "The shell was ended." : `The shell ended with code ${code}.`;
    } catch (error) {
      shell?.kill().catch(() => {}); // Nothing could reach it again.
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
