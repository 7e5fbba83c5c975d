"""Programs for the end-to-end tests to observe: `programs.py FUNCTION ARGUMENT...`."""

import contextlib
import fcntl
import http.client
import http.server
import json
import os
import random
import resource
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

PORT = 8080


def serve(answers, host="127.0.0.1"):
    """Gives each request the next of `answers`, and then the last for ever."""
    listener = socket.create_server((host, PORT), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    answers = list(answers)

    def talk(connection):
        with connection, connection.makefile("rb") as requests, contextlib.suppress(OSError):
            while requests.readline():
                requests.read(int(http.client.parse_headers(requests).get("Content-Length", 0)))
                answer = answers.pop(0) if len(answers) > 1 else answers[0]
                if answer == "reset":
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                if answer in ("close", "reset"):
                    return
                if answer != "hang":
                    wait = "Retry-After: 30\r\n" if answer == "429" else ""
                    connection.sendall(f"HTTP/1.1 {answer} X\r\n{wait}Content-Length: 0\r\n\r\n".encode())

    def accept():
        while True:
            threading.Thread(target=talk, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def ask(connection, path, body=None, headers=None):
    try:
        connection.request("POST" if body else "GET", path, body, headers or {})
        reply = connection.getresponse()
        reply.read()
        return reply.status
    except (OSError, http.client.HTTPException):
        connection.close()
        return 0


def fail_for_a_while():
    serve(["503"])
    time.sleep(300)


def client(host="127.0.0.1", timeout=10):
    return http.client.HTTPConnection(host, PORT, timeout=timeout)


def serving(answers, *command):
    serve(answers.split(","))
    subprocess.run(command, check=False)


def retry(answers, host="127.0.0.1"):
    """Keeps its connection for as long as the server does."""
    serve(answers.split(","), host)
    connection = client(host, timeout=0.5 if "hang" in answers else 10)
    for attempt in range(6):
        if ask(connection, "/orders/12345", headers={"Attempt": str(attempt)}) == 200:
            return
        time.sleep(0.03)


def beside_a_flood():
    """Another process makes 20,000 different requests that fail, in the middle of this one's loop."""
    serve(["503"])
    serve(["503"] * 120 + ["200"], "127.0.0.2")
    connection = client("127.0.0.2")
    for attempt in range(121):
        if attempt in (60, 120):
            subprocess.run(["curl", "-s", f"127.0.0.1:8080/{attempt}/[1-10000]"], check=True)
        ask(connection, "/stock")
        time.sleep(0.002)


def beside_short_processes():
    """Its parent, the reader, is stopped while they come and go. By then this process is no longer new."""
    serve(["403"])
    connection = client()
    time.sleep(2.1)
    os.kill(os.getppid(), signal.SIGSTOP)
    for _ in range(21):
        subprocess.run(["sh", "-c", "for n in $(seq 60); do /bin/true; done"], check=True)
        ask(connection, "/stock")
        time.sleep(0.02)
    os.kill(os.getppid(), signal.SIGCONT)


def sweep(addresses):
    """One tight loop, on one address after another."""
    for number in range(int(addresses)):
        connects(30, f"127.1.{number // 250}.{number % 250 + 1}")


def flicker(rounds):
    """Each round is an episode of three attempts. Its parent, the reader, is stopped half of the time."""
    serve(["503", "503", "200"] * int(rounds))
    connection = client()
    for number in range(int(rounds) * 3):
        if number % 50 == 25:
            os.kill(os.getppid(), signal.SIGSTOP if number % 100 == 25 else signal.SIGCONT)
        ask(connection, "/stock")


def many_loops():
    """A tight loop on one port after another. Each is a finding of its own, since it is in a process of its own."""
    for port in range(20000, 30000):
        subprocess.run(["bash", "-c", f"for n in {{1..30}}; do : <>/dev/tcp/127.0.0.1/{port}; done 2>/dev/null"])
        time.sleep(0.02)


def locked_out(count):
    """Too slowly for the kernel to count them."""
    open("lock", "w").close()
    for _ in range(int(count)):
        with contextlib.suppress(FileExistsError):
            open("lock", "x").close()
        time.sleep(0.0015)


def retry_for_ever():
    """On one connection."""
    serve(["503"])
    connection = client()
    while ask(connection, "/stock") != 200:
        open("connected", "w").close()
        time.sleep(0.03)


def calls(host, rate, attempts):
    """Starts calls at a steady rate, for two minutes."""

    def call(item):
        for _ in range(int(attempts)):
            ask(client(host), f"/items/{item}")
            time.sleep(random.uniform(0.03, 0.09))

    for item in range(120 * int(rate)):
        threading.Thread(target=call, args=(item,)).start()
        time.sleep(1 / int(rate))


def serve_afar(pid):
    """Links this network namespace to that of the test's thread, and fails every request."""
    script = f"""ip link add far type veth peer name near netns {pid}; ip addr add 192.0.2.2/24 dev far
        ip link set far up; nsenter -t {pid} -n sh -c 'ip addr add 192.0.2.1/24 dev near; ip link set near up'"""
    subprocess.run(["sh", "-ec", script], check=True)
    serve(["503"], "192.0.2.2")
    time.sleep(300)


def hang_up_on(*command):
    pid, terminal = os.forkpty()
    if pid == 0:
        os.execv(command[0], command)
    os.read(terminal, 1)
    os.close(terminal)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def webhook():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            with open("alerts", "a") as out:
                for alert in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]:
                    print(json.dumps(alert), file=out)
            self.send_response(200)
            self.end_headers()

    http.server.HTTPServer(("127.0.0.1", 5001), Handler).serve_forever()


def posts(size, vary):
    serve(["503"])
    connection = client()
    for number in range(30):
        ask(connection, "/rpc", "x" * int(size) + f"{number if vary == 'distinct' else 0:04}")


def secrets():
    serve(["503"])
    for _ in range(3):
        ask(client(), "/login?token=hunter2", "password=hunter2", {"Authorization": "hunter2"})


def healthy_requests(count):
    serve(["200"])
    connection = client()
    for _ in range(int(count)):
        ask(connection, "/feed")


def connects(count, host="127.0.0.1", port=PORT):
    for _ in range(int(count)):
        with socket.socket() as connection:
            connection.connect_ex((host, int(port)))


def connect_at_once(count):
    connections = [socket.socket() for _ in range(int(count))]
    for connection in connections:
        connection.setblocking(False)
        connection.connect_ex(("127.0.0.1", PORT))


def fall_back():
    serve(["200"])
    for _ in range(150):
        assert ask(client("::1"), "/feed") or ask(client(), "/feed")


def health_check():
    serve(["200"] * 10 + ["503"] * 15 + ["200"])
    for _ in range(28):
        ask(client(), "/health")
        time.sleep(0.15)


def contend(name):
    holder = os.open(name, os.O_CREAT)
    fcntl.flock(holder, fcntl.LOCK_EX)
    contender = os.open(name, os.O_RDONLY)
    for attempt in range(5):
        if attempt == 4:
            os.close(holder)
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(contender, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.03)


def unix_socket(name):
    for _ in range(4):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect_ex(name.replace("@", "\0"))
        time.sleep(0.03)


def spin(kind, count):
    reading, writing = os.pipe2(os.O_NONBLOCK)
    reading = os.dup2(reading, 40)
    if kind == "eof":
        os.close(writing)
    for _ in range(int(count)):
        with contextlib.suppress(BlockingIOError):
            os.read(reading, 1)


def spin_beside_a_poller(count):
    """The poller's thread id has the same low bits, so the two meet in any table that those index."""
    spinner, (ready, tell), found = os.getpid(), os.pipe(), threading.Event()

    def poll():
        if threading.get_native_id() % 4096 != spinner % 4096:
            return
        found.set()
        empty, _ = os.pipe2(os.O_NONBLOCK)
        os.write(tell, b"x")
        while os.getppid() == spinner:
            with contextlib.suppress(BlockingIOError):
                os.read(empty, 1)
            time.sleep(0.001)

    if os.fork() == 0:
        while not found.is_set():
            thread = threading.Thread(target=poll)
            thread.start()
            thread.join()
        os._exit(0)
    os.read(ready, 1)
    spin("empty", count)


def everyday_failures():
    for _ in range(10_000):
        os.makedirs("cache", exist_ok=True)
    for _ in range(10_000):
        os.isatty(0)
    reading, writing = os.pipe2(os.O_NONBLOCK)
    for number in range(20_000):
        os.path.exists(f"missing-{number}")
        os.write(writing, b"x")
        os.read(reading, 1)
        with contextlib.suppress(BlockingIOError):
            os.read(reading, 1)


def contend_for_ever():
    with open("lock", "w") as holder, open("lock") as contender:
        fcntl.flock(holder, fcntl.LOCK_EX)
        Path("contending").touch()
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(contender, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.01)


def exchange(near, far, request, reply):
    near.sendall(request)
    threading.Thread(target=lambda: far.recv(4096) and far.sendall(reply)).start()
    near.recv(4096)


def ask_on_a_unix_socket_for_ever():
    """Its one connection is older than any look."""
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as near:
        listener.bind("stock.sock")
        listener.listen()
        near.connect("stock.sock")
        if os.fork() == 0:
            far = listener.accept()[0]
            near.close()
            while far.recv(4096):
                far.sendall(b"HTTP/1.1 503 X\r\nContent-Length: 0\r\n\r\n")
            os._exit(0)
        Path("asking").touch()
        while True:
            near.sendall(b"GET /stock HTTP/1.1\r\n\r\n")
            near.recv(4096)
            time.sleep(0.01)


def idle_pool(protocol, count):
    """All but the last connection make one request. Then the last two take turns at a loop."""
    request, good, bad = {
        "http": (b"GET /k HTTP/1.1\r\n\r\n", b"HTTP/1.1 204 X\r\n\r\n", b"HTTP/1.1 503 X\r\nContent-Length: 0\r\n\r\n"),
        "redis": (b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", b"$1\r\nv\r\n", b"-LOADING wait\r\n"),
    }[protocol]
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * int(count) + 100,) * 2)
    listener = socket.create_server(("127.0.0.1", PORT))
    pool = [(socket.create_connection(("127.0.0.1", PORT)), listener.accept()[0]) for _ in range(int(count))]
    for near, far in pool[:-1]:
        exchange(near, far, request.replace(b"k", b"j"), good)
    for attempt, reply in enumerate([bad, bad, bad, good]):
        time.sleep(0.05)
        exchange(*pool[-1 - attempt % 2], request, reply)


def slow_answers(count, seconds):
    """Each takes that long, and is followed by as long a pause."""
    listener = socket.create_server(("127.0.0.1", PORT))
    began = time.monotonic()
    near, far = socket.create_connection(("127.0.0.1", PORT)), listener.accept()[0]
    for _ in range(int(count)):
        near.sendall(b"GET / HTTP/1.1\r\n\r\n")
        time.sleep(float(seconds))
        far.sendall(b"HTTP/1.1 204 X\r\n\r\n")
        near.recv(4096)
        time.sleep(float(seconds))
    Path("elapsed_ms").write_text(str(round((time.monotonic() - began) * 1000)))


globals()[sys.argv[1]](*sys.argv[2:])
