"""Bug: the server stalls for only 3 s, but retries then offer more than it can serve, so it never catches up."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py",
          "--capacity=45", "--stall", "--after=4", "--seconds=3")
CALLS_PER_SECOND = 20
SECONDS = 22
ATTEMPTS = 4


def fetch(url: str, order: int) -> bool:
    """Return whether the order was fetched."""
    for attempt in range(1, ATTEMPTS + 1):
        with suppress(OSError), urlopen(f"{url}/orders/{order}", timeout=1):
            return True
        if attempt == ATTEMPTS:
            break
        time.sleep(0.05 * 2**attempt * random.uniform(0.5, 1))
    return False


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    with ThreadPoolExecutor(200) as pool:
        calls = []
        start = time.monotonic()
        for order in range(CALLS_PER_SECOND * SECONDS):  # Customers keep coming, however the server is doing.
            time.sleep(max(0, start + order / CALLS_PER_SECOND - time.monotonic()))
            calls.append(pool.submit(fetch, url, order))
    print(f"{sum(call.result() for call in calls[-100:])} of the last 100 calls succeeded")
