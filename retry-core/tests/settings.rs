//! Names, overrides and ignore rules, and the ranges of settings.

use retry_core::findings::{Kind, Rules};
use retry_core::report::Report;
use retry_core::{Attempt, Limits, Observation, Pid, Selector, Settings, Span, Time};
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json, to_value};

use crate::load::{at, distinct, outage, waiting};
use crate::scene::*;

pub fn selector(service: Option<&str>, target: Option<&str>) -> Selector {
    let (service, target) = (service.map(str::to_owned), target.map(str::to_owned));
    Selector { service: service.map(Into::into), target: target.map(|it| it.try_into().unwrap()) }
}

/// `python3 app.py` makes 100 attempts on each of ports 80 and 81.
fn judge(settings: Settings) -> Report {
    let on =
        |port| waiting([30; 99]).into_iter().map(move |it| Observation::Attempt(Attempt { target: peer(port), ..it }));
    let name = Observation::Named { at: Time(0), pid: Pid(1), service: "python3 app.py".into() };
    report_with(settings, [forked(Time(0), 1, 0, "python3"), name].into_iter().chain(on(80)).chain(on(81)))
}

fn unbounded(report: &Report) -> Vec<&str> {
    report.findings.iter().filter(|it| it.kind == Kind::Unbounded).map(|it| &*it.target).collect()
}

fn named() -> Settings {
    let names = [("127.0.0.1:80", "db"), ("127.0.0.1", "host"), ("127.0.0.0/8:80", "web")];
    Settings { names: names.map(|(peers, name)| (peers.parse().unwrap(), name.into())).into(), ..Settings::default() }
}

#[test]
fn the_narrowest_name_stands_for_an_address() {
    let report = judge(named());
    assert_eq!(unbounded(&report), ["local:db", "local:host"]);
    assert_eq!((report.episodes[0].address.as_deref(), report.targets[0].retries), (Some("127.0.0.1:80"), 99));
    assert_eq!(judge(Settings::default()).episodes[0].address, None);
}

#[test]
fn an_ignore_rule_drops_what_it_matches_and_that_is_counted() {
    let left = |service, target, kinds: &[Kind]| {
        let report = judge(Settings { ignored: vec![(selector(service, target), kinds.to_vec())], ..named() });
        (unbounded(&report).len(), report.ignored_findings)
    };
    assert_eq!(
        [left(None, None, &[]), left(None, None, &[Kind::NoBackoff]), left(Some("java"), None, &[])],
        [(0, 4), (2, 2), (2, 0)]
    );
    assert_eq!([left(Some("python3"), Some("db"), &[]), left(Some("* app.py"), Some("*:81"), &[])], [(1, 2); 2]);
    assert_eq!([left(None, Some("db.1"), &[]), left(None, Some("80"), &[])], [(2, 0); 2]);

    for end in [9.0, 99.0] {
        let storm = outage(30.0, 0.0, 9.0, 3, distinct).chain([Observation::Tick(at(end))]);
        let report =
            report_with(Settings { ignored: vec![(selector(None, None), vec![Kind::Storm])], ..named() }, storm);
        assert_eq!((report.findings.len(), report.ignored_findings), (0, 1));
    }
}

#[test]
fn an_override_holds_only_where_it_matches() {
    let mut lenient = Settings::default();
    lenient.findings.unbounded.attempts = 101;
    let overrides = vec![(selector(None, Some("127.0.0.1:81")), lenient)];
    assert_eq!(unbounded(&judge(Settings { overrides, ..Settings::default() })), ["127.0.0.1:80"]);
}

fn accepts<T: DeserializeOwned + serde::Serialize>(path: &[&str], value: &Value) -> bool {
    let given = path.iter().rev().fold(value.clone(), |inner, key| json!({ *key: inner }));
    from_value::<T>(given).is_ok_and(|read| path.iter().fold(&to_value(read).unwrap(), |all, key| &all[key]) == value)
}

#[test]
fn a_setting_is_taken_as_given_or_refused() {
    let cases = [
        (["storm", "budget_floor"], json!(7.5), json!(-0.1)),
        (["storm", "critical_amplification"], json!(2.5), json!(0.9)),
        (["storm", "budget_share"], json!(0.5), json!(1.1)),
        (["storm", "loops"], json!(1), json!(0)),
        (["storm", "seconds"], json!(120), json!(121)),
        (["storm", "calm"], json!("1m"), json!("0s")),
        (["permanent_error", "http_statuses"], json!([400, 599]), json!([600])),
        (["permanent_error", "http_statuses"], json!(vec![400; 200]), json!(vec![400; 201])),
    ];
    for (path, good, bad) in cases {
        assert!(accepts::<Rules>(&path, &good) && !accepts::<Rules>(&path, &bad), "{path:?}");
    }
    assert!(accepts::<Limits>(&["loops"], &json!(1_000_000)) && !accepts::<Limits>(&["loops"], &json!(1_000_001)));
    let failover = |time| accepts::<retry_core::Lookalikes>(&["failover_within"], &json!(time));
    assert!(failover("50ms") && !failover("51ms"));
    assert_eq!(from_value::<Span>(json!("1s 500ms")).unwrap(), Span::millis(1500));
}
