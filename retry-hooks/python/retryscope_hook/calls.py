"""Carries the id of an incoming request to the asyncio tasks that work on it."""

from __future__ import annotations

from contextvars import Context, ContextVar, Token

from . import notes
from .start import Real


class Call:
    """An accepted connection has one whose id changes with each request. A task for one request has a copy."""

    def __init__(self, id: str = notes.NONE) -> None:
        self.id = id


in_context: ContextVar[Call] = ContextVar("retryscope_call", default=Call())
thread = Real.local()  # `reading` is the call of the connection whose data a protocol is being given.


def current() -> Call:
    return getattr(thread, "reading", None) or in_context.get()


def hand_on(serves_connection: bool, context: Context | None) -> Token[Call] | None:
    """Sets the call for a task that is about to be created, and so to copy this context or to use the given one."""
    call = current()
    if call.id == notes.NONE:
        return None
    if not serves_connection:
        call = Call(call.id)
    if context is None:
        return in_context.set(call)
    if getattr(thread, "reading", None):  # Some servers give each request an empty context.
        context.run(in_context.set, call)
    return None
