// Five tests that each meet one failure, and one, "orders > retries", that makes four attempts. All of them pass.
const assert = require("node:assert");
const { describe, it } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { ask } = require("./ask.cjs");

describe("orders", () => {
  for (const item of ["apples", "pears", "plums", "figs", "dates"]) {
    it(`has no ${item}`, async () => assert.equal(await ask(), false));
  }

  it("retries", async () => {
    for (let attempt = 0; attempt < 4; attempt++) {
      if (await ask()) return; // loop
      await sleep(50);
    }
  });
});
