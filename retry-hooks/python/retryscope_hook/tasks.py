"""Works out for which lines, task and test the running asyncio task works.

A task's stack ends at its own coroutine. The rest is recorded when the task is created, because by the time it runs
its parent may be on another line.
"""

from __future__ import annotations

import asyncio
import sys
from inspect import CO_COROUTINE
from types import FrameType
from typing import TYPE_CHECKING, Any, Iterator
from weakref import ref

from . import calls, exceptions, notes, runners
from .frames import HOOK, OWN, STANDARD, frame_at, own, owner
from .patching import guarded, wrap
from .start import Real
from .tests import Test

if TYPE_CHECKING:
    from .frames import Frames

MOST_INHERITED_FRAMES = 200  # A task that starts its own successor would otherwise add to them for ever.

thread = Real.local()  # `creating` is the record of a task that may start before `create_task` returns.


class Position:
    def __init__(self, frames: Frames, task: str, test: Test | None, waiter: Any = None, lines: Frames = ()) -> None:
        self.frames, self.task, self.test = frames, task, test
        # A weak reference to the task in which the program waits, and the program's own frames in that task.
        self.waiter, self.lines = waiter, lines

    def with_frames(self, frames: Frames) -> Position:
        return Position(frames, self.task, self.test, self.waiter, self.lines)

    def still_holds(self) -> bool:
        """Whether the program still waits here. If not, a library's task may be working for any caller by now."""
        waiter = self.waiter() if self.waiter else None
        if waiter is None or waiter.done() or not own(self.frames):
            return False
        coroutine, suspended = waiter._coro, []
        while frame := getattr(coroutine, "cr_frame", None):
            suspended.append(frame_at(frame.f_code, frame.f_lineno))
            coroutine = coroutine.cr_await
        return all(now == then for now, then in zip(own(suspended), reversed(self.lines)))


class Record:
    """What is known of a task. It is an attribute of the task, and refers to other tasks only weakly."""

    id: str | None = None
    test: Test | None = None
    origin: Position | None = None
    parent: ref[Any] | None = None
    last_child: ref[Any] | None = None
    by_program = False
    by_wait_for = False
    has_sibling = False

    def runs_alone(self, task: Any) -> bool:
        parent = self.parent and self.parent()
        return self.by_wait_for or (not self.has_sibling and getattr(parent, "_fut_waiter", None) is task)


def stack(frame: FrameType | None, root: FrameType | None = None) -> Iterator[FrameType]:
    """Goes outwards as far as `root`, or as far as the loop."""
    while frame and not (frame.f_code.co_name == "_run" and frame.f_code.co_filename.endswith("/asyncio/events.py")):
        yield frame
        frame = None if frame is root else frame.f_back


def root_of(task: Any) -> FrameType | None:
    return getattr(getattr(task, "_coro", None), "cr_frame", None)


def adopt(task: Any, root: FrameType | None, has_own_frames: bool) -> Record:
    """Makes the record of a task that starts eagerly, inside its parent, or that `create_task` did not make."""
    record = task._retryscope = vars(thread).pop("creating", None) or Record()
    if not record.origin and not has_own_frames and root and (outer := list(stack(root.f_back))):
        parents = {root_of(other): other for other in asyncio.all_tasks() if getattr(other.get_coro(), "cr_running", 0)}
        if parent := next((parents[frame] for frame in outer if frame in parents), None):
            record.origin = position(parent, outer[0])
    return record


def position(task: Any, frame: FrameType | None) -> Position:
    root = root_of(task)
    shown = [each for each in stack(frame, root) if owner(each.f_code.co_filename) != STANDARD]
    frames = tuple([frame_at(each.f_code, each.f_lineno) for each in shown])
    if task is None:
        return Position(frames, notes.NONE, runners.running())

    lines = own(frames)
    record = getattr(task, "_retryscope", None) or adopt(task, root, bool(lines))
    origin = record.origin
    if origin and not (record.by_program or record.by_wait_for or origin.still_holds()):
        origin = None
    if origin:
        frames += origin.frames[:MOST_INHERITED_FRAMES]
    if origin and not lines and not record.by_program:
        here = origin.with_frames(frames)
    else:
        record.id = record.id or (origin.task if origin and record.runs_alone(task) else notes.new_id())
        here = Position(frames, record.id, record.test or runners.running(), ref(task), lines)
    if root:
        exceptions.remember_task(root, here.task, here.test)
    return here


def before_creation(loop: Any, coro: Any, *, context: Any = None, **kwargs: Any) -> tuple[Record, Any]:
    record, serves_connection = Record(), False
    root = getattr(coro, "cr_frame", None)
    exceptions.tasks.pop(id(root), None)  # An earlier task's frame had this address.
    if asyncio._get_running_loop() is loop:
        parent, caller = asyncio.current_task(loop), sys._getframe(1)
        record.origin = position(parent, caller)
        for frame in stack(caller):
            code, whose = frame.f_code, owner(frame.f_code.co_filename)
            if whose != STANDARD or code.co_flags & CO_COROUTINE:  # Not `gather`, `ensure_future` and the like.
                record.by_program = whose == OWN
                record.by_wait_for = whose == STANDARD and code.co_name == "wait_for"
                break
        if parent:
            record.parent = ref(parent)
        else:
            serves_connection = any(frame.f_code.co_name == "connection_made" for frame in stack(caller))
    # A task that the program had no part in, such as a test runner's, can serve one test after another.
    if record.origin and own(record.origin.frames):
        record.test = record.origin.test
    elif root and owner(root.f_code.co_filename) == OWN:
        record.test = runners.running()
    thread.creating = record
    return record, guarded(calls.hand_on, serves_connection, context)


def after_creation(state: tuple[Record, Any], task: Any) -> None:
    record, token = state
    thread.creating = None
    if token:
        calls.in_context.reset(token)
    if task._source_traceback:  # In debug mode a task says where it was created.
        task._source_traceback[:] = [entry for entry in task._source_traceback if not entry.filename.startswith(HOOK)]
    task._retryscope = record
    if parent := record.parent and record.parent():
        sibling = parent._retryscope.last_child and parent._retryscope.last_child()
        if sibling and not sibling.done():
            record.has_sibling = sibling._retryscope.has_sibling = True
        parent._retryscope.last_child = ref(task)


def reported(loop: Any, context: dict[str, Any]) -> None:
    if getattr(context.get("exception"), "__traceback__", None):
        exceptions.send(context["exception"])


def patch_loop(module: Any) -> None:
    wrap(module.BaseEventLoop, "create_task", before_creation, after_creation)
    wrap(module.BaseEventLoop, "call_exception_handler", reported)
