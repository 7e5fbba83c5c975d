"""Runs a Redis server that saves nothing. It prints its URL, and serves until its standard input is closed."""

import socket
import sys
from subprocess import PIPE, Popen

# Redis takes port 0 to mean no TCP at all, so the kernel is asked for a free port first.
with socket.create_server(("127.0.0.1", 0)) as placeholder:
    port = placeholder.getsockname()[1]

with Popen(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], stdout=PIPE, text=True) as redis:
    assert redis.stdout
    try:
        # Polling the port would be a retry loop of its own, and show in the report.
        if not any("Ready to accept connections" in line for line in redis.stdout):
            sys.exit("redis-server did not start")
        print(f"redis://127.0.0.1:{port}", flush=True)
        sys.stdin.read()
    finally:
        redis.terminate()
