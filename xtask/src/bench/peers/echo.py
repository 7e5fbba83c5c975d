"""A gRPC server that echoes, and a client that calls it for a second: `echo.py serve|call`."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore

ADDRESS = "127.0.0.1:8090"


def serve() -> None:
    echo = grpc.unary_unary_rpc_method_handler(lambda request, _: request)
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("bench.Echo", {"Say": echo})])
    server.add_insecure_port(ADDRESS)
    server.start()
    server.wait_for_termination()


def call() -> None:
    say = grpc.insecure_channel(ADDRESS).unary_unary("/bench.Echo/Say")
    say(b"ready")
    began, calls = time.monotonic(), 0
    while time.monotonic() - began < 1:
        say(b"x" * 100)
        calls += 1
    print("rate", calls / (time.monotonic() - began))


{"serve": serve, "call": call}[sys.argv[1]]()
