"""A service with a thread for each request. Its argument is how many attempts a request may make."""

import http.client
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MOST_ATTEMPTS = int(sys.argv[1])
attempts: list[int] = []


def has_stock() -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", 9000)
    try:
        connection.request("GET", "/stock")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def check_stock() -> bool:
    for attempt in range(MOST_ATTEMPTS):
        if attempt:
            time.sleep(0.05)
        attempts.append(attempt)
        if has_stock():
            return True
    return False


class Checkout(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200 if check_stock() else 502)
        self.end_headers()


class Server(ThreadingHTTPServer):
    def server_bind(self) -> None:
        # The inherited method also looks up the host's name, which would be a second target.
        self.socket.bind(self.server_address)


threading.Thread(target=Server(("127.0.0.1", 8000), Checkout).serve_forever, daemon=True).start()
sys.stdin.read()
print(len(attempts), len(attempts) - attempts.count(0))
