//! The report, the live view, the metrics and the board all tell the same story.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use retry_core::board::{Board, Change};
use retry_core::overview::{Detail, Focus};
use retry_core::report::Outcome;
use retry_core::{Attempt, Engine, Frame, Observation, Settings, SiteId, Span, Time, Trace};

use crate::conformance::place;
use crate::histories::{Step, act, settings, steps};
use crate::scene::{millis, seeded};

/// `after_each` is called as a daemon would look.
fn play(steps: &[Step], mut after_each: impl FnMut(&mut Engine)) -> Engine {
    let mut engine = Engine::new(settings(), Time(0));
    after_each(&mut engine);
    for observation in act(steps).1 {
        engine.handle(&observation);
        after_each(&mut engine);
    }
    engine
}

fn fall_silent(engine: &mut Engine) {
    engine.handle(&Observation::Tick(engine.now() + Span::seconds(3600)));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_live_view_shows_the_reports_episodes(steps in steps()) {
        let engine = play(&steps, |_| {});
        let (report, overview) = (engine.report(), engine.overview());
        prop_assert_eq!((overview.episodes.len(), overview.omitted_episodes), (report.episodes.len(), 0));
        for episode in &report.episodes {
            let row = overview.episodes.iter().find(|row| row.id == episode.id).unwrap();
            prop_assert_eq!((&row.target, row.attempts, row.outcome), (&episode.target, episode.attempts, episode.outcome));
            let rate = (episode.attempts - 1) as f64 * 1000.0 / episode.duration_ms;
            prop_assert!((row.per_second - rate).abs() < 0.006 && row.shape.is_some() == episode.doubt.is_none());

            let Some(Detail::Episode(whole, beats)) = engine.detail(&Focus::Episode(row.id)) else { panic!("no detail") };
            prop_assert_eq!(&whole, episode);
            prop_assert_eq!(beats.len() as u64, episode.attempts.min(32));
            prop_assert_eq!(beats[beats.len() - 1].failed, episode.outcome != Outcome::Recovered);
            let sum = |of: fn(&_) -> f32| f64::from(beats.iter().map(of).sum::<f32>());
            if episode.attempts <= 32 {
                prop_assert_eq!([sum(|it| it.gap_ms), sum(|it| it.slept_ms)], [episode.delay.total_ms, episode.delay.sleep_ms]);
                prop_assert_eq!(sum(|it| it.gap_ms + it.took_ms), episode.duration_ms);
            }
        }
        let peers = report.targets.iter().filter(|target| target.load.is_some());
        prop_assert_eq!(overview.targets.len(), peers.clone().count());
        for target in peers {
            let focus = Focus::Target(target.target.clone(), target.scope.clone());
            let Some(Detail::Target(whole, _)) = engine.detail(&focus) else { panic!("no detail") };
            prop_assert_eq!((whole.attempts, whole.failures, &whole.callers), (target.attempts, target.failures, &target.callers));
        }
        prop_assert_eq!(engine.detail(&Focus::Target("127.0.0.1:81".into(), Some("net:[7]".into()))), None);
    }

    #[test]
    fn the_meter_adds_up_to_the_report(steps in steps()) {
        let mut readings = Vec::new();
        let mut engine = play(&steps, |engine| readings.push(engine.read_meter()));
        fall_silent(&mut engine);
        readings.push(engine.read_meter());
        let (report, mut metered) = (engine.report(), BTreeMap::<_, [u64; 2]>::new());
        for (key, traffic) in readings.iter().flat_map(|reading| &reading.traffic) {
            let sums = metered.entry(place(&key.as_ref().unwrap().1)).or_default();
            *sums = [sums[0] + traffic.attempts, sums[1] + traffic.failures.iter().map(|it| it.1).sum::<u64>()];
        }
        let counted = report.targets.iter().map(|it| ((it.target.clone(), it.scope.clone()), [it.attempts, it.failures]));
        prop_assert_eq!(metered, counted.collect());

        let sure = report.episodes.iter().filter(|episode| episode.doubt.is_none());
        let ended = readings.iter().flat_map(|reading| &reading.episodes);
        prop_assert_eq!(ended.map(|it| it.2).sum::<u64>(), sure.map(|episode| episode.attempts).sum::<u64>());
    }

    #[test]
    fn each_finding_of_the_report_opens_on_the_board_and_clears(steps in steps()) {
        let (mut board, mut changes) = (Board::new(1000), Vec::new());
        let mut review = |engine: &mut Engine| changes.extend(board.update(engine.poll_sightings(), engine.now()));
        let mut engine = play(&steps, &mut review);
        fall_silent(&mut engine);
        review(&mut engine);
        let ids = |wanted| changes.iter().filter(|it| it.0 == wanted).map(|it| it.1.id).collect::<BTreeSet<_>>();
        let on_episodes = |id: &&u64| changes.iter().any(|it| it.1.id == **id && it.1.sighting.episode.is_some());
        prop_assert_eq!(ids(Change::Opened).difference(&ids(Change::Cleared)).find(on_episodes).copied(), None);
        prop_assert_eq!(ids(Change::Opened).len(), changes.iter().filter(|it| it.0 == Change::Opened).count());
        for finding in engine.report().findings.iter().filter(|finding| finding.episode.is_some()) {
            let mut told = changes.iter().map(|it| &it.1.sighting.finding);
            prop_assert!(told.any(|it| (it.kind, &it.target) == (finding.kind, &finding.target) && it.severity >= finding.severity));
        }
    }
}

#[test]
fn a_site_that_is_located_after_its_episode_ended_is_still_shown() {
    let mut engine = Engine::new(Settings::default(), Time(0));
    for attempt in crate::load::waiting([30; 99]) {
        engine.handle(&Observation::Attempt(Attempt { site: SiteId(7), ..attempt }));
    }
    engine.handle(&Observation::Tick(millis(600_000)));
    let trace = Trace { call_site: Some(Frame::script("shop.c").into()), ..Trace::default() };
    engine.handle(&Observation::Located { at: millis(601_000), site: SiteId(7), trace: trace.clone() });
    let Some(Detail::Episode(episode, _)) = engine.detail(&Focus::Episode(1)) else { panic!("it is forgotten") };
    assert_eq!(episode.call_site, trace.call_site);
}

#[test]
fn a_loop_that_may_be_many_callers_is_announced_once_it_is_two_seconds_old() {
    let mut engine = Engine::new(Settings::default(), Time(0));
    for attempt in crate::load::waiting([5; 40]) {
        engine.handle(&Observation::Attempt(Attempt { pauses: Default::default(), ..attempt }));
    }
    let told = [1999, 2000, 2001].map(|now| {
        engine.handle(&Observation::Tick(millis(now)));
        !engine.poll_findings().is_empty()
    });
    assert_eq!(told, [false, true, false]);
}
