// The API gateway: Node on one event loop, with pooled connections. It turns nginx's request id into a trace.
// Like most Node handlers, it does not notice that its caller has hung up.
"use strict";

const { randomBytes } = require("node:crypto");
const { readFileSync, writeSync } = require("node:fs");
const http = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");

/** @typedef {{status: number, text: string}} Reply */

const { CONTROL = "", LISTEN = "", UPSTREAM: CATALOG = "" } = process.env;
const CALL_HEADER = "x-staging-call";
const agent = new http.Agent({ keepAlive: true });

/** @param {...(string | number)} fields */
function log(...fields) {
  writeSync(1, `${(Date.now() / 1000).toFixed(3)} ${fields.join(" ")}\n`);
}

/**
 * @param {string} path
 * @param {http.OutgoingHttpHeaders} headers
 * @returns {Promise<Reply>}
 */
function get(path, headers) {
  return new Promise((resolve, reject) => {
    const options = { agent, headers, signal: AbortSignal.timeout(4000) };
    const request = http.get(`http://${CATALOG}${path}`, options, (response) => {
      let text = "";
      response.on("data", (chunk) => (text += chunk));
      response.on("end", () => resolve({ status: response.statusCode ?? 502, text }));
      response.on("error", reject);
    });
    request.on("error", reject);
  });
}

/**
 * @param {string} call
 * @param {number} number
 * @param {string} path
 * @param {http.OutgoingHttpHeaders} headers
 * @returns {Promise<Reply>}
 */
async function attempt(call, number, path, headers) {
  const reply = await get(path, { ...headers, [CALL_HEADER]: call }).catch(() => null);
  log("out", call, CATALOG, number, reply?.status ?? "error", path);
  return reply ?? { status: 503, text: "the catalog is unavailable" };
}

/**
 * @param {string} call
 * @param {string} path
 * @param {http.IncomingHttpHeaders} incoming
 * @returns {Promise<Reply>}
 */
async function askCatalog(call, path, incoming) {
  const [attempts, firstWaitMs] = readFileSync(CONTROL, "utf8").split(" ").map(Number);
  const trace = incoming["x-request-id"] ?? randomBytes(16).toString("hex");
  for (let number = 1; ; number++) {
    const traceparent = `00-${trace}-${randomBytes(8).toString("hex")}-01`;
    const reply = await attempt(call, number, path, { authorization: incoming.authorization ?? "", traceparent });
    if (reply.status < 500 || number >= attempts) {
      return reply;
    }
    await sleep(firstWaitMs * 2 ** (number - 1) * (0.5 + Math.random()));
  }
}

const server = http.createServer(async (request, response) => {
  const call = String(request.headers[CALL_HEADER] ?? "-");
  const path = (request.url ?? "").replace(/^\/api/, "");
  log("in", call, path);
  const reply = path === "/healthz" ? { status: 200, text: "ok" } : await askCatalog(call, path, request.headers);
  response.statusCode = reply.status;
  response.end(reply.text);
});
// Longer than nginx keeps an idle connection, so that nginx never sends on one that is closing.
server.keepAliveTimeout = 75_000;
const [host, port] = LISTEN.split(":");
server.listen(Number(port), host);
setInterval(() => attempt("health", 1, "/healthz", {}), 3000);
