// One sandbox: its trajectory, a terminal, and its description.
import { call, poll } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { bytes, moment, pairs, words } from "./format.js";
import { jobAddress, remember, sandboxAddress } from "./places.js";
import { terminalPane } from "./terminal.js";
import { trajectoryPane } from "./trajectory.js";
import { Problems, badge, empty, loading, sentence, status } from "./widgets.js";

const isLive = (sandbox) => !["stopped", "lost"].includes(sandbox.state);

// A sandbox of a lost node has only its id, state and node.
function factsOf(sandbox) {
  const link = (id) => id && h("a.mono", { href: sandboxAddress(id) }, id);
  const facts = {
    Job: sandbox.job && h("a", { href: jobAddress(sandbox) }, sandbox.job),
    Key: sandbox.key,
    Image: sandbox.image,
    Backend: sandbox.backend,
    Limits:
      sandbox.memory_limit_mb &&
      `${sandbox.cpu_cores_limit} CPU, ${bytes(sandbox.memory_limit_mb * 2 ** 20)}`,
    Node: sandbox.node,
    Created: sandbox.created_at && moment(sandbox.created_at),
    "Forked from": link(sandbox.forked_from),
    "Moved from": link(sandbox.recovery?.from_id),
  };
  return Object.entries(facts).map(
    ([name, value]) => value && h("div", h("dt", name), h("dd", value)),
  );
}

function titleOf(sandbox) {
  return [
    h(
      "h1",
      h("a.muted", { href: "#/sandboxes" }, "Sandboxes"),
      h("span.slash", "/"),
      h("span.mono", sandbox.id),
    ),
    status(sandbox.state),
    sandbox.stop_reason && h("span.muted", words(sandbox.stop_reason)),
    h(
      "span.labels",
      pairs(sandbox.labels ?? {}).map((label) => badge(label)),
    ),
  ];
}

// All panes stay in the document, so that a shell outlasts a look at another tab.
function tabsOf(panes, first, onChoice) {
  const choose = (chosen) => {
    Object.entries(panes).forEach(([name, pane], index) => {
      pane.hidden = name !== chosen;
      tabs[index].setAttribute("aria-selected", name === chosen);
    });
    onChoice(chosen);
  };
  const tabs = Object.keys(panes).map((name) =>
    h("button", { role: "tab", onclick: () => choose(name) }, name),
  );
  choose(Object.hasOwn(panes, first) ? first : Object.keys(panes)[0]);
  return [h("div.tabs", { role: "tablist" }, tabs), Object.values(panes)];
}

export function sandboxView({ path, query, signal }) {
  const id = path[1];
  const problems = new Problems();
  const title = h("div.heading");
  const facts = h("dl.facts");
  const description = h("pre");
  const body = h("div.body", loading());
  let sandbox = null;

  function open() {
    const context = {
      id,
      signal,
      problems,
      query,
      isLive: () => isLive(sandbox),
      remember: (change) => remember(path, Object.assign(query, change)),
    };
    const panes = {
      trajectory: trajectoryPane(context),
      terminal: terminalPane(context),
      description: h("section.card.description", description),
    };
    fill(
      body,
      tabsOf(panes, query.tab, (tab) => context.remember({ tab: tab !== "trajectory" && tab })),
    );
  }

  async function load() {
    const isFirst = sandbox === null;
    sandbox = await call(["sandboxes", id], { signal });
    redraw(title, sandbox, () => titleOf(sandbox));
    redraw(facts, sandbox, () => factsOf(sandbox));
    redraw(description, sandbox, () => JSON.stringify(sandbox, null, 2));
    if (isFirst) open();
    return isLive(sandbox);
  }

  const report = problems.reporter("sandbox", body);
  poll(signal, 2000, load, (error) => {
    if (error?.code === "not_found") fill(body, empty("No such sandbox", sentence(error.message)));
    else report(error);
  });
  return h("main.page.fixed", problems.element, title, facts, body);
}
