"use strict";

const assert = require("node:assert");
const { randomUUID } = require("node:crypto");
const depot = require("./depot.js");

// Jest and Mocha bring their own.
const { it } = "it" in globalThis ? /** @type {any} */ (globalThis) : require("node:test");

it("endless_backoff", () => depot.track());
it("no_wait", () => depot.weigh());
it("retries_403", () => depot.signIn());
it("endless_queue", () => depot.dispatch([1, 2, 3]));
it("endless_state", () => depot.settle());
it("new_key", () => depot.bill());
it("drained", async () => assert.equal(await depot.scan(["x".repeat(500)]), 500));
it("leaks", () => depot.fileManifest());
it("spins", () => depot.countShelves());
it("endless_429", () => depot.tariff());
it("impatient", () => depot.locate());
it("crashes", () => depot.book());
it("sound_counted", async () => {
  let attempts = 0;
  await depot.listVans(() => attempts++);
  assert.equal(attempts, 1);
});
it("sound_key", () => depot.bill(randomUUID()));
it("sound_deadline", () => depot.awaitGate());
it("sound_once", () => depot.notify(5));
it("broken", async () => assert.equal(await depot.weigh(), 99));
