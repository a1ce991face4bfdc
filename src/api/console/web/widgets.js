// The small parts that views share.
import { fill, h, redraw } from "./dom.js";
import { words } from "./format.js";

const TONES = new Map([
  ["running", "good"],
  ["ready", "good"],
  ["paused", "warn"],
  ["cordoned", "warn"],
  ["draining", "warn"],
  ["no_lease", "warn"],
  ["unreachable", "bad"],
  ["lost", "bad"],
]);

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const status = (state) => h(`span.status.${TONES.get(state) ?? "plain"}`, words(state));
export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));
export const loading = () => h("div.empty", h("p", "Loading…"));
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

export const card = (title, extra, ...body) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), extra), body);

export function meter(share) {
  const bar = h(share > 0.9 ? "span.bad" : "span");
  bar.style.width = `${Math.min(share, 1) * 100}%`;
  return h("span.meter", bar);
}

// A heading that ends in "#" is of numbers.
export function table(headings, rows) {
  const kinds = headings.map((heading) => (heading.endsWith("#") ? ".number" : ""));
  const line = (tag, cells) =>
    h(
      "tr",
      cells.map((cell, index) => h(tag + kinds[index], cell)),
    );
  const names = headings.map((heading) => heading.replace("#", ""));
  return h(
    "table",
    h("thead", line("th", names)),
    h(
      "tbody",
      rows.map((row) => line("td", row)),
    ),
  );
}

export function searchBox(label, value, oninput) {
  const attributes = { type: "search", placeholder: label, "aria-label": label, maxlength: 500 };
  return h("input", { ...attributes, value, spellcheck: "false", oninput });
}

// Gives a test of a lower-case text: whether it has every word of the search.
export function matcher(search) {
  const wanted = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => wanted.every((word) => text.includes(word));
}

// One banner for all that a view keeps loading.
export class Problems {
  element = h("div.problems", { role: "alert" });
  #texts = new Map();

  // A null text takes the last one from that source away.
  set(source, text) {
    this.#texts.set(source, text);
    const texts = [...new Set(this.#texts.values())].filter(Boolean);
    redraw(this.element, texts, () => texts.map((each) => h("p.notice.bad", each)));
  }

  // For poll(). `waiting` says "Loading…" until its first load.
  reporter(source, waiting) {
    let hasLoaded = false;
    return (error) => {
      hasLoaded ||= !error;
      const stale = hasLoaded ? " What is shown may be out of date." : "";
      this.set(source, error && sentence(error.message) + stale);
      if (!hasLoaded && waiting) fill(waiting, empty("Not loaded"));
    };
  }

  setUnreachable(nodes = []) {
    const text = `Left out, since they do not answer: the nodes ${nodes.join(", ")}.`;
    this.set("unreachable nodes", nodes.length > 0 ? text : null);
  }
}
