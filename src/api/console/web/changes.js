// The card of a sandbox's changed files.
import { call, paced, poll } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes, count } from "./format.js";
import { Rows } from "./rows.js";
import { card, empty, loading, matcher, searchBox, sentence } from "./widgets.js";

const MARKS = new Map([
  ["added", ["A", "good"]],
  ["modified", ["M", "warn"]],
  ["deleted", ["D", "bad"]],
  ["uploaded", ["U", "plain"]],
]);
const GONE = "Its files went when it stopped.";

function changeRow({ path, change, type, size_bytes }) {
  const [mark, tone] = MARKS.get(change) ?? ["?", "plain"];
  const name = path.replaceAll("\n", "␊") + (type === "folder" ? "/" : "");
  return h(
    "div.row.change",
    { title: `${change}: ${path}` },
    h(`b.mark.${tone}`, mark),
    h("span.mono.path", h("bdi", { dir: "ltr" }, name)),
    h("small.muted", type === "link" ? "link" : size_bytes != null && bytes(size_bytes)),
  );
}

export function changedFiles({ id, signal, isLive }) {
  const tally = h("span.muted");
  const note = h("p.footnote");
  const rows = new Rows("Paths", 28, signal, changeRow);
  const search = searchBox("Search paths", "", show);
  let listing = null;
  let obstacle = null;
  let uploads = [];

  function show() {
    const all = obstacle ? uploads : (listing?.changes ?? []);
    const matches = matcher(search.value);
    const found = all.filter((change) => matches(change.path.toLowerCase()));
    const none = all.length > 0 ? "No path matches" : obstacle ? "No uploads" : "No changes";
    rows.show(found, listing || obstacle ? empty(none) : loading());
    fill(tally, listing && !obstacle && count(all.length) + (listing.truncated ? "+" : ""));
    const isCut = listing?.truncated && "There are more changes than can be listed.";
    fill(note, obstacle ? `${obstacle} These are the uploads in its log.` : isCut);
  }

  async function load() {
    if (!isLive()) return false;
    listing = await call(["sandboxes", id, "changes"], { query: { limit: 10_000 }, signal });
    return true;
  }

  show();
  const listed = () => listing?.changes.length ?? 0;
  poll(signal, paced(4000, listed), load, (error) => {
    obstacle = isLive() ? error && sentence(error.message) : GONE;
    show();
  });
  return {
    element: card("Changed files", tally, h("div.filter", search), rows.element, note),
    showWritten(paths) {
      uploads = [...new Set(paths)].map((path) => ({ path, change: "uploaded" }));
      if (obstacle) show();
    },
  };
}
