"""Bug: when every attempt fails, the code after the loop uses a reply that never came."""

import atexit
import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=503")


def fetch(url: str) -> str:
    for wait in (0, 0.2, 0.4):
        time.sleep(wait)
        try:
            with urlopen(url, timeout=5) as response:
                body: bytes = response.read()
            break
        except OSError as error:
            print(f"attempt failed: {error}")
    return body.decode()


server = Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True)
atexit.register(server.communicate)  # Unlike a with block, this does not hold up the crash while the server stops.
assert server.stdout
url = server.stdout.readline().strip()
try:
    print(fetch(f"{url}/recommendations"))
except ConnectionError as error:
    print(f"going on without recommendations: {error}")
