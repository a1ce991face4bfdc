// The trajectory viewer: the entries, the chosen one, the findings and the changed files.
import { ApiError, call, lines, paced, poll } from "./api.js";
import { changedFiles } from "./changes.js";
import { fill, h, redraw } from "./dom.js";
import { digest, entryDetail, entryRow, joinTyping } from "./entries.js";
import { count, words } from "./format.js";
import { Rows } from "./rows.js";
import { card, empty, loading, matcher, searchBox } from "./widgets.js";

function findingList({ findings, gaps }, choose) {
  if (findings.length + gaps.length === 0) return empty("No findings", "The audit has no gaps.");
  const item = ({ kind, detail, index, count: times }) =>
    h(
      "button.finding",
      { onclick: () => choose(index) },
      h("span", h("b", words(kind)), h("small.muted", `entry ${index}`)),
      h("span", detail, times > 1 && ` (${count(times)} times)`),
    );
  return [findings.map(item), gaps.map((gap) => h("p.notice.warn", h("b", "Not seen: "), gap))];
}

export function trajectoryPane(context) {
  const { id, signal, problems } = context;
  const entries = new Map();
  let shown = [];
  let findings = [];
  let flagged = new Set();
  let chosen = context.query.entry ? Number(context.query.entry) : null;
  let from = 0;

  const tally = h("span.muted");
  const findingTally = h("span.muted");
  const detail = h("section.card", { "aria-label": "Entry" });
  const findingBox = h("div.scroller", loading());
  const placeholder = h("div", loading());
  const rows = new Rows("Entries", 34, signal, (entry) =>
    entryRow(entry, { isChosen: entry.index === chosen, isFlagged: flagged.has(entry.index) }),
  );
  const search = searchBox("Search commands and output", "", () => list());

  function list() {
    const matches = matcher(search.value);
    const textOf = (entry) =>
      [entry.kind, entry.step, entry.title, entry.blocks].join().toLowerCase();
    const isListed = ({ isFolded, index }) => !isFolded || index === chosen || flagged.has(index);
    shown = [...entries.values()].filter(
      (entry) => isListed(entry) && (!search.value || matches(textOf(entry))),
    );
    fill(tally, search.value && `${count(shown.length)} of `, count(entries.size));
    if (entries.size > 0) fill(placeholder, empty("No entry matches"));
    rows.show(shown, placeholder);
    showChosen();
  }

  function showChosen() {
    const entry = entries.get(chosen);
    const own = findings.filter((finding) => finding.index === chosen);
    redraw(detail, [entry?.index, entry?.isOpen, own], () =>
      entry ? entryDetail(entry, own) : empty("No entry is chosen"),
    );
  }

  function choose(index) {
    chosen = index;
    context.remember({ entry: String(index) });
    if (!shown.includes(entries.get(index))) search.value = "";
    list();
    rows.reveal(shown.indexOf(entries.get(index)));
  }

  rows.element.addEventListener("click", ({ target }) => {
    const row = target.closest("[data-index]");
    if (row) choose(Number(row.dataset.index));
  });
  rows.element.addEventListener("keydown", (event) => {
    const now = shown.indexOf(entries.get(chosen));
    const places = { ArrowUp: now - 1, ArrowDown: now + 1, Home: 0, End: shown.length - 1 };
    if (!Object.hasOwn(places, event.key)) return;
    event.preventDefault();
    if (shown[places[event.key]]) choose(shown[places[event.key]].index);
  });

  // The state is read first, so that the last load comes after the stop.
  async function loadEntries() {
    const wasLive = context.isLive();
    const isFirst = entries.size === 0;
    try {
      for await (const line of lines(["sandboxes", id, "trajectory"], {
        query: { from },
        signal,
      })) {
        if (line.event === "error") throw new ApiError(line.error);
        const isNew = !entries.has(line.index);
        entries.set(line.index, digest(line));
        joinTyping(entries.get(line.index - 1), entries.get(line.index));
        if (isNew && entries.size % 2000 === 0) list();
      }
    } finally {
      const all = [...entries.values()];
      from = all.find((entry) => entry.isOpen)?.index ?? (all.at(-1)?.index ?? -1) + 1;
      chosen ??= (all.find((entry) => entry.kind === "command") ?? all[0])?.index;
      list();
      files.showWritten(all.map((entry) => entry.written).filter(Boolean));
      if (isFirst) rows.reveal(shown.indexOf(entries.get(chosen)));
    }
    return wasLive;
  }

  async function loadFindings() {
    const wasLive = context.isLive();
    const audit = await call(["sandboxes", id, "audit"], { signal });
    findings = audit.findings;
    flagged = new Set(findings.map((finding) => finding.index));
    redraw(findingBox, audit, () => findingList(audit, choose));
    fill(findingTally, count(findings.length));
    list();
    return wasLive;
  }

  const files = changedFiles(context);
  list();
  // All that follows an entry with no result is read again.
  const reread = () => entries.size - from;
  poll(signal, paced(1500, reread), loadEntries, problems.reporter("trajectory", placeholder));
  poll(signal, 4000, loadFindings, problems.reporter("findings", findingBox));
  return h(
    "div.viewer",
    card("Entries", tally, h("div.filter", search), rows.element),
    detail,
    h("div.rail", card("Findings", findingTally, findingBox), files.element),
  );
}
