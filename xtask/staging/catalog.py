"""The catalog: aiohttp on one event loop, with pooled connections. It drops trace headers."""

import asyncio
import os
from typing import Any

import aiohttp  # type: ignore
import redis.asyncio  # type: ignore
from aiohttp import web  # type: ignore

import journal
import policy

STOCK, REDIS = os.environ["UPSTREAM"], os.environ["REDIS"]
Reply = tuple[str, int]


def call_of(request: web.Request) -> str:
    return request.headers.get(journal.CALL_HEADER, "-")


@web.middleware
async def log_request(request: web.Request, handler: Any) -> Any:
    journal.request(call_of(request), request.path)
    # Some releases of aiohttp cancel a handler whose caller hangs up, and its attempt would then go unlogged.
    return await asyncio.shield(handler(request))


class Catalog:
    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=1))
        self.cache = redis.asyncio.Redis.from_url(f"redis://{REDIS}", socket_timeout=1, decode_responses=True)

    async def attempt(self, call: str, number: int, path: str, token: str) -> Reply:
        headers = {journal.CALL_HEADER: call, "Authorization": token}
        try:
            async with self.session.get(f"http://{STOCK}{path}", headers=headers) as response:
                text = await response.text()
        except (aiohttp.ClientError, asyncio.TimeoutError):
            journal.attempt(call, STOCK, number, "error", path)
            return "stock is unavailable", 503
        journal.attempt(call, STOCK, number, response.status, path)
        return text, response.status

    async def ask_stock(self, request: web.Request, path: str) -> Reply:
        waits, number = policy.waits(), 1
        while True:
            text, status = await self.attempt(call_of(request), number, path, request.headers.get("Authorization", ""))
            if status < 500 or not waits:
                return text, status
            await asyncio.sleep(waits.pop(0))
            number += 1

    async def ask_cache(self, request: web.Request, *command: object) -> Any:
        """The catalog works without its cache, so an error is only a miss."""
        try:
            with journal.single_attempt(call_of(request), REDIS, str(command[0])):
                return await self.cache.execute_command(*command)
        except redis.RedisError:
            return None

    async def product(self, request: web.Request) -> web.Response:
        item = request.match_info["item"]
        description = await self.ask_cache(request, "GET", f"product:{item}")
        if description is None:
            description = f"Product {item}"
            await self.ask_cache(request, "SETEX", f"product:{item}", 30, description)
        text, status = await self.ask_stock(request, f"/items/{item}")
        return web.Response(text=f"{description}: {text}", status=status)

    async def featured(self, request: web.Request) -> web.Response:
        text, status = await self.ask_stock(request, "/summary")
        return web.Response(text=text, status=status)

    async def compare(self, request: web.Request) -> web.Response:
        """Asks about two items at once, and shows whichever it gets."""
        paths = [f"/items/{item}" for item in request.match_info.values()]
        replies = await asyncio.gather(*(self.ask_stock(request, path) for path in paths))
        return web.Response(text=" or ".join(text if status == 200 else "unknown" for text, status in replies))

    async def health(self, _request: web.Request) -> web.Response:
        return web.Response(text="ok")


async def main() -> None:
    catalog, app = Catalog(), web.Application(middlewares=[log_request])
    app.router.add_get("/products/{item}", catalog.product)
    app.router.add_get("/featured", catalog.featured)
    app.router.add_get("/compare/{left}/{right}", catalog.compare)
    app.router.add_get("/healthz", catalog.health)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    host, port = os.environ["LISTEN"].split(":")
    await web.TCPSite(runner, host, int(port)).start()
    while True:
        await asyncio.sleep(2)
        await catalog.attempt(journal.HEALTH_CHECK, 1, "/healthz", "")


asyncio.run(main())
