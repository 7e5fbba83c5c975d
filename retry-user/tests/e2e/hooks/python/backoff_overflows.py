"""Caps its wait only after working it out, which overflows after the sixth attempt at URL."""

import os
import time
from urllib.request import urlopen

for attempt in range(100):
    try:
        urlopen(os.environ["URL"], timeout=5).close()  # site
        break
    except OSError:
        time.sleep(min(0.05, 1e62**attempt))  # throws
