"""Bug: a job is retried until it works, so one that can never work comes back without end."""

import json
import sys
from pathlib import Path
from subprocess import PIPE, Popen

from redis import Redis  # type: ignore[import]
from rq import Queue, Retry, Worker  # type: ignore[import]

SERVER = (sys.executable, Path(__file__).with_name("server.py"))


def bill(order: str) -> None:
    print(f"billed {json.loads(order)['cents']} cents", flush=True)


with Popen(SERVER, stdin=PIPE, stdout=PIPE, text=True) as server:
    assert server.stdout
    url = server.stdout.readline().strip()
    queue = Queue("orders", connection=Redis.from_url(url))
    for order in ('{"cents": 999}', '{"cents": 12', '{"cents": 450}'):  # The second one is cut off.
        queue.enqueue("__main__.bill", order, retry=Retry(max=1_000_000))
    # Without max_jobs, only an empty queue would end the example.
    Worker([queue], connection=queue.connection).work(burst=True, max_jobs=30, logging_level="CRITICAL")
    print(f"{queue.count} still queued, {queue.failed_job_registry.count} set aside as failed")
