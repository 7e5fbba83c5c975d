"""Learns from pytest and unittest when a test starts, fails and ends."""

from __future__ import annotations

from contextvars import ContextVar

from . import exceptions, tests
from .patching import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Reaches an event loop on another thread, with the work that the test hands to it.
in_context: ContextVar[tests.Test | None] = ContextVar("retryscope_test", default=None)


def running() -> tests.Test | None:
    """A loop can outlive a test, and the contexts of its callbacks with it."""
    test = in_context.get()
    return test if test and not test.over else tests.on_thread()


def begin(case: object, name: str) -> None:
    test = tests.Test(name)
    # A test can run other tests. The bound is for runners that start tests and never end them.
    tests.thread.begun = [*getattr(tests.thread, "begun", [])[-8:], (id(case), test, tests.on_thread())]
    in_context.set(test)
    tests.switch(test)


def end(case: object, _result: object = None) -> None:
    begun = getattr(tests.thread, "begun", [])
    if begun and begun[-1][0] == id(case):
        _, test, outer = begun.pop()
        test.over = True
        in_context.set(outer)
        tests.switch(outer)


def patch_unittest(module: Any) -> None:
    """pytest gives a TestCase a result object of its own, so these do not see the tests that it runs."""
    wrap(module.TestResult, "startTest", lambda result, test: begin(test, test.id()))
    wrap(module.TestResult, "stopTest", lambda result, test: end(test))
    wrap(module.TestResult, "_exc_info_to_string", lambda result, err, test: exceptions.send(err[1], err[2]))


def patch_pytest(module: Any) -> None:
    """A plugin would be the usual way, but it would show in pytest's output and could be switched off."""

    def before_phase(item: Any, when: str, *args: Any, **kwargs: Any) -> object:
        if when == "setup":
            begin(item, item.nodeid)
        return item if when == "teardown" else None

    def after_phase(call: Any, report: Any) -> None:
        if report.failed and call.excinfo:
            exceptions.send(call.excinfo.value, call.excinfo.tb)

    wrap(module, "call_and_report", before_phase, end)
    wrap(module, "check_interactive_exception", after_phase)
