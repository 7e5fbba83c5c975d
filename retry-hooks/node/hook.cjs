// The entry point, loaded by `NODE_OPTIONS=--require`. Older versions of Node must be able to parse this file.
"use strict";

if (parseInt(process.versions.node, 10) >= 18) {
  for (const part of ["./sockets.cjs", "./requests.cjs", "./tests.cjs"]) {
    try {
      require(part).install();
    } catch {
      // The program runs as it would without this part.
    }
  }
}
