"""Makes ids and sends notes."""

from __future__ import annotations

import itertools
import os
from _json import encode_basestring_ascii

from .start import Real

PREFIX = "/dev/null/retryscope/1/"
NONE = "00000000"
ROOM = 3900  # For a note's JSON. The prefix and the ids fit in what is left of 4,000 bytes.

ids: itertools.count[int]


def seed() -> None:
    global ids
    ids = itertools.count(1 + int.from_bytes(Real.urandom(5), "big"))


def new_id() -> str:
    number = next(ids)
    return "".join(["0123456789abcdefghijklmnopqrstuvwxyz"[number // 36**power % 36] for power in range(7, -1, -1)])


def send(note: str) -> None:
    Real.access(PREFIX + note, 0)


def quote(text: str, room: int = 1000) -> str:
    """Gives a JSON string of at most `room` bytes. Lone surrogates, which strict parsers refuse, become `?`."""
    text = text[:room].encode(errors="replace").decode()
    while len(quoted := encode_basestring_ascii(text)) > room:
        text = text[:len(text) * 9 // 10]
    return quoted


seed()
os.register_at_fork(after_in_child=seed)
