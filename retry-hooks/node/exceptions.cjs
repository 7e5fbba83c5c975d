// Reports the exceptions that end a process or a test, and tells mistakes from errors that were meant.
"use strict";

const { executionAsyncResource } = require("node:async_hooks");
const { isNativeError } = require("node:util").types;
const context = require("./context.cjs");
const { encode, isProgram, parse, source } = require("./frames.cjs");
const { NONE, json, send } = require("./notes.cjs");
const { guarded } = require("./patches.cjs");

const MISTAKES = /^(Type|Range|Reference|Syntax)Error$/;
const BAD_ARGUMENTS = /^ERR_(OUT_OF_RANGE|INVALID_ARG_(TYPE|VALUE)|MISSING_ARGS|BUFFER_OUT_OF_BOUNDS|SOCKET_BAD_PORT)$/;
let watching = false;

/** @param {any} error @param {string} type @param {import("./frames.cjs").Frame | undefined} thrower */
function isFault(error, type, thrower) {
  if (!MISTAKES.test(type) || !thrower || "cause" in error) return false;
  // Of what Node itself throws, the rest is the peer's doing, such as `fetch failed` or a body that is not JSON.
  if (thrower.file.startsWith("node:") || error.code) return BAD_ARGUMENTS.test(error.code);
  // Only the source tells the engine's TypeError from `throw new TypeError`.
  const text = source(thrower);
  return Boolean(text) && !/^(throw )?(new [\w.]*Error\b|[\w.]*Error\()/.test(text ?? "");
}

/** @param {any} error @param {string} [test] @param {import("./context.cjs").Context} [where] */
function report(error, test, where = context.current()) {
  if (!isNativeError(error) && !(error instanceof Error)) return;
  const name = String(error.constructor.name);
  // Node 18 names the classes of its own errors so.
  const type = name === "NodeError" ? error.name : name;
  // A message may itself hold lines that look like frames.
  const stack = String(error.stack).replace(error.message, "");
  const frames = parse(stack).filter(({ file }) => !file.startsWith(__dirname));
  const attempt = where.outcome ?? where.asked;
  test ??= attempt?.test ?? NONE;
  const task = attempt?.test === test ? attempt.task.id : NONE;
  const fault = isFault(error, type, frames[0]);
  const listed = encode(frames.filter(({ file }) => isProgram(file)));
  send(`x${task}${test}{"type":${json(type.replace(/[^\w$]/g, "").slice(0, 80))},"fault":${fault},"frames":${listed}}`);
}

/** Starts to report uncaught exceptions. A monitor has no say in what becomes of them. */
function watch() {
  if (watching) return;
  watching = true;
  const onUncaught = (/** @type {unknown} */ error, /** @type {string} */ origin) => {
    // Node makes a rejected promise the current resource, but runs no hook for it.
    const resource = executionAsyncResource();
    const rejected = origin === "unhandledRejection" && resource instanceof Promise;
    report(error, undefined, rejected ? context.resume(resource) : undefined);
  };
  process.on("uncaughtExceptionMonitor", guarded(onUncaught));
}

module.exports = { report, watch };
