use super::*;

fn array(side: Side, texts: &[&str]) -> Step {
    let bulk = |text: &&str| format!("${}\r\n{text}\r\n", text.len());
    say(side, format!("*{}\r\n{}", texts.len(), texts.iter().map(bulk).collect::<String>()))
}

fn call(command: &[&str], reply: &[&str]) -> Vec<Step> {
    vec![array(Client, command), array(Peer, reply)]
}

pub(super) fn sample() -> Vec<Step> {
    let task =
        |retries| format!(r#"{{"body": "e30=", "headers": {{"task": "charge", "id": "7", "retries": {retries}}}}}"#);
    [
        call(&["BLPOP", "rq:queue:mail", "5"], &["rq:queue:mail", "j1"]),
        call(&["HGETALL", "rq:job:other"], &["origin", "mail", "retries_left", "1"]),
        call(&["HGETALL", "rq:job:j1"], &["origin", "mail", "retries_left", "9"]),
        call(&["BRPOP", "celery", "1"], &["celery", &task(0)]),
        call(&["BRPOP", "celery", "1"], &["celery\x06\x163", &task(4)]),
        call(&["EVALSHA", "ab", "1", "bull:paint:wait"], &["opts", r#"{"attempts":30}"#, "timestamp", "1", "atm", "2"]),
    ]
    .concat()
}

#[test]
fn each_job_queue_says_in_its_own_way_how_often_a_job_has_been_tried() {
    let told =
        ["mail a (false, 0, Some(9), None)", "celery b (false, 4, None, None)", "paint c (false, 2, None, Some(30))"];
    assert_eq!(deliveries("redis", &sample()), told);
    assert_eq!(
        deliveries("redis", &call(&["BRPOP", "tokens", "1"], &["tokens", r#"{"id": 1, "retries": 3}"#])),
        [""; 0]
    );
}

#[test]
fn celerys_poll_for_a_chord_is_no_redelivery() {
    let task = r#"{"headers": {"task": "celery.chord_unlock", "id": "7", "retries": 30}}"#;
    assert_eq!(deliveries("redis", &call(&["BRPOP", "celery", "1"], &["celery", task])), [""; 0]);
}
