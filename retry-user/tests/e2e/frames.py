"""Is refused from a stack with many kinds of frame, and prints that stack as Python itself sees it."""

import json
import socket
import sys
import threading
import time
import traceback

seen = []


def note_stack():
    stack = traceback.walk_stack(sys._getframe(1))
    seen.append([f"{frame.f_code.co_name} {frame.f_code.co_filename}:{line}" for frame, line in stack])


class Dialer:
    def __init__(self):
        with socket.socket() as peer:
            self.error = note_stack() or peer.connect_ex(("127.0.0.1", 8080))


def errors():
    while True:
        yield Dialer(
        ).error


# A long function, so that its table has long jumps.
source = "def 再试(results):\n" + "    count = 0\n" * 400 + "\n" * 300 + "    return next(results)\n"
names: dict = {}
exec(compile(source, "/srv/généré.py", "exec"), names)


def retry():
    results, left = errors(), 24
    # The compiler doubles this condition, and the interpreter specialises what it calls.
    while names["再试"](results) and left:
        left -= 1


if sys.argv[1] == "thread":
    thread = threading.Thread(target=retry)
    thread.start()
    thread.join()
else:
    retry()
print(json.dumps(seen[0]))
time.sleep(float(sys.argv[2]))
