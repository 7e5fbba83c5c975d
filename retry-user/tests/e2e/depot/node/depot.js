"use strict";

const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const { setTimeout: sleep } = require("node:timers/promises");

const [ROUTES, BILLING] = ["http://127.0.0.1:8081", "https://127.0.0.1:8443"];

class Failed extends Error {
  constructor(status = 0, retryAfter = 0) {
    super(`status ${status}`);
    this.status = status;
    this.retryAfter = retryAfter;
  }
}

/** @param {string} method @param {string} url @param {string} [body] @param {string} [key] */
async function send(method, url, body, key) {
  const options = { method, body, headers: key ? [["Idempotency-Key", key]] : [], signal: AbortSignal.timeout(2000) };
  const reply = await fetch(url, options).catch(() => Promise.reject(new Failed()));
  const text = await reply.text();
  if (!reply.ok) throw new Failed(reply.status, 1000 * Number(reply.headers.get("Retry-After")));
  return Number(text);
}

/** @param {() => Promise<number>} work */
async function retrying(work, { attempts = 4, firstWait = 40, heeds = true, givesUpOn = 403 } = {}) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof Failed) || attempt === attempts || error.status === givesUpOn) throw error;
      await sleep(Math.max(firstWait * 2 ** (attempt - 1), heeds ? error.retryAfter : 0));
    }
  }
}

/** @param {Promise<number>} attempt @param {number} status */
const failsWith = (attempt, status) =>
  attempt.then(
    () => false,
    (error) => error.status === status || Promise.reject(error),
  );

exports.track = () => retrying(() => send("GET", `${ROUTES}/track`), { attempts: Infinity, firstWait: 500 });

exports.weigh = async () => {
  for (let attempt = 0; attempt < 5; attempt++) if (!(await failsWith(send("GET", `${ROUTES}/weight`), 0))) return 0;
  throw new Failed();
};

exports.signIn = () => retrying(() => send("GET", `${ROUTES}/session`), { attempts: 6, givesUpOn: -1 });

/** @param {number[]} waiting */
exports.dispatch = async (waiting) => {
  for (const parcel of waiting) {
    if (!(await failsWith(send("PUT", `${ROUTES}/van?parcel=${parcel}`), 0))) continue;
    waiting.push(parcel);
    await new Promise((resolve) => setTimeout(resolve, 40));
  }
};

exports.settle = async () => {
  for (const steps = ["open", "close"]; steps.length > 0; ) {
    if (await failsWith(send("PUT", `${BILLING}/${steps[0]}`), 0)) await sleep(1000);
    else steps.shift();
  }
};

/** @param {string} [key] */
exports.bill = (key) => retrying(() => send("POST", `${BILLING}/bills`, "7", key ?? randomUUID()));

/** @param {string[]} label */
exports.scan = (label) => retrying(() => send("PUT", `${ROUTES}/labels`, label.splice(0).join("")));

exports.fileManifest = () =>
  retrying(async () => {
    const manifest = fs.openSync(__filename, "r");
    const result = await send("PUT", `${ROUTES}/manifest`, "parcels");
    fs.closeSync(manifest);
    return result;
  });

exports.countShelves = async () => {
  const shelves = net.connect(8080, "127.0.0.1");
  try {
    for (let reply = "-LOADING"; reply.startsWith("-LOADING"); ) {
      shelves.write("*1\r\n$6\r\nDBSIZE\r\n");
      reply = String(await once(shelves, "data", { signal: AbortSignal.timeout(2000) }));
    }
  } finally {
    shelves.destroy();
  }
};

exports.tariff = async () => {
  while (await failsWith(send("GET", `${BILLING}/tariff`), 429)) await sleep(1000);
};

exports.locate = () => retrying(() => send("GET", `${ROUTES}/place`), { heeds: false });

exports.book = () =>
  retrying(async () => {
    /** @type {Record<number, string>} */
    const reasons = { 429: "busy", 503: "down", 403: "barred" };
    try {
      return await send("PUT", `${ROUTES}/slot`);
    } catch (error) {
      console.log(reasons[/** @type {Failed} */ (error).status].toUpperCase());
      throw error;
    }
  });

/** @param {() => void} onAttempt */
exports.listVans = (onAttempt) =>
  retrying(() => {
    onAttempt();
    return send("GET", `${ROUTES}/vans`);
  });

exports.awaitGate = async () => {
  const deadline = AbortSignal.timeout(30_000);
  for (;;) {
    try {
      return await send("GET", `${ROUTES}/gate`);
    } catch (error) {
      if (/** @type {Failed} */ (error).status === 403 || deadline.aborted) throw error;
      await sleep(1000);
    }
  }
};

/** @param {number} count */
exports.notify = async (count) => {
  while (count-- > 0) await send("POST", `${ROUTES}/news`, "left").catch(() => {});
};
