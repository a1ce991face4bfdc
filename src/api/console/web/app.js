// Signs in, and shows the view that the address names.
import { call, currentKey, setKey, whenKeyIsRefused } from "./api.js";
import { fill, h } from "./dom.js";
import { overview } from "./overview.js";
import { currentPlace, remember } from "./places.js";
import { sandboxView } from "./sandbox.js";
import { sandboxList } from "./sandboxes.js";
import { badge, empty, sentence } from "./widgets.js";

// Others cannot go in a header.
const POSSIBLE_KEY = /^[!-~]{1,512}$/;

let view = new AbortController();
let project = null;

// Ends the loads of the view before.
function leave() {
  view.abort();
  view = new AbortController();
  return view.signal;
}

const brand = () => [h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 }), "dsec"];

function signOut(problem) {
  leave();
  setKey(null);
  project = null;
  const input = h("input", { id: "key", type: "password", autocomplete: "off", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(input.value);
  };
  const form = h(
    "form.card",
    { onsubmit },
    h("h1.brand", brand()),
    h("label", { for: "key" }, "API key"),
    input,
    problem && h("p.notice.bad", { role: "alert" }, problem),
    h("button.button.primary", "Sign in"),
    h(
      "p.muted",
      h("code", "dsec env"),
      " prints the server's key. This tab keeps it until it closes.",
    ),
  );
  document.title = "Sign in · dsec";
  fill(document.body, h("main.gate", form));
  input.focus();
}

function signIn(text) {
  if (!POSSIBLE_KEY.test(text.trim())) {
    signOut("That is not a key: a key is one word, in ASCII.");
    return;
  }
  leave();
  setKey(text.trim());
  project = null;
  show();
}

function topBar(section) {
  const link = (href, name, isCurrent) =>
    h("a", { href, "aria-current": isCurrent && "page" }, name);
  return h(
    "header.top",
    h("a.brand", { href: "#/" }, brand()),
    h(
      "nav",
      link("#/", "Overview", !section),
      link("#/sandboxes", "Sandboxes", section === "sandboxes"),
    ),
    h("span.muted.project", "Project ", badge(project.name)),
    h("button.button", { onclick: () => signOut() }, "Sign out"),
  );
}

function viewAt(path) {
  if (path.length === 0) return ["Overview", overview];
  if (path[0] === "sandboxes" && path.length === 1) return ["Sandboxes", sandboxList];
  if (path[0] === "sandboxes" && path.length === 2) return [path[1], sandboxView];
  return ["Not found", () => h("main.page", empty("No such page"))];
}

function showFailure(error) {
  const actions = h(
    "p",
    h("button.button.primary", { onclick: show }, "Try again"),
    h("button.button", { onclick: () => signOut() }, "Sign out"),
  );
  const notice = h("p.notice.bad", { role: "alert" }, sentence(error.message));
  fill(document.body, h("main.gate", h("div.card", h("h1.brand", brand()), notice, actions)));
}

async function show() {
  const { path, query } = currentPlace();
  if (query.key !== undefined) {
    remember(path, { ...query, key: null });
    return signIn(query.key);
  }
  if (!currentKey()) return signOut();
  const signal = leave();
  try {
    // A key sees its own project, and those below it, whose names are longer.
    const rank = ({ name }) => (name === "root" ? 0 : name.length);
    project ??= (await call(["projects"], { signal })).projects.sort(
      (a, b) => rank(a) - rank(b),
    )[0];
  } catch (error) {
    return signal.aborted || showFailure(error);
  }
  const [title, draw] = viewAt(path);
  document.title = `${title} · dsec`;
  fill(document.body, topBar(path[0]), draw({ path, query, project, signal }));
}

whenKeyIsRefused(() => signOut("The server refused this key. It is wrong, expired or revoked."));
addEventListener("hashchange", show);
show();
