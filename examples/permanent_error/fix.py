"""Fix: only errors that can pass are retried, so the 401 is reported at once."""

import random
import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.error import HTTPError
from urllib.request import Request, urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=401")
ATTEMPTS = 6
TRANSIENT = {408, 429, 500, 502, 503, 504}


def fetch(request: Request) -> str:
    attempt = 1
    while True:
        try:
            with urlopen(request, timeout=5) as response:
                return f"got {response.read().decode()} on attempt {attempt}"
        except HTTPError as error:
            if attempt == ATTEMPTS or error.code not in TRANSIENT:
                return f"gave up on attempt {attempt}: {error}"
        time.sleep(0.03 * 2**attempt * random.uniform(0.5, 1))
        attempt += 1


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    print(fetch(Request(f"{url}/account", headers={"Authorization": "Bearer revoked"})))
