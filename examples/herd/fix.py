"""Fix: each worker waits a random part of the backoff, which spreads the retries out."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=503")
WORKERS = 12


def register(url: str) -> bool:
    for backoff in (0, 1, 2, 4):
        time.sleep(random.uniform(0, backoff))
        try:
            with urlopen(url, timeout=5):
                return True
        except OSError:
            continue
    return False


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    with ThreadPoolExecutor(WORKERS) as pool:
        registered = sum(pool.map(register, [f"{url}/workers/{number}" for number in range(WORKERS)]))
    print(f"{registered} of {WORKERS} workers got through")
