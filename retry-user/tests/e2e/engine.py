"""A client of Docker's API, as Testcontainers is: `engine.py FUNCTION ARGUMENT...`."""

import http.client
import json
import os
import socket
import sys


def ask(path, body=None):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect("engine.sock")
    connection.request("POST", f"/v1.41/containers/{path}", body and json.dumps(body))
    reply = connection.getresponse()
    text = reply.read()
    assert reply.status < 400, text
    return json.loads(text or "{}")


def run(network, *command):
    host = {"NetworkMode": network, "CgroupParent": os.environ["CGROUP_PARENT"]}
    made = ask("create", {"Image": "localhost/box", "Cmd": ["/bin/busybox", *command], "HostConfig": host})["Id"]
    # As Docker's own client does. Podman sets the container up at this, some time before the start.
    with socket.socket(socket.AF_UNIX) as output:
        output.connect("engine.sock")
        output.sendall(f"POST /v1.41/containers/{made}/attach?stream=1&stdout=1 HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        output.recv(4096)
        ask(f"{made}/start")
    print(made, flush=True)
    return made


def complete(*arguments):
    sys.exit(ask(f"{run(*arguments)}/wait")["StatusCode"])


def start(container):
    ask(f"{container}/start")


globals()[sys.argv[1]](*sys.argv[2:])
