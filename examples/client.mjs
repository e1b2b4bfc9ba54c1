// A tensorwire client in Node.js 18 or newer. docs/protocol.md describes what it sends.
//
//   npm install --prefix examples
//   TENSORWIRE_URL=http://127.0.0.1:8470 TENSORWIRE_TOKEN=$(tensorwire token show) node examples/client.mjs
//
// It speaks plain HTTP, as a server on the loopback does. It neither resumes after a cut nor renews an idle lease.
import http from "node:http";
import { json } from "node:stream/consumers";
import { decode, encode } from "@msgpack/msgpack";

const { TENSORWIRE_URL: origin = "http://127.0.0.1:8470", TENSORWIRE_TOKEN: token = "" } = process.env;
const PREFIX = 32;
const ARRAYS = { float32: Float32Array, float64: Float64Array, int32: Int32Array, int64: BigInt64Array };

const aligned = (offset) => Math.ceil(offset / 64) * 64;
const failure = (problem) => Object.assign(new Error(problem.detail), problem);

/** Gives the JSON of the answer, or the socket if the connection was upgraded. */
async function call(method, path, body, headers = {}) {
  headers = { ...headers, Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const [response, socket] = await new Promise((resolve, reject) => {
    const request = http.request(new URL(path, origin), { method, headers }).on("error", reject);
    for (const event of ["response", "upgrade"]) request.on(event, (...answer) => resolve(answer));
    request.end(JSON.stringify(body));
  });
  if (socket) return socket.setNoDelay();
  if (response.statusCode === 204) return void response.resume();
  if (response.statusCode >= 400) throw failure(await json(response));
  return json(response);
}

/** A message. Each tensor is {dtype, shape, data}, where data is a typed array. */
function pack(number, ack, header, tensors) {
  const packed = encode({ ...header, tensors: tensors.map(({ dtype, shape }) => [dtype, shape]) });
  const prefix = Buffer.alloc(PREFIX);
  const parts = [prefix, packed];
  let end = PREFIX + packed.length;
  for (const { data } of tensors) {
    parts.push(Buffer.alloc(aligned(end) - end), Buffer.from(data.buffer, data.byteOffset, data.byteLength));
    end = aligned(end) + data.byteLength;
  }
  prefix.write("TWR1");
  prefix.writeUInt32LE(packed.length, 4);
  [end - PREFIX - packed.length, number, ack].forEach((n, i) => prefix.writeBigUInt64LE(BigInt(n), 8 + 8 * i));
  return Buffer.concat(parts);
}

/** The header of a whole message, with its tensors in the form that `pack` takes. */
function unpack(message) {
  let end = PREFIX + message.readUInt32LE(4);
  const header = decode(message.subarray(PREFIX, end));
  const tensors = (header.tensors ?? []).map(([dtype, shape]) => {
    const data = new ARRAYS[dtype](shape.reduce((a, b) => a * b, 1));
    end = aligned(end) + message.copy(Buffer.from(data.buffer), 0, aligned(end));
    return { dtype, shape, data };
  });
  return { ...header, tensors };
}

/** The replies on a stream, which come in the order of their requests. */
async function* replies(socket) {
  let [chunks, held, size] = [[], 0, PREFIX];
  for await (const chunk of socket) {
    chunks.push(chunk);
    held += chunk.length;
    while (held >= size) {
      const bytes = Buffer.concat(chunks);
      size = PREFIX + bytes.readUInt32LE(4) + Number(bytes.readBigUInt64LE(8));
      if (held < size) break;
      const reply = unpack(bytes.subarray(0, size));
      [chunks, held, size] = [[bytes.subarray(size)], held - size, PREFIX];
      if (bytes.readBigUInt64LE(16) || reply.error) yield reply; // a heartbeat has neither
    }
  }
  throw new Error("the server closed the stream");
}

async function connect() {
  const { session, device } = await call("POST", "/v1/sessions", { protocol: 1, version: "client.mjs" });
  const path = `/v1/sessions/${session}`;
  const socket = await call("GET", `${path}/stream`, undefined, { Connection: "Upgrade", Upgrade: "tensorwire" });
  const incoming = replies(socket);
  let [sent, answered] = [0, 0];

  async function ask(header, tensors = []) {
    socket.write(pack(++sent, answered, header, tensors));
    const { value: reply } = await incoming.next();
    answered++;
    if (reply.error) throw failure(reply.error);
    return reply;
  }

  return {
    device,
    ask,
    run: (graph, fields, tensors) => ask({ type: "run", graph: encode(graph), ...fields }, tensors),
    close: () => call("DELETE", path).finally(() => socket.destroy()),
  };
}

const server = await connect();
try {
  console.log("device:", server.device);

  // Upload x, and keep x * 0.5 under handle 1.
  const x = { dtype: "float32", shape: [2, 2], data: Float32Array.of(2, 4, 6, 8) };
  const halve = { nodes: [["tensor"], ["float"], ["multiply", [0, 1]]], keep: [2] };
  await server.run(halve, { floats: [0.5], new: [1] }, [x]);

  // Use the handle, and fetch two results.
  const nodes = [["handle"], ["matmul", [0, 0]], ["sum", [1], { axis: 1 }]];
  const [product, sums] = (await server.run({ nodes, fetch: [1, 2] }, { handles: [1] })).tensors;
  console.log("product:", product.data.join(" "));
  console.log("row sums:", sums.data.join(" "));

  // An error names its node, and the session goes on.
  const report = (error) => console.log(`${error.code} at node ${error.node ?? "none"}: ${error.message}`);
  const reshape = { nodes: [["handle"], ["reshape", [0], { shape: [3] }]], fetch: [1] };
  await server.run(reshape, { handles: [1] }).catch(report);

  // Free the handle, after which it is unknown.
  await server.ask({ type: "ping", free: [1] });
  await server.run({ nodes: [["handle"]], fetch: [0] }, { handles: [1] }).catch(report);
} finally {
  await server.close();
}
