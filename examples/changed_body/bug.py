"""Bug: the first attempt reads the stream to its end, so the retry uploads nothing, and succeeds."""

import io
import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from typing import BinaryIO
from urllib.request import Request, urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=503", "--times=1")


def upload(url: str, stream: BinaryIO) -> str:
    for wait in (0, 0.2, 0.4):
        time.sleep(wait)
        try:
            with urlopen(Request(url, data=stream, method="PUT"), timeout=5) as response:
                return f"the server {response.read().decode()}"
        except OSError as error:
            print(f"attempt failed: {error}")
    return "gave up"


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    backup = b"id,total\n" + b"17,9.99\n" * 500
    print(f"uploading {len(backup)} bytes")
    print(upload(f"{url}/backups/orders.csv", io.BytesIO(backup)))
