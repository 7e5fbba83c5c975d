"""Peers that put something before or around their answer, and their clients: `wire.py FUNCTION ARGUMENT...`."""

import contextlib
import ctypes
import http.client
import itertools
import os
import select
import socket
import struct
import sys
import threading
import time

ADDRESS = ("127.0.0.1", 8080)
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n"
numbers = itertools.count(1)


def reply(status, headers="", body=""):
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def twice_in_three():
    return next(numbers) % 3 > 0


def greet(connection, requests):
    """Takes a SOCKS handshake or a PROXY header, if the connection starts with one. It refuses port 1."""
    first = requests.peek(1)[:6]
    if first[:1] == b"\5":
        requests.read(2 + first[1])
        connection.sendall(b"\5\0")
        is_refused = requests.read(10)[-2:] == b"\0\1"
        connection.sendall(bytes([5, 5 * is_refused, 0, 1]) + bytes(6))
    elif first == b"PROXY ":
        requests.readline()


def speak_http2(connection, requests):
    def answer(stream):
        status = b"\x08\x03503" if twice_in_three() else b"\x88"
        connection.sendall(struct.pack(">I", len(status) << 8 | 1) + struct.pack(">BI", 5, stream) + status)

    connection.sendall(SWITCHING % b"h2c" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))
    requests.read(24)
    answer(1)
    while head := requests.read(9):
        word, _, stream = struct.unpack(">IBI", head)
        requests.read(word >> 8)
        if word & 0xFF == 1:
            answer(stream)


def talk(connection, requests):
    """The path says what the answer is like. Most fail twice in every three requests."""
    greet(connection, requests)
    while line := requests.readline().decode():
        (method, path, _), headers = line.split(), http.client.parse_headers(requests)
        if headers["Expect"]:
            connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        requests.read(int(headers.get("Content-Length", 0)))
        if method == "CONNECT":
            pieces = [reply(502) if path.endswith(":2") and twice_in_three() else b"HTTP/1.1 200 Connected\r\n\r\n"]
        elif headers["Upgrade"] == "h2c":
            return speak_http2(connection, requests)
        elif headers["Upgrade"]:
            connection.sendall(SWITCHING % b"websocket")
            time.sleep(0.02)
            if twice_in_three():
                return connection.sendall(b"\x88\x00" if path == "/polite" else b"")
            pieces = [b"\x81\x02hi"]
        elif path == "/close" and twice_in_three():
            return
        elif path == "/hang" and twice_in_three():
            pieces = []
        elif path == "/hints":
            pieces = [b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + reply(503 if twice_in_three() else 200)]
        elif path == "/wait":
            pieces = reply(429, f"Policy: {'a' * 6000}\r\nRetry-After: 9\r\n").partition(b"Policy")
        elif path in ("/Throttling", "/Invalid"):
            pieces = reply(400, body=f'{{"code": "{path[1:]}Exception"}}').partition(b"{")
        elif path == "/login":
            pieces = [reply(200) if headers["Authorization"] else reply(401, "WWW-Authenticate: Basic\r\n")]
        elif path[1:].isdigit():
            pieces = [reply(path[1:])]
        else:
            pieces = [reply(503 if path == "/busy" and twice_in_three() else 200)]
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(0.003)


def serve():
    """On TCP, and on a Unix socket."""

    def finish(connection):
        with connection, connection.makefile("rb") as requests, contextlib.suppress(OSError, ValueError):
            talk(connection, requests)

    def accept(listener):
        while True:
            threading.Thread(target=finish, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, args=(socket.create_server("app.sock", family=socket.AF_UNIX),)).start()
    accept(socket.create_server(ADDRESS))


def websocket(path):
    for _ in range(3):
        with socket.create_connection(ADDRESS) as connection, connection.makefile("rb") as replies:
            connection.sendall(f"GET {path} HTTP/1.1\r\nUpgrade: websocket\r\n\r\n".encode())
            while replies.readline().strip():
                pass
            replies.read(2)
        time.sleep(0.03)


def vectors():
    """Writes and reads in pieces, on one Unix socket."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("app.sock")
        for _ in range(3):
            connection.sendmsg([b"PUT /busy HTTP/1.1\r\n", b"", b"Content-Length: 2\r\n\r\n", b"ok"])
            os.readv(connection.fileno(), [bytearray(20), bytearray(4096)])
            time.sleep(0.03)


def logs():
    with socket.create_connection(ADDRESS) as log:
        for _ in range(30):
            with socket.socket() as connection:
                line = os.strerror(connection.connect_ex(("127.0.0.1", 1)))
            log.sendall(f"POST /log HTTP/1.1\r\nContent-Length: {len(line)}\r\n\r\n{line}".encode())
            log.recv(4096)


def selects():
    for _ in range(5):
        with socket.socket() as connection:
            connection.connect_ex(("127.0.0.1", 1))
        sum(range(100_000))
        select.select([], [], [], 0)


def connects_again():
    """The listener's queue is full, so the connect stays pending."""
    with socket.create_server(("127.0.0.1", 8081), backlog=0), socket.create_connection(("127.0.0.1", 8081)):
        with socket.socket() as connection:
            connection.setblocking(False)
            address = struct.pack("=H", socket.AF_INET) + struct.pack(">H4B8x", 8081, 127, 0, 0, 1)
            connect = ctypes.CDLL(None).connect
            for _ in range(30_000):
                connect(connection.fileno(), address, len(address))


def serves_itself():
    with socket.create_server(("127.0.0.1", 8081), backlog=0) as listener:
        for _ in range(5):
            with socket.create_connection(("127.0.0.1", 8081)) as client, listener.accept()[0] as server:
                client.sendall(b"GET / HTTP/1.1\r\n\r\n")
                server.recv(4096)
                server.sendall(reply(200))
                client.recv(4096)


def local_loops():
    """Each loop is beside one that only looks like it."""
    os.mkdir("lock")
    os.mkdir("cache")
    taken, (reader, writer) = socket.create_server(("127.0.0.1", 8081)), os.pipe()
    os.close(reader)
    lines = (b"line %d" % number for number in itertools.count())
    for call in (
        lambda: os.mkdir("lock"),
        lambda: os.makedirs("cache", exist_ok=True),
        lambda: socket.create_server(taken.getsockname()),
        lambda: os.write(writer, b"order 7"),
        lambda: os.write(writer, next(lines)),
    ):
        for _ in range(4):
            with contextlib.suppress(OSError):
                call()
            time.sleep(0.03)


globals()[sys.argv[1]](*sys.argv[2:])
