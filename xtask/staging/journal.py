"""The lines from which the scorer learns what really happened. docs/internals/staging.md has their format."""

import contextlib
import os
import time
from collections.abc import Iterator

CALL_HEADER = "X-Staging-Call"
HEALTH_CHECK = "health"


def write(*fields: object) -> None:
    # One write for each line, so that threads and workers never mix theirs.
    os.write(1, f"{time.time():.3f} {' '.join(map(str, fields))}\n".encode())


def request(call: str, path: str) -> None:
    write("in", call, path)


def attempt(call: str, target: str, number: int, result: object, operation: str) -> None:
    write("out", call, target, number, result, operation)


@contextlib.contextmanager
def single_attempt(call: str, target: str, operation: str) -> Iterator[None]:
    """Logs a request to Redis or PostgreSQL, which is never retried."""
    result = "error"
    try:
        yield
        result = "ok"
    finally:
        attempt(call, target, 1, result, operation)
