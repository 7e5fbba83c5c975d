// Shortens the waits that `inject` allows. The clocks and the program's other timers are put forward by as much, so that
// deadlines still come.
"use strict";

const { createHook } = require("node:async_hooks");
const { performance } = require("node:perf_hooks");
const { ask } = require("./control.cjs");
const { callSites } = require("./frames.cjs");
const { guarded } = require("./patches.cjs");

const [SHORTEST, LONGEST, SHORTENED_TO] = [10, 2_000_000_000, 1];
const MAX_TIMERS = 10_000;
/** What makes a timer for its caller. */
const HELPERS = /^node:(timers|internal\/(timers|async_hooks|abort_controller|util))/;
/** Their time-outs stay real, or they would end a test before its loop had shown its cap. */
const OTHERS = /^node:|\/node_modules\/(jest-circus|mocha|undici)\//;

const realNow = performance.now.bind(performance);
/** In milliseconds. The date is put back after each test, since peers may check it. */
const skipped = { monotonic: 0, wall: 0 };
/** The program's timers, each with the real time at which it is due. @type {Map<any, number>} */
const timers = new Map();

/** @param {number} span */
function skip(span) {
  skipped.monotonic += span;
  skipped.wall += span;
  for (const [timer, due] of timers) {
    if (timer._destroyed) {
      timers.delete(timer);
      continue;
    }
    const { _idleTimeout: asked } = timer;
    timer._idleTimeout = Math.max(due - span - realNow(), 1);
    timer.refresh();
    timer._idleTimeout = asked;
    timers.set(timer, due - span);
  }
}

/** It has yet to be scheduled, so its length can still be changed. @param {any} timer */
function onTimer(timer) {
  const asked = timer._idleTimeout;
  if (timer._repeat || asked < SHORTEST || timers.has(timer)) return;
  const files = callSites(onInit).map((site) => `${site.getFileName()}:${site.getLineNumber()}`);
  const maker = files.find((file) => !HELPERS.test(file) && !file.startsWith("null:") && !file.startsWith("undefined:"));
  if (!maker || OTHERS.test(maker)) return;
  if (asked <= LONGEST && timer.hasRef() && ask("wait", String(Math.round(asked * 1000)), maker)) {
    skip(asked - SHORTENED_TO);
    timer._idleTimeout = SHORTENED_TO;
    return;
  }
  if (timers.size >= MAX_TIMERS) timers.clear();
  timers.set(timer, realNow() + asked);
}

/** @param {number} _id @param {string} type @param {number} _trigger @param {object} resource */
function onInit(_id, type, _trigger, resource) {
  if (type === "Timeout") guarded(onTimer)(resource);
}

/** Each vm context has a `Date` of its own. @param {any} global */
function putForwardIn(global) {
  if (!process.env.RETRYSCOPE_WAITS) return;
  const { now } = global.Date;
  const later = () => now() + Math.round(skipped.wall);
  global.Date.now = later;
  global.Date = new Proxy(global.Date, {
    construct: (date, args, derived) => Reflect.construct(date, args.length > 0 ? args : [later()], derived),
  });
  global.Date.prototype.constructor = global.Date;
}

function putDateBack() {
  skipped.wall = 0;
}

function install() {
  const { bigint } = process.hrtime;
  const nanoseconds = () => bigint() + BigInt(Math.round(skipped.monotonic * 1e6));
  const hrtime = ([seconds, rest] = [0, 0]) => {
    const span = nanoseconds() - BigInt(seconds) * 1_000_000_000n - BigInt(rest);
    return /** @type {[number, number]} */ ([Number(span / 1_000_000_000n), Number(span % 1_000_000_000n)]);
  };
  process.hrtime = Object.assign(hrtime, { bigint: nanoseconds });
  performance.now = () => realNow() + skipped.monotonic;
  putForwardIn(globalThis);
  createHook({ init: onInit }).enable();
}

module.exports = { install, putDateBack, putForwardIn };
