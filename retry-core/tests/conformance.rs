//! The engine says what the model says, whatever happens in whatever order.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use retry_core::findings::{Kind, Rules, Severity};
use retry_core::report::{EpisodeReport, Outcome, Report};
use retry_core::{Attempt, Descriptors, Failure, Limits, Observation, Pid, Served, Settings, Span, Target, Time};

use crate::histories::{act, settings, steps};
use crate::model::episodes::{Chain, episodes, gaps, last};
use crate::model::load::{self, Second};
use crate::model::{History, counts, findings};
use crate::scene::*;

/// A target as reports write it.
pub type Place = (String, Option<String>);

pub fn place(target: &Target) -> Place {
    (target.address.to_string(), target.scope.map(|scope| scope.to_string()))
}

/// No two attempts end at the same moment, so this tells an episode from the others.
fn ending(episode: &EpisodeReport) -> u64 {
    (episode.start_ms + episode.duration_ms) as u64
}

fn ms(time: Time) -> u64 {
    (time - Time(0)).as_millis() as u64
}

/// In how many episodes each finding is, of the kinds that the model gives for any history.
pub fn tally(report: &Report) -> BTreeMap<(Kind, Severity, Place), u64> {
    let mut tally = BTreeMap::new();
    let is_modelled = |kind| !matches!(kind, Kind::NoBackoff | Kind::Leak);
    for it in report.findings.iter().filter(|finding| finding.episode.is_some() && is_modelled(finding.kind)) {
        *tally.entry((it.kind, it.severity, (it.target.clone(), it.scope.clone()))).or_default() += it.episodes;
    }
    tally
}

/// Doubt takes attempts that overlap, or enough gaps to look random.
fn may_be_doubted(chain: &Chain, history: &History) -> bool {
    let overlaps =
        |attempt: &&Attempt| history.attempts.iter().any(|other| attempt.start < other.end && other.end < attempt.end);
    !chain[0].target.is_local() && (chain.len() > 8 || chain.iter().any(overlaps))
}

fn has(report: &Report, kind: Kind) -> Option<Severity> {
    report.findings.iter().filter(|finding| finding.kind == kind).map(|finding| finding.severity).max()
}

fn failing(at: Time, call: u64) -> Attempt {
    Attempt { request: request(call), ..Attempt::bare(Pid(1), peer(80), at, UNAVAILABLE) }
}

/// Each second's calls come just after it starts. The first six are healthy, at 20 a second.
fn traffic(seconds: &[Second]) -> Vec<Observation> {
    let served = |first, last, count| {
        Observation::Served(Served { pid: Pid(1), target: peer(80), count, first, last, lines: !0 })
    };
    let mut told: Vec<_> = (0..120).map(|n| served(millis(n * 50), millis(n * 50), 1)).collect();
    for (at, second) in (6..).zip(seconds) {
        told.push(served(millis(at * 1000 + 1), millis(at * 1000 + 999), second.served.into()));
        let failure = if second.is_overloaded { UNAVAILABLE } else { Some(Failure::Errno(104)) };
        for call in (at * 1000..).take(second.failing_calls as usize) {
            let one =
                |retry| Observation::Attempt(Attempt { failure, ..failing(millis(call + 1 + 100 * retry), call) });
            told.extend((0..=u64::from(second.retries_each)).map(one));
        }
    }
    told.push(Observation::Tick(millis(6000 + 1000 * seconds.len() as u64)));
    told
}

fn seconds() -> impl Strategy<Value = Vec<Second>> {
    let second =
        (select(vec![0, 0, 9, 10, 11]), select(vec![3, 4, 10, 12, 15, 24, 25]), 0..5_u32, prop::bool::weighted(0.85))
            .prop_map(|(served, failing_calls, retries_each, is_overloaded)| Second {
                served,
                failing_calls,
                retries_each,
                is_overloaded,
            });
    let runs = prop::collection::vec((second, 1..5_usize), 1..4);
    runs.prop_map(|runs| runs.into_iter().flat_map(|(second, times)| std::iter::repeat_n(second, times)).collect())
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn episodes_counts_and_findings_are_the_models(steps in steps()) {
        let ((history, told), settings) = (act(&steps), settings());
        let (report, mut chains) = (report_with(settings.clone(), told), episodes(&history));
        let mut found: Vec<_> = report.episodes.iter().collect();
        found.sort_by_key(|episode| ending(episode));
        chains.sort_by_key(|chain| last(chain).end);
        let of_chain = |chain: &Chain| {
            let waited: f64 = gaps(chain).iter().map(|gap| gap.as_millis()).sum();
            (place(&chain[0].target), ms(chain[0].start), ms(last(chain).end), chain.len() as u64, waited as u64, last(chain).failure.is_none())
        };
        let of_episode = |it: &&EpisodeReport| {
            ((it.target.clone(), it.scope.clone()), it.start_ms as u64, ending(it), it.attempts, it.delay.total_ms as u64, it.outcome == Outcome::Recovered)
        };
        prop_assert_eq!(found.iter().map(of_episode).collect::<Vec<_>>(), chains.iter().map(of_chain).collect::<Vec<_>>());

        let counted = report.targets.iter().map(|it| {
            ((it.target.clone(), it.scope.clone()), [it.attempts, it.failures, it.retries - it.inferred_retries + it.unclear_attempts])
        });
        let expected = counts::counts(&history).into_iter().map(|(target, counts)| (place(&target), counts));
        prop_assert_eq!(counted.collect::<BTreeMap<_, _>>(), expected.collect());

        let mut expected = BTreeMap::new();
        for (chain, episode) in chains.iter().zip(found) {
            if episode.doubt.is_some() {
                prop_assert!(may_be_doubted(chain, &history));
                return Ok(());
            }
            for (kind, severity) in findings::findings(chain, &history, &settings.findings) {
                *expected.entry((kind, severity, place(&chain[0].target))).or_default() += 1;
            }
        }
        let mut found = tally(&report);
        // A crash is not held against an episode that was in doubt at that moment.
        if chains.iter().any(|chain| may_be_doubted(chain, &history)) {
            for all in [&mut found, &mut expected] {
                all.retain(|(kind, ..), _| *kind != Kind::CrashAfterRetry);
            }
        }
        prop_assert_eq!(found, expected);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn tiny_lists_keep_the_totals(steps in steps(), size in 2..4_usize) {
        let (history, told) = act(&steps);
        let limits = Limits { targets: size, episodes: size, loads: size, paces: size, ..Limits::default() };
        let report = report_with(Settings { limits, ..settings() }, told);
        prop_assert!(report.episodes.len() <= size && report.targets.len() <= size + 1);
        prop_assert_eq!(report.episodes.len() + report.omitted_episodes as usize, episodes(&history).len());
        let attempts: u64 = counts::counts(&history).values().map(|counts| counts[0]).sum();
        prop_assert_eq!(report.targets.iter().map(|target| target.attempts).sum::<u64>(), attempts);
    }

    #[test]
    fn a_steady_loop_has_the_models_findings(attempts in 8..12_u32, wait in select(vec![19, 20, 300]), leaked in 0..3_u32) {
        let one = |n: u32| Attempt { descriptors: Descriptors { open: 5 + n * leaked, limit: 99 }, ..failing(millis(u64::from(n) * wait), 0) };
        let report = report((0..attempts).map(one));
        let found: Vec<_> = [Kind::Leak, Kind::NoBackoff].into_iter().filter(|&kind| has(&report, kind).is_some()).collect();
        prop_assert_eq!(found, findings::steady(attempts.into(), Span::millis(wait), leaked, &Rules::default()));
    }

    #[test]
    fn storms_and_collapses_are_the_models(seconds in seconds()) {
        let mut settings = Settings::default();
        (settings.findings.metastable_risk.seconds, settings.findings.metastable_risk.load_seconds) = (4, 2);
        let (report, rules) = (report_with(settings.clone(), traffic(&seconds)), &settings.findings);
        prop_assert_eq!(has(&report, Kind::Storm), load::storm(&seconds, rules));
        prop_assert_eq!(has(&report, Kind::MetastableRisk).is_some(), load::is_metastable(20.0, &seconds, rules));
    }

    #[test]
    fn outages_are_the_models(seconds in seconds(), faults in select(vec![5, 24, 25, 100]), least in 1..4_usize) {
        let mut settings = Settings::default();
        (settings.findings.outage.faults, settings.findings.outage.seconds) = (faults, least);
        let report = report_with(settings.clone(), traffic(&seconds));
        let found = report.findings.iter().filter(|finding| finding.kind == Kind::Outage).count();
        prop_assert_eq!(found, load::outages(&seconds, &settings.findings));
    }

    #[test]
    fn herds_are_the_models(loops in 9..12_u64, retries in 2..5_u32, wait in select(vec![19, 20, 800]), sixteenths in select(vec![0, 1, 2, 9])) {
        let (wait, spread) = (Span::millis(wait), Span::millis(wait) * sixteenths / 16);
        let one = |call, retry| failing(millis(1000) + wait * u64::from(retry) + spread * (call % 2), call);
        let report = report((0..loops).flat_map(|call| (0..=retries).map(move |retry| one(call, retry))));
        prop_assert_eq!(has(&report, Kind::Herd).is_some(), load::is_herd(loops, retries, wait, spread, &Rules::default()));
    }

    #[test]
    fn layers_are_the_models(rounds in 2..5_u64, size in 2..5_u64, outer in select(vec![199, 200, 900]), least in 9..14_u64) {
        let mut settings = Settings::default();
        settings.findings.nested_retries.attempts = least;
        let one = |n: u64| Observation::Attempt(failing(millis(n * 100 + n / size * (outer - 100)), 0));
        let is_nested = has(&report_with(settings.clone(), (0..rounds * size).map(one)), Kind::NestedRetries).is_some();
        prop_assert_eq!(is_nested, load::is_nested(rounds, size, Span::millis(100), Span::millis(outer), &settings.findings));
    }

    #[test]
    fn odd_policies_are_the_models(is_retried in prop::collection::vec(any::<bool>(), 1..7)) {
        let at = |(port, &is_retried): (u16, &bool)| {
            (0..=u64::from(is_retried)).map(move |n| Observation::Attempt(Attempt { target: peer(port), ..failing(millis(n * 100), 0) }))
        };
        let told = (0..).zip(&is_retried).flat_map(at).chain([Observation::Tick(millis(10_000))]);
        let found: Vec<_> = report_with(Settings::default(), told).findings.into_iter().map(|finding| finding.target).collect();
        let odd = load::odd_ones(&is_retried, &Rules::default());
        prop_assert_eq!(found, odd.into_iter().map(|port| place(&peer(port as u16)).0).collect::<Vec<_>>());
    }
}
