"""Makes five attempts at URL, through a helper and `wait_for`, which before 3.12 runs each in a task of its own."""

import asyncio
import os
from urllib.parse import urlsplit

URL = urlsplit(os.environ["URL"])


async def fetch() -> bool:
    reader, writer = await asyncio.open_connection(URL.hostname, URL.port)  # connects
    try:
        writer.write(b"GET /stock HTTP/1.1\r\nHost: stock\r\nConnection: close\r\n\r\n")  # site
        return b" 200 " in await reader.readline()
    finally:
        writer.close()


async def main() -> None:
    for _ in range(5):
        try:
            if await asyncio.wait_for(fetch(), 5):  # loop
                return
        except OSError:
            pass
        await asyncio.sleep(0.05)


asyncio.run(main())
