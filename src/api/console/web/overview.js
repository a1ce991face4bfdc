// The first page: totals, a node's charts, the jobs and the nodes.
import { call, poll } from "./api.js";
import { Chart } from "./chart.js";
import { fill, h, redraw } from "./dom.js";
import { amount, bytes, count, duration, pairs, percent, plural } from "./format.js";
import { addressOf, jobAddress, remember } from "./places.js";
import { Problems, badge, card, empty, loading, meter, status, table } from "./widgets.js";

const MOST_JOBS = 200;
const SHOWN = ["project", "job", "live_sandboxes", "creates", "commands", "fncalls", "cpu_s"];

const field = (name) => (sample) => sample[name];
const rate = (name) => (sample, seconds) => sample[name] / seconds;
const latencies = (title, call) => ({
  title,
  format: duration,
  series: [
    { name: "p50", tone: "first", of: field(`${call}_p50_ms`) },
    { name: "p99", tone: "second", of: field(`${call}_p99_ms`) },
  ],
});

const CHARTS = [
  {
    title: "Rate per second",
    format: amount,
    series: [
      { name: "Commands", tone: "first", of: rate("commands") },
      { name: "Creates", tone: "second", of: rate("creates") },
      { name: "Platform faults", tone: "fault", of: rate("platform_faults") },
    ],
  },
  latencies("Command latency", "command"),
  latencies("Create latency", "create"),
  {
    title: "Memory",
    format: bytes,
    base: 1024,
    series: [
      { name: "Used by sandboxes", tone: "first", of: field("memory_used_bytes") },
      { name: "Total", tone: "bound", of: field("memory_total_bytes") },
    ],
  },
];

function tiles(total, project) {
  const tile = (name, value, note) => h("div.tile", h("small", name), h("b", value), note);
  const quota = project.max_sandboxes > 0 && h("span.muted", `of ${count(project.max_sandboxes)}`);
  return [
    tile("Live sandboxes", count(total.live_sandboxes), quota),
    tile("Creates today", count(total.creates)),
    tile("Commands today", count(total.commands)),
    tile("FnCalls today", count(total.fncalls)),
    tile("CPU time today", duration(total.cpu_s * 1000)),
  ];
}

function jobTable(jobs) {
  if (jobs.length === 0) {
    return empty(
      "No jobs today",
      "Start a sandbox with ",
      h("code", "dsec create base --job NAME"),
    );
  }
  const busiest = jobs.toSorted(
    (a, b) => b.live_sandboxes - a.live_sandboxes || b.creates - a.creates,
  );
  const rows = busiest
    .slice(0, MOST_JOBS)
    .map((use) => [
      use.job === null ? h("span.muted", "No job") : h("a", { href: jobAddress(use) }, use.job),
      use.project,
      count(use.live_sandboxes),
      count(use.creates),
      count(use.commands),
      duration(use.cpu_s * 1000),
    ]);
  return [
    table(["Job", "Project", "Live#", "Creates#", "Commands#", "CPU time#"], rows),
    jobs.length > MOST_JOBS &&
      h("p.footnote", `The busiest ${MOST_JOBS} of ${count(jobs.length)}.`),
  ];
}

function nodeTable(nodes) {
  const rows = nodes.map((node) => [
    h(
      "a",
      { href: nodeAddress(node), title: [node.url, ...pairs(node.labels)].join("\n") },
      node.name,
    ),
    [status(node.state), node.scheduling !== "open" && badge(node.scheduling, "warn")],
    node.use === null ? percent(null) : [meter(node.use), percent(node.use)],
    count(node.sandboxes),
    count(node.queued_creates),
    node.version,
  ]);
  return table(["Node", "State", "Use", "Sandboxes#", "Queued#", "Version#"], rows);
}

const nodeAddress = (node) => addressOf(["sandboxes"], { q: `node=${node.name}` });

function chartSection(chosen, signal, problems) {
  const picker = h("select", { "aria-label": "Node", onchange: () => follow(picker.value) });
  const grid = h("div.charts");
  let following = null;
  let names = [];
  signal.addEventListener("abort", () => following?.abort());

  function offer(nodes = names) {
    names = nodes;
    const all = [...new Set([...names, chosen])].filter(Boolean);
    redraw(picker, all, () => all.map((name) => h("option", { value: name }, name)));
    picker.value = chosen;
  }

  function follow(node) {
    chosen = node;
    remember([], { node });
    following?.abort();
    following = new AbortController();
    const { signal } = following;
    const charts = CHARTS.map((spec) => new Chart(spec, signal));
    fill(
      grid,
      charts.map((chart) => chart.element),
    );
    const load = async () => {
      const activity = await call(["activity"], {
        headers: node ? { "Dsec-Node": node } : {},
        signal,
      });
      for (const chart of charts) chart.show(activity.samples, activity.interval_s);
      chosen = activity.node;
      offer();
    };
    const report = problems.reporter("activity");
    poll(signal, 2000, load, (error) => {
      report(error);
      if (error) charts.forEach((chart) => chart.fail());
    });
  }

  follow(chosen);
  return { offer, element: [h("div.heading", h("h2", "Activity"), picker), grid] };
}

export function overview({ query, project, signal }) {
  const problems = new Problems();
  const totals = h("div.tiles");
  const jobs = h("div.scroller", loading());
  const loadJobs = async () => {
    const use = await call(["projects", project.name, "usage"], { query: { days: 1 }, signal });
    const shown = [use.total, ...use.jobs].map((each) => SHOWN.map((name) => each[name]));
    redraw(totals, shown[0], () => tiles(use.total, project));
    redraw(jobs, shown, () => jobTable(use.jobs));
    problems.setUnreachable(use.unreachable_nodes);
  };
  poll(signal, 3000, loadJobs, problems.reporter("jobs", jobs));
  const jobCard = card("Jobs", h("span.muted", "Today, by UTC"), jobs);

  if (project.name !== "root") {
    const note = h("p.footnote", "Nodes and their charts are shown to keys of the project root.");
    return h("main.page", problems.element, totals, jobCard, note);
  }

  const charts = chartSection(query.node, signal, problems);
  const nodes = h("div.scroller", loading());
  const summary = h("span.muted");
  const loadNodes = async () => {
    const answer = await call(["nodes"], { signal });
    const ready = answer.nodes.filter((node) => node.state === "ready");
    redraw(nodes, answer.nodes, () => nodeTable(answer.nodes));
    fill(summary, `${count(ready.length)} of ${plural(answer.nodes.length, "node")} ready`);
    charts.offer(answer.nodes.filter((node) => node.state !== "lost").map((node) => node.name));
  };
  poll(signal, 3000, loadNodes, problems.reporter("nodes", nodes));
  const tables = h("div.halves", jobCard, card("Nodes", summary, nodes));
  return h("main.page", problems.element, totals, charts.element, tables);
}
