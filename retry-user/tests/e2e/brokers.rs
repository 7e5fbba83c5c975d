//! RabbitMQ, MongoDB, Kafka and BullMQ, each server with two client libraries. `cargo xtask test brokers` runs these.

use crate::harness::{Lab, SOURCES};
use crate::protocols::{NONE, STORY};
use crate::queues::POISON;

const XTASK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask");

fn installed(name: &str) -> String {
    std::env::var(format!("RETRYSCOPE_TEST_{name}")).expect("run `cargo xtask test brokers`")
}

fn node(arguments: &str) -> String {
    format!("NODE_PATH={} node {SOURCES}/queues.js {arguments}", installed("NODE_PATH"))
}

#[test]
#[ignore = "needs root and brokers: run `cargo xtask test brokers`"]
fn rabbitmq() {
    let lab = Lab::new();
    let _server = lab.serve(&format!("{XTASK}/staging/rabbit.sh 8080"));
    let run = lab.queues("$QUEUES amqp_wrong_password; $QUEUES amqp_nacks limited 25");
    assert_eq!(run.episodes(STORY), ["deliver amqp requeue 26 gave_up", "login amqp ACCESS_REFUSED 6 gave_up"]);
    assert_eq!(run.warnings(), ["permanent_error"]);
    for (call, queue) in
        [("amqp_nacks orders 0", "orders"), ("amqp_dying_workers", "crashes"), ("celery amqp", "receipts")]
    {
        let run = lab.queues(&format!("$QUEUES {call}"));
        assert_eq!(run.list("findings", POISON), [format!("poison_message message {queue}")], "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs root and brokers: run `cargo xtask test brokers`"]
fn mongodb() {
    let lab = Lab::new();
    let flags = "--dbpath . --bind_ip 127.0.0.1 --port 8080 --nounixsocket --setParameter enableTestCommands=1";
    let _server = lab.serve(&format!("{} {flags}", installed("MONGOD")));
    let run = lab.queues(&format!("$QUEUES mongo ''; $QUEUES mongo hunter2; {}", node("mongo")));
    let told = [
        "insert mongodb Unauthorized 6 gave_up",
        "login mongodb AuthenticationFailed 6 gave_up",
        "update mongodb WriteConflict 4 recovered",
    ];
    assert_eq!(run.episodes(STORY), told, "{}", run.stderr);
    assert_eq!(run.warnings(), ["permanent_error"; 2]);
}

#[test]
#[ignore = "needs root and brokers: run `cargo xtask test brokers`"]
fn kafka() {
    let (lab, jars) = (Lab::new(), installed("KAFKA"));
    let _server = lab.serve(&format!("env KAFKA={jars} {XTASK}/kafka/broker.sh 8080"));
    let java = |arguments| format!("java -cp '{jars}/*' Traffic {arguments}");
    let (produce, consume) = (java("produce 127.0.0.1:8080 orders 20000"), java("consume 127.0.0.1:8080 orders 20000"));
    lab.prepare(&format!("/usr/bin/python3 -B {SOURCES}/queues.py kafka_topics; {produce}; {consume}"));
    let run = lab.queues(&format!("{produce}; {consume}; $QUEUES kafka"));
    assert_eq!(run.episodes(STORY), ["Produce kafka MESSAGE_TOO_LARGE 6 gave_up"], "{}", run.stderr);
    assert_eq!(
        (run.warnings(), run.list("targets", &["replies"])),
        (vec!["permanent_error".into()], vec!["read".into()])
    );
    let run = lab.queues(&java("produce 127.0.0.1:8080 tiny 1"));
    assert_eq!(run.list("targets", &["failures"]), ["1"], "{}", run.stderr);
}

#[test]
#[ignore = "needs root and brokers: run `cargo xtask test brokers`"]
fn bullmq() {
    let lab = Lab::new();
    let _server = lab.redis();
    assert_eq!(lab.queues(&node("bull 30")).warnings(), NONE);
    lab.prepare("redis-cli -p 8080 flushall");
    assert_eq!(lab.queues(&node("bull 1000000")).list("findings", POISON), ["poison_message message paint"]);
}
