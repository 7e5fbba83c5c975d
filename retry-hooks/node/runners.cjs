// Under `inject`: has the tests of node:test, Mocha and Jest take turns, and skips those that the run does not need.
"use strict";

const { createHook } = require("node:async_hooks");
const Module = require("node:module");
const { setImmediate: nextRound } = require("node:timers/promises");
const clocks = require("./clocks.cjs");
const { ask } = require("./control.cjs");
const { report } = require("./exceptions.cjs");
const { guarded, intercept } = require("./patches.cjs");
const tests = require("./tests.cjs");

/** Settles when the last test that has asked for a turn in this process has ended. @type {Promise<unknown>} */
let queue = Promise.resolve();
/** The `setTimeout` with which each context began. @type {WeakMap<object, unknown>} */
const realTimers = new WeakMap([[globalThis, setTimeout]]);

/**
 * Waits for a turn, and gives the function that ends it.
 * @param {string} scope @param {string} name @param {any} global The test's.
 * @returns {Promise<(hasPassed: boolean) => void>}
 */
async function takeTurn(scope, name, global = globalThis) {
  const earlier = queue;
  /** @type {((value?: unknown) => void) | undefined} */
  let release;
  queue = new Promise((resolve) => (release = resolve));
  await earlier;
  const hasTurn = ask("begin", scope, name);
  // Pools learn from the event loop that their idle connections have been closed.
  for (let round = 0; round < 3; round++) await nextRound();
  return (hasPassed) => {
    const hasFakeWaits = global.setTimeout !== realTimers.get(global);
    if (release && hasTurn) ask("end", hasPassed ? "passed" : "failed", hasFakeWaits ? "fake" : "");
    clocks.putDateBack();
    release?.();
    release = undefined;
  };
}

/** @param {any} test @returns {boolean} */
const isInTest = ({ parent }) => Boolean(parent?.parent) && (parent.constructor.name === "Test" || isInTest(parent));

/**
 * What node:test gets in place of `runInAsyncScope`, with which it calls a test's function.
 * @param {any} test @param {Function} runInAsyncScope
 */
function forNodeTest(test, runInAsyncScope) {
  if (!test.parent || isInTest(test)) return runInAsyncScope;
  const [scope, name] = [process.argv[1] ?? "", tests.path(test).join(" > ")];
  return (/** @type {Function} */ body, /** @type {unknown} */ receiver, /** @type {any[]} */ ...args) => {
    if (body !== test.fn) return runInAsyncScope.call(test, body, receiver, ...args);
    const [context, done] = args;
    const call = () =>
      done
        ? new Promise((resolve, reject) => {
            body.call(receiver, context, (/** @type {unknown} */ error) => (error ? reject(error) : resolve(undefined)));
          })
        : body.call(receiver, context);
    const run = async () => {
      if (!ask("wants", scope, name, true)) return;
      const end = await takeTurn(scope, name);
      // A time-out or an uncaught exception ends a test whose function goes on.
      test.signal.addEventListener("abort", () => end(false));
      try {
        await call();
        end(!test.subtests.some((/** @type {any} */ subtest) => subtest.error));
      } catch (error) {
        guarded(report)(error);
        end(false);
        throw error;
      }
    };
    const result = runInAsyncScope.call(test, run);
    return done ? void result.then(() => done(), done) : result;
  };
}

/** @param {any} runner */
function onMochaRunner(runner) {
  const { runTest } = runner;
  const identity = (/** @type {any} */ test) => /** @type {const} */ ([test.file ?? "", test.fullTitle()]);
  // Its constructor has yet to run, and would drop a listener.
  process.nextTick(() => {
    runner.suite.eachTest((/** @type {any} */ test) => (test.pending ||= !ask("wants", ...identity(test), true)));
  });
  runner.runTest = async (/** @type {(error?: unknown) => void} */ done) => {
    const end = await takeTurn(...identity(runner.test));
    runner.once("test end", (/** @type {any} */ test) => end(test.state !== "failed"));
    runTest.call(runner, (/** @type {unknown} */ error) => {
      if (error) guarded(report)(error);
      end(!error || runner.test.pending);
      done(error);
    });
  };
}

/** jest-circus tells the environment of each event, and waits for it. @param {any} environment @param {string} file */
function onJestEnvironment(environment, file) {
  const { handleTestEvent } = environment;
  /** @type {((hasPassed: boolean) => void) | undefined} */
  let end;
  let hasTurn = false;
  realTimers.set(environment.global, environment.global.setTimeout);
  clocks.putForwardIn(environment.global);
  environment.handleTestEvent = async (/** @type {any} */ event, /** @type {any} */ state) => {
    const name = () => tests.path(event.test).join(" ");
    if (event.name === "test_start" && !ask("wants", file, name(), true)) event.test.mode = "skip";
    if (event.name === "test_fn_start" && !event.test.concurrent) end = await takeTurn(file, name(), environment.global);
    if (/^test_(fn_success|fn_failure|done)$/.test(event.name)) end?.(event.test.errors.length === 0);
    // A file keeps the turn for its fixtures too.
    if (event.name === "run_start") hasTurn = ask("turn", "", "");
    if (event.name === "run_finish" && hasTurn) ask("release", "", "");
    await handleTestEvent?.call(environment, event, state);
  };
}

/** A file of `node --test` takes the turn before its first fixture or time-out starts, and keeps it until it exits. */
function takeTurnAtFirstTest() {
  const watcher = createHook({
    init(_id, type) {
      if (type !== "Test") return;
      watcher.disable();
      ask("turn", "", "");
    },
  }).enable();
}

function install() {
  if (process.env.NODE_TEST_CONTEXT) takeTurnAtFirstTest();
  Object.assign(tests.turns, { forNodeTest, onMochaRunner });
  const loaders = /** @type {any} */ (Module)._extensions;
  const load = loaders[".js"];
  loaders[".js"] = function (/** @type {any} */ module, /** @type {string} */ file) {
    load.call(this, module, file);
    // Before version 8, a runner is not constructed as an EventEmitter.
    if (file.endsWith("/mocha/lib/runner.js")) intercept(module.exports.prototype, "run", tests.onMochaRunner);
    if (!/\/jest-circus\/(build\/)?runner\.js$/.test(file)) return;
    const adapter = module.exports.default ?? module.exports;
    module.exports = (/** @type {any[]} */ ...args) => {
      guarded(onJestEnvironment)(args[2], args[4]);
      return adapter(...args);
    };
  };
}

module.exports = { install };
