// The backoff has a delay for three failures, and ends in a TypeError after the fourth.
const { setTimeout: sleep } = require("node:timers/promises");
const { ask } = require("./ask.cjs");

const STEPS = [{ delay: 20 }, { delay: 40 }, { delay: 80 }];

async function main() {
  for (let attempt = 0; ; attempt++) {
    if (await ask()) return; // loop
    await sleep(STEPS[attempt].delay); // throws
  }
}

main();
