// Serves on $PORT, or on any port, and prints which. /checkout makes three attempts, /page asks once from each of three
// lines, and /quit ends the server.
const { createServer } = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");
const { ask } = require("./ask.cjs");

async function checkout() {
  for (let attempt = 0; attempt < 3; attempt++) {
    if (await ask()) return; // loop
    await sleep(50);
  }
}

async function page() {
  await ask();
  await ask();
  await ask();
}

const server = createServer(async (request, response) => {
  if (request.url === "/checkout") await checkout();
  if (request.url === "/page") await page();
  response.writeHead(204).end(() => request.url === "/quit" && process.exit(0));
});
server.listen(Number(process.env.PORT ?? 0), "127.0.0.1", () => {
  console.log(/** @type {import("node:net").AddressInfo} */ (server.address()).port);
});
