//! Policies, as the services of `incidents` show them.

use retry_core::incidents::Incidents;
use retry_core::model::Event;
use retry_core::reporting::Policy;
use retry_core::{Attempt, Failure, Frame, Observation, Shape, SiteId, Tid, Trace};
use serde_json::json;

use crate::calls::caller;
use crate::incidents::{visits, watch};
use crate::scene::{UNAVAILABLE, attempt, millis, request};

#[test]
fn a_policy_has_its_attempts_its_waits_and_the_errors_that_it_retries() {
    let events = [visits(1..4, [2, 3], UNAVAILABLE), visits(4..5, [1, 1], Some(Failure::Http(404)))];
    let policies = watch(Incidents::default(), events.concat(), 9).0.policies();
    let proxy = policies.iter().find(|it| it.service == "proxy").unwrap();
    assert_eq!(
        (proxy.attempts, proxy.at_least, proxy.steady, proxy.calls, proxy.jitter),
        (3, false, true, 14, Some(false))
    );
    assert_eq!(
        (&proxy.retried[..], &proxy.not_retried[..]),
        (&["HTTP 503".to_owned()][..], &["HTTP 404".to_owned()][..])
    );
    assert_eq!(
        (proxy.delay.as_ref().map(|it| (it.shape, it.first_ms.len())), proxy.server.as_deref()),
        (Some((Shape::Fixed, 2)), Some("stock"))
    );
}

#[test]
fn a_policy_keeps_its_line_when_later_stacks_are_not_resolved() {
    let mut events = visits(1..5, [1, 3], UNAVAILABLE);
    for event in &mut events {
        if let Event::Attempt(attempt, _) = event {
            attempt.site = SiteId(if attempt.start < millis(2000) { 1 } else { 2 });
        }
    }
    let trace = Trace { call_site: Some(Frame::script("proxy.js").into()), ..Trace::default() };
    events.push(Observation::Located { at: millis(1000), site: SiteId(1), trace }.into());
    let policies = watch(Incidents::default(), events, 9).0.policies();
    assert_eq!(policies.iter().find(|it| it.service == "proxy").unwrap().call_site, Some(Frame::script("proxy.js")));
}

#[test]
fn a_policy_names_the_code_that_makes_its_attempts_and_not_whichever_retried_last() {
    let mut events = [visits(1..5, [1, 3], UNAVAILABLE), visits(5..6, [1, 2], UNAVAILABLE)].concat();
    for event in &mut events {
        if let Event::Attempt(attempt, _) = event {
            attempt.site = SiteId(if attempt.start < millis(5000) { 1 } else { 2 });
        }
    }
    events.extend([(1, "usual.js"), (2, "rare.js")].map(|(site, file)| {
        let trace = Trace { call_site: Some(Frame::script(file).into()), ..Trace::default() };
        Observation::Located { at: millis(1000), site: SiteId(site), trace }.into()
    }));
    let policies = watch(Incidents::default(), events, 9).0.policies();
    let proxy = policies.iter().find(|it| it.service == "proxy").unwrap();
    assert_eq!((proxy.attempts, &proxy.call_site), (3, &Some(Frame::script("usual.js"))));
}

#[test]
fn a_policy_with_no_cap_has_the_waits_of_its_longest_loop() {
    let run = |(site, count, wait): (u64, u64, u64)| {
        let made = move |n: u64| {
            let failure = UNAVAILABLE.filter(|_| n < count);
            let made = attempt(millis(1000 + n * wait), request(site), failure);
            Observation::Attempt(Attempt { tid: Tid(10 + site as u32), site: SiteId(site), ..made }).into()
        };
        let trace = Trace { call_site: Some(Frame::script(&format!("{site}.js")).into()), ..Trace::default() };
        (0..=count).map(made).chain([Observation::Located { at: millis(900), site: SiteId(site), trace }.into()])
    };
    let events = [(1, 60, 100), (2, 4, 1500), (3, 4, 1500)].into_iter().flat_map(run).collect();
    let policy = watch(Incidents::default(), events, 9).0.policies().remove(0);
    assert_eq!((policy.calls, policy.attempts, policy.call_site), (3, 61, Some(Frame::script("1.js"))));
    assert!(policy.delay.unwrap().first_ms.iter().all(|&wait| wait <= 100.0));
}

#[test]
fn a_change_is_told_only_where_both_policies_have_shown_it() {
    let policy = |attempts: u64, error: &str, at_least: bool| -> Policy {
        let errors = if attempts > 1 { "retried" } else { "not_retried" };
        serde_json::from_value(json!({ "attempts": attempts, errors: [error], "at_least": at_least })).unwrap()
    };
    let change = |new: Policy| new.change_from(&policy(3, "HTTP 503", false)).map(|it| (it.change, it.worse));
    assert_eq!(change(policy(6, "timeout", false)), Some(("3 attempts became 6".into(), true)));
    assert_eq!(change(policy(40, "HTTP 503", true)), Some(("3 attempts became at least 40".into(), true)));
    assert_eq!(change(policy(1, "HTTP 503", false)), Some(("3 attempts on HTTP 503 became 1".into(), false)));
    assert_eq!([change(policy(2, "HTTP 503", true)), change(policy(1, "HTTP 404", false))], [None, None]);
}

#[test]
fn a_policy_that_stops_waiting_has_become_worse() {
    let policy = |shape: &str| -> Policy {
        serde_json::from_value(
            json!({ "attempts": 3, "retried": ["timeout"], "delay": { "shape": shape, "first_ms": [] } }),
        )
        .unwrap()
    };
    let is_worse = |old, new| policy(new).change_from(&policy(old)).map(|it| it.worse);
    assert_eq!(
        [is_worse("fixed", "none"), is_worse("none", "fixed"), is_worse("fixed", "linear")],
        [Some(true), Some(false), None]
    );
}

#[test]
fn calls_that_were_not_retried_do_not_displace_later_ones_from_a_policy() {
    let failed = |at, number| Event::Attempt(attempt(millis(at), request(number), UNAVAILABLE), caller(|_| {}));
    let recovered = |n: u64| {
        let at = 1000 + 10 * n;
        [failed(at, 100 + n), Event::Attempt(attempt(millis(at + 1), request(100 + n), None), caller(|_| {}))]
    };
    let events = (0..40).map(|n| failed(1 + n, n)).chain((0..30).flat_map(recovered));
    let (engine, _) = watch(Incidents::default(), events.collect(), 200);
    assert_eq!(engine.report().policies[0].retried, ["HTTP 503"]);
}
