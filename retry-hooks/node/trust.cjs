// Has TLS clients that bring their own authorities trust that of `inject`'s responder too.
"use strict";

const { readFileSync } = require("node:fs");
const tls = require("node:tls");
const { intercept } = require("./patches.cjs");

function install() {
  const authority = readFileSync(process.env.RETRYSCOPE_AUTHORITY ?? "");
  intercept(tls, "createSecureContext", (_, options) => {
    return options?.ca ? (created) => created.context.addCACert(authority) : undefined;
  });
}

module.exports = { install };
