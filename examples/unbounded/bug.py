"""Bug: nothing ends this loop but success, so it hangs for as long as the server is down."""

import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=503", "--times=110")


def fetch(url: str) -> str:
    attempts = 0
    while True:
        attempts += 1
        try:
            with urlopen(url, timeout=5) as response:
                return f"got {response.read().decode()} on attempt {attempts}"
        except OSError:
            time.sleep(0.035)


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    print(fetch(f"{url}/settings"))
