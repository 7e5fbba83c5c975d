// The entry point, loaded by `NODE_OPTIONS=--require`. Older versions of Node must be able to parse this file.
"use strict";

if (parseInt(process.versions.node, 10) >= 18) {
  const parts = ["./sockets.cjs", "./requests.cjs", "./tests.cjs"];
  // Only `inject` sets these.
  if (process.env.RETRYSCOPE_CONTROL) parts.push("./runners.cjs");
  if (process.env.RETRYSCOPE_WAITS) parts.push("./clocks.cjs");
  if (process.env.RETRYSCOPE_AUTHORITY) parts.push("./trust.cjs");
  for (const part of parts) {
    try {
      require(part).install();
    } catch {
      // The program runs as it would without this part.
    }
  }
}
