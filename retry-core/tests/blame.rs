//! What a run with a fault may hold against a client, at the edges of its evidence.

use retry_core::Settings;
use retry_core::findings::{Finding, Kind};
use retry_core::inject::{End, Evidence, Fault, Point, Trial};

use crate::injection::{Client, POLITE, a_retry, points};

const BRITTLE: Client = Client { attempts: 9, breaks_after_retry: true, ..POLITE };

fn count(kind: Kind, client: Client, times: u32, change: impl Fn(&mut Point, &mut Evidence)) -> usize {
    let mut point = points(&client.run(Fault::Reset, 0).census).remove(0);
    let mut evidence = client.run(Fault::Unavailable, times);
    change(&mut point, &mut evidence);
    Trial::judge(&point, evidence, &a_retry(), &Settings::default())
        .findings
        .iter()
        .filter(|it| it.kind == kind)
        .count()
}

fn crashes(client: Client, times: u32, change: impl Fn(&mut Point, &mut Evidence)) -> usize {
    count(Kind::CrashAfterRetry, client, times, change)
}

#[test]
fn a_failed_command_is_blamed_on_its_retry_only_after_a_few_failures() {
    assert_eq!([1, 2, 3, 4].map(|times| crashes(BRITTLE, times, |_, _| {})), [1, 1, 1, 0]);
}

#[test]
fn calls_that_were_never_made_excuse_it_unless_there_was_one_failure() {
    let stops_early = |point: &mut Point, _: &mut Evidence| {
        *point = points(&Client { calls: 5, ..BRITTLE }.run(Fault::Reset, 0).census).remove(0);
    };
    assert_eq!([1, 2].map(|times| crashes(BRITTLE, times, stops_early)), [1, 0]);
}

#[test]
fn with_no_episode_the_retry_must_be_the_only_call_left_and_nothing_else_may_fail() {
    let unstitched = |(calls, is_concurrent, other_failures)| {
        crashes(Client { calls, ..BRITTLE }, 1, |point, evidence| {
            point.is_concurrent = is_concurrent;
            evidence.report.episodes.clear();
            evidence.report.targets[0].failures += other_failures;
        })
    };
    assert_eq!([(1, false, 0), (1, false, 1), (5, false, 0), (5, true, 0)].map(unstitched), [1, 0, 0, 1]);
}

#[test]
fn in_an_unknown_protocol_only_the_first_turn_is_sure_to_have_been_retried() {
    let at_turn = |is_opaque, turn| crashes(Client { is_opaque, ..BRITTLE }, 1, |point, _| point.turn = turn);
    assert_eq!([at_turn(true, 0), at_turn(true, 1), at_turn(false, 1)], [1, 0, 1]);
}

#[test]
fn a_storm_counts_only_if_one_call_made_it() {
    let storms = |calls| {
        count(Kind::Storm, Client { calls, attempts: 20, wait_ms: 0, ..POLITE }, 19, |_, evidence| {
            let findings = &mut evidence.report.findings;
            *findings = vec![Finding { kind: Kind::Storm, episode: None, ..findings[0].clone() }];
        })
    };
    assert_eq!([storms(1), storms(5)], [1, 0]);
}

#[test]
fn a_missing_cap_is_told_once_whoever_saw_it() {
    let endless = Client { attempts: u64::MAX, cut_short: Some((100, End::Capless)), ..POLITE };
    let unseen = |_: &mut Point, evidence: &mut Evidence| evidence.report.findings.clear();
    assert_eq!([count(Kind::Unbounded, endless, 100, |_, _| {}), count(Kind::Unbounded, endless, 100, unseen)], [1, 1]);
}
