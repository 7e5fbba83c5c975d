// Sends notes to the probes, as ../README.md describes them.
"use strict";

// Taken now, before a test can mock them.
const { existsSync } = require("node:fs");
const { stringify } = JSON;

const PREFIX = "/dev/null/retryscope/1/";
const NONE = "00000000";
const IDS = 36 ** 8 - 1;
let counter = Math.floor(Math.random() * IDS);

function newId() {
  counter = (counter % IDS) + 1;
  return counter.toString(36).padStart(8, "0");
}

/** @param {string} note */
function send(note) {
  existsSync(PREFIX + note);
}

/** JSON in ASCII. @param {unknown} value */
function json(value) {
  return stringify(value).replace(/[\x7f-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

module.exports = { NONE, newId, send, json };
