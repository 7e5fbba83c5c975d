"""Fix: the client waits at least as long as the server asks."""

import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.error import HTTPError
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=429", "--retry-after=2", "--seconds=2")
ATTEMPTS = 4


def fetch(url: str) -> str:
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with urlopen(url, timeout=5) as response:
                return f"got {response.read().decode()} on attempt {attempt}"
        except HTTPError as error:
            if error.code != 429:
                raise
            wait = max(0.05 * 2**attempt, int(error.headers.get("Retry-After", 0)))
        if attempt < ATTEMPTS:
            time.sleep(wait)
    return f"still throttled after {ATTEMPTS} attempts"


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    print(fetch(f"{url}/search"))
