// Announces attempts at the last moment before a client socket's connect, and before the first write of each turn.
"use strict";

const { Socket } = require("node:net");
const { announce, begin } = require("./attempts.cjs");
const context = require("./context.cjs");
const { capture } = require("./frames.cjs");
const { guarded, intercept } = require("./patches.cjs");

/**
 * @typedef {import("./attempts.cjs").Attempt} Attempt
 * @typedef {object} Client
 * @property {Attempt} [attempt] What the socket is working on.
 * @property {boolean} [assigned] Whether an HTTP client has said what the next write is for.
 * @property {boolean} [plain] Whether this turn was started by a bare write.
 * @property {number} [read] How many bytes had been read when this turn began.
 */

/** Only sockets that have connected, which leaves out accepted ones, stdio and IPC. @type {WeakMap<object, Client>} */
const clients = new WeakMap();
/** The key under which a native handle holds its socket. @type {symbol | undefined} */
let owner;
/** What an HTTP client is about to connect for. @type {{ attempt?: Attempt, tick: number } | undefined} */
let expected;

/** Says that a connect in this tick is for a known attempt, or for none. @param {Attempt} [attempt] */
function expectConnect(attempt) {
  expected = { attempt, tick: context.tick() };
}

/** Says that a socket's next write is for this attempt. @param {any} socket @param {Attempt | undefined} attempt */
function assign(socket, attempt) {
  if (expected?.attempt === attempt) expected = undefined;
  if (!attempt || !socket) return;
  attempt.socket = socket;
  clients.set(socket, { attempt, assigned: true });
}

/** Runs a handle's callbacks as the result of its socket's attempt. @param {object} handle @param {any} socket */
function follow(handle, socket) {
  context.handles.set(handle, () => {
    const attempt = clients.get(socket)?.attempt;
    if (attempt && !socket.destroyed) attempt.answered = true;
    return attempt && { ...attempt.scope, outcome: attempt };
  });
}

/** @param {any} socket */
function announceFor(socket) {
  const attempt = clients.get(socket)?.attempt;
  if (attempt) announce(attempt);
}

/**
 * TCP connects a tick or a DNS query later, perhaps to several addresses, so the note is left to its handle.
 * @param {any} handle
 */
function interceptHandles(handle) {
  owner = Object.getOwnPropertySymbols(handle).find(({ description }) => description === "owner_symbol");
  for (const method of owner ? ["connect", "connect6"] : []) {
    intercept(Object.getPrototypeOf(handle), method, (tcp, request) => {
      const socket = tcp[/** @type {symbol} */ (owner)];
      for (const resource of [tcp, request]) follow(resource, socket);
      announceFor(socket);
    });
  }
}

/** @param {any} socket @param {any} first @param {any} second */
function onConnect(socket, first, second) {
  const options = Array.isArray(first) ? first[0] : first;
  const path = typeof options === "string" && Number.isNaN(Number(options)) ? options : options?.path;
  const target = `${path ?? options?.port ?? options} ${options?.host ?? (typeof second === "string" ? second : "")}`;
  const known = expected?.tick === context.tick() ? expected : undefined;
  const frames = known ? [] : capture();
  const attempt = frames.length > 0 ? begin(frames, () => target) : known?.attempt;
  expected = undefined;
  clients.set(socket, { attempt });
  if (attempt) attempt.socket = socket;
  socket.prependOnceListener("connect", guarded(() => onConnected(socket)));
  if (path && !socket.connecting) announceFor(socket);
  return () => {
    const handle = socket._handle._parent ?? socket._handle;
    if (!owner && handle.connect6) interceptHandles(handle);
    follow(handle, socket);
  };
}

/** A connection is not yet an answer. TLS writes its greeting next. @param {any} socket */
function onConnected(socket) {
  const attempt = clients.get(socket)?.attempt;
  if (attempt) attempt.answered = false;
  if (socket.encrypted) announceFor(socket);
}

/** @param {any} socket */
function onWrite(socket) {
  // TLS may be started on a socket that is already connected.
  const inner = clients.get(socket._parent);
  if (inner && !clients.has(socket)) clients.set(socket, { ...inner, read: undefined });
  const client = clients.get(socket);
  // Node calls again once it has connected.
  if (!client || socket.connecting || !socket._handle) return;
  if (client.read === socket.bytesRead) {
    // Several callers may share this turn, and there is no telling whom a reply is for.
    if (client.plain) client.attempt = undefined;
    return;
  }
  if (!client.assigned) {
    const frames = capture();
    // A library's first write, such as a greeting, belongs to the connect.
    client.plain = client.read !== undefined || frames.some(({ own }) => own);
    if (client.plain) client.attempt = frames.length > 0 ? begin(frames, () => "") : undefined;
  }
  client.assigned = false;
  client.read = socket.bytesRead;
  if (client.attempt) Object.assign(client.attempt, { socket, answered: false });
  follow(socket._handle, socket);
  // TLS holds the data back until its handshake is done.
  if (socket.encrypted && !socket._secureEstablished) socket.once("secure", guarded(() => announceFor(socket)));
  else announceFor(socket);
}

function install() {
  intercept(Socket.prototype, "connect", onConnect);
  intercept(Socket.prototype, "_writeGeneric", onWrite);
}

module.exports = { install, assign, expectConnect };
