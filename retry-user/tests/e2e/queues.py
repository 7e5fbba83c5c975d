"""`queues.py FUNCTION [ARGUMENT...]`: clients of brokers and job queues on port 8080. No output may hold SECRET."""

import contextlib
import importlib
import os
import sys
import time

HOST, PORT, SECRET = "127.0.0.1", 8080, "hunter2"
need = importlib.import_module


def mqtt(password, version):
    paho = need("paho.mqtt.client")
    client = paho.Client("meter", protocol=getattr(paho, version))
    client.username_pw_set("app", password)
    client.connect(HOST, PORT)
    client.loop(1)
    for topic in ["meters/1"] * 50 + ["forbidden"] * 6 if client.is_connected() else []:
        # Two that were outstanding at once would be two loops.
        message = client.publish(topic, SECRET, qos=1)
        while not message.is_published() and client.loop(1) == 0:
            pass
        time.sleep(0.03 * (topic == "forbidden"))
    client.disconnect()


def fail(fails):
    assert not fails, SECRET


def rq(retries):
    library, connection = need("rq"), need("redis").Redis(HOST, PORT)
    queue = library.Queue("mail", connection=connection)
    queue.enqueue("queues.fail", True, retry=library.Retry(int(retries)))
    library.Worker([queue], connection=connection).work(burst=True, max_jobs=23, logging_level="CRITICAL")
    connection.flushall()


def celery(scheme):
    app = need("celery").Celery(broker=f"{scheme}://{HOST}:{PORT}")
    app.conf.task_default_queue = "receipts"

    @app.task(bind=True, name="send", max_retries=None)
    def send(task, text):
        if task.request.retries == 22:
            os._exit(0)
        raise task.retry(countdown=0)

    send.delay(SECRET)
    app.worker_main(["-q", "worker", "-P", "solo", "--without-mingle", "--without-gossip", "-l", "CRITICAL"])


def channel(password="guest"):
    pika = need("pika")
    credentials = pika.PlainCredentials("guest", password)
    return pika.BlockingConnection(pika.ConnectionParameters(HOST, PORT, credentials=credentials)).channel()


def amqp_wrong_password():
    for _ in range(6):
        with contextlib.suppress(need("pika.exceptions").AMQPError):
            channel(SECRET)
        time.sleep(0.05)


def amqp_nacks(queue, limit):
    consumer, limited = channel(), {"x-queue-type": "quorum", "x-delivery-limit": int(limit)}
    consumer.queue_declare(queue, durable=True, arguments=limited if int(limit) else None)
    consumer.confirm_delivery()
    consumer.basic_publish("", queue, SECRET)
    for _, (delivery, _, _) in zip(range(30), consumer.consume(queue, inactivity_timeout=2)):
        if not delivery:
            break
        consumer.basic_nack(delivery.delivery_tag)


def amqp_dying_workers():
    publisher = channel()
    publisher.queue_declare("crashes")
    publisher.basic_publish("", "crashes", SECRET)
    for _ in range(22):
        if not os.fork():
            next(channel().consume("crashes"))
            os._exit(1)
        os.wait()


def mongo(password):
    pymongo = need("pymongo")
    client = pymongo.MongoClient(HOST, PORT, **({"username": "app", "password": password} if password else {}))
    if not password:
        for order in range(50):
            client.shop.orders.insert_one({"_id": order, "card": SECRET})
        data = {"failCommands": ["update"], "errorCode": 112}
        client.admin.command("configureFailPoint", "failCommand", mode={"times": 3}, data=data)
    for _ in range(6):
        with contextlib.suppress(pymongo.errors.OperationFailure):
            return client.shop.orders.update_one({"_id": 1}, {"$set": {"card": SECRET}})
        time.sleep(0.05)


def kafka_topics():
    admin = need("confluent_kafka.admin")
    topics = [admin.NewTopic("orders", 3, 1), admin.NewTopic("tiny", 1, 1, config={"max.message.bytes": "100"})]
    client = admin.AdminClient({"bootstrap.servers": f"{HOST}:{PORT}"})
    for made in client.create_topics(topics).values():
        made.result()


def kafka():
    library, broker = need("confluent_kafka"), {"bootstrap.servers": f"{HOST}:{PORT}"}
    producer = library.Producer(broker)
    for topic, value in [("orders", str(order)) for order in range(30)] + [("tiny", SECRET * 30)] * 6:
        producer.produce(topic, value)
        producer.flush()
        time.sleep(0.05 * (topic == "tiny"))
    consumer = library.Consumer({**broker, "group.id": "billing", "auto.offset.reset": "earliest"})
    consumer.subscribe(["orders"])
    assert len(consumer.consume(30, 60)) == 30
    consumer.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
