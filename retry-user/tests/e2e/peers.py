"""Clients of real servers, and a few small servers, for the tests of protocols: `peers.py FUNCTION ARGUMENT...`."""

import contextlib
import http.client
import itertools
import os
import socket
import ssl
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore
import psycopg2  # type: ignore
import pymysql  # type: ignore
import redis  # type: ignore

HOST, PORT = "127.0.0.1", 8080
SECRET = "hunter2"


def retry(call, attempts=6):
    for _ in range(attempts):
        with contextlib.suppress(Exception):
            return call()
        time.sleep(0.03)


def cache(**options):
    return redis.Redis(HOST, PORT, unix_socket_path=os.environ.get("SOCKET"), **options)


def redis_healthy():
    client = cache(db=1)
    for number in range(500):
        client.set(f"key{number}", "x" * number * 40)
        client.pipeline(transaction=False).get(f"key{number}").get("missing").lrange("none", 0, -1).execute()


def redis_patiently():
    retry(lambda: cache(socket_timeout=1).set("order", SECRET), 3) or sys.exit(1)


def redis_wrong_password():
    retry(lambda: cache(username="app", password=SECRET).get("order"))


def redis_pipeline():
    """The third command fails until a replica is promoted, behind two that differ each time."""
    client, numbers = cache(), itertools.count()
    client.execute_command("REPLICAOF", HOST, 1)

    def write():
        number = next(numbers)
        if number == 3:
            client.execute_command("REPLICAOF", "NO", "ONE")
        client.pipeline(transaction=False).get(number).get(-number).set("order", SECRET).execute()

    retry(write)


def redis_distinct_errors():
    client = cache()
    for number in range(100):
        client.set(number, "text")
        with contextlib.suppress(redis.ResponseError):
            client.lpush(number, "item")


def redis_late():
    """Connects, and fails only once it is being observed."""
    client = cache()
    client.set("order", "text")
    open("connected", "w").close()
    while not os.path.exists("observed"):
        time.sleep(0.05)
    retry(lambda: client.lpush("order", "item"))


def redis_transactions():
    """One has an error among its results. Another is run again until nobody changes its key meanwhile."""
    client, rival, rivals = cache(), cache(), iter(range(3))
    client.set("jobs", "-WRONGTYPE text")
    client.pipeline().get("jobs").get("missing").execute()
    retry(lambda: client.pipeline().incr("count").lpush("jobs", 7).get("jobs").execute(), 5)

    def add(pipeline):
        stock = int(pipeline.get("stock") or 0)
        if next(rivals, None) is not None:
            rival.incr("stock")
        pipeline.multi()
        pipeline.set("stock", stock + 1).get("missing")

    client.transaction(add, "stock", watch_delay=0.03)


def redis_kept_connection():
    """Gives up on a command twice, and sends it again behind the first."""
    cache().execute_command("CLIENT", "PAUSE", 1000, "WRITE")
    with socket.create_connection((HOST, PORT)) as connection:
        for _ in range(3):
            connection.sendall(b"*2\r\n$4\r\nINCR\r\n$5\r\ncount\r\n")
            time.sleep(0.2)
        replies = connection.makefile("rb")
        assert all(replies.readline().startswith(b":") for _ in range(3))


def redis_timeout():
    cache().execute_command("CLIENT", "PAUSE", 60_000)
    retry(lambda: cache(socket_timeout=0.1).get("order"), 3)


def postgres(user="app", password="right", sslmode="disable"):
    host = os.path.dirname(os.environ.get("SOCKET", "")) or HOST
    return psycopg2.connect(host=host, port=PORT, dbname="postgres", user=user, password=password, sslmode=sslmode)


def mysql(user="app", password="right", sslmode="disable"):
    return pymysql.connect(host=HOST, port=PORT, user=user, password=password, database="shop",
                           unix_socket=os.environ.get("SOCKET"),
                           ssl={"ca": "cert.pem"} if sslmode == "require" else None)


def transact(kind):
    database = globals()[kind]()
    while True:
        try:
            database.cursor().execute("select 1")
            return database.commit()
        except (psycopg2.extensions.TransactionRollbackError, pymysql.OperationalError) as error:
            print("met", getattr(error, "pgcode", error.args[0]), flush=True)
            database.rollback()


def sql_healthy(kind):
    cursor = globals()[kind]().cursor()
    for number in range(300):
        cursor.execute(f"select repeat('x', {number * 100}) union all select 'y'")


def sql_wrong_password(kind, sslmode="disable"):
    retry(lambda: globals()[kind](password=SECRET, sslmode=sslmode))


def sql_transaction(kind, statement, sslmode="disable"):
    connection = globals()[kind](sslmode=sslmode)

    def transact():
        try:
            connection.cursor().execute(statement)
            connection.commit()
        finally:
            connection.rollback()

    retry(transact)


def sql_distinct_errors(kind):
    connection = globals()[kind]()
    for number in range(100, 200):
        with contextlib.suppress(Exception):
            connection.cursor().execute(f"select * from missing_{number}")
        connection.rollback()


def grpc_server():
    """Each order is unavailable as many times as its first byte says."""
    seen: dict[bytes, int] = {}

    def get(order, context):
        seen[order] = seen.get(order, 0) + 1
        if order == b"slow":
            time.sleep(1)
        elif seen[order] <= order[0]:
            context.send_initial_metadata(())
            context.abort(grpc.StatusCode.UNAVAILABLE, SECRET)
        return order

    handlers = grpc.method_handlers_generic_handler("shop.Orders", {"Get": grpc.unary_unary_rpc_method_handler(get)})
    server = grpc.server(ThreadPoolExecutor(8), [handlers])
    server.add_insecure_port(f"{HOST}:{PORT}")
    server.start()
    server.wait_for_termination()


def grpc_client(kind):
    get = grpc.insecure_channel(f"{HOST}:{PORT}").unary_unary("/shop.Orders/Get")
    if kind == "retry":
        retry(lambda: get(f"\3{SECRET}{os.getpid()}".encode(), metadata=[("authorization", SECRET)]))
    elif kind == "told":
        while True:
            try:
                return get(b"\0", timeout=1)
            except grpc.RpcError as error:
                print(error.code(), flush=True)
    elif kind == "deadline":
        get(b"\0")
        retry(lambda: get(b"slow", timeout=0.2), 3)
    else:
        for number in range(100):
            with contextlib.suppress(grpc.RpcError):
                get(b"%c%d" % (number % 2, number))


def serve(talk):
    def finish(connection):
        with connection, contextlib.suppress(OSError):
            talk(connection)

    listener = socket.create_server(("", PORT))
    while True:
        threading.Thread(target=finish, args=(listener.accept()[0],), daemon=True).start()


def https_server(version="TLSv1_3"):
    """`/FAULT` meets that fault twice in every three requests, and `/STATUS` always gets that status."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    context.maximum_version = ssl.TLSVersion[version]
    numbers = itertools.count(1)

    def talk(plain):
        with context.wrap_socket(plain, server_side=True) as connection, connection.makefile("rb") as requests:
            while line := requests.readline():
                requests.read(int(http.client.parse_headers(requests).get("Content-Length", 0)))
                fault = line.split()[1].split(b"?")[0][1:].decode()
                if fault.isdigit():
                    connection.sendall(b"HTTP/1.1 %s X\r\nContent-Length: 0\r\n\r\n" % fault.encode())
                    continue
                fault = fault if fault and next(numbers) % 3 else ""
                if fault == "reset":
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                if fault in ("reset", "close"):
                    return
                if fault != "hang":
                    connection.sendall(b"HTTP/1.1 %d X\r\nContent-Length: 2\r\n\r\nok" % (503 if fault else 200))

    serve(talk)


def https_client(path, calls="1"):
    context = ssl.create_default_context(cafile="cert.pem")
    connection = http.client.HTTPSConnection(HOST, PORT, timeout=2, context=context)

    def post():
        try:
            connection.request("POST", f"{path}?key={SECRET}", SECRET, {"Authorization": SECRET})
            reply = connection.getresponse()
            reply.read()
        except (OSError, http.client.HTTPException):
            connection.close()
            raise
        assert reply.status == 200

    for _ in range(int(calls)):
        retry(post)


def https_for_ever(path):
    connection = http.client.HTTPSConnection(HOST, PORT, context=ssl.create_default_context(cafile="cert.pem"))
    for _ in range(1500):
        connection.request("GET", path)
        connection.getresponse().read()
        time.sleep(0.1)


def https_on_cue(path):
    while not os.path.exists("cue"):
        https_client("/")
        time.sleep(0.2)
    https_client(path)


def tls_in_memory():
    """Calls OpenSSL as fast as it can, with no peer."""
    session = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname=HOST)
    for _ in range(50_000_000):
        with contextlib.suppress(ssl.SSLWantReadError):
            session.read()


def queue_server():
    """A protocol of its own. It turns `full` away four times, and answers anything else once and hangs up."""
    refusals = itertools.count()

    def talk(connection):
        asked = connection.recv(100)
        if asked == b"full" and next(refusals) >= 4:
            connection.sendall(b"welcome")
            connection.recv(100)
        else:
            connection.sendall(b"no room" if asked == b"full" else b"stored")

    serve(talk)


def queue_client(*words):
    for word in words:
        with socket.create_connection((HOST, PORT)) as connection:
            connection.sendall(word.encode())
            if connection.recv(100) != b"welcome":
                connection.recv(100)
        time.sleep(0.03)


def dns_server():
    """Knows db.test, with two addresses, and flaky.test, which fails twice. It serves TCP too."""
    failures = itertools.count()

    def answer(query):
        end = query.index(0, 12) + 5
        name, is_a = query[12:end - 4], query[end - 3] == 1
        is_flaky = name == b"\5flaky\4test\0"
        code = 2 if is_flaky and next(failures) < 2 else 0 if is_flaky or name == b"\2db\4test\0" else 3
        records = [struct.pack(">HHHIH4B", 0xC00C, 1, 1, 0, 4, 10, 0, 0, last) for last in (1, 2) if is_a and not code]
        return query[:2] + struct.pack(">5H", 0x8180 | code, 1, len(records), 0, 0) + query[12:end] + b"".join(records)

    def talk(connection):
        while length := connection.recv(2):
            reply = answer(connection.recv(int.from_bytes(length, "big")))
            connection.sendall(len(reply).to_bytes(2, "big") + reply)

    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind((HOST, 53))
    streams = socket.create_server((HOST, 53))
    threading.Thread(target=lambda: [talk(streams.accept()[0]) for _ in itertools.count()], daemon=True).start()
    with socket.create_server((HOST, PORT)):
        while True:
            query, client = datagrams.recvfrom(512)
            datagrams.sendto(answer(query), client)


def look_up(name, lookups="1", family="AF_INET"):
    for _ in range(int(lookups)):
        retry(lambda: socket.getaddrinfo(name, 80, socket.AddressFamily[family]), 3)


def rotate():
    """Each attempt goes to the next of the name's addresses."""
    addresses = itertools.cycle(sorted(socket.gethostbyname_ex("db.test")[2]))
    retry(lambda: socket.create_connection((next(addresses), 5432)))


globals()[sys.argv[1]](*sys.argv[2:])
