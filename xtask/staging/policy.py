"""A service's retry policy, read for each call so that an incident can change it."""

import os
import random
from pathlib import Path


def waits() -> list[float]:
    """The seconds to wait before each retry: exponential backoff with jitter."""
    attempts, first_wait_ms = map(int, Path(os.environ["CONTROL"]).read_text().split())
    return [first_wait_ms / 1000 * 2**retry * random.uniform(0.5, 1.5) for retry in range(attempts - 1)]
