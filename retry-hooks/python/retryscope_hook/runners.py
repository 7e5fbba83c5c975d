"""Learns from pytest and unittest when a test starts, fails and ends. Under `inject`, tests take turns."""

from __future__ import annotations

import sys
from contextvars import ContextVar

from . import exceptions, tests
from .control import ask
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


def end_turn(has_passed: bool) -> None:
    ask("end", "passed" if has_passed else "failed", "")
    if clocks := sys.modules.get("retryscope_hook.clocks"):
        clocks.Skipped.wall = 0.0


def patch_unittest(module: Any) -> None:
    """pytest gives a TestCase a result object of its own, so these do not see the tests that it runs."""
    turns: dict[int, bool] = {}  # For the test that has one: whether it has passed so far.

    def start(result: Any, test: Any) -> None:
        begin(test, test.id())
        if not ask("wants", "", test.id(), True):
            # `run` looks for this mark next.
            def unwanted() -> None:
                pass

            setattr(unwanted, "__unittest_skip__", True)
            setattr(test, test._testMethodName, unwanted)
        elif ask("begin", "", test.id()):
            turns[id(test)] = True

    def fail(result: Any, error: Any, test: Any) -> None:
        exceptions.send(error[1], error[2])
        turns.update(dict.fromkeys(turns, False))

    def stop(result: Any, test: Any) -> None:
        if id(test) in turns:
            end_turn(turns.pop(id(test)))
        end(test)

    wrap(module.TestResult, "startTest", start)
    wrap(module.TestResult, "stopTest", stop)
    wrap(module.TestResult, "_exc_info_to_string", fail)


def patch_pytest(module: Any) -> None:
    """A plugin would be the usual way, but it would show in pytest's output and could be switched off."""

    def before_phase(item: Any, when: str, *args: Any, **kwargs: Any) -> tuple[Any, str] | None:
        if when == "setup":
            begin(item, item.nodeid)
            if not ask("wants", "", item.nodeid, True):
                item.add_marker("skip")
        return (item, when) if when == "teardown" or (when == "call" and ask("begin", "", item.nodeid)) else None

    def after_phase(phase: tuple[Any, str], report: Any) -> None:
        if phase[1] == "call":
            end_turn(report is not None and not report.failed)
        else:
            end(phase[0])

    def after_report(call: Any, report: Any) -> None:
        if report.failed and call.excinfo:
            exceptions.send(call.excinfo.value, call.excinfo.tb)

    wrap(module, "call_and_report", before_phase, after_phase)
    wrap(module, "check_interactive_exception", after_report)
