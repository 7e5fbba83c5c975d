"""`resends.py FUNCTION`: a server whose failures only a body shows, and requests that change as they repeat."""

import contextlib
import http.client
import http.server
import io
import json
import sys
import time
import uuid

GONE = {"type": "ERROR", "object": {"kind": "Status", "message": "too old resource version", "code": 410}}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    seen: list[str] = []

    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        path = self.path.partition("?")[0]
        self.seen.append(path)
        is_early = self.seen.count(path) < 3
        if path == "/gone" or (path.startswith("/orders") and is_early):
            self.close_connection = True
            return
        reply = {
            "/rpc": {"jsonrpc": "2.0", "error": {"code": -32005}} if b"busy" in body else {"result": {"error": {}}},
            "/api/v1/pods": GONE,
        }.get(path)
        text = json.dumps(reply).encode()
        self.send_response(503 if is_early and not reply else 200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = answer


def thrice(method, url, body=lambda: None, headers={}):
    for _ in range(3):
        connection = http.client.HTTPConnection("127.0.0.1", 8080)
        with contextlib.closing(connection), contextlib.suppress(OSError):
            connection.request(method, url(), body(), headers)
            connection.getresponse().read()
        time.sleep(0.03)


def ask():
    pages, stream = iter(range(3)), io.BytesIO(bytes(3000))
    thrice("GET", lambda: f"/stamped?t={time.time_ns()}&nonce={uuid.uuid4()}")
    thrice("GET", lambda: f"/pages?page={next(pages)}")
    thrice("PUT", lambda: "/drained", stream.read)
    thrice("POST", lambda: "/orders/plain", lambda: json.dumps({"item": 7, "sent": time.time()}))
    thrice("POST", lambda: "/orders/keyed", lambda: "7", {"Idempotency-Key": "k"})
    for method in ["busy", "fine"]:
        thrice("POST", lambda: "/rpc", lambda: json.dumps({"jsonrpc": "2.0", "id": time.time_ns(), "method": method}))
    thrice("GET", lambda: "/api/v1/pods?resourceVersion=1&watch=true")


def used():
    connection = http.client.HTTPConnection("127.0.0.1", 8080)
    connection.request("GET", "/api/v1/pods")
    connection.getresponse().read()
    return connection


def dropped(connections):
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.request("GET", "/gone")
            connection.getresponse()


def pool():
    dropped([used() for _ in range(30)])


def fresh():
    dropped(used() for _ in range(30))


def serve():
    http.server.ThreadingHTTPServer(("127.0.0.1", 8080), Handler).serve_forever()


globals()[sys.argv[1]]()
