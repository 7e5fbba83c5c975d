// Finds the running test under node:test, Mocha and Jest, and sees it fail.
"use strict";

const { AsyncResource } = require("node:async_hooks");
const vm = require("node:vm");
const context = require("./context.cjs");
const { report } = require("./exceptions.cjs");
const { NONE, json, newId, send } = require("./notes.cjs");
const { guarded, intercept, onConstruction } = require("./patches.cjs");

const { runInContext } = vm;

/** Even if every character needs an escape, this many fit in a note. */
const MAX_NAME = 600;

/** The runners' tests that have been named in a note. @type {WeakMap<object, string>} */
const ids = new WeakMap();
/** @type {any} */
let mocha;
/** The globals of the newest vm context, and of the newest before it that is Jest's. @type {WeakRef<any>[]} */
let sandboxes = [];
let failuresIntercepted = false;
/**
 * Set only under `inject`.
 * @type {{ forNodeTest?: (test: any, original: Function) => Function, onMochaRunner?: (runner: any) => void }}
 */
const turns = {};

/** @param {object} test @param {() => string} name */
function identify(test, name) {
  if (!ids.has(test)) {
    ids.set(test, newId());
    send(`t${ids.get(test)}${json(name().slice(0, MAX_NAME))}`);
    send(`t${NONE}`);
  }
  return ids.get(test) ?? NONE;
}

/** The names from the outermost suite inwards, without the runner's root. @param {any} test @returns {string[]} */
const path = (test) => (test.parent ? [...path(test.parent), test.name] : []);

/** @param {any} resource */
const isTest = (resource) => resource.constructor.name === "Test" && "subtests" in resource;

/** @param {any} resource */
function onAsyncScope(resource) {
  if (!isTest(resource)) return;
  context.start();
  context.bind(resource, { test: () => identify(resource, () => path(resource).join(" > ")) });
  if (failuresIntercepted) return;
  failuresIntercepted = true;
  intercept(Object.getPrototypeOf(resource), "fail", (test, error) => {
    if (!test.error && ids.has(test)) report(error.code === "ERR_TEST_FAILURE" ? error.cause : error, ids.get(test));
  });
}

/** @param {any} runner */
function onMochaRunner(runner) {
  if (!("runSuite" in runner) || runner === mocha) return;
  mocha = runner;
  turns.onMochaRunner?.(runner);
  // The "fail" event would be too late: by then Mocha has edited the stack.
  intercept(runner, "fail", (_, test, error) => {
    if (ids.has(test)) report(error, ids.get(test));
  });
}

function mochaTest() {
  const runnable = mocha?.currentRunnable;
  const test = runnable?.type === "hook" ? /^"\w+ each"/.test(runnable.title) && runnable.ctx.currentTest : runnable;
  return test ? identify(test, () => test.fullTitle()) : undefined;
}

/** jest-circus keeps its state under a symbol in the sandbox. @param {any} global */
function jestState(global = {}) {
  const key = Object.getOwnPropertySymbols(global).find(({ description }) => description === "JEST_STATE_SYMBOL");
  return key && global[key];
}

/** @param {any} block @returns {any[]} */
const jestTests = (block) => block.children?.flatMap(jestTests) ?? [block];

function jestTest() {
  const global = sandboxes.map((sandbox) => sandbox.deref()).find((sandbox) => jestState(sandbox));
  if (!global) return undefined;
  const state = jestState(global);
  const name = (/** @type {any} */ test) => path(test).join(" ");
  const concurrent = global[Symbol.for("$$jest-matchers-object")]?.state.currentConcurrentTestName?.();
  let test = state.currentlyRunningTest;
  if (concurrent ? !test || name(test) !== concurrent : test?.concurrent) {
    test = jestTests(state.rootDescribeBlock).find((other) => name(other) === concurrent);
  }
  if (!test) return undefined;
  if (!Object.hasOwn(test.errors, "push")) {
    Object.defineProperty(test.errors, "push", { value: test.errors.push, writable: true });
    intercept(test.errors, "push", (_, error) => report(Array.isArray(error) ? error[0] : error, ids.get(test)));
  }
  return identify(test, () => name(test));
}

/** The id of the test that the running code belongs to. @returns {string} */
function runningTest() {
  return guarded(() => context.current().test?.() ?? mochaTest() ?? jestTest())() ?? NONE;
}

function install() {
  // node:test runs each test through this method. A getter sees that without adding a frame to a failure's stack.
  const { runInAsyncScope } = AsyncResource.prototype;
  const observe = guarded(onAsyncScope);
  Object.defineProperty(AsyncResource.prototype, "runInAsyncScope", {
    get() {
      observe(this);
      return (guarded(isTest)(this) && turns.forNodeTest?.(this, runInAsyncScope)) || runInAsyncScope;
    },
    set(value) {
      Object.defineProperty(this, "runInAsyncScope", { value, writable: true, configurable: true });
    },
  });
  onConstruction("runTests", onMochaRunner);
  intercept(vm, "createContext", () => (created) => {
    const jest = sandboxes.find((sandbox) => jestState(sandbox.deref()));
    sandboxes = [new WeakRef(runInContext("this", created)), ...(jest ? [jest] : [])];
  });
}

module.exports = { install, onMochaRunner, path, runningTest, turns };
