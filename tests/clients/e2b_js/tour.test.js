// E2B's JavaScript SDK, through each group of calls. test_e2b_js.py gives it its server.
import assert from "node:assert/strict";
import { once, EventEmitter } from "node:events";
import { test } from "node:test";

assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);
assert.equal(process.env.E2B_SANDBOX_URL, process.env.E2B_API_URL);
const { CommandExitError, Sandbox, Template, TimeoutError } = await import("e2b");

const offline = { allowInternetAccess: false };

test("a sandbox is listed, paused, connected to and killed", async () => {
  const sandbox = await Sandbox.create({ ...offline, metadata: { from: "java script&" } });
  await sandbox.setTimeout(900_000);
  assert.ok((await sandbox.getInfo()).endAt - Date.now() > 800_000);
  const listed = await Sandbox.list({ query: { metadata: { from: "java script&" } } }).nextItems();
  assert.deepEqual(listed.map((info) => info.sandboxId), [sandbox.sandboxId]);
  assert.ok((await sandbox.getMetrics())[0].memTotal > 0);
  await sandbox.pause();
  assert.equal(await sandbox.isRunning(), false);
  await Sandbox.connect(sandbox.sandboxId);
  assert.equal(await sandbox.isRunning(), true);
  await sandbox.kill();
  assert.equal(await sandbox.isRunning(), false);
});

test("commands run, fail, time out, take input and are reconnected to", async () => {
  const { commands } = await Sandbox.create(offline);
  assert.equal((await commands.run("echo $A; whoami", { envs: { A: "é" } })).stdout, "é\nuser\n");
  await assert.rejects(commands.run("exit 3"), CommandExitError);
  await assert.rejects(commands.run("sleep 50", { timeoutMs: 500 }), TimeoutError);
  const first = await commands.run("cat", { background: true, stdin: true });
  await first.disconnect();
  assert.ok((await commands.list()).some((process) => process.pid === first.pid));
  const second = await commands.connect(first.pid);
  await commands.sendStdin(first.pid, "typed");
  await commands.closeStdin(first.pid);
  assert.equal((await second.wait()).stdout, "typed");
});

test("a terminal is resized", async () => {
  const { pty } = await Sandbox.create(offline);
  let screen = "";
  const onData = (bytes) => (screen += Buffer.from(bytes));
  const terminal = await pty.create({ cols: 80, rows: 24, onData });
  await pty.resize(terminal.pid, { cols: 101, rows: 31 });
  await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(screen, /31 101/);
});

test("files are written, watched, listed and fetched by URL", async () => {
  const sandbox = await Sandbox.create(offline);
  const { files } = sandbox;
  await files.makeDir("work");
  const changes = new EventEmitter();
  const watch = await files.watchDir("work", (event) => changes.emit(event.type, event.name));
  const written = once(changes, "write");
  await files.write([{ path: "work/é a", data: "one" }, { path: "work/b", data: new Blob(["two"]) }]);
  assert.deepEqual(await written, ["é a"]);
  await watch.stop();
  await files.write("work/packed", "three", { gzip: true });
  await files.rename("work/b", "work/c");
  await files.remove("work/packed");
  assert.deepEqual((await files.list("work")).map((entry) => entry.name), ["c", "é a"]);
  assert.equal(await files.read("work/c"), "two");
  assert.equal(await (await fetch(await sandbox.downloadUrl("work/é a"))).text(), "one");
});

test("a template is built, and a snapshot taken", async () => {
  const template = Template().fromBaseImage().setEnvs({ A: "built" }).runCmd("echo $A > note");
  await Template.build(template, "from-js");
  const sandbox = await Sandbox.create("from-js", offline);
  await sandbox.commands.run("echo later >> note");
  const { snapshotId } = await sandbox.createSnapshot();
  const copy = await Sandbox.create(snapshotId, offline);
  assert.equal(await copy.files.read("note"), "built\nlater\n");
});

test("a lost sandbox is a platform fault", async () => {
  const sandbox = await Sandbox.connect(process.env.DOOMED_SANDBOX);
  process.kill(Number(process.env.DOOMED_AGENT), "SIGKILL");
  await assert.rejects(sandbox.commands.run("true"), /platform fault/);
  await assert.rejects(sandbox.files.read("/etc/passwd"), /platform fault/);
  await assert.rejects(sandbox.files.exists("/"), /platform fault/);
  assert.equal(await sandbox.isRunning(), false);
});
