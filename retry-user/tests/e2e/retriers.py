"""Retries $URL in the way that its argument names. Comments mark the lines that a report should give."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen


def ask():
    try:
        return urlopen(os.environ["URL"])  # site
    except OSError:
        return None


def again(work, wait):
    for _ in range(4):
        if work():  # loop
            return
        if wait:
            time.sleep(wait)


def sleeping():
    again(ask, 0.05)  # sleeping


def from_two_lines():
    again(ask, 0)  # first
    again(ask, 0)  # second


def library():
    import requests  # type: ignore
    session = requests.Session()
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=3))
    session.get(os.environ["URL"])  # library


def three_lines():
    ask()
    sum(range(3_000_000))
    ask()
    ask()


def test_connection():
    return ask()


def through_a_pool():
    with ThreadPoolExecutor(1) as pool:
        again(lambda: pool.submit(test_connection).result(), 0)


globals()[sys.argv[1]]()
