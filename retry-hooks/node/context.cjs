// Carries a context along the program's callbacks and promises.
//
// AsyncLocalStorage would not do. It passes values only from a caller to what it starts, but axios and got make their
// request some ticks after the caller began to wait, so the caller would never learn of it. Here the end of an attempt
// also passes from each promise to those who wait for it.
"use strict";

const { createHook, executionAsyncResource } = require("node:async_hooks");
const { isPromise } = require("node:util").types;
const { guarded } = require("./patches.cjs");

/**
 * @typedef {import("./attempts.cjs").Attempt} Attempt
 * @typedef {object} Context
 * @property {{ id: string, test: string }} [call] The incoming request, and the test during which it came.
 * @property {() => string} [test] Gives the id of the test, under node:test.
 * @property {Attempt} [asked] The last attempt made on the way here, perhaps by a function that nobody waits for.
 * @property {Attempt} [outcome] The attempt whose result led here.
 * @property {boolean} [periodic] Whether `setInterval` led here.
 * @property {import("./frames.cjs").Frame[]} [origin] Where the program called got.
 */

/** @type {Context} */
let current = {};
/** For promises that are older than the hooks: what the last of them was settled with. @type {Context} */
let untracked = {};
/** @type {Context[]} */
const outer = [];
/**
 * Handles whose callbacks belong to whichever attempt now uses them.
 * @type {WeakMap<object, () => Context | undefined>}
 */
const handles = new WeakMap();
let tick = 0;
let started = false;

/** Lets a subclass add private fields to any object. They are invisible, and much cheaper than a WeakMap's entries. */
class Existing {
  /** @param {object} object */
  constructor(object) {
    return object;
  }
}

class Resource extends Existing {
  /** @type {Context} */
  #context = current;
  /** The promise that this one waits for. @type {object | undefined} */
  #awaited;

  /** @param {object} object @param {Context} context @param {object} [awaited] */
  static bind(object, context, awaited) {
    const resource = #context in object ? object : new Resource(object);
    resource.#context = context;
    resource.#awaited = awaited;
  }

  /** @param {object} promise */
  static settle(promise) {
    if (!(#context in promise)) untracked = { outcome: ended(current) };
    Resource.bind(promise, current);
  }

  /** The context in which a resource's callback runs. @param {object} resource @returns {Context} */
  static resume(resource) {
    if (isPromise(resource)) {
      if (!(#context in resource)) return untracked;
      const awaited = resource.#awaited;
      return awaited && #context in awaited ? wake(resource.#context, awaited.#context) : resource.#context;
    }
    // An agent wraps the handle of a socket that it reuses.
    const { handle, _repeat: repeats } = /** @type {any} */ (resource);
    const result = (handles.get(resource) ?? handles.get(handle))?.();
    if (result) return result;
    const nested = outer.length > 1;
    if (!(#context in resource)) return nested ? current : { periodic: Boolean(repeats) };
    const own = resource.#context;
    if (repeats) return { call: own.call, test: own.test, periodic: true };
    return nested ? wake(own, current) : own;
  }
}

/** Passes an attempt's result to a chain that waited. @param {Context} own @param {Context} waker */
function wake(own, waker) {
  const outcome = ended(waker);
  if (!outcome || outcome.continued || outcome === own.outcome) return own;
  // A chain that holds a result of its own keeps it when another chain wakes it, as through a lock.
  return own.outcome?.continued === false && outcome !== own.asked ? own : { ...own, outcome };
}

/** The attempt that a context follows on: one that had a result, or was given up without. @param {Context} context */
function ended({ outcome, asked }) {
  return outcome ?? (asked?.socket?.destroyed && !asked.answered ? asked : undefined);
}

/** An exception in an async hook would end the process. */
const resume = guarded(Resource.resume);

/** Turns the hooks on. They slow every promise, so this waits until there is something to follow. */
function start() {
  if (started) return;
  started = true;
  require("node:v8").promiseHooks.createHook({
    init: (promise, awaited) => Resource.bind(promise, current, awaited),
    settled: Resource.settle,
  });
  createHook({
    init(_id, type, _trigger, resource) {
      // The parser of a response runs inside its socket's callback, and is to keep that context.
      if (type !== "PROMISE" && type !== "HTTPCLIENTREQUEST") Resource.bind(resource, current);
    },
    before() {
      tick++;
      outer.push(current);
      current = resume(executionAsyncResource()) ?? {};
    },
    after() {
      const context = outer.pop();
      current = context && outer.length > 0 ? context : untracked;
    },
  }).enable();
}

/** Sets the context until the running callback returns. @param {Context} context */
function enter(context) {
  start();
  current = context;
}

const { bind } = Resource;
module.exports = { current: () => current, tick: () => tick, start, enter, ended, bind, resume, handles };
