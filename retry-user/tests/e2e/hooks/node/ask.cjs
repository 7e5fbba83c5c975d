// The helper that the other programs share, and the URL that they ask: their argument, or else $URL.
const url = process.argv[2] ?? process.env.URL ?? "";

/** Whether one request succeeded. */
async function ask() {
  try {
    const response = await fetch(url); // site
    await response.text();
    return response.ok;
  } catch {
    return false;
  }
}

module.exports = { ask, url };
