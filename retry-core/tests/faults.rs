//! Less, but never wrong: with events dropped, reordered or evicted, counts may be low and say so, but no attempt is
//! invented, and no warning appears that the whole history would not justify.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use retry_core::findings::{Kind, Severity};
use retry_core::report::Report;
use retry_core::{Engine, Limits, Observation, Sequencer, Settings, Shed, Span, Time};

use crate::conformance::{Place, place, tally};
use crate::histories::{act, settings, steps};
use crate::model::episodes::episodes;
use crate::model::{History, counts, findings};
use crate::scene::*;

/// What becomes of one event.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Lost,
    LostToItsProcess,
    Shed,
}

fn fates() -> impl Strategy<Value = Vec<(Index, Fate)>> {
    let faults = select(vec![Fate::Lost, Fate::LostToItsProcess, Fate::Shed]);
    prop::collection::vec((any::<Index>(), faults), 0..8)
}

fn suffer(observation: Observation, fate: Fate) -> Observation {
    let at = observation.at();
    match (observation, fate) {
        (Observation::Attempt(it), Fate::Shed) if !it.target.is_local() => Observation::Shed(Shed {
            pid: it.pid,
            target: it.target,
            failure: it.failure,
            count: 1,
            since: at,
            until: at,
        }),
        (Observation::Attempt(it), Fate::LostToItsProcess) => {
            Observation::Lost { since: at, until: at, events: 1, pid: Some(it.pid) }
        }
        _ => Observation::Lost { since: at, until: at, events: 1, pid: None },
    }
}

/// Whether an observer that loses nothing, started at some moment, would have given this warning at some point.
fn is_justified((kind, severity): (Kind, Severity), at: &Place, whole: &History) -> bool {
    let rules = settings().findings;
    (0..whole.attempts.len()).any(|first| {
        let history = History { attempts: whole.attempts[first..].to_vec(), lives: whole.lives.clone() };
        let there = episodes(&history).into_iter().filter(|chain| place(&chain[0].target) == *at);
        let so_far = there.flat_map(|chain| (2..=chain.len()).map(move |len| chain[..len].to_vec()));
        so_far.flat_map(|chain| findings::findings(&chain, &history, &rules)).any(|it| it.0 == kind && it.1 >= severity)
    })
}

fn check_never_wrong(report: &Report, history: &History) -> Result<(), TestCaseError> {
    for episode in &report.episodes {
        let during = Span::from_millis(episode.start_ms)..=Span::from_millis(episode.start_ms + episode.duration_ms);
        let there =
            history.attempts.iter().filter(|it| place(&it.target) == (episode.target.clone(), episode.scope.clone()));
        prop_assert!(episode.attempts <= there.filter(|it| during.contains(&(it.end - Time(0)))).count() as u64);
    }
    for (kind, severity, at) in tally(report).into_keys().filter(|(_, severity, _)| *severity > Severity::Info) {
        prop_assert!(is_justified((kind, severity), &at, history), "{severity} {kind} on {at:?}");
    }
    Ok(())
}

fn attempts_on_peers(report: &Report) -> u64 {
    report.targets.iter().filter(|target| !target.target.starts_with('/')).map(|target| target.attempts).sum()
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn dropped_events_are_owned_up_to_and_draw_no_warning(steps in steps(), fates in fates()) {
        let (history, told) = act(&steps);
        let mut arrived = told.clone();
        for (at, fate) in fates.into_iter().map(|(at, fate)| (at.index(told.len()), fate)) {
            arrived[at] = suffer(told[at].clone(), fate);
        }
        let is_on_peer = |it: &Observation| matches!(it, Observation::Attempt(attempt) if !attempt.target.is_local());
        let lost: Vec<_> = told.iter().zip(&arrived).filter(|(_, it)| matches!(it, Observation::Lost { .. })).collect();
        let shed = arrived.iter().filter(|it| matches!(it, Observation::Shed(_))).count();
        let report = report_with(settings(), arrived.clone());

        prop_assert_eq!([report.lost_events, report.shed_attempts], [lost.len() as u64, shed as u64]);
        let lost_on_peers = lost.iter().filter(|(it, _)| is_on_peer(it)).count();
        prop_assert_eq!(attempts_on_peers(&report) as usize + lost_on_peers, told.iter().filter(|it| is_on_peer(it)).count());
        check_never_wrong(&report, &history)?;
    }

    #[test]
    fn evictions_are_owned_up_to_and_draw_no_warning(steps in steps(), loops in 2..4_usize, processes in select(vec![2, 3, 99])) {
        let (history, told) = act(&steps);
        let report = report_with(Settings { limits: Limits { loops, processes, ..Limits::default() }, ..settings() }, told);
        let on_peers = counts::counts(&history).into_iter().filter(|(target, _)| !target.is_local());
        prop_assert_eq!(attempts_on_peers(&report), on_peers.map(|(_, counts)| counts[0]).sum::<u64>());
        let in_episodes = report.episodes.iter().map(|episode| episode.attempts as usize).sum::<usize>();
        prop_assert!(report.evictions > 0 || in_episodes == episodes(&history).iter().map(Vec::len).sum::<usize>());
        check_never_wrong(&report, &history)?;
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    /// The reader comes by after each arrival, which is the worst that it can do.
    #[test]
    fn events_that_straggle_within_the_bound_change_nothing(steps in steps(), delays in prop::collection::vec(0..=4_u64, 200)) {
        let (_, told) = act(&steps);
        // Those of one moment come from one processor, and keep their order.
        let delay = |at: Time| Sequencer::LONGEST_STRAGGLE * delays[(at.0 / 1_000_000) as usize % delays.len()] / 5;
        let mut arrivals: Vec<_> = told.iter().map(|it| (it.at() + delay(it.at()), it.clone())).collect();
        arrivals.sort_by_key(|(at, _)| *at);
        let (mut sequencer, mut engine) = (Sequencer::default(), Engine::new(settings(), Time(0)));
        for (now, observation) in arrivals.into_iter().chain([(Time(u64::MAX), Observation::Tick(Time(0)))]) {
            sequencer.waiting.push(observation);
            sequencer.release(now - Sequencer::LONGEST_STRAGGLE).iter().for_each(|observation| engine.handle(observation));
        }
        prop_assert_eq!(engine.report(), report_with(settings(), told));
    }
}
