"""Gives up properly: after the sixth attempt at URL it passes the peer's error on."""

import os
import time
from urllib.request import urlopen

for attempt in range(6):
    try:
        urlopen(os.environ["URL"], timeout=5).close()  # site
        break
    except OSError:
        if attempt == 5:
            raise
        time.sleep(0.05)
