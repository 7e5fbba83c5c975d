"""Shortens the waits that `inject` allows, and puts the clocks forward by as much, so that deadlines still come."""

from __future__ import annotations

import _thread
import sys

from .control import ask
from .start import Real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

SHORTEST, LONGEST, SHORTENED_TO = 0.01, 2_000_000, 0.001


class Skipped:
    """In seconds. The date is put back after each test, since peers may check it."""

    monotonic = wall = 0.0


class Builtin:
    """Stands in for a function of C's, which does not become a method when a class holds it."""

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        self.__wrapped__, self.__module__, self.replacement = original, original.__module__, replacement
        self.__name__ = self.__qualname__ = original.__name__

    def __reduce__(self) -> str:
        return self.__name__

    def __call__(self, *args: Any) -> Any:
        return self.replacement(*args)


def shortened(asked: Any, caller: FrameType) -> Any:
    if not (isinstance(asked, (int, float)) and SHORTEST <= asked <= LONGEST):
        return asked
    if not ask("wait", str(int(asked * 1e6)), f"{_thread.get_ident()} {id(caller.f_code)} {caller.f_lineno}"):
        return asked
    Skipped.monotonic += asked - SHORTENED_TO
    Skipped.wall += asked - SHORTENED_TO
    return SHORTENED_TO


def patch_time(module: Any) -> None:
    def put_forward(name: str, clock: str, unit: Callable[[float], Any]) -> None:
        original = getattr(module, name)
        setattr(module, name, Builtin(original, lambda: original() + unit(getattr(Skipped, clock))))

    for name, clock in ("time", "wall"), ("monotonic", "monotonic"), ("perf_counter", "monotonic"):
        put_forward(name, clock, float)
        put_forward(name + "_ns", clock, lambda seconds: int(seconds * 1e9))
    module.sleep = Builtin(Real.sleep, lambda asked: Real.sleep(shortened(asked, sys._getframe(2))))


def patch_asyncio(module: Any) -> None:
    original = module.sleep

    async def sleep(delay: Any, *args: Any, **kwargs: Any) -> Any:
        # Another kind of loop has a clock of its own.
        if isinstance(module.get_running_loop(), module.BaseEventLoop):
            delay = shortened(delay, sys._getframe(1))
        return await original(delay, *args, **kwargs)

    module.sleep = module.tasks.sleep = sleep


def patch_datetime(module: Any) -> None:
    """The class is immutable, and to replace it would break `isinstance`. So this writes to its dictionary."""
    import gc

    members = gc.get_referents(vars(module.datetime))[0]

    def put_forward(name: str) -> None:
        original = members[name]

        def later(cls: type, *args: Any, **kwargs: Any) -> Any:
            return original.__get__(None, cls)(*args, **kwargs) + module.timedelta(seconds=Skipped.wall)

        members[name] = classmethod(later)

    put_forward("now")
    put_forward("utcnow")
    (getattr(sys, "_clear_internal_caches", None) or getattr(sys, "_clear_type_cache"))()
