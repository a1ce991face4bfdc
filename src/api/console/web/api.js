// Calls /v1 with the key. The key is never a cookie, so the browser adds it to no other request.

const ROOT = new URL("../v1/", import.meta.url);
const STORED = "dsec-key";
const PATIENCE_MS = 90_000;

let key = withStorage((storage) => storage.getItem(STORED));
let onRefused = () => {};

// A browser may forbid storage. The key then lasts until the page is reloaded.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const currentKey = () => key;
export const whenKeyIsRefused = (handle) => (onRefused = handle);

export function setKey(text) {
  key = text;
  withStorage((storage) => (text ? storage.setItem(STORED, text) : storage.removeItem(STORED)));
}

// `code` is the server's, or "unreachable".
export class ApiError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

const unreachable = () =>
  new ApiError({ code: "unreachable", message: "the server does not answer" });

// `path` is a list of segments. `body` is bytes, or goes as JSON.
async function send(path, options) {
  const { method, query = {}, headers, body, signal, keepalive, key: sent = key } = options;
  if (path.some((part) => part === "." || part === "..")) {
    throw new ApiError({ code: "not_found", message: 'a browser cannot ask for "." or ".."' });
  }
  const url = new URL(path.map(encodeURIComponent).join("/"), ROOT);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await fetch(url, {
    method,
    headers: { Authorization: `Bearer ${sent}`, ...headers },
    body: body instanceof Uint8Array ? body : JSON.stringify(body),
    cache: "no-store",
    redirect: "error",
    signal,
    keepalive,
  }).catch(() => Promise.reject(unreachable()));
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  const error = new ApiError(
    answer?.error?.code
      ? answer.error
      : { code: "unreachable", message: `something before the server answered ${response.status}` },
  );
  if (error.code === "unauthenticated" && sent === key) onRefused(error);
  throw error;
}

export async function call(path, options = {}) {
  const signals = [AbortSignal.timeout(PATIENCE_MS), options.signal].filter(Boolean);
  const response = await send(path, { ...options, signal: AbortSignal.any(signals) });
  return response.status === 204
    ? null
    : response.json().catch(() => Promise.reject(unreachable()));
}

export async function* pages(path, options) {
  let cursor = null;
  do {
    const page = await call(path, { ...options, query: { ...options.query, cursor } });
    yield page;
    cursor = page.next_cursor;
  } while (cursor);
}

// The values of a JSON Lines answer, as they arrive.
export async function* lines(path, options) {
  const response = await send(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let begun = ""; ;) {
      const { value, done } = await reader.read().catch(() => Promise.reject(unreachable()));
      if (done) return;
      const parts = value.split("\n");
      parts[0] = begun + parts[0];
      begun = parts.pop();
      for (const line of parts) yield JSON.parse(line);
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

export const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

// For poll(): it keeps a list that is fetched again and again to 500 items a second.
export const paced = (leastMillis, countItems) => () => Math.max(leastMillis, 2 * countItems());

// Runs `load` until it gives false or `signal` ends it, and tells `report` of each error, or null.
// It rests for four times as long as a load took, and while the tab is hidden, so that an open
// console never keeps a busy server busy. `pace` is the least rest in milliseconds, or gives it.
export async function poll(signal, pace, load, report) {
  while (!signal.aborted) {
    const began = performance.now();
    try {
      const goesOn = (await load()) !== false;
      if (!signal.aborted) report(null);
      if (!goesOn) return;
    } catch (error) {
      if (!signal.aborted) report(error);
      if (["forbidden", "not_found", "log_damaged"].includes(error.code)) return;
    }
    const least = typeof pace === "function" ? pace() : pace;
    await sleep(Math.min(Math.max(least, 4 * (performance.now() - began)), 60_000));
    while (document.hidden && !signal.aborted) await sleep(250);
  }
}
