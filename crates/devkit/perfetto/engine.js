// Runs Perfetto's trace processor: its requests come on stdin, and its replies go to stdout.
// Usage: node engine.js FOLDER, where FOLDER holds the UI's engine_bundle.js and its .wasm file.
"use strict";
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const folder = process.argv[2];
const requests = new Uint8Array(fs.readFileSync(0));
const port = { postMessage: (reply) => stdout.write(reply) };
const stdout = process.stdout;

// The bundle was built for a web worker, which fetches the engine with a synchronous request.
class LocalRequest {
  open(_method, url) {
    this.file = path.join(folder, path.basename(url));
  }
  send() {
    this.response = fs.readFileSync(this.file);
  }
}
Object.assign(globalThis, {
  self: globalThis,
  WorkerGlobalScope: class {},
  XMLHttpRequest: LocalRequest,
  location: { href: "file:///engine_bundle.js" },
});
console.log = console.error;

// It would take a `process` global as a sign to load itself in a way that the bundle left out.
const hidden = globalThis.process;
delete globalThis.process;
vm.runInThisContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"));
globalThis.process = hidden;

setTimeout(() => {
  globalThis.onmessage({ data: port });
  port.onmessage({ data: requests });
});
