"""People at their browsers, and a monitor. They are outside the watched cgroup, and their reloads are new calls."""

import asyncio
import itertools
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp  # type: ignore

import journal

EDGE = os.environ["UPSTREAM"]
# Each `{}` becomes an id. Product 0, the banner and the icon are missing, and are asked for again and again.
PAGES = {
    "GET /api/products/{}": 20,
    "GET /api/featured": 13,
    "GET /api/compare/{}/{}": 3,
    "GET /api/products/0": 3,
    "GET /api/banners/winter": 3,
    "GET /shop/": 11,
    "GET /shop/customers/{}": 7,
    "GET /shop/cart": 13,
    "GET /shop/orders/{}": 15,
    "POST /shop/orders": 5,
    "GET /static/site.css": 3,
    "GET /favicon.ico": 4,
}
# The services know ids up to 1,000.
IDS = range(1, 1030)
USERS = 60
MOST_RELOADS = 2

calls = itertools.count(1)


@dataclass
class User:
    session: aiohttp.ClientSession
    token: str
    reloads: bool


def new_user(number: int) -> User:
    connector = aiohttp.TCPConnector(force_close=number % 2 == 0)
    token = f"{'stale' if number % 20 == 9 else 'valid'}-{random.getrandbits(96):024x}"
    return User(aiohttp.ClientSession(connector=connector), token, reloads=number % 3 == 0)


def mood() -> tuple[float, float]:
    """Visits a second, and the seconds after which a user hangs up. An incident can change both."""
    rate, patience_ms = map(float, Path(os.environ["CONTROL"]).read_text().split())
    return rate, patience_ms / 1000


async def load(user: User, method: str, path: str) -> int:
    """The status, or 0 if none came."""
    call, status = f"call-{next(calls)}", 0
    headers = {journal.CALL_HEADER: call, "Authorization": f"Bearer {user.token}"}
    body = f"item={random.choice(IDS)}" if method == "POST" else None
    timeout = aiohttp.ClientTimeout(total=mood()[1])
    try:
        async with user.session.request(
            method, f"http://{EDGE}{path}", headers=headers, data=body, timeout=timeout
        ) as response:
            await response.read()
            status = response.status
    except (aiohttp.ClientError, asyncio.TimeoutError):
        pass
    journal.attempt(call, EDGE, 1, status or "error", path)
    return status


async def visit(user: User) -> None:
    method, path = random.choices(list(PAGES), list(PAGES.values()))[0].format(*random.sample(IDS, 2)).split()
    for _ in range(1 + MOST_RELOADS):
        status = await load(user, method, path)
        if 200 <= status < 400 or not user.reloads:
            return
        await asyncio.sleep(random.uniform(0.2, 1.5))


async def monitor(user: User) -> None:
    for path in itertools.cycle(["/healthz", "/api/healthz", "/shop/healthz"]):
        await load(user, "GET", path)
        await asyncio.sleep(0.7)


async def main(seconds: float) -> None:
    users, loop = [new_user(number) for number in range(USERS)], asyncio.get_running_loop()
    # The loop holds its tasks only weakly.
    tasks = {asyncio.create_task(monitor(new_user(0)))}
    end = loop.time() + seconds
    while loop.time() < end:
        await asyncio.sleep(random.expovariate(mood()[0]))
        task = asyncio.create_task(visit(random.choice(users)))
        tasks.add(task)
        task.add_done_callback(tasks.discard)


asyncio.run(main(float(sys.argv[1])))
