//! Messages that are delivered again, and the attempts that are made for them.

use retry_core::judge::{Kind, Severity};
use retry_core::model::{CallId, ContextKind, Delivery, Event, Past, QueueEvent};
use retry_core::{Attempt, Exit, Observation, Pid, Served, Tid, Time};

use crate::calls::{caller, counts, find, report};
use crate::scene::{UNAVAILABLE, assert_golden, attempt, forked, millis, peer, request};

/// To one of three workers, each of which holds only this message.
fn delivered(round: u64, message: u64, change: impl FnOnce(&mut Past)) -> Vec<Event> {
    let (at, pid) = (millis(100 * round), Pid(2 + round as u32 % 3));
    let mut delivery = Delivery::new(at, pid, peer(5672), "orders".into(), CallId(message));
    delivery.is_only = true;
    change(&mut delivery.past);
    let served = Served { pid, target: peer(5672), count: 1, first: at, last: at, lines: 0 };
    vec![Event::Queue(QueueEvent::Delivered(delivery)), Observation::Served(served).into()]
}

fn poison(events: impl IntoIterator<Item = Event>) -> Option<String> {
    find(&report(events), Kind::PoisonMessage).map(|finding| finding.evidence.clone())
}

fn redelivered(times: u64, limit: Option<u32>) -> impl Iterator<Item = Event> {
    (0..=times).flat_map(move |round| delivered(round, 7, |it| (it.is_redelivered, it.limit) = (round > 0, limit)))
}

#[test]
fn it_takes_twenty_redeliveries_and_no_limit() {
    assert_eq!([poison(redelivered(19, None)), poison(redelivered(20, Some(20)))], [None, None]);
    assert!(poison(redelivered(21, Some(20))).is_some() && poison(redelivered(20, Some(5000))).is_some());
    let limited = QueueEvent::Limited { at: Time(0), target: peer(5672), queue: "orders".into(), limit: 50 };
    assert_eq!(poison([Event::Queue(limited)].into_iter().chain(redelivered(50, Some(20)))), None);
    assert_golden("messages", &format!("    {}\n", poison(redelivered(20, None)).unwrap()));
}

#[test]
fn like_messages_that_are_each_acknowledged_are_not_one() {
    let one = |round| {
        let done = QueueEvent::Released { at: millis(100 * round + 1), pid: Pid(2), message: CallId(7), is_done: true };
        [delivered(round, 7, |it| it.is_redelivered = true), vec![Event::Queue(done)]].concat()
    };
    assert_eq!(poison((0..40).flat_map(one)), None);
}

#[test]
fn a_job_is_one_call_whichever_worker_forks_for_it() {
    let run = |is_retried: bool| {
        let one = move |round: u64| {
            let (at, worker, pid) = (100 * round, 2 + round as u32 % 3, Pid(100 + round as u32));
            let failed = Attempt { pid, tid: Tid(pid.0), ..attempt(millis(at + 10), request(0), UNAVAILABLE) };
            let exited = Observation::Exited { at: millis(at + 20), pid, exit: Exit::Code(0) };
            let left = if is_retried { 1_000_000 - round as u32 } else { 3 };
            let child = [
                forked(millis(at + 5), pid.0, worker, "rq").into(),
                Event::Attempt(failed, caller(|_| {})),
                exited.into(),
            ];
            delivered(round, 7, |it| it.retries_left = Some(left)).into_iter().chain(child)
        };
        report((1..5).map(|pid| forked(Time(0), pid, 1.min(pid - 1), "rq").into()).chain((1..=30).flat_map(one)))
    };
    let (retried, periodic) = (run(true), run(false));
    assert_eq!([counts(&retried), counts(&periodic)], [(vec![30], 29), (vec![], 0)]);
    let context = retried.episodes[0].context.clone().unwrap();
    assert_eq!((context.kind, &*context.name), (ContextKind::Message, "orders"));
    assert!(find(&retried, Kind::PoisonMessage).is_some() && find(&periodic, Kind::PoisonMessage).is_none());
}

#[test]
fn a_pools_child_that_is_handed_one_task_after_another_is_no_loop() {
    let warnings = |gets_messages: bool| {
        let one = move |round: u64| {
            let delivery = Delivery::new(millis(100 * round), Pid(1), peer(5672), "orders".into(), CallId(round));
            let failed =
                Attempt { pid: Pid(2), tid: Tid(2), ..attempt(millis(100 * round + 10), request(0), UNAVAILABLE) };
            let woken = caller(|it| it.thread.as_mut().unwrap().has_blocked = true);
            gets_messages
                .then_some(Event::Queue(QueueEvent::Delivered(delivery)))
                .into_iter()
                .chain([Event::Attempt(failed, woken)])
        };
        let pool = [forked(Time(0), 1, 0, "celery").into(), forked(Time(0), 2, 1, "celery").into()];
        let findings = report(pool.into_iter().chain((1..=150).flat_map(one))).findings;
        findings.iter().filter(|it| it.severity > Severity::Info).map(|it| it.kind).collect::<Vec<_>>()
    };
    assert_eq!([warnings(true), warnings(false)], [vec![], vec![Kind::Unbounded]]);
}

#[test]
fn a_flood_of_messages_does_not_make_one_that_keeps_coming_back_be_forgotten() {
    let flood = |round: u64| (0..2000).flat_map(move |n| delivered(round, 1000 + round * 2000 + n, |_| {}));
    assert!(poison(redelivered(20, None).chain((1..20).flat_map(flood))).is_some());
}

/// As in Celery's default pool, where a parent takes the messages and any child may get the next try.
#[test]
fn a_pools_task_is_followed_by_its_request_from_one_delivery_to_the_next() {
    let run = |item: fn(u64) -> u64, retries: u64, wait: u64| {
        let one = move |(task, round): (u64, u64)| {
            let (at, pid) = (1000 + 130 * task + wait * round, Pid(2 + (task + round) as u32 % 2));
            let delivered_at = if round == 0 { at - 1 } else { at - wait + 5 };
            let mut delivery = Delivery::new(millis(delivered_at), Pid(1), peer(5672), "orders".into(), CallId(task));
            delivery.past.count = round as u32;
            let failed = Attempt { pid, tid: Tid(pid.0), ..attempt(millis(at), request(item(task)), UNAVAILABLE) };
            let woken = caller(|it| it.thread.as_mut().unwrap().has_blocked = true);
            [Event::Queue(QueueEvent::Delivered(delivery)), Event::Attempt(failed, woken)]
        };
        let pool = [(1, 0), (2, 1), (3, 1)].map(|(pid, parent)| forked(Time(0), pid, parent, "celery").into());
        let tries = (0..60).flat_map(|task| (0..=retries).map(move |round| (task, round)));
        let first = tries.flat_map(one).filter(|event| event.at() < millis(100_000));
        report(pool.into_iter().chain(first).chain([Observation::Tick(millis(200_000)).into()]))
    };
    let retried = run(|task| task, 3, 2000);
    assert_eq!((counts(&retried), retried.policies[0].attempts), ((vec![4; 60], 180), 4));

    let popular = run(|task| if task > 10 && task % 3 == 0 { 0 } else { task }, 3, 2000);
    assert!(popular.episodes.iter().all(|it| it.attempts <= 4 || it.doubt.is_some()), "{:?}", counts(&popular));
    assert_eq!(run(|task| task, 0, 2000).policies[0].not_retried, ["HTTP 503"]);
    assert_eq!(run(|task| task, 1, 180_000).policies, [], "the retry is yet to come");
}
