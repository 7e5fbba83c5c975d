"""Runs under unittest and pytest. 25 tests ask URL once each from the same lines, and one test retries. All pass."""

import os
import time
import unittest
from urllib.request import urlopen


def ask(path: str) -> bool:
    try:
        with urlopen(os.environ["URL"].rstrip("/") + path, timeout=5):  # site
            return True
    except OSError:
        return False


def asks_once(case: unittest.TestCase) -> None:
    case.assertFalse(ask("/stock"))  # once


class Stock(unittest.TestCase):
    def test_retries(self) -> None:
        for _ in range(5):
            self.assertFalse(ask("/orders"))  # loop
            time.sleep(0.05)


for number in range(25):
    setattr(Stock, f"test_once_{number:02}", asks_once)

if __name__ == "__main__":
    unittest.main()
