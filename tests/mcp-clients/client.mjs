// Drives every tool through a TypeScript SDK. Arguments: CALLS MODE REVISION SERVER...
// The mode `v1` is the SDK's first generation, which most clients still embed.

import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const [callsFile, mode, revision, command, ...args] = process.argv.slice(2);
const isV1 = mode === "v1";
const name = `@modelcontextprotocol/${isV1 ? "sdk" : "client"}`;
const { Client } = await import(isV1 ? `${name}/client/index.js` : name);
const { StdioClientTransport } = await import(isV1 ? `${name}/client/stdio.js` : `${name}/stdio`);
const read = (path) => readFileSync(path, "utf8");

// `pid` is as a command sees it, which can be in a PID namespace. A zombie has no working directory.
function isAlive(pid) {
  return readdirSync("/proc").some((entry) => {
    try {
      const innermostPid = read(`/proc/${entry}/status`).match(/^NSpid:.*\t(\d+)$/m)[1];
      return innermostPid === pid && readlinkSync(`/proc/${entry}/cwd`) === process.cwd();
    } catch {
      return false;
    }
  });
}

async function eventually(look) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(10)) {
    const seen = look();
    if (seen) return seen;
  }
  assert.fail(`gave up waiting for ${look}`);
}

const pidIn = (path) => eventually(() => existsSync(path) && read(path).trim());

const client = new Client({ name: "test", version: "1" }, isV1 ? {} : { versionNegotiation: { mode } });
const call = (name, values, options) =>
  client.callTool({ name, arguments: values }, ...(isV1 ? [undefined, options] : [options]));
// Such as a line that is no message, or a response to a cancelled call.
const complaints = [];
client.onerror = (error) => complaints.push(error);

const transport = new StdioClientTransport({ command, args });
let agreed;
if (isV1) transport.setProtocolVersion = (version) => (agreed = version);
await client.connect(transport);
assert.equal(agreed ?? client.getNegotiatedProtocolVersion(), revision);

const { tools } = await client.listTools();
const calls = JSON.parse(read(callsFile));
assert.deepEqual(new Set(tools.map((tool) => tool.name)), new Set(calls.map((each) => each.tool)));
for (const each of calls) {
  const result = await call(each.tool, each.arguments);
  assert(result.isError === each.fails && result.content[0].text.includes(each.has), JSON.stringify([each, result]));
}
await assert.rejects(call("no_such_tool", {}), { code: -32602 });

for (const [tool, patience] of [["command", "timeout_sec"], ["session_run", "wait_sec"]]) {
  const controller = new AbortController();
  const script = `sh -c 'echo $$ > ${tool}.pid; exec sleep 1000'`;
  const running = call(tool, { command: script, [patience]: 1000 }, { signal: controller.signal });
  const pid = await pidIn(`${tool}.pid`);
  assert(!(await call("stat_file", { path: "." })).isError && isAlive(pid));
  controller.abort();
  await assert.rejects(running);
  await eventually(() => !isAlive(pid));
}

await call("session_run", { command: "sleep 1000 & echo $! > job.pid" });
const job = await pidIn("job.pid");
await client.close();
await eventually(() => !isAlive(job));
assert.deepEqual(complaints, []);

const { version } = JSON.parse(read(new URL(`node_modules/${name}/package.json`, import.meta.url)));
console.log(`ok  TypeScript SDK ${version}, ${revision}: ${tools.length} tools, wrong arguments, cancelling, closing`);
