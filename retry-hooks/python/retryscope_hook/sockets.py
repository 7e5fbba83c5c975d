"""Sends the notes for the sockets of asyncio's selector loop: `a` for clients, and `c` for servers."""

from __future__ import annotations

import asyncio
import sys
from typing import Any
from weakref import WeakKeyDictionary

from . import calls, notes, sites, tasks
from .patching import guarded, wrap

# How a client's flights of a TLS handshake begin. Its request can follow the last of them with no read in between.
TLS_HANDSHAKE = (b"\x16\x03", b"\x14\x03")


class Client:
    def __init__(self, position: tasks.Position, call: str) -> None:
        self.starts_turn = True
        self.opening: tuple[tasks.Position, str] | None = position, call


class Accepted:
    def __init__(self) -> None:
        self.starts_turn = True
        self.call = calls.Call()


# A socket that asyncio neither connected nor accepted is not here: nothing says which end it is.
connections: WeakKeyDictionary[Any, Client | Accepted] = WeakKeyDictionary()


class FirstData:
    """Stands in for a transport's protocol until the transport turns to it, just after `recv`."""

    def __init__(self, transport: Any, connection: Accepted) -> None:
        self.transport, self.protocol, self.connection = transport, transport._protocol, connection

    def __getattr__(self, name: str) -> Any:
        if name != "get_buffer":  # That one comes before `recv`.
            self.transport._protocol = self.protocol
        if name in ("data_received", "buffer_updated"):
            guarded(self.start_call)
        return getattr(self.protocol, name)

    def __repr__(self) -> str:
        return repr(self.protocol)

    def start_call(self) -> None:
        self.connection.starts_turn = False
        self.connection.call.id = notes.new_id()
        notes.send("c" + self.connection.call.id)


def send_attempt(position: tasks.Position, call: str) -> None:
    sites.send_attempt(position.frames, position.task, call, position.test.id if position.test else notes.NONE)


def before_connect(loop: Any, future: Any, sock: Any, address: Any) -> None:
    position, call = tasks.position(asyncio.current_task(loop), sys._getframe()), calls.current().id
    connections[sock] = Client(position, call)
    send_attempt(position, call)


def before_transport(
    transport: Any, loop: Any, sock: Any, protocol: Any, waiter: Any = None, extra: Any = None, server: Any = None
) -> None:
    if server is not None:
        # Each connection is accepted in a task of its own, whose context its callbacks and their tasks copy.
        connection = connections[sock] = Accepted()
        calls.in_context.set(connection.call)


def before_write(transport: Any, data: Any) -> None:
    connection = connections.get(transport._sock)
    if connection is None or not data:
        return
    if isinstance(connection, Accepted):
        connection.starts_turn = True
    # A note that no write follows would be taken for another socket's.
    elif connection.starts_turn and not (transport._buffer or transport._conn_lost or transport._eof):
        task = asyncio.current_task(transport._loop)
        position, call = tasks.position(task, sys._getframe()), calls.current().id
        if task is None and connection.opening:  # A handshake, or `connection_made`, writes for whoever connected.
            opener, call = connection.opening
            position = opener.with_frames(position.frames + opener.frames)
        if not (isinstance(data, (bytes, bytearray, memoryview)) and bytes(data[:2]) in TLS_HANDSHAKE):
            connection.starts_turn, connection.opening = False, None
        send_attempt(position, call)


def before_read(transport: Any) -> Any:
    connection = connections.get(transport._sock)
    if isinstance(connection, Accepted):
        calls.thread.reading = connection.call
        if connection.starts_turn:
            transport._protocol = FirstData(transport, connection)
        return transport
    if connection:
        connection.starts_turn = True
    return None


def after_read(transport: Any, _result: None) -> None:
    calls.thread.reading = None
    if isinstance(transport._protocol, FirstData):
        transport._protocol = transport._protocol.protocol


def patch_sockets(module: Any) -> None:
    transport = module._SelectorSocketTransport
    wrap(module.BaseSelectorEventLoop, "_sock_connect", before_connect)
    wrap(transport, "__init__", before_transport)
    wrap(transport, "_read_ready", before_read, after_read)
    wrap(transport, "write", before_write)
    if "writelines" in vars(transport):  # Before 3.12 it calls `write`.
        wrap(transport, "writelines", before_write)
