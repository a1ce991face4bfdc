// What the trajectory viewer shows of one entry.
import { h } from "./dom.js";
import { bytes, count, duration, fromBase64, moment, words } from "./format.js";
import { badge } from "./widgets.js";

const LONGEST_TEXT = 64 * 1024;
const LONGEST_TITLE = 400;
const COLOURS = /\x1b\[[0-9;]*m/g;
// These have a block of their own.
const SHOWN_APART = new Set(["command", "argv", "stdin", "stdout", "stderr", "dropped", "error"]);

function clip(text) {
  if (text.length <= LONGEST_TEXT) return text;
  const gap = `[${count(text.length - LONGEST_TEXT)} characters left out; "dsec log" has them]`;
  // Joining copies, whereas a slice would keep the whole text alive.
  return [text.slice(0, LONGEST_TEXT / 2), gap, text.slice(-LONGEST_TEXT / 2)].join("\n");
}

const decoded = (base64) => new TextDecoder().decode(fromBase64(base64));
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : JSON.stringify(word));
const programOf = (request) => request.command ?? request.argv?.map(quoted).join(" ");

function titleOf({ kind, request }) {
  if (kind === "input") return decoded(request.data_base64 ?? "").replaceAll("\r", "⏎");
  const process = request.process && `process ${request.process}`;
  const named =
    request.path ?? request.name ?? request.image ?? request.checkpoint ?? request.reason;
  return programOf(request) ?? named ?? process ?? "";
}

// [text, tone]. A platform's fault must not look like the agent's failure.
function verdictOf(result) {
  if (result === null) return ["no result", "plain"];
  if (result.error) {
    const isOurs = result.error.fault === "platform";
    return isOurs ? ["platform fault", "fault"] : [words(result.error.code), "warn"];
  }
  if (!result.outcome) return null;
  if (result.outcome !== "exited") return [words(result.outcome), "warn"];
  return [`exit ${result.exit_code}`, result.exit_code === 0 ? "good" : "warn"];
}

function restOf(fields) {
  const rest = Object.entries(fields).filter(([name]) => !SHOWN_APART.has(name));
  return rest.length > 0 && JSON.stringify(Object.fromEntries(rest), null, 2);
}

// An entry may have 32 MiB, so only its clipped texts are kept.
export function digest(entry) {
  const { index, step, kind, at, request } = entry;
  const result = entry.result ?? {};
  const output = (text) => text?.replace(COLOURS, "").replaceAll("\r\n", "\n");
  const isFile = kind.endsWith("_file") && result.content_base64;
  const blocks = Object.entries({
    Command: programOf(request),
    Input: kind === "input" ? decoded(request.data_base64 ?? "") : request.stdin,
    Error: result.error && `${result.error.code}: ${result.error.message}`,
    Output: output(result.stdout),
    "Standard error": output(result.stderr),
    Content: isFile && decoded(result.content_base64),
    "Left out of the verifier": result.dropped?.join("\n"),
  });
  const clipped = (texts) =>
    texts.filter(([, text]) => text).map(([name, text]) => [name, clip(text)]);
  return {
    index,
    step,
    kind,
    at,
    process: request.process,
    title: clip(titleOf(entry)),
    isOpen: entry.result === null,
    verdict: verdictOf(entry.result),
    wallMillis: result.wall_ms,
    cpuMillis: result.cpu_ms,
    size: result.size_bytes,
    isTruncated: result.truncated,
    written: kind.startsWith("write_") && entry.result && !result.error ? request.path : null,
    blocks: clipped(blocks),
    fields: clipped(Object.entries({ Request: restOf(request), Result: restOf(result) })),
  };
}

// Each key that is typed at a terminal is an entry. The last of a line stands for them all.
export function joinTyping(earlier, entry) {
  const isTyping = (one) => one?.kind === "input" && !one.step && !one.verdict;
  if (
    isTyping(earlier) &&
    isTyping(entry) &&
    earlier.process === entry.process &&
    !/[⏎\n]$/.test(earlier.title)
  ) {
    earlier.isFolded = true;
    entry.title = (earlier.title + entry.title).slice(0, LONGEST_TITLE);
  }
}

export function entryRow(entry, { isChosen, isFlagged }) {
  const isProgram = entry.kind === "command";
  return h(
    "div.row.entry",
    { "data-index": entry.index, "aria-current": isChosen && "true" },
    h("span.number.muted", entry.index),
    h(
      "span.mono",
      !isProgram && h("span.kind", words(entry.kind)),
      entry.title.slice(0, LONGEST_TITLE),
    ),
    h(
      "span",
      isFlagged && badge("finding", "bad"),
      entry.verdict && entry.verdict[1] !== "good" ? badge(...entry.verdict) : null,
      entry.wallMillis !== undefined && h("small.muted", duration(entry.wallMillis)),
    ),
  );
}

export function entryDetail(entry, findings) {
  const notes = [
    entry.step && `step ${entry.step}`,
    moment(entry.at),
    entry.wallMillis !== undefined &&
      `${duration(entry.wallMillis)}, ${duration(entry.cpuMillis)} of CPU`,
    entry.size !== undefined && bytes(entry.size),
  ];
  return [
    h(
      "header",
      h("h2", `${entry.index}. ${words(entry.kind)}`),
      entry.verdict && badge(...entry.verdict),
    ),
    h(
      "div.scroller.blocks",
      h("p.muted", notes.filter(Boolean).join(" · ")),
      findings.map((finding) =>
        h("p.notice.bad", h("b", words(finding.kind)), ": ", finding.detail),
      ),
      entry.isOpen && h("p.notice", "It is still running, or was cut off."),
      entry.isTruncated &&
        h("p.notice", "The output passed its limit, so its middle was not logged."),
      entry.blocks.map(([name, text]) => [h("h3", name), h("pre", text)]),
      entry.fields.map(([name, text]) =>
        h("details", { open: entry.blocks.length === 0 }, h("summary", name), h("pre", text)),
      ),
    ),
  ];
}
