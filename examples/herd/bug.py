"""Bug: workers that fail together wait equally long, so they all come back together, round after round."""

import multiprocessing
import socket
import time
from contextlib import suppress

WORKERS = 14
OUTAGE_BEGINS = time.monotonic() + 2


def reconnect(address: tuple[str, int]) -> bool:
    # A database that goes down drops all its clients at the same moment.
    time.sleep(max(0, OUTAGE_BEGINS - time.monotonic()))
    for backoff in (0, 3, 4, 5):
        time.sleep(backoff)
        with suppress(OSError), socket.socket() as connection:
            connection.connect(address)
            return True
    return False


with socket.socket() as database, multiprocessing.get_context("fork").Pool(WORKERS) as pool:
    database.bind(("127.0.0.1", 0))  # It never listens, so it refuses connections like a database that is down.
    connected = sum(pool.map(reconnect, [database.getsockname()] * WORKERS))
    print(f"{connected} of {WORKERS} workers reconnected")
