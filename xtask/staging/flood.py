"""A neighbour that floods the daemon's tables, with a sweep of addresses and with streams of short processes."""

import itertools
import socket
import subprocess
import time

ATTEMPTS = 30


def sweep(number: int) -> None:
    """One loop, which has a new address each time."""
    address = socket.inet_ntoa((0x7F100000 + number % 0x100000).to_bytes(4, "big"))
    for _ in range(ATTEMPTS):
        with socket.socket() as connection:
            connection.connect_ex((address, 9))


def loop_apart(number: int) -> None:
    """A loop in a process of its own, and so a finding of its own."""
    attempt = f": <>/dev/tcp/127.2.0.{number // 10000 % 250 + 1}/{20000 + number % 10000}"
    subprocess.run(["bash", "-c", f"for n in {{1..{ATTEMPTS}}}; do {attempt}; done"], stderr=subprocess.DEVNULL)


for tick in itertools.count():
    sweep(tick)
    if tick % 4 == 0:
        loop_apart(tick // 4)
    if tick % 1200 == 0:
        subprocess.run(["sh", "-c", "for n in $(seq 2000); do /bin/true; done"])
    time.sleep(0.05)
