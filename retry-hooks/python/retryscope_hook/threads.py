"""Hands a test on to the threads that work for it, and sees the exceptions that end threads."""

from __future__ import annotations

import sys

from . import start, tests
from .patching import guarded, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def remember_test(work: Any, /, *args: Any, **kwargs: Any) -> None:
    if test := tests.on_thread():
        work._retryscope_test = test


def take_test(work: Any, /, *args: Any) -> tuple[tests.Test | None]:
    previous = tests.on_thread()
    tests.switch(vars(work).pop("_retryscope_test", None))
    return (previous,)


def thread_ended(*args: Any, **kwargs: Any) -> None:
    if not isinstance(error := sys.exc_info()[1], SystemExit):
        start.run("exceptions", "send", error)


def patch_threading(module: Any) -> None:
    def starting(thread: Any) -> None:
        remember_test(thread)
        # This calls `threading.excepthook`, whatever the program has set that to.
        wrap(thread, "_invoke_excepthook", thread_ended)

    wrap(module.Thread, "start", starting)
    # The new thread calls this just before `run`. Wrapping `run` would leave a frame on its stack.
    wrap(module.Thread, "_set_native_id", lambda thread: hasattr(thread, "_retryscope_test") and take_test(thread))
    # Runs before Python waits for the other threads, which `atexit` does not.
    guarded(module._register_atexit, start.at_exit)


def patch_executor(module: Any) -> None:
    """A pool's thread works for whichever test submitted the item, not for the one that happened to start it."""
    wrap(module._WorkItem, "__init__", remember_test)
    wrap(module._WorkItem, "run", take_test, lambda previous, _result: tests.switch(*previous))


def patch_socketserver(module: Any) -> None:
    wrap(module.BaseServer, "handle_error", thread_ended)
