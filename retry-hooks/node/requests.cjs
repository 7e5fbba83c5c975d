// Sees HTTP requests where the program makes them, long before their sockets are used, and those that it serves.
"use strict";

const { executionAsyncResource } = require("node:async_hooks");
const { setImmediate } = require("node:timers");
const { announce, begin } = require("./attempts.cjs");
const context = require("./context.cjs");
const { capture } = require("./frames.cjs");
const { NONE, newId, send } = require("./notes.cjs");
const { guarded, intercept, onConstruction, subscribe } = require("./patches.cjs");
const { assign, expectConnect } = require("./sockets.cjs");
const { runningTest } = require("./tests.cjs");

/** @type {WeakMap<object, import("./attempts.cjs").Attempt>} */
const attempts = new WeakMap();
/** The prototypes whose `onSocket` is intercepted. @type {WeakSet<object>} */
const intercepted = new WeakSet();
/** The HTTP/2 session that has announced a write in this round of the event loop. @type {object | undefined} */
let flushing;

/** got makes its request from an event, where nothing shows who waits for it. So its caller is taken earlier. */
function onGotRequest() {
  const origin = capture().filter(({ own }) => own);
  if (origin.length > 0) context.enter({ ...context.current(), origin });
}

/** @param {any} request */
function onClientRequest(request) {
  const [frames, { origin = [] }] = [capture(), context.current()];
  const viaGot = frames.some(({ file }) => /\/node_modules\/(got|cacheable-request)\//.test(file));
  if (viaGot && !frames.some(({ own }) => own)) frames.push(...origin);
  const attempt = begin(frames, () => `${request.method} ${request.host} ${request.path}`);
  attempts.set(request, attempt);
  expectConnect(attempt);
  let prototype = request;
  while (!Object.hasOwn(prototype, "onSocket")) prototype = Object.getPrototypeOf(prototype);
  if (intercepted.has(prototype)) return;
  intercepted.add(prototype);
  intercept(prototype, "onSocket", (sender, socket) => assign(socket, attempts.get(sender)));
}

/**
 * Native code writes all of a session's requests at the end of this round of the event loop, so the note can only go
 * early. It is withdrawn if two sessions compete for it. Replies share a socket, which hides who waits for each.
 * @param {any} stream
 */
function onHttp2Stream(stream) {
  // Older versions initialize a duplex stream twice.
  if (stream.constructor.name !== "ClientHttp2Stream" || attempts.has(stream)) return;
  const places = context.current().asked?.task.places ?? [];
  const attempt = Object.assign(begin(capture(), () => ""), { task: { id: NONE, places } });
  attempts.set(stream, attempt);
  const onReady = () => {
    if (flushing) return flushing === stream.session || send(`a${NONE.repeat(5)}0000`);
    flushing = stream.session;
    setImmediate(() => (flushing = undefined)).unref();
    announce(attempt);
  };
  stream.once("ready", guarded(onReady));
}

function onIncomingRequest() {
  // The server may have been started by another test of node:test, so that one's context is not kept.
  context.enter({});
  const call = { id: newId(), test: runningTest() };
  context.enter({ call });
  // The body arrives in later callbacks of the connection's parser, until the next request replaces this.
  context.bind(executionAsyncResource(), { call });
  send(`c${call.id}`);
}

function install() {
  onConstruction("onSocket", (emitter) => "setSocketKeepAlive" in emitter && onClientRequest(emitter));
  onConstruction("_makeRequest", onGotRequest);
  onConstruction("sendTrailers", onHttp2Stream);
  subscribe("undici:request:create", ({ request }) => {
    attempts.set(request, begin(capture(), () => `${request.method} ${request.origin} ${request.path}`));
  });
  subscribe("undici:client:beforeConnect", () => {
    const { asked } = context.current();
    expectConnect(asked?.socket ? undefined : asked);
  });
  subscribe("undici:client:sendHeaders", ({ request, socket }) => assign(socket, attempts.get(request)));
  subscribe("http.server.request.start", onIncomingRequest);
}

module.exports = { install };
