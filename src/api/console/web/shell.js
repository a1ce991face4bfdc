// An interactive shell in a sandbox, as a background process with a terminal.
import { ApiError, call, currentKey, lines, sleep } from "./api.js";
import { fromBase64 } from "./format.js";

const COMMAND = "if command -v bash >/dev/null; then exec bash -i; else exec sh -i; fi";
const LONGEST_INPUT = 256 * 1024;
const LONGEST_RETRY_S = 10;

export class Shell {
  #path;
  #key;
  #ending = new AbortController();
  #isKilled = false;
  #unsent = "";
  #isSending = false;

  static async start(id, size) {
    const path = ["sandboxes", id, "processes"];
    const body = { command: COMMAND, env: { TERM: "xterm-256color" }, terminal: size };
    const key = currentKey(); // It is still needed for kill() if the user signs out meanwhile.
    const process = await call(path, { method: "POST", body });
    return new Shell([...path, process.id], key);
  }

  constructor(path, key) {
    this.#path = path;
    this.#key = key;
  }

  // Gives its exit code, or null if it was killed. After a break it goes on where it was.
  async follow(leaving, write, onBreak) {
    const signal = AbortSignal.any([leaving, this.#ending.signal]);
    const decoder = new TextDecoder();
    let offset = 0;
    for (let breaks = 0; !signal.aborted; ++breaks) {
      try {
        for await (const line of lines([...this.#path, "output"], { query: { offset }, signal })) {
          if (breaks > 0) onBreak(false);
          breaks = 0;
          if (line.event === "error") throw new ApiError(line.error);
          if (line.event === "exit") return this.#isKilled ? null : line.exit_code;
          if (line.event !== "output") continue;
          const data = fromBase64(line.data_base64);
          offset = line.offset + data.length;
          await write(decoder.decode(data, { stream: true }));
        }
      } catch (error) {
        if (signal.aborted) break;
        if (!["unreachable", "node_unavailable"].includes(error.code)) throw error;
      }
      onBreak(true);
      await sleep(1000 * Math.min(1 + breaks / 2, LONGEST_RETRY_S));
    }
    return null;
  }

  // One request at a time keeps the order. A failed one may have arrived, so it is not repeated,
  // and what was typed behind it is dropped.
  async type(text) {
    this.#unsent += text;
    if (this.#isSending) return;
    this.#isSending = true;
    try {
      while (this.#unsent) {
        const data = new TextEncoder().encode(this.#unsent);
        this.#unsent = "";
        for (let start = 0; start < data.length; start += LONGEST_INPUT) {
          const body = data.subarray(start, start + LONGEST_INPUT);
          await call([...this.#path, "stdin"], { method: "POST", body });
        }
      }
    } finally {
      this.#unsent = "";
      this.#isSending = false;
    }
  }

  resize(size) {
    return call([...this.#path, "resize"], { method: "POST", body: size });
  }

  // The request outlasts the page. If it fails, the shell is still followed.
  async kill() {
    this.#isKilled = true;
    try {
      await call(this.#path, { method: "DELETE", keepalive: true, key: this.#key });
      this.#ending.abort();
    } catch (error) {
      this.#isKilled = false;
      throw error;
    }
  }
}
