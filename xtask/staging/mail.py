"""A Celery worker on RabbitMQ. It hands back a receipt that it cannot read, for as long as its control file says so."""

import os
import time
from pathlib import Path

from celery import Celery  # type: ignore
from celery.exceptions import Reject  # type: ignore

app = Celery("mail", broker=f"amqp://{os.environ['RABBIT']}")
app.conf.update(task_default_queue="receipts", task_acks_late=True, task_ignore_result=True)


@app.task
def send_receipt(order: int) -> None:
    if order < 0 and Path(os.environ["CONTROL"]).read_text() == "poison":
        time.sleep(0.05)
        raise Reject("unreadable", requeue=True)
