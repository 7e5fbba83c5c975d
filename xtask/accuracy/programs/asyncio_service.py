"""A service on one event loop. Its argument is how many attempts a request may make."""

import asyncio
import sys

MOST_ATTEMPTS = int(sys.argv[1])
attempts: list[int] = []


async def has_stock() -> bool:
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", 9000)
        writer.write(b"GET /stock HTTP/1.1\r\nHost: stock\r\n\r\n")
        reply = await reader.read()
        writer.close()
    except OSError:
        return False
    return reply.startswith(b"HTTP/1.1 200")


async def check_stock() -> bool:
    for attempt in range(MOST_ATTEMPTS):
        if attempt:
            await asyncio.sleep(0.05)
        attempts.append(attempt)
        if await has_stock():
            return True
    return False


async def checkout(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    if await reader.read(4096):
        status = 200 if await check_stock() else 502
        writer.write(f"HTTP/1.1 {status} Status\r\nContent-Length: 0\r\n\r\n".encode())
    writer.close()


async def main() -> None:
    async with await asyncio.start_server(checkout, "127.0.0.1", 8000):
        await asyncio.to_thread(sys.stdin.read)
    print(len(attempts), len(attempts) - attempts.count(0))


asyncio.run(main())
