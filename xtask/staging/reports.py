"""A job that polls a partner over HTTPS and keeps a database login. It loops on whichever its control file breaks."""

import contextlib
import http.client
import os
import ssl
import time
from pathlib import Path
from typing import Any

import psycopg2  # type: ignore

HOST, PORT = os.environ["POSTGRES"].split(":")
partner = http.client.HTTPSConnection("127.0.0.1", 8443, context=ssl.create_default_context(cafile="run/cert.pem"))


def fault() -> str:
    return Path(os.environ["CONTROL"]).read_text()


def fetch_rates() -> bool:
    partner.request("GET", "/rates", headers={"X-Plan": "lapsed" if fault() == "https" else "paid"})
    reply = partner.getresponse()
    reply.read()
    return reply.status == 200


def log_in(host: str, password: str) -> Any:
    return psycopg2.connect(f"host={host} port={PORT} user=reports password={password} dbname=postgres sslmode=require")


def main() -> None:
    cursor = log_in(HOST, "right").cursor()
    cursor.connection.autocommit = True
    while True:
        try:
            while not fetch_rates():
                time.sleep(0.01)
        except (OSError, http.client.HTTPException):
            partner.close()
        while (broken := fault()).startswith("password"):
            with contextlib.suppress(psycopg2.OperationalError):
                log_in(os.path.abspath("run") if broken == "password-unix" else HOST, "wrong")
            time.sleep(0.5)
        with contextlib.suppress(psycopg2.Error):
            cursor.execute("select 1")
        time.sleep(1)


main()
