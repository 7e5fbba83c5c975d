"""Clients that pass while their servers are healthy, and those servers: `injected.py FUNCTION ARGUMENT...`."""

import asyncio
import http.client
import http.server
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor


class Healthy(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    do_POST = do_GET


class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6
    request_queue_size = 128


def start(port):
    server = Server(("::", port), Healthy)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def servers():
    for port in (8082, 8081, 8080):
        start(port)
    time.sleep(600)


def one_server(port):
    start(int(port))
    time.sleep(600)


def client(port=8080, host="127.0.0.1", timeout=2.0):
    return http.client.HTTPConnection(host, int(port), timeout=timeout)


def ask(connection, body=None):
    try:
        connection.request("POST" if body else "GET", "/orders?key=hunter2", body)
        reply = connection.getresponse()
        return reply.read() == (body or b"") and reply.status == 200
    except (OSError, http.client.HTTPException):
        connection.close()
        return False


def tries(connection, waits, body=None):
    """How many attempts it took, or zero."""
    for attempt, wait in enumerate([0, *waits], 1):
        if wait:
            time.sleep(wait)
        if ask(connection, body):
            return attempt
    return 0


def careful(port=8080, host="127.0.0.1"):
    sys.exit(not tries(client(port, host), [0.03, 0.06], os.urandom(200_000)))


def exemplary():
    """Has a key, heeds Retry-After, and does not insist on a 403."""
    body, connection = os.urandom(200_000), client(timeout=1)
    for wait in 0.03, 0.06, None:
        try:
            connection.request("POST", "/orders?key=hunter2", body, {"Idempotency-Key": "hunter2"})
            reply = connection.getresponse()
            if reply.read() == body or reply.status == 403:
                sys.exit(reply.status != 200)
            wait = wait and int(reply.headers.get("Retry-After", 0)) + wait
        except (OSError, http.client.HTTPException):
            connection.close()
        time.sleep(wait or sys.exit(1))


def uncapped(wait="0.03"):
    tries(client(), [float(wait)] * 1000)


def awaiting(deadline):
    async def loop():
        while not ask(client()):
            await asyncio.sleep(1)

    asyncio.run(asyncio.wait_for(loop(), float(deadline)))


def hasty():
    sys.exit(not tries(client(), [0] * 4))


def stale():
    sys.exit(tries(client(), [0.03] * 2) != 1)


def calls(retries):
    """Many like calls, as a test suite makes them."""
    connection = client()
    sys.exit(not all([tries(connection, [0.03] * int(retries)) for _ in range(40)]))


def hasty_then_more():
    """Stops at the first call that fails, before many others."""
    connection = client()
    sys.exit(not all(tries(connection, [0] * 7) for _ in range(40)))


def crowd(retries):
    """Forty callers at once."""
    with ThreadPoolExecutor(40) as pool:
        sys.exit(not all(list(pool.map(lambda _: tries(client(), [0.04] * int(retries)), range(40)))))


def second():
    """Only the second request is retried."""
    ask(client(), b"optional")
    uncapped()


def after_others():
    """Five calls that are not retried come first."""
    for _ in range(5):
        ask(client())
        time.sleep(0.03)
    uncapped()


def replicas():
    sys.exit(not (ask(client(8080)) or ask(client(8081))))


def patient():
    ask(client(timeout=None))


def own_server():
    careful(start(0))


def addresses(host):
    """Tells what it sees of each connection."""
    for _ in range(3):
        with socket.create_connection((host, 8080)) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
            status = connection.recv(100).split()[1].decode()
            print("saw", status, *connection.getpeername()[:2], connection.getsockname()[0], flush=True)
        if status == "200":
            return


def until(path):
    """Asks until told to stop, and counts its failures."""
    results = []
    while not os.path.exists(path):
        results.append(ask(client()))
        time.sleep(0.02)
    print(results.count(False), "of", "many" if len(results) > 10 else "few")


def uninvited():
    """Dials the responder itself, as any other process could. This test's network namespace has no other listener."""
    tries(client(), [0.03])
    with open("/proc/net/tcp") as table:
        ports = [int(fields[1][-4:], 16) for fields in map(str.split, table) if fields[3] == "0A"]
    for port in ports:
        print("let in" if ask(client(port)) else "turned away")


def persistent():
    """Says when it has failed, and when it has been served after that."""
    while not ask(client()):
        open("failed", "w").close()
        time.sleep(1)
    if os.path.exists("failed"):
        open("served", "w").close()


globals()[sys.argv[1]](*sys.argv[2:])
