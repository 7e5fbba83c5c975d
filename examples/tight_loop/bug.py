"""Bug: with no wait between attempts, all 50 hit the server in the moment that it is restarting."""

import sys
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=503", "--seconds=3")
ATTEMPTS = 50


def fetch(url: str) -> str:
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with urlopen(url, timeout=5) as response:
                return f"got {response.read().decode()} on attempt {attempt}"
        except OSError:
            if attempt == ATTEMPTS:
                break
    return f"gave up after {ATTEMPTS} attempts"


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    print(fetch(f"{url}/prices"))
