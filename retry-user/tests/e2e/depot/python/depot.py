import collections
import datetime
import itertools
import os
import time
import uuid

import redis  # type: ignore
import requests  # type: ignore

ROUTES, BILLING = "http://127.0.0.1:8081", "https://127.0.0.1:8443"


class Failed(Exception):
    def __init__(self, status=0, retry_after=0):
        self.status, self.retry_after = status, retry_after


def send(method, url, body=b"", key=None):
    headers = {"Idempotency-Key": key} if key else {}
    try:
        reply = requests.request(method, url, data=body, headers=headers, timeout=2, verify=os.environ["CERT"])
    except requests.RequestException:
        raise Failed() from None
    if not reply.ok:
        raise Failed(reply.status_code, int(reply.headers.get("Retry-After", 0)))
    return int(reply.text)


def retrying(work, attempts=4, first_wait=0.04, heeds=True, gives_up_on=403):
    for attempt in itertools.count(1):
        try:
            return work()
        except Failed as error:
            if attempt == attempts or error.status == gives_up_on:
                raise
            time.sleep(max(first_wait * 2 ** (attempt - 1), error.retry_after * heeds))


def track():
    return retrying(lambda: send("GET", ROUTES + "/track"), attempts=None, first_wait=0.5)


def weigh():
    for _ in range(5):
        try:
            return send("GET", ROUTES + "/weight")
        except Failed as error:
            if error.status:
                raise
    raise Failed()


def sign_in():
    return retrying(lambda: send("GET", ROUTES + "/session"), attempts=6, gives_up_on=None)


def dispatch(parcels):
    waiting = collections.deque(parcels)
    while waiting:
        parcel = waiting.popleft()
        try:
            send("PUT", f"{ROUTES}/van?parcel={parcel}")
        except Failed as error:
            if error.status:
                raise
            waiting.append(parcel)
            time.sleep(0.04)


def settle():
    steps = ["open", "close"]
    while steps:
        try:
            send("PUT", f"{BILLING}/{steps[0]}")
            steps.pop(0)
        except Failed as error:
            if error.status:
                raise
            time.sleep(1)


def bill(key=None):
    return retrying(lambda: send("POST", BILLING + "/bills", b"7", key or str(uuid.uuid4())))


def scan(label):
    return retrying(lambda: send("PUT", ROUTES + "/labels", label.read()))


def file_manifest():
    def attempt():
        manifest = os.open(__file__, os.O_RDONLY)
        result = send("PUT", ROUTES + "/manifest", os.read(manifest, 9))
        os.close(manifest)
        return result

    return retrying(attempt)


def count_shelves():
    with redis.Redis(port=8080, socket_timeout=2) as shelves:
        while True:
            try:
                return shelves.dbsize()
            except redis.BusyLoadingError:
                pass


def tariff():
    while True:
        try:
            return send("GET", BILLING + "/tariff")
        except Failed as error:
            if error.status != 429:
                raise
            time.sleep(error.retry_after)


def locate():
    return retrying(lambda: send("GET", ROUTES + "/place"), heeds=False)


def book():
    reasons = {429: "busy", 503: "down", 403: "barred"}

    def attempt():
        try:
            return send("PUT", ROUTES + "/slot")
        except Failed as error:
            print(reasons[error.status])
            raise

    return retrying(attempt)


def list_vans(on_attempt=lambda: None):
    def attempt():
        on_attempt()
        return send("GET", ROUTES + "/vans")

    return retrying(attempt)


def await_gate():
    deadline = datetime.datetime.now() + datetime.timedelta(seconds=30)
    while True:
        try:
            return send("GET", ROUTES + "/gate")
        except Failed as error:
            if error.status == 403 or datetime.datetime.now() > deadline:
                raise
            time.sleep(1)


def notify(count):
    for _ in range(count):
        try:
            send("POST", ROUTES + "/news", b"left")
        except Failed:
            pass
