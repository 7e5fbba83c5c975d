// Asks `inject` its questions, as ../README.md describes them.
"use strict";

// Taken now, before a test can mock them.
const { closeSync, constants, existsSync, openSync, readSync, writeSync } = require("node:fs");
const { isMainThread } = require("node:worker_threads");

const FOLDER = process.env.RETRYSCOPE_CONTROL;
/** Even if every character takes three bytes, this many fit in a question. */
const MAX_TEXT = 600;
const never = new Int32Array(new SharedArrayBuffer(4));

/** @template T @param {string} name @param {number} flags @param {(descriptor: number) => T} use */
function withPipe(name, flags, use) {
  const descriptor = openSync(`${FOLDER}/${name}`, flags);
  try {
    return use(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/**
 * Gives `otherwise` if there is nobody to ask. A process has one pipe for its answers, so only its main thread asks.
 * @param {string} verb @param {string} first @param {string} second
 */
function ask(verb, first, second, otherwise = false) {
  if (!isMainThread) return otherwise;
  const fields = [first, second].map((text) => text.slice(0, MAX_TEXT).replace(/[\t\n]/g, " "));
  try {
    const question = `${[process.pid, verb, ...fields].join("\t")}\n`;
    withPipe("questions", constants.O_WRONLY | constants.O_NONBLOCK, (pipe) => writeSync(pipe, question));
    while (!existsSync(`${FOLDER}/${process.pid}`) && existsSync(`${FOLDER}/alive`)) Atomics.wait(never, 0, 0, 1);
    const answer = Buffer.alloc(1);
    const isAnswered = withPipe(String(process.pid), constants.O_RDONLY, (pipe) => readSync(pipe, answer)) > 0;
    return isAnswered ? answer.toString() === "y" : otherwise;
  } catch {
    return otherwise;
  }
}

module.exports = { ask };
