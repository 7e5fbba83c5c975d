"""Fix: a failed download also closes its temporary file."""

import os
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=503", "--times=15")


def download(url: str, destination: Path) -> None:
    for attempt in range(20):
        time.sleep(0.01 * attempt)
        descriptor, partial = tempfile.mkstemp(dir=destination.parent)
        try:
            with urlopen(url, timeout=5) as response:
                os.write(descriptor, response.read())
        except OSError:
            os.close(descriptor)
            os.remove(partial)
            continue
        os.close(descriptor)
        os.rename(partial, destination)
        return
    raise ConnectionError(f"could not download {url}")


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    with tempfile.TemporaryDirectory() as folder:
        before = len(os.listdir("/proc/self/fd"))
        download(f"{url}/report", Path(folder, "report.txt"))
        print(f"downloaded, with {len(os.listdir('/proc/self/fd')) - before} descriptors left open")
