// Gives up after four attempts and throws the last error: fetch's own TypeError, or an Error for the status.
const { setTimeout: sleep } = require("node:timers/promises");
const { url } = require("./ask.cjs");

async function main() {
  for (let attempt = 1; ; attempt++) {
    try {
      const response = await fetch(url); // site
      await response.text();
      if (response.ok) return;
      throw new Error(`status ${response.status}`);
    } catch (error) {
      if (attempt === 4) throw error;
    }
    await sleep(20 * 2 ** attempt);
  }
}

main();
