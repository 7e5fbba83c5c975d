// Four attempts through a helper, 50 ms apart.
const { setTimeout: sleep } = require("node:timers/promises");
const { ask } = require("./ask.cjs");

async function main() {
  for (let attempt = 0; attempt < 4; attempt++) {
    if (await ask()) return; // loop
    await sleep(50);
  }
}

main();
