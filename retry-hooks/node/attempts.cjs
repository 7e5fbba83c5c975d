// Works out an attempt's site, place and task, and sends its notes.
"use strict";

const context = require("./context.cjs");
const exceptions = require("./exceptions.cjs");
const { cached, encode } = require("./frames.cjs");
const { NONE, newId, send } = require("./notes.cjs");
const { runningTest } = require("./tests.cjs");

/**
 * @typedef {import("./frames.cjs").Frame} Frame
 * @typedef {{ id: string, own: Frame[] }} Place
 * @typedef {object} Attempt
 * @property {{ id: string, places: Place[], last?: { target: string, own: Frame[] } }} task
 * @property {import("./context.cjs").Context} scope Its call and test, for the callbacks of its socket.
 * @property {string} test
 * @property {Frame[]} frames
 * @property {() => string} target What it asks for. This is only compared, never sent.
 * @property {number} tick
 * @property {boolean} continued Whether a later attempt has taken over its task.
 * @property {boolean} [answered] Whether the network has given it a result.
 * @property {{ destroyed: boolean }} [socket]
 * @property {{ site: { id: string, frames: string, sent: number }, fields: string }} [description]
 */

const { uptime } = process;
const RESEND_SECONDS = 10;
const PLACES_PER_TASK = 16;

/** @type {Map<string, { id: string, frames: string, sent: number }>} */
const sites = new Map();
/** @type {Map<string, string>} */
const places = new Map();

/** @param {Frame[]} frames */
const innermost = (frames) => frames.find(({ own }) => own)?.at;

/**
 * Only one attempt can continue another's task. The others that its result leads to start their own.
 * @param {Frame[]} frames @param {string} test
 */
function findTask(frames, test) {
  const now = context.current();
  const [earlier, { asked }] = [context.ended(now), now];
  if (earlier && !earlier.continued && earlier.test === test) {
    earlier.continued = true;
    return earlier.task;
  }
  // Each of these may be a retry or new work: a tick of an interval, and the same line again while it still waits.
  const waiting = !earlier && asked?.test === test && !asked.answered && asked.tick !== context.tick();
  const overtakes = waiting && [undefined, innermost(asked.frames)].includes(innermost(frames));
  return { id: now.periodic || overtakes ? NONE : newId(), places: overtakes ? asked.task.places : [] };
}

/** Records that the program asks for something now. @param {Frame[]} frames @param {() => string} target */
function begin(frames, target) {
  exceptions.watch();
  const [now, test] = [context.current(), runningTest()];
  // A test that ends inside a server's handler would leave that call to all the tests after it.
  const scope = { test: now.test, call: now.call?.test === test ? now.call : undefined };
  /** @type {Attempt} */
  const attempt = { task: findTask(frames, test), scope, test, frames, target, tick: context.tick(), continued: false };
  context.enter({ ...now, asked: attempt, outcome: undefined });
  return attempt;
}

/**
 * A loop's callers are on the stack only until its first `await`. After that they are gone, or show where they wait.
 * @param {Frame[]} earlier @param {Frame[]} later
 */
function isSamePlace(earlier, later) {
  const fork = later.findIndex((frame, index) => frame.at !== earlier[index]?.at);
  if (fork === -1 || fork === earlier.length) return earlier.length > 0 && later.length > 0;
  return fork > 0 && !earlier[fork].awaits && later[fork].awaits;
}

/** @param {Attempt["task"]} task @param {Frame[]} own */
function findPlace(task, own) {
  if (own.length === 0) return NONE;
  const known = task.places.find((place) => isSamePlace(place.own, own));
  const place = known ?? { id: cached(places, own.map(({ at }) => at).join(), newId), own };
  task.places = [place, ...task.places.filter((other) => other !== place)].slice(0, PLACES_PER_TASK);
  return place.id;
}

/** @param {Attempt} attempt */
function describe({ task, scope, test, frames, target: findTarget }) {
  const target = findTarget();
  let own = frames.filter((frame) => frame.own);
  // A library that repeats a request from a timer does so for the line that made it.
  if (own.length === 0 && target && target === task.last?.target) {
    own = task.last.own;
    frames = [...frames, ...own];
  }
  task.last = { target, own };
  const key = frames.map(({ at }) => at).join();
  const site = cached(sites, key, () => ({ id: newId(), frames: encode(frames), sent: -Infinity }));
  const depth = String(own.length).padStart(4, "0");
  return { site, fields: findPlace(task, own) + task.id + (scope.call?.id ?? NONE) + test + depth };
}

/** Says that this thread's next connect or write starts this attempt. @param {Attempt} attempt */
function announce(attempt) {
  const { site, fields } = (attempt.description ??= describe(attempt));
  if (attempt.frames.length === 0 && fields.endsWith("0000")) return send(`a${NONE}${fields}`);
  if (uptime() - site.sent >= RESEND_SECONDS) {
    site.sent = uptime();
    send(`s${site.id}${site.frames}`);
  }
  send(`a${site.id}${fields}`);
}

module.exports = { begin, announce };
