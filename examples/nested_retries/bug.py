"""Bug: the caller retries a function that already retries, so 3 tries of 3 make 9 requests."""

import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=503")


def get(url: str) -> bytes:
    for wait in (0, 0.05, 0.1):
        time.sleep(wait)
        try:
            with urlopen(url, timeout=5) as response:
                return bytes(response.read())
        except OSError as error:
            print(f"attempt failed: {error}")
    raise ConnectionError("the server is unavailable")


def load_cart(url: str) -> str:
    for _ in range(2):
        try:
            return get(f"{url}/cart").decode()
        except ConnectionError:
            time.sleep(3)
    return get(f"{url}/cart").decode()


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    try:
        print(load_cart(url))
    except ConnectionError as error:
        print(f"gave up: {error}")
