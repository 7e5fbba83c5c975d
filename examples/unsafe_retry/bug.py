"""Bug: if the reply to a payment is lost, the retry looks like a second payment."""

import json
import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import Request, urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py")


def charge(url: str, cents: int) -> str:
    body = json.dumps({"customer": "ada", "cents": cents}).encode()
    headers = {"Content-Type": "application/json"}
    for wait in (0, 0.2, 0.4):
        time.sleep(wait)
        try:
            with urlopen(Request(url, body, headers, method="POST"), timeout=5):
                return f"charged {cents} cents"
        except OSError as error:
            print(f"attempt failed: {error}")
    return "gave up"


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    print(charge(f"{url}/charges", 999))
