// node query.js ENGINE_FOLDER TRACE SQL: load a trace into Perfetto's trace processor, and print the query's one value.
// The engine is written for a browser's worker, and speaks protobuf (trace_processor.proto) over a message port.
const fs = require("fs");
const path = require("path");
const vm = require("vm");
const [folder, trace, sql] = process.argv.slice(2);

function varint(value) {
  const bytes = [];
  for (; value > 127; value >>>= 7) bytes.push((value & 127) | 128);
  return Buffer.from([...bytes, value]);
}
const number = (field, value) => Buffer.concat([varint(field << 3), varint(value)]);
const bytes = (field, data) => Buffer.concat([varint((field << 3) | 2), varint(data.length), data]);

const worker = {
  console, WebAssembly, TypeError, TextDecoder, TextEncoder, Uint8Array, performance, crypto, setTimeout, clearTimeout, URL,
  WorkerGlobalScope: class {},
  location: { href: "" },
  fetch: async (name) => new Response(fs.readFileSync(path.join(folder, name)), { headers: { "content-type": "application/wasm" } }),
  XMLHttpRequest: class {
    open(method, name) { this.response = fs.readFileSync(path.join(folder, name)); }
    send() {}
  },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

const replies = [];
const port = { postMessage: (data) => replies.push(Buffer.from(data)) };
worker.onmessage({ data: port });

let sequence = 0;
const request = (method, ...fields) =>
  port.onmessage({ data: bytes(1, Buffer.concat([number(1, sequence++), number(2, method), ...fields])) });

// The engine starts up in promises, which have all run by the time that the event loop is empty.
process.once("beforeExit", () => {
  const [APPEND, FINALIZE, QUERY] = [1, 2, 3];
  request(APPEND, bytes(101, fs.readFileSync(trace)));
  request(FINALIZE);
  request(QUERY, bytes(103, bytes(1, Buffer.from(`SELECT char(1, 2, 3) || (${sql}) || char(3, 2, 1) AS answer`))));
  const reply = Buffer.concat(replies).toString();
  const found = /\x01\x02\x03(.*)\x03\x02\x01/s.exec(reply);
  if (!found) throw new Error(reply);
  console.log(found[1]);
});
