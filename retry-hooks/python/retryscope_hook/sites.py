"""Gives ids to sites and places, and describes attempts with them."""

from __future__ import annotations

import os

from . import notes
from .frames import own, to_json
from .start import Real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Frames

MOST_SITES = 4096
DEFINE_AGAIN_SECONDS = 10

sites: dict[Frames, tuple[str, float]] = {}  # The id, and when it was last defined.
places: dict[Frames, str] = {}


def forget() -> None:
    sites.clear()
    places.clear()


def site_of(frames: Frames) -> str:
    now = Real.monotonic()
    site, defined = sites.get(frames) or (notes.new_id(), now - 2 * DEFINE_AGAIN_SECONDS)
    if now - defined >= DEFINE_AGAIN_SECONDS:
        notes.send(f"s{site}{to_json(frames, notes.ROOM)}")
        sites[frames] = site, now
    return site


def send_attempt(frames: Frames, task: str, call: str, test: str) -> None:
    if len(sites) >= MOST_SITES:
        forget()
    lines = own(frames)
    site = site_of(frames) if frames else notes.NONE
    place = (places.get(lines) or places.setdefault(lines, notes.new_id())) if lines else notes.NONE
    notes.send(f"a{site}{place}{task}{call}{test}{min(len(lines), 9999):04}")


os.register_at_fork(after_in_child=forget)
