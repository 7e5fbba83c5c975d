"""A keep-alive HTTP server that depends on URL. It prints its port, and serves until it is asked for /quit.

/checkout makes three attempts in a loop. /page asks once from each of three lines.
With the argument `visit` it also starts a client process, which asks for each route four times and then for /quit.
"""

import asyncio
import os
import sys
from urllib.parse import urlsplit

URL = urlsplit(os.environ["URL"])
VISITOR = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=10)
for route in ["/checkout", "/page"] * 4 + ["/quit"]:
    connection.request("GET", route)
    connection.getresponse().read()
"""


async def ask() -> bool:
    try:
        reader, writer = await asyncio.open_connection(URL.hostname, URL.port)  # connects
    except OSError:
        return False
    try:
        writer.write(b"GET /stock HTTP/1.1\r\nHost: stock\r\nConnection: close\r\n\r\n")  # site
        return b" 200 " in await reader.readline()
    finally:
        writer.close()


async def checkout() -> None:
    for _ in range(3):
        if await ask():  # loop
            return
        await asyncio.sleep(0.02)


async def page() -> None:
    await ask()  # first
    await ask()  # second
    await ask()  # third


async def main() -> None:
    finished = asyncio.Event()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while not finished.is_set():
            try:
                route = (await reader.readuntil(b"\r\n\r\n")).split()[1]
            except (asyncio.IncompleteReadError, OSError):
                break
            if route == b"/checkout":
                await checkout()
            elif route == b"/page":
                await page()
            elif route == b"/quit":
                finished.set()
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    print(port, flush=True)
    if sys.argv[1:] == ["visit"]:
        visitor = await asyncio.create_subprocess_exec(sys.executable, "-c", VISITOR, str(port))
        await visitor.wait()
    else:
        await finished.wait()
    server.close()


asyncio.run(main())
