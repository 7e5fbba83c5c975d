// Ways into the program that cannot fail it.
"use strict";

const { channel } = require("node:diagnostics_channel");
const EventEmitter = require("node:events");

/** Node 18 forgets a channel's subscribers unless someone holds the channel. */
const channels = [];

/** Swallows the hook's own errors. @param {(...args: any[]) => any} action @returns {(...args: any[]) => any} */
function guarded(action) {
  return (...args) => {
    try {
      return action(...args);
    } catch {
      return undefined;
    }
  };
}

/**
 * Shows `observe` the receiver and arguments of each call of a method. It may return a function to run after the call.
 * @param {any} owner @param {string} name
 * @param {(receiver: any, ...args: any[]) => ((result: any) => void) | void} observe
 */
function intercept(owner, name, observe) {
  const [original, before] = [owner[name], guarded(observe)];
  if (typeof original !== "function") return;
  owner[name] = function (/** @type {any[]} */ ...args) {
    const after = before(this, ...args);
    let result;
    try {
      return (result = Reflect.apply(original, this, args));
    } finally {
      if (after) guarded(after)(result);
    }
  };
  for (const key of ["name", "length"]) Object.defineProperty(owner[name], key, { value: original[key] });
}

/** @param {string} name @param {(message: any) => void} observe */
function subscribe(name, observe) {
  channels.push(channel(name));
  channel(name).subscribe(guarded(observe));
}

/** @type {[string, (emitter: any) => void][]} */
const constructions = [];

/**
 * Shows `observe` each new EventEmitter that has this method, before its own constructor has run. This finds a class
 * without loading its module, however the program imported it, and leaves no frame in the program's stack traces.
 * @param {string} method @param {(emitter: any) => void} observe
 */
function onConstruction(method, observe) {
  if (constructions.push([method, observe]) > 1) return;
  intercept(EventEmitter, "init", (emitter) => {
    const match = constructions.find(([name]) => name in emitter);
    return match && (() => match[1](emitter));
  });
}

module.exports = { guarded, intercept, subscribe, onConstruction };
