//! What frames and hooks add: tests, async tasks, exceptions and the code that retries.

use retry_core::judge::{Kind, Severity};
use retry_core::model::{CallEnd, CallId, Caller, Event, Exception, Task, TestId, Thrown};
use retry_core::{Attempt, Failure, Frame, Observation, Pid, SiteId, Tid, Time, Trace};

use crate::calls::{answered, caller, counts, ended, find, read, report, unavailable};
use crate::scene::{UNAVAILABLE, attempt, millis, request};

fn in_test(id: u64) -> Caller {
    caller(|it| it.test = Some(TestId(id)))
}

#[test]
fn each_test_is_a_call_of_its_own() {
    let once = (1..=25).map(|test| unavailable(test * 2, in_test(test)));
    let named = Event::Test { at: millis(90), id: TestId(26), name: "test_again".into() };
    let report = report(once.chain([named]).chain([100, 102, 104].map(|at| unavailable(at, in_test(26)))));
    assert_eq!(counts(&report), (vec![3], 2));
    assert_eq!(report.episodes[0].context.as_ref().map(|it| &*it.name), Some("test_again"));
}

#[test]
fn a_server_in_the_clients_own_process_does_not_explain_its_loop() {
    let asked = |caller: Caller| {
        (1..=30).flat_map(move |call| {
            let sent = Attempt { end: millis(call * 4 + 3), ..attempt(millis(call * 4), request(0), UNAVAILABLE) };
            [read(call * 4 + 1, call, "GET /"), answered(call * 4 + 2, call), Event::Attempt(sent, caller)]
        })
    };
    // An earlier test has left a request unanswered.
    let left = [read(1, 99, "GET /"), ended(2, 99, CallEnd::HungUp)];
    for report in [report(asked(caller(|_| {}))), report(asked(in_test(1)).chain(left))] {
        assert_eq!(find(&report, Kind::TightLoop).map(|it| it.severity), Some(Severity::Warning));
        assert!(find(&report, Kind::AbandonedCall).is_none() && report.episodes[0].context.is_none());
    }
}

#[test]
fn an_async_task_keeps_its_own_loop_and_its_request_after_the_answer() {
    let task = |id| {
        caller(|it| {
            (it.task, it.call, it.is_event_loop, it.is_call_known) = (Task::Async(id), Some(CallId(id)), true, true)
        })
    };
    let attempts = [(10, 1), (12, 2), (60, 1), (160, 1)].map(|(at, id)| unavailable(at, task(id)));
    let calls = [read(8, 1, "GET /checkout"), read(9, 2, "GET /browse"), answered(14, 2), answered(100, 1)];
    let report = report(attempts.into_iter().chain(calls));
    assert_eq!(counts(&report), (vec![3], 2));
    assert_eq!(
        find(&report, Kind::AbandonedCall).and_then(|it| Some(&*it.context.as_ref()?.name)),
        Some("GET /checkout")
    );
}

#[test]
fn only_a_fault_that_cuts_the_tasks_own_retrying_short_is_a_crash() {
    let frame = |function: &str| Frame { function: Some(function.into()), line: Some(1), ..Frame::script("a.py") };
    let crashes = |at, tid, is_fault, function, last: Option<Failure>| {
        let exception = Exception::new("OverflowError".into(), is_fault, None);
        let mut thrown = Thrown::new(millis(at), Pid(1), Tid(tid), exception);
        thrown.frames = [frame(function)].into();
        let trace = Trace { call_site: Some(frame("pay").into()), stack: [frame("pay"), frame("main")].into() };
        let located = Observation::Located { at: Time(0), site: SiteId(1), trace }.into();
        let attempts = [(10, UNAVAILABLE), (60, UNAVAILABLE), (110, last)].map(|(at, failure)| {
            Event::Attempt(Attempt { site: SiteId(1), ..attempt(millis(at), request(0), failure) }, caller(|_| {}))
        });
        find(&report(attempts.into_iter().chain([located, Event::Thrown(thrown)])), Kind::CrashAfterRetry).is_some()
    };
    assert!(crashes(120, 1, true, "pay", UNAVAILABLE));
    assert!(!crashes(120, 1, false, "pay", UNAVAILABLE), "it has passed the error on");
    assert!(!crashes(120, 1, true, "main", UNAVAILABLE), "it had given up, and its caller has thrown");
    assert!(!crashes(120, 2, true, "pay", UNAVAILABLE), "another thread has thrown");
    assert!(!crashes(120, 1, true, "pay", None), "it had recovered");
    assert!(!crashes(1200, 1, true, "pay", UNAVAILABLE), "it had gone on for too long");
}

#[test]
fn a_decorator_is_a_fault_for_each_function_and_not_for_each_test() {
    let frame =
        |function: &str, file: &str| Frame { function: Some(function.into()), line: Some(1), ..Frame::script(file) };
    let library = Frame { own: false, ..frame("call", "/site-packages/tenacity/a.py") };
    let tests = (1..).zip(["prices", "prices", "stock"]).flat_map(|(test, function)| {
        let (site, at) = (frame(function, "shop.py"), test * 100);
        let stack = [site.clone(), library.clone(), frame(&format!("test_{test}"), "test_shop.py")].into();
        let trace = Trace { call_site: Some(site.into()), stack };
        let attempts = [1, 3, 5].map(|after| {
            let failed = attempt(millis(at + after), request(0), UNAVAILABLE);
            Event::Attempt(Attempt { site: SiteId(test), ..failed }, in_test(test))
        });
        let named = Event::Test { at: millis(at), id: TestId(test), name: "test".into() };
        attempts.into_iter().chain([named, Observation::Located { at: millis(at), site: SiteId(test), trace }.into()])
    });
    let folded: Vec<_> = report(tests).findings.iter().map(|it| (it.kind, it.episodes)).collect();
    assert_eq!(folded, [(Kind::NoDelay, 2), (Kind::NoDelay, 1)]);
}
