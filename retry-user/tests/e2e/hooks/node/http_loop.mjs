// Four attempts with http.request, 50 ms apart, from an ES module.
import { request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { url } from "./ask.cjs";

function get() {
  return new Promise((resolve) => {
    const outgoing = request(url); // site
    outgoing.on("response", (response) => response.resume().on("end", () => resolve(response.statusCode === 200)));
    outgoing.on("error", () => resolve(false)).end();
  });
}

for (let attempt = 0; attempt < 4; attempt++) {
  if (await get()) break; // loop
  await sleep(50);
}
