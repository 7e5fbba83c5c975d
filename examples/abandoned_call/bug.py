"""Bug: the shop goes on retrying after its customer has hung up, for an answer that nobody will read."""

import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from subprocess import PIPE, Popen
from urllib.request import urlopen

SERVER = (sys.executable, Path(__file__).parent / "../fake_server.py", "--status=503")
CUSTOMER_TIMEOUT = 2


def check_stock() -> int:
    for wait in (0, 0.2, 0.4, 0.8, 1.6):
        time.sleep(wait)
        with suppress(OSError), urlopen(f"{url}/stock", timeout=1):
            return 200
    return 503


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(check_stock())
        with suppress(ConnectionError):
            self.end_headers()


def customer(port: int) -> None:
    try:
        urlopen(f"http://127.0.0.1:{port}/checkout", timeout=CUSTOMER_TIMEOUT).close()
    except OSError as error:
        print(f"the customer saw: {error}")


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    with HTTPServer(("127.0.0.1", 0), Shop) as shop:
        threading.Thread(target=customer, args=[shop.server_port]).start()
        shop.handle_request()
