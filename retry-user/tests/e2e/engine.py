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
    ask(f"{made}/start")
    print(made, flush=True)
    return made


def complete(*arguments):
    sys.exit(ask(f"{run(*arguments)}/wait")["StatusCode"])


def start(container):
    ask(f"{container}/start")


globals()[sys.argv[1]](*sys.argv[2:])
