"""Under `inject`, tells when a test's own function runs, and whether the test has replaced a function that waits."""

from __future__ import annotations

import sys
import time

from .control import ask
from .patching import wrap
from .start import Real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WAITS = ("sleep", "backoff", "delay", "wait")


class Test:
    """The one that is running."""

    due: str | None = None  # Its name, until its function is called.
    has_begun = has_fake_waits = False


def begin() -> bool:
    name, Test.due = Test.due, None
    has_begun = name is not None and ask("begin", "", name)
    Test.has_begun |= has_begun
    return has_begun


def end(has_passed: bool) -> None:
    # A patch for the whole session was made before this test.
    is_replaced = time.sleep is not Real.sleep and getattr(time.sleep, "__wrapped__", None) is not Real.sleep
    if Test.has_begun:
        ask("end", "passed" if has_passed else "failed", "fake" if Test.has_fake_waits or is_replaced else "")
    Test.due, Test.has_begun, Test.has_fake_waits = None, False, False
    if clocks := sys.modules.get("retryscope_hook.clocks"):
        clocks.Skipped.wall = 0.0


def patch_test_case(module: Any) -> None:
    """`setUp` and `tearDown` are called around this method."""
    case = getattr(module, "IsolatedAsyncioTestCase", module.TestCase)
    wrap(case, "_callTestMethod", lambda *args: begin() or None, lambda *args: ask("over", "", ""))


def note_replaced(*names: object) -> None:
    last_words = [name.rsplit(".", 1)[-1].lower() for name in names if isinstance(name, str)]
    Test.has_fake_waits |= any(word in name for name in last_words for word in WAITS)


def patch_mock(module: Any) -> None:
    wrap(module._patch, "__enter__", lambda patch: note_replaced(patch.attribute))


def patch_monkeypatch(module: Any) -> None:
    wrap(module.MonkeyPatch, "setattr", lambda patch, *args, **kwargs: note_replaced(*args[:2]))
