// The list of sandboxes. It is fetched whole, so a search needs no request.
import { paced, pages, poll } from "./api.js";
import { fill, h } from "./dom.js";
import { age, count, moment, pairs, plural, words } from "./format.js";
import { addressOf, remember, sandboxAddress } from "./places.js";
import { Rows } from "./rows.js";
import { Problems, badge, empty, loading, matcher, searchBox, status } from "./widgets.js";

const MOST_SANDBOXES = 100_000;
const STATES = ["live", "running", "paused", "stopped", "lost", "all"];
const SANDBOX_ID = /^[0-9a-f]{24}$/;

// Only what the list shows or searches is kept.
function summaryOf(sandbox) {
  const { id, state, stop_reason, image, backend, project, job, key, node, created_at } = sandbox;
  const labels = pairs(sandbox.labels);
  const named = Object.entries({ state, image, backend, project, job, key, node });
  const fields = pairs(Object.fromEntries(named.filter(([, value]) => value)));
  const text = [id, stop_reason, ...fields, ...labels].join("\n").toLowerCase();
  return { id, state, stop_reason, image, job, key, node, created_at, labels, text };
}

function findingsCell(audit) {
  if (!audit) return h("span.muted", "…");
  if (audit.count > 0) return h("span", { title: audit.kinds }, badge(count(audit.count), "bad"));
  return h("span.muted", audit.hasGaps ? "gaps" : "none");
}

// `audits` is null unless the list is of one job.
function rowOf(sandbox, audits) {
  const reason = sandbox.stop_reason && h("span.muted", words(sandbox.stop_reason));
  return h(
    "a.row",
    { href: sandboxAddress(sandbox.id) },
    h("span.mono", sandbox.id),
    h("span", status(sandbox.state), reason),
    audits ? findingsCell(audits.get(sandbox.id)) : h("span", { title: sandbox.job }, sandbox.job),
    h("span", { title: sandbox.key }, sandbox.key),
    h("span", { title: sandbox.image }, sandbox.image),
    h(
      "span",
      { title: sandbox.labels.join("\n") },
      sandbox.labels.slice(0, 6).map((one) => badge(one)),
    ),
    h("span.muted", sandbox.node),
    h("span.number.muted", { title: moment(sandbox.created_at) }, age(sandbox.created_at)),
  );
}

function stateTabs(query, chosen) {
  const tabs = STATES.map((state) => {
    const onclick = () => (location.hash = addressOf(["sandboxes"], { ...query, state }));
    return h("button", { "aria-pressed": String(state === chosen), onclick }, state);
  });
  return h("div.segments", tabs);
}

export function sandboxList({ query, signal }) {
  const state = STATES.includes(query.state) ? query.state : "live";
  const headers = query.project ? { "Dsec-Project": query.project } : {};
  const audits = query.job ? new Map() : null;
  const problems = new Problems();
  const tally = h("span.muted.tally", { role: "status" });
  const flaggedButton = h("button.badge.bad", { hidden: true, onclick: () => find("finding=") });
  const placeholder = h("div", loading());
  const rows = new Rows("Sandboxes", 38, signal, (sandbox) => rowOf(sandbox, audits));
  let all = null;
  let isWhole = false;

  function show() {
    const matches = matcher(query.q ?? "");
    const textOf = (sandbox) => sandbox.text + (audits?.get(sandbox.id)?.text ?? "");
    const found = (all ?? []).filter((sandbox) => matches(textOf(sandbox)));
    if (all) {
      const total = plural(all.length, "sandbox", "sandboxes");
      fill(tally, query.q ? `${count(found.length)} of ${total}` : total, !isWhole && " so far");
      fill(placeholder, nothingFound());
      const flagged = all.filter((sandbox) => audits?.get(sandbox.id)?.count > 0).length;
      fill(flaggedButton, `${count(flagged)} with findings`).hidden = flagged === 0;
    }
    rows.show(found, placeholder);
  }

  function find(text) {
    query.q = search.value = text;
    remember(["sandboxes"], query);
    rows.element.scrollTop = 0;
    show();
  }

  function nothingFound() {
    const search = query.q?.trim() ?? "";
    if (SANDBOX_ID.test(search)) {
      return empty("Not in this list", h("a", { href: sandboxAddress(search) }, `Open ${search}`));
    }
    if (all.length > 0) return empty("No sandbox matches", "Every word of the search must occur.");
    const title = state === "all" ? "No sandboxes" : `No ${state} sandboxes`;
    const canStart = !query.job && ["live", "running", "all"].includes(state);
    return empty(title, canStart && ["Start one with ", h("code", "dsec create base")]);
  }

  async function loadSandboxes() {
    const filter = { job: query.job, state: state !== "live" && state, limit: 1000 };
    const loaded = [];
    const unreachable = new Set();
    const publish = () => {
      all = loaded
        .toReversed()
        .sort((a, b) => (a.created_at < b.created_at) - (a.created_at > b.created_at));
      show();
    };
    let isCut = false;
    for await (const page of pages(["sandboxes"], { query: filter, headers, signal })) {
      loaded.push(...page.sandboxes.map(summaryOf));
      for (const node of page.unreachable_nodes ?? []) unreachable.add(node);
      isCut = loaded.length >= MOST_SANDBOXES && Boolean(page.next_cursor);
      if (isCut) break;
      if (!isWhole && page.next_cursor) publish();
    }
    isWhole = true;
    publish();
    problems.setUnreachable([...unreachable]);
    const warning = `Only the oldest ${count(loaded.length)} are listed. Choose a job or a state.`;
    problems.set("length", isCut ? warning : null);
  }

  async function loadAudits() {
    const options = { query: { limit: 1000 }, headers, signal };
    for await (const page of pages(["jobs", query.job, "audit"], options)) {
      for (const { sandbox, findings, gaps } of page.audits) {
        const kinds = [...new Set(findings.map((finding) => finding.kind))];
        const text = kinds.map((kind) => `\nfinding=${kind}`).join("");
        const hasGaps = gaps.length > 0;
        audits.set(sandbox, { count: findings.length, kinds: kinds.join("\n"), text, hasGaps });
      }
      show();
    }
  }

  const search = searchBox("Search ids, jobs, keys, images and labels", query.q, () =>
    find(search.value),
  );
  show();
  const listed = () => all?.length ?? 0;
  poll(signal, paced(3000, listed), loadSandboxes, problems.reporter("sandboxes", placeholder));
  if (audits) poll(signal, paced(15_000, listed), loadAudits, problems.reporter("findings"));

  const title = query.job
    ? h("h1", h("a.muted", { href: "#/sandboxes" }, "Sandboxes"), h("span.slash", "/"), query.job)
    : h("h1", "Sandboxes");
  const names = ["Sandbox", "State", audits ? "Findings" : "Job", "Key", "Image", "Labels", "Node"];
  const headings = h(
    "div.row.head",
    names.map((name) => h("span", name)),
    h("span.number", "Age"),
  );
  return h(
    "main.page.fixed",
    problems.element,
    h("div.heading", title, query.project && badge(query.project), flaggedButton, tally),
    h("div.toolbar", search, stateTabs(query, state)),
    h("section.card.list", headings, rows.element),
  );
}
