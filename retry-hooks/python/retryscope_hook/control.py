"""Asks `inject` its questions."""

from __future__ import annotations

import _thread
import os

from .start import CONTROL, Real

LONGEST_TEXT = 1000

asking = getattr(_thread, "RLock")()


def field(text: str) -> bytes:
    return text.replace("\t", " ").replace("\n", " ").encode(errors="replace")[:LONGEST_TEXT]


def ask(verb: str, first: str, second: str, otherwise: bool = False) -> bool:
    """Gives `otherwise` if there is nobody to ask."""
    if not CONTROL:
        return otherwise
    pid = str(Real.getpid())
    with asking:
        try:
            questions = Real.open(CONTROL + "/questions", os.O_WRONLY | os.O_NONBLOCK)
            try:
                Real.write(questions, b"\t".join(map(field, (pid, verb, first, second))) + b"\n")
            finally:
                Real.close(questions)
            while not Real.access(f"{CONTROL}/{pid}", 0) and Real.access(CONTROL + "/alive", 0):
                Real.sleep(0.001)
            answers = Real.open(f"{CONTROL}/{pid}", os.O_RDONLY)
            try:
                return {b"y": True, b"n": False}.get(Real.read(answers, 1), otherwise)
            finally:
                Real.close(answers)
        except OSError:
            return otherwise


os.register_at_fork(after_in_child=getattr(asking, "_at_fork_reinit"))
