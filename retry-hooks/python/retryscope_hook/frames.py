"""Says whose code a frame is, and writes frames as JSON."""

from __future__ import annotations

import os

from .notes import quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Sequence

    Frame = tuple[str, str, int]  # Function, file and line: nothing that keeps an object of the program alive.
    Frames = tuple[Frame, ...]

OWN, LIBRARY, STANDARD = range(3)
HOOK = "<frozen retryscope_hook"
STANDARD_PREFIXES = ("<frozen ", os.path.dirname(os.__file__) + "/")


def owner(file: str) -> int:
    if "/site-packages/" in file or "/dist-packages/" in file:
        return LIBRARY
    return STANDARD if file.startswith(STANDARD_PREFIXES) else OWN


def frame_at(code: CodeType, line: int | None) -> Frame:
    return getattr(code, "co_qualname", code.co_name), code.co_filename, max(line or 0, 0)


def own(frames: Sequence[Frame]) -> Frames:
    return tuple([frame for frame in frames if owner(frame[1]) == OWN])


def to_json(frames: Sequence[Frame], room: int) -> str:
    """If not all fit, the innermost frame comes first, then the program's own, then the rest from the inside out."""
    kept = {}
    for index in sorted(range(len(frames)), key=lambda index: index > 0 and owner(frames[index][1]) != OWN):
        function, file, line = frames[index]
        text = f"[{quote(function)},{quote(file)},{line}]"
        room -= len(text) + 1
        if room < 1:
            break
        kept[index] = text
    return "[" + ",".join(kept[index] for index in sorted(kept)) + "]"
