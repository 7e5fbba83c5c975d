"""Services and their users, for the tests of calls: `services.py FUNCTION ARGUMENT...`.

The dependency, each service and the users are processes of their own. Every user asks for the same page.
"""

import asyncio
import contextlib
import multiprocessing
import socket
import sys
import threading
import time

DEPENDENCY, INNER, OUTER = [("127.0.0.1", port) for port in (8080, 8081, 8082)]
REQUEST = b"GET /cart?key=hunter2 HTTP/1.1\r\nAuthorization: Bearer hunter2\r\nConnection: close\r\n\r\n"
UNAVAILABLE = b"HTTP/1.1 503 X\r\nContent-Length: 0\r\n\r\n"
WAIT = 0.05


def family(address):
    return socket.AF_UNIX if isinstance(address, str) else socket.AF_INET


def ask(address, patience=None, page="cart"):
    with socket.socket(family(address)) as connection, contextlib.suppress(OSError):
        connection.connect(address)
        connection.sendall(REQUEST.replace(b"cart", page.encode()))
        connection.settimeout(patience)
        connection.recv(4096)


def by_threads(listener, upstream, attempts, wait):
    def handle(connection):
        with connection, contextlib.suppress(OSError):
            connection.recv(4096)
            for number in range(attempts):
                time.sleep(wait) if number else None
                ask(upstream)
            connection.sendall(UNAVAILABLE)

    while True:
        threading.Thread(target=handle, args=(listener.accept()[0],)).start()


def by_event_loop(listener, upstream, attempts, wait):
    async def handle(reader, writer):
        await reader.read(4096)
        for number in range(attempts):
            await asyncio.sleep(wait if number else 0)
            reply, request = await asyncio.open_connection(*upstream)
            request.write(REQUEST.replace(b"/cart", b"/stock"))
            await reply.read(4096)
            request.close()
        writer.write(UNAVAILABLE)
        writer.close()

    async def main():
        await (await asyncio.start_server(handle, sock=listener)).serve_forever()

    asyncio.run(main())


def start(address, serve=by_threads, upstream=None, attempts=0, wait=WAIT):
    listener = socket.create_server(address, family=family(address))
    multiprocessing.Process(target=serve, args=(listener, upstream, attempts, wait), daemon=True).start()


def visit(address, count, patience=None):
    """Each user is a new program, so that nobody takes the users for a loop."""
    for _ in range(count):
        user = multiprocessing.Process(target=ask, args=(address, patience))
        user.start()
        user.join()


def service(style, attempts, users):
    address = "service.sock" if style == "unix" else INNER
    start(DEPENDENCY)
    start(address, by_event_loop if style == "event_loop" else by_threads, DEPENDENCY, int(attempts))
    visit(address, int(users))


def impatient_user(style):
    address = "service.sock" if style == "unix" else INNER
    start(DEPENDENCY)
    start(address, by_threads, DEPENDENCY, 3, wait=1)
    visit(address, 1, patience=0.5)
    time.sleep(2.5)


def layers(attempts=4, *pages):
    start(DEPENDENCY)
    start(INNER, by_threads, DEPENDENCY, int(attempts))
    start(OUTER, by_threads, INNER, 3)
    for page in pages:
        ask(OUTER, page=page)
    visit(OUTER, 1)


def pool(size):
    def back_off():
        for number in range(4):
            time.sleep(0.1 * 2**number)
            ask(DEPENDENCY)

    for _ in range(int(size)):
        threading.Thread(target=back_off).start()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
