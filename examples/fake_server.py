"""The HTTP server that the examples call. It prints its URL, and serves until its standard input is closed.

Its clock starts at the first request, so that a client that is slow to start meets the same faults.
"""

import argparse
import math
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from typing import Optional


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--status", type=int, default=200, help="the status of replies during the fault")
    parser.add_argument("--after", type=float, default=0, help="seconds before the fault begins")
    parser.add_argument("--seconds", type=float, default=math.inf, help="how long the fault lasts")
    parser.add_argument("--times", type=int, default=math.inf, help="how many requests the fault lasts")
    parser.add_argument("--retry-after", help="send this Retry-After with each failure")
    parser.add_argument("--stall", action="store_true", help="hold requests until the fault's seconds are over")
    parser.add_argument("--capacity", type=float, default=math.inf, help="requests served a second; the rest queue")
    return parser.parse_args()


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.options = options
        self.lock = threading.Lock()
        self.started: Optional[float] = None
        self.failures = 0
        self.busy_until = 0.0

    def admit(self) -> tuple[int, float]:
        """Return the status for a request that arrives now, and how long it waits for its reply."""
        options = self.options
        with self.lock:
            if self.started is None:
                self.started = time.monotonic()
            now = time.monotonic() - self.started
            fault_ends = options.after + options.seconds
            failing = options.after <= now < fault_ends and self.failures < options.times
            self.failures += failing
            earliest = fault_ends if failing and options.stall else now
            # As in a real queue, a request takes its turn even if its client has left by then.
            self.busy_until = max(self.busy_until, earliest) + 1 / options.capacity
            return options.status if failing else 200, self.busy_until - now


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self.reply("ok")

    def do_POST(self) -> None:
        self.reply(f"stored {len(self.read_body())} bytes")

    do_PUT = do_POST

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def reply(self, text: str) -> None:
        status, wait = self.server.admit()
        if wait:
            time.sleep(wait)
        body = text.encode() if status == 200 else b""
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        if status != 200 and self.server.options.retry_after:
            self.send_header("Retry-After", self.server.options.retry_after)
        try:
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # The client has timed out.


if __name__ == "__main__":
    server = Server(parse_options())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_address[1]}", flush=True)
    sys.stdin.read()
