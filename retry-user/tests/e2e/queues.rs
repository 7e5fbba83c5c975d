//! MQTT, and the job queues on Redis. `brokers` has those whose servers are slow to install and to start.

use crate::harness::{Lab, Run, SOURCES};
use crate::protocols::{NONE, STORY};

pub const POISON: &[&str] = &["kind", "context/kind", "context/name"];

impl Lab {
    /// Observes a script in which `$QUEUES` runs a function of `queues.py`.
    pub fn queues(&self, script: &str) -> Run {
        let run = self.observe(&format!("QUEUES='/usr/bin/python3 -B {SOURCES}/queues.py'; {script}"));
        let recording = std::fs::read(self.path("recording")).unwrap();
        let outputs = [run.report.to_string().into_bytes(), recording];
        assert!(!outputs.concat().windows(7).any(|it| it == b"hunter2"));
        assert_eq!(run.status, Some(0), "{}", run.stderr);
        run
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn mqtt() {
    let lab = Lab::new();
    lab.prepare(
        "mosquitto_passwd -c -b passwords app right; printf 'user app\\ntopic meters/#\\n' >rights
        printf 'listener 8080 127.0.0.1\\nuser root\\npassword_file passwords\\nacl_file rights\\n' >broker.conf",
    );
    let _server = lab.serve("/usr/sbin/mosquitto -c broker.conf");
    let wrong = "for n in 1 2 3 4 5; do mosquitto_pub -h 127.0.0.1 -p 8080 -u app -P hunter2 -t a -m b; done";
    let run = lab.queues(&format!("{wrong}; $QUEUES mqtt right MQTTv5; $QUEUES mqtt right MQTTv311"));
    // Version 3.1.1 cannot refuse a message, so it acknowledges even the forbidden ones.
    let told = ["PUBLISH mqtt not_authorized 6 gave_up", "login mqtt not_authorized 5 gave_up"];
    assert_eq!(run.episodes(STORY), told, "{}", run.stderr);
    // The library also has a pair of sockets of its own.
    let broker = "127.0.0.1:8080 11 read".to_owned();
    assert!(run.list("targets", &["target", "failures", "replies"]).contains(&broker), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_job_on_redis_is_poison_unless_it_has_a_limit() {
    let lab = Lab::new();
    let _server = lab.redis();
    assert_eq!(lab.queues("$QUEUES rq 25").warnings(), NONE);
    assert_eq!(lab.queues("$QUEUES rq 1000000").list("findings", POISON), ["poison_message message mail"]);
    assert_eq!(lab.queues("$QUEUES celery redis").list("findings", POISON), ["poison_message message receipts"]);
}
