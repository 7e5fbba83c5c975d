"""Describes an exception that has ended something, and judges whether it is a fault."""

from __future__ import annotations

from . import notes, tests
from .frames import HOOK, STANDARD, frame_at, owner, to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType

NEVER_FAULTS = (OSError, EOFError, AssertionError, Warning)
# An exception that starts at one of these was made elsewhere and thrown into the coroutine.
WAITS = ("YIELD_VALUE", "YIELD_FROM", "SEND", "RESUME", "CLEANUP_THROW", "JUMP_BACKWARD_NO_INTERRUPT")
MOST_TASKS = 4096

# An exception outlives its task, but its traceback still has the task's outermost frame. This maps the address of that
# frame to the address of its code, the task's id and its test.
tasks: dict[int, tuple[int, str, tests.Test | None]] = {}
process_has_ended = False


def remember_task(root: FrameType, task: str, test: tests.Test | None) -> None:
    tasks.pop(id(root), None)
    tasks[id(root)] = id(root.f_code), task, test
    if len(tasks) > MOST_TASKS:
        del tasks[next(iter(tasks))]


def innermost_first(traceback: TracebackType | None) -> list[TracebackType]:
    entries = []
    while traceback:
        if not traceback.tb_frame.f_code.co_filename.startswith(HOOK):
            entries.append(traceback)
        traceback = traceback.tb_next
    return entries[::-1]


def is_fault(error: BaseException, entries: list[TracebackType]) -> bool:
    if type(error).__module__ != "builtins" or not isinstance(error, Exception) or isinstance(error, NEVER_FAULTS):
        return False
    if isinstance(error, RecursionError):
        return True
    if not entries or entries[0].tb_frame.f_code.co_filename.endswith((".pyx", ".pxi")):
        return False  # Cython leaves no instructions to look at.
    from opcode import opname

    code, offset = entries[0].tb_frame.f_code, entries[0].tb_lasti
    instructions = [opname[byte] for byte in code.co_code[:offset + 1:2] if opname[byte] != "CACHE"]
    if instructions[-1] != "RAISE_VARARGS":
        return instructions[-1] not in WAITS
    # The standard library's checks are the runtime's, but `raise stored` in a future or a mock only passes one on.
    passed_on = code.co_code[offset + 1] == 1 and instructions[-2].startswith(("LOAD_ATTR", "LOAD_FAST"))
    return owner(code.co_filename) == STANDARD and not passed_on


def members(error: BaseException) -> list[BaseException]:
    """A task group wraps what its tasks threw."""
    if type(error).__name__ in ("ExceptionGroup", "BaseExceptionGroup"):
        return [member for inner in getattr(error, "exceptions") for member in members(inner)]
    return [error]


def send(error: BaseException, traceback: TracebackType | None = None) -> None:
    thrown = [(member, innermost_first(member.__traceback__ or traceback)) for member in members(error)]
    error, entries = max(thrown, key=lambda member: is_fault(*member))
    task, test = notes.NONE, None
    for entry in entries:
        known = tasks.get(id(entry.tb_frame))
        if known and known[0] == id(entry.tb_frame.f_code):
            _, task, test = known
            break
    test = test or tests.on_thread()
    head = f'"type":{notes.quote(type(error).__name__, 200)},"fault":{str(is_fault(error, entries)).lower()}'
    frames = to_json([frame_at(entry.tb_frame.f_code, entry.tb_lineno) for entry in entries], notes.ROOM - len(head))
    notes.send(f'x{task}{test.id if test else notes.NONE}{{{head},"frames":{frames}}}')


def process_ended(error: BaseException) -> None:
    global process_has_ended
    # pytest and consoles set `sys.last_value` too, to exceptions that they have caught.
    outermost = innermost_first(error.__traceback__)[-1].tb_frame
    uncaught = outermost.f_back is None and outermost.f_code.co_name in ("<module>", "_run_module_as_main")
    if uncaught and not process_has_ended:
        process_has_ended = True
        send(error)
