// A service on Node's event loop. Its argument is how many attempts a request may make.
'use strict';

const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');

const mostAttempts = Number(process.argv[2]);
let attempts = 0;
let retries = 0;

/** @returns {Promise<boolean>} */
function hasStock() {
  return new Promise((resolve) => {
    http
      .get('http://127.0.0.1:9000/stock', (reply) => resolve(reply.resume().statusCode === 200))
      .on('error', () => resolve(false));
  });
}

/** @returns {Promise<boolean>} */
async function checkStock() {
  for (let attempt = 0; attempt < mostAttempts; attempt++) {
    if (attempt > 0) {
      retries++;
      await sleep(50);
    }
    attempts++;
    if (await hasStock()) return true;
  }
  return false;
}

/**
 * @param {http.IncomingMessage} _request
 * @param {http.ServerResponse} response
 * @returns {Promise<void>}
 */
async function checkout(_request, response) {
  response.writeHead((await checkStock()) ? 200 : 502).end();
}

const server = http.createServer(checkout).listen(8000, '127.0.0.1');
process.stdin.resume().on('end', () => {
  console.log(`${attempts} ${retries}`);
  server.close();
});
