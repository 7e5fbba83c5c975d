"""Bug: each call has a cap and a backoff, yet together they put four times the load on a failing server."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=500", "--after=3")
CALLS_PER_SECOND = 20
SECONDS = 9
ATTEMPTS = 4


def fetch(url: str, order: int) -> int:
    """Return the number of attempts that it took."""
    for attempt in range(1, ATTEMPTS + 1):
        with suppress(OSError), urlopen(f"{url}/orders/{order}", timeout=5):
            break
        if attempt == ATTEMPTS:
            break
        time.sleep(0.05 * 2**attempt * random.uniform(0.5, 1))
    return attempt


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    with ThreadPoolExecutor(200) as pool:
        calls = []
        start = time.monotonic()
        for order in range(CALLS_PER_SECOND * SECONDS):  # Customers keep coming, however the server is doing.
            time.sleep(max(0, start + order / CALLS_PER_SECOND - time.monotonic()))
            calls.append(pool.submit(fetch, url, order))
    print(f"{len(calls)} calls became {sum(call.result() for call in calls)} requests")
