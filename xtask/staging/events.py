"""Puts five orders a second through Kafka, and asks the mail worker for a receipt for each that comes out."""

import contextlib
import itertools
import os
import time
from pathlib import Path

from confluent_kafka import Consumer, Producer  # type: ignore
from kombu.exceptions import OperationalError  # type: ignore
from mail import send_receipt


def main() -> None:
    broker = {"bootstrap.servers": os.environ["KAFKA"]}
    producer, consumer = Producer(broker), Consumer({**broker, "group.id": "mail"})
    producer.list_topics("orders")
    consumer.subscribe(["orders"])
    was_poisoned = False
    for order in itertools.count():
        producer.produce("orders", str(order))
        producer.poll(0)
        is_poisoned = Path(os.environ["CONTROL"]).read_text() == "poison"
        with contextlib.suppress(OperationalError):
            if is_poisoned and not was_poisoned:
                send_receipt.delay(-1)
            for record in consumer.consume(10, 0):
                if not record.error():
                    send_receipt.delay(int(record.value()))
        was_poisoned = is_poisoned
        time.sleep(0.2)


main()
