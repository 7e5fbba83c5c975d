"""Plays the dependency and the users around one observed program. Run it in a network namespace of its own.

Usage: harness.py PLAN COMMAND...

PLAN is a program's `harness` table from programs.toml, as JSON. A service listens on port 8000 until its input ends.
Every program asks port 9000, and prints lines of two numbers that add up to its attempts and its retries.
"""

import http.client
import json
import random
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

SERVICE = ("127.0.0.1", 8000)
DEPENDENCY = ("127.0.0.1", 9000)
PATIENCE = 60


@dataclass
class Plan:
    healthy_requests: int = 0
    # The status with which the dependency fails after those. Without one it refuses connections.
    status: Optional[int] = None
    recovers_after: Optional[float] = None
    requests: int = 0
    # Users arrive at random at this rate. Without one, a single user reloads.
    rate: Optional[float] = None


def answer(listener: socket.socket, status: int, is_last: bool = False) -> None:
    connection, _ = listener.accept()
    if is_last:
        listener.close()
    with connection, connection.makefile("rb") as request:
        if request.readline().startswith(b"GET /token "):
            status = 200
        while request.readline().strip():
            pass
        time.sleep(0.002)
        connection.sendall(f"HTTP/1.1 {status} Status\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())


def depend(plan: Plan, listener: socket.socket) -> None:
    for served in range(1, plan.healthy_requests + 1):
        answer(listener, 200, is_last=plan.status is None and served == plan.healthy_requests)
    while plan.status is not None:
        answer(listener, plan.status)
    if plan.recovers_after is not None:
        time.sleep(plan.recovers_after)
        listener = socket.create_server(DEPENDENCY)
        while True:
            answer(listener, 200)


def visit() -> None:
    connection = http.client.HTTPConnection(*SERVICE, timeout=PATIENCE)
    connection.request("GET", "/checkout")
    connection.getresponse().read()
    connection.close()


def await_service() -> None:
    for _ in range(PATIENCE * 10):
        with socket.socket() as probe:
            if probe.connect_ex(SERVICE) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError("the service did not start")


def play_users(plan: Plan) -> None:
    await_service()
    chance = random.Random(1)
    users = [threading.Thread(target=visit) for _ in range(plan.requests)]
    for user in users:
        user.start()
        if plan.rate is None:
            user.join()
        else:
            time.sleep(chance.expovariate(plan.rate))
    for user in users:
        user.join()


def main() -> None:
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        sys.exit("this network has routes: run `cargo xtask accuracy --record`, which makes one without")
    plan = Plan(**json.loads(sys.argv[1]))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if plan.healthy_requests or plan.status:
        threading.Thread(target=depend, args=(plan, socket.create_server(DEPENDENCY)), daemon=True).start()
    with subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as observed:
        if plan.requests:
            play_users(plan)
        output, _ = observed.communicate()
    print(output)
    sys.exit(observed.returncode)


if __name__ == "__main__":
    main()
