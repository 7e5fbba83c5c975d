"""Keeps track of the test that each thread runs."""

from __future__ import annotations

import os

from . import notes
from .patching import guarded
from .start import Real


class Test:
    def __init__(self, name: str) -> None:
        self.id = notes.new_id()
        self.note = f"t{self.id}{notes.quote(name, notes.ROOM)}"
        self.over = False


thread = Real.local()


def on_thread() -> Test | None:
    return getattr(thread, "test", None)


def switch(test: Test | None) -> None:
    if test is not on_thread():
        thread.test = test
        notes.send(test.note if test else "t" + notes.NONE)


def after_fork() -> None:
    """The child's thread is a new one to the kernel."""
    if test := on_thread():
        notes.send(test.note)


os.register_at_fork(after_in_child=lambda: guarded(after_fork))
