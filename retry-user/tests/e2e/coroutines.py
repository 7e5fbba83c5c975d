"""`coroutines.py gevent|seccomp PORT`: programs that a uretprobe on OpenSSL would kill. Each asks three times."""

import sys

if sys.argv[1] == "gevent":
    from gevent import monkey  # type: ignore

    monkey.patch_all()

import ctypes
import socket
import ssl
import struct


def ask(context):
    with context.wrap_socket(socket.create_connection(("127.0.0.1", int(sys.argv[2])))) as connection:
        connection.sendall(b"GET /busy HTTP/1.1\r\nHost: shop\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 ")


def in_greenlets():
    """The callback runs inside SSL_read and SSL_write, and switches to another greenlet there."""
    import gevent  # type: ignore

    context = ssl._create_unverified_context()
    setattr(context, "_msg_callback", lambda connection, *_: connection.version() and gevent.sleep(0.001))
    gevent.joinall([gevent.spawn(ask, context) for _ in range(3)], raise_error=True)


def under_seccomp():
    """Dies of the system calls through which some kernels' uprobes return."""
    load, at_least, answer, kill, allow = 0x20, 0x35, 0x06, 0x80000000, 0x7FFF0000
    rules = [(load, 0, 0, 0), (at_least, 0, 2, 335), (at_least, 1, 0, 337), (answer, 0, 0, kill), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    assert prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0
    assert prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
    for _ in range(3):
        ask(ssl._create_unverified_context())


if sys.argv[1] == "gevent":
    in_greenlets()
else:
    under_seccomp()
print(sys.argv[1], "is unharmed")
