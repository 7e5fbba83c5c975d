"""The web shop: Flask under gunicorn's threads. It starts traces, and opens a connection for each HTTP attempt."""

import os
import secrets
import threading
import time
from typing import Any

import flask  # type: ignore
import psycopg2  # type: ignore
import redis  # type: ignore
import requests  # type: ignore

import journal
import policy

CHECKOUT, POSTGRES, REDIS = os.environ["UPSTREAM"], os.environ["POSTGRES"], os.environ["REDIS"]
Reply = tuple[str, int]

app = flask.Flask(__name__)
cache = redis.Redis.from_url(f"redis://{REDIS}", socket_timeout=1, decode_responses=True)
per_thread = threading.local()


def attempt(call: str, number: int, path: str, headers: dict[str, str], body: bytes = b"") -> Reply:
    method = "POST" if body else "GET"
    headers = {**headers, journal.CALL_HEADER: call}
    try:
        response = requests.request(method, f"http://{CHECKOUT}{path}", headers=headers, data=body, timeout=6)
    except requests.RequestException:
        journal.attempt(call, CHECKOUT, number, "error", path)
        return "checkout is unavailable", 503
    journal.attempt(call, CHECKOUT, number, response.status_code, path)
    return response.text, response.status_code


def ask_checkout(path: str, body: bytes = b"") -> Reply:
    trace, waits, number = secrets.token_hex(16), policy.waits(), 1
    while True:
        headers = {
            "Authorization": flask.request.headers.get("Authorization", ""),
            "traceparent": f"00-{trace}-{secrets.token_hex(8)}-01",
        }
        text, status = attempt(flask.g.call, number, path, headers, body)
        if status < 500 or not waits:
            return text, status
        # Even a sleep of no length is a wait to the kernel.
        if wait := waits.pop(0):
            time.sleep(wait)
        number += 1


def query(statement: str, *values: object) -> list[Any]:
    with journal.single_attempt(flask.g.call, POSTGRES, "select"):
        if not hasattr(per_thread, "database") or per_thread.database.closed:
            per_thread.database = psycopg2.connect(f"postgresql://shop@{POSTGRES}/postgres?sslmode=disable")
            per_thread.database.autocommit = True
        with per_thread.database.cursor() as cursor:
            cursor.execute(statement, values)
            return list(cursor.fetchall())


def ask_cache(*command: object) -> Any:
    """The shop works without its cache, so an error is only a miss."""
    try:
        with journal.single_attempt(flask.g.call, REDIS, str(command[0])):
            return cache.execute_command(*command)
    except redis.RedisError:
        return None


@app.before_request
def log_request() -> None:
    flask.g.call = flask.request.headers.get(journal.CALL_HEADER, "-")
    journal.request(flask.g.call, flask.request.path)


@app.errorhandler(psycopg2.Error)
def database_failed(_error: Exception) -> Reply:
    return "the database is unavailable", 503


@app.get("/shop/healthz")
def health() -> Reply:
    return "ok", 200


@app.get("/shop/")
def home() -> Reply:
    page = ask_cache("GET", "page:home")
    if page is None:
        page = f"{query('SELECT count(*) FROM orders')[0][0]} orders so far"
        ask_cache("SETEX", "page:home", 2, page)
    return page, 200


@app.get("/shop/customers/<int:customer>")
def history(customer: int) -> Reply:
    return str(query("SELECT id FROM orders WHERE customer = %s LIMIT 10", customer)), 200


@app.get("/shop/cart")
def cart() -> Reply:
    return ask_checkout("/quote")


@app.get("/shop/orders/<int:order>")
def show_order(order: int) -> Reply:
    return ask_checkout(f"/orders/{order}")


@app.post("/shop/orders")
def place_order() -> Reply:
    return ask_checkout("/orders", flask.request.get_data())


def check_health() -> None:
    while True:
        time.sleep(5)
        attempt(journal.HEALTH_CHECK, 1, "/healthz", {})


threading.Thread(target=check_health, daemon=True).start()
