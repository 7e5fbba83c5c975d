// Reads stacks, with the lines of the program's original source.
"use strict";

const { readFileSync } = require("node:fs");
const { findSourceMap } = require("node:module");
const { fileURLToPath } = require("node:url");
const { json } = require("./notes.cjs");
const { guarded } = require("./patches.cjs");

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {string} file
 * @property {number} line 0 if the original line is not known.
 * @property {number} column
 * @property {string} at The file and line, to compare frames by.
 * @property {boolean} own Whether it is outside node_modules.
 * @property {boolean} awaits Whether it waits for the stack, and is not on it.
 */

const MAX_FRAMES = 100;
/** What is left of a note's 4,000 bytes after its other fields. */
const MAX_BYTES = 3800;
const MAX_ENTRIES = 5000;

/**
 * A cache that forgets everything when it is full.
 * @template T @param {Map<string, T>} table @param {string} key @param {() => T} make
 */
function cached(table, key, make) {
  if (!table.has(key)) {
    if (table.size >= MAX_ENTRIES) table.clear();
    table.set(key, make());
  }
  return /** @type {T} */ (table.get(key));
}

/** @type {Map<string, Frame>} */
const positions = new Map();
/** Files whose code was changed on loading with no source map, as by a coverage tool. @type {Map<string, boolean>} */
const rewritten = new Map();

/** @param {string} name @param {string} url @param {number} line @param {number} column @returns {Frame} */
function frame(name, url, line, column) {
  const file = url.startsWith("file:") ? fileURLToPath(url) : url;
  const own = !file.includes("/node_modules/");
  return { name, file, line: rewritten.get(file) ? 0 : line, column, own, awaits: false, at: `${file}:${line}` };
}

/** @param {string | null | undefined} file */
const isProgram = (file) => /^(\/|file:)/.test(file ?? "") && !file?.startsWith(`${__dirname}/`);

/**
 * The source from a frame's column to the end of its line, or nothing if the file cannot be read.
 * @param {Frame} frame
 */
function source({ file, line, column }) {
  /** @type {string | undefined} */
  const text = guarded(readFileSync)(file, "utf8");
  return text && (text.split("\n", line)[line - 1] ?? "").slice(Math.max(column - 1, 0));
}

/**
 * The frames of a printed stack, with Node's own. A position that its file does not have loses its line.
 * @param {string} stack
 */
function parse(stack) {
  const lines = stack.matchAll(/^ +at (?:async )?(?:(.*?) \()?((?:\/|file:|node:).*):(\d+):(\d+)\)?$/gm);
  return [...lines]
    .map(([, name, file, line, column]) => frame(name ?? "", file, Number(line), Number(column)))
    .map((found) => (found.own && isProgram(found.file) && source(found) === "" ? { ...found, line: 0 } : found));
}

/** Whether V8 runs other text than the file holds. Node's own stripping of types moves no line. */
const isRewritten = guarded((site, file) => {
  if (/\.[cm]?ts$/.test(file) && /** @type {any} */ (process.features).typescript) return false;
  const [hash, text] = [site.getScriptHash(), readFileSync(file, "utf8")];
  const { createHash } = require("node:crypto");
  const sha256 = (/** @type {string} */ code) => createHash("sha256").update(code).digest("hex");
  return hash !== "" && hash !== sha256(text) && hash !== sha256(text.replace(/^\ufeff/, ""));
});

/** @param {NodeJS.CallSite} site @param {string} url @param {number} line @param {number} column */
function locate(site, url, line, column) {
  const [name, prepare] = [site.getFunctionName() ?? "", Error.prepareStackTrace];
  const raw = frame(name, url, line, column);
  if (!raw.own) return raw;
  if (prepare && prepare.name !== "ErrorPrepareStackTrace") {
    const printed = guarded(prepare)(new Error(), [site]);
    const [mapped] = typeof printed === "string" ? parse(printed) : [];
    if (mapped) return { ...mapped, name };
  }
  /** @type {Partial<import("node:module").SourceMapping> | undefined} */
  const entry = findSourceMap(url)?.findEntry(line - 1, column - 1);
  if (entry?.originalSource) return frame(name, entry.originalSource, Number(entry.originalLine) + 1, 0);
  cached(rewritten, raw.file, () => isRewritten(site, raw.file));
  return frame(name, url, line, column);
}

/** The stack from below `top`. @param {Function} top @returns {NodeJS.CallSite[]} */
function callSites(top) {
  const { stackTraceLimit, prepareStackTrace } = Error;
  const hadPrepare = Object.hasOwn(Error, "prepareStackTrace");
  const holder = { stack: [] };
  try {
    Error.stackTraceLimit = MAX_FRAMES;
    Error.prepareStackTrace = (_, sites) => sites;
    Error.captureStackTrace(holder, top);
    return holder.stack;
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
    Error.prepareStackTrace = prepareStackTrace;
    if (!hadPrepare) Reflect.deleteProperty(Error, "prepareStackTrace");
  }
}

/** The stack, innermost first, and then the functions that await it. Node's own frames are left out. */
function capture() {
  const frames = [];
  for (const site of callSites(capture)) {
    const url = site.getFileName();
    if (!url || !isProgram(url)) continue;
    const [line, column, awaits] = [site.getLineNumber() ?? 0, site.getColumnNumber() ?? 0, site.isAsync()];
    const key = `${url}:${line}:${column}:${awaits}`;
    frames.push(cached(positions, key, () => ({ ...locate(site, url, line, column), awaits })));
  }
  return frames;
}

/**
 * Frames as a note holds them. If they are too long, libraries' frames go first, from the outside in.
 * @param {Frame[]} frames
 */
function encode(frames) {
  const items = frames.map(({ name, file, line, own }) => ({ own, text: json([name.slice(0, 100), file, line]) }));
  let bytes = items.reduce((sum, { text }) => sum + text.length + 1, 0);
  while (bytes > MAX_BYTES) {
    const library = items.findLastIndex(({ own }, index) => !own && index >= 3);
    bytes -= items.splice(library, 1)[0].text.length + 1;
  }
  return `[${items.map(({ text }) => text).join(",")}]`;
}

module.exports = { cached, callSites, capture, encode, isProgram, parse, source };
