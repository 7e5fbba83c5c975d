"""Learns from pytest and unittest when a test starts, fails and ends. Under `inject`, tests take turns."""

from __future__ import annotations

from contextvars import ContextVar

from . import exceptions, tests, turns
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


def patch_unittest(module: Any) -> None:
    """pytest gives a TestCase a result object of its own, so these do not see the tests that it runs."""
    passes: dict[int, bool] = {}  # For the outermost test: whether it has passed so far.

    def start(result: Any, test: Any) -> None:
        begin(test, test.id())
        if not ask("wants", "", test.id(), True):
            def unwanted() -> None:
                pass

            # `run` looks for this mark next.
            setattr(unwanted, "__unittest_skip__", True)
            setattr(test, test._testMethodName, unwanted)
        elif not turns.Test.has_begun:
            turns.Test.due, passes[id(test)] = test.id(), True

    def fail(result: Any, error: Any, test: Any) -> None:
        exceptions.send(error[1], error[2])
        passes.update(dict.fromkeys(passes, False))

    def stop(result: Any, test: Any) -> None:
        if id(test) in passes:
            turns.end(passes.pop(id(test)))
        end(test)

    wrap(module.TestResult, "startTest", start)
    wrap(module.TestResult, "stopTest", stop)
    wrap(module.TestResult, "_exc_info_to_string", fail)


def patch_pytest(module: Any) -> None:
    """A plugin would be the usual way, but it would show in pytest's output and could be switched off."""
    holders: set[int] = set()  # The test that has the turn, which it needs for its fixtures too.

    def before_phase(item: Any, when: str, *args: Any, **kwargs: Any) -> tuple[Any, str]:
        if when == "setup":
            begin(item, item.nodeid)
            if not ask("wants", "", item.nodeid, True):
                item.add_marker("skip")
            elif ask("turn", "", ""):
                holders.add(id(item))
        elif when == "call" and id(item) in holders:
            turns.Test.due = item.nodeid
            if not hasattr(getattr(item, "cls", None), "_callTestMethod"):
                turns.begin()
        return item, when

    def after_phase(phase: tuple[Any, str], report: Any) -> None:
        item, when = phase
        if when == "call" and id(item) in holders:
            turns.end(report is not None and not report.failed)
        elif when == "teardown":
            end(item)
            if id(item) in holders:
                holders.remove(id(item))
                ask("release", "", "")

    def after_report(call: Any, report: Any) -> None:
        if report.failed and call.excinfo:
            exceptions.send(call.excinfo.value, call.excinfo.tb)

    wrap(module, "call_and_report", before_phase, after_phase)
    wrap(module, "check_interactive_exception", after_report)
