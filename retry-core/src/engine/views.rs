//! What can be asked of the engine.

use std::cmp::Reverse;

use super::Engine;
use crate::classify;
use crate::judge::{Fact, Finding, Judge, Scene};
use crate::model::report::Series;
use crate::model::{Span, Target, Time};
use crate::reporting::overview::{Focus, Overview, UnreadRow};
use crate::reporting::{Board, Detail, Hop, Policy, Report, Sighting, describe, hops, target_row};
use crate::tally::Tally;
use crate::tally::meter::{Readings, UnreadTraffic};

impl Engine {
    /// The findings that have arisen, grown worse or been withdrawn since the last call, and those on targets that have
    /// cleared.
    pub fn poll_findings(&mut self) -> Vec<Finding> {
        let mut news = self.judge.target_findings.take_news();
        news.iter_mut().for_each(|finding| self.add_hostname(finding));
        let sightings = self.publisher.take_sightings(&self.stitcher, &self.judge, scene!(self));
        news.extend(sightings.into_iter().filter(|sighting| sighting.is_news).map(|sighting| sighting.finding));
        news
    }

    /// What a [`Board`] needs. Call this or `poll_findings`, since each takes the other's news.
    pub fn poll_sightings(&mut self) -> Vec<Sighting> {
        self.judge.target_findings.take_news();
        // It holds until the next poll, which will tell of it again if it still stands.
        let standing = self.judge.target_findings.standing(&self.settings).map(|(target, standing)| Sighting {
            finding: standing.finding(target, self.began),
            episode: None,
            is_news: false,
            since: standing.opened,
            seen: standing.seen,
            until: self.now + Span(1),
        });
        let mut sightings: Vec<_> = standing.collect();
        let (seen, until) = (self.now, self.now + self.settings.stitching.quiet_at_least);
        let notes = self.judge.notes(true, scene!(self)).into_iter();
        sightings.extend(notes.map(|finding| Sighting {
            finding,
            episode: None,
            is_news: true,
            since: seen,
            seen,
            until,
        }));
        sightings.iter_mut().for_each(|sighting| self.add_hostname(&mut sighting.finding));
        sightings.extend(self.publisher.take_sightings(&self.stitcher, &self.judge, scene!(self)));
        sightings
    }

    /// Fills in the call sites that have become known since a board's findings were sighted.
    pub fn locate(&self, board: &mut Board) {
        board.locate(&self.sites);
    }

    fn add_hostname(&self, finding: &mut Finding) {
        finding.hostname = self.hostnames.of_text(&finding.target);
    }

    /// What has happened since the last call. The first call starts the counting.
    pub fn read_meter(&mut self) -> Readings {
        self.tally.meter.take()
    }

    /// The same for the attempts whose replies were not read.
    pub fn read_unread(&mut self) -> UnreadTraffic {
        self.tally.meter.take_unread()
    }

    /// The peers in the [`overview`](Self::overview) whose latest replies were not all read.
    pub fn unread_rows(&self) -> Vec<UnreadRow> {
        let rows = self.tally.loads.iter().filter_map(|(target, load)| {
            let (replies, per_second) = load.unread_rate()?;
            let scope = target.scope.map(|scope| scope.to_string());
            Some(UnreadRow { target: target.address.to_string(), scope, replies, per_second })
        });
        rows.collect()
    }

    /// How each service has been seen to retry each peer, with the loops that are open as they stand.
    pub fn policies(&self) -> Vec<Policy> {
        self.policies_on(|_| true)
    }

    fn policies_on(&self, is_wanted: impl Fn(&Target) -> bool) -> Vec<Policy> {
        let (mut policies, mut loops) = (self.policies.only(&is_wanted), self.stitcher.open().collect::<Vec<_>>());
        loops.sort_unstable_by_key(|open| open.id);
        for (open, target) in
            loops.into_iter().map(|open| (open, self.settings.shown(&open.target))).filter(|it| is_wanted(&it.1))
        {
            let outcome = classify::outcome(open, &self.processes, Some(self.now));
            policies.add(open, classify::classify(&open.episode), outcome, &target, scene!(self));
        }
        policies.list(&self.call_graph, scene!(self))
    }

    /// Each service's recent failures on each peer, and which of them cause which.
    pub fn hops(&self) -> Vec<Hop> {
        let failing: foldhash::HashSet<_> = self.call_graph.hops.keys().map(|key| &key.target).collect();
        hops::list(&self.call_graph, self.policies_on(|target| failing.contains(target)), &self.tally, scene!(self))
    }

    /// The service that listens at a target, if that is known.
    pub fn server_at(&self, target: &str, scope: &Option<String>) -> Option<String> {
        self.call_graph.servers().find(|(it, _)| it.is_shown_as(target, scope)).map(|(_, service)| service.to_string())
    }

    /// A peer's load over the last two minutes.
    pub fn load_on(&self, target: &str, scope: &Option<String>) -> Option<Series> {
        self.tally.loads.iter().find(|(it, _)| it.is_shown_as(target, scope)).map(|(_, load)| load.series(self.began))
    }

    /// When it began.
    pub fn began(&self) -> Time {
        self.began
    }

    /// The time of the latest event.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Events known to be lost.
    pub fn lost_events(&self) -> u64 {
        self.lost_events
    }

    /// For how long system calls have not been watched, in all.
    pub fn syscalls_unwatched(&self) -> Span {
        self.coverage.unwatched(self.now)
    }

    /// Attempts that were only counted, since they came too fast.
    pub fn shed_attempts(&self) -> u64 {
        self.shed_attempts
    }

    /// Loops, calls, processes and findings that were forgotten early, to stay within a bound.
    pub fn evictions(&self) -> u64 {
        self.stitcher.evicted
            + self.calls.evicted
            + self.processes.evicted
            + self.policies.evicted
            + self.judge.target_findings.evicted
    }

    /// A short row for each episode and peer.
    pub fn overview(&self) -> Overview {
        let (episodes, omitted_episodes) = self.publisher.rows(&self.stitcher, &self.judge, scene!(self));
        let targets = self.tally.loads.iter().map(|(target, load)| target_row(target, load, &self.judge, scene!(self)));
        Overview { now_ms: (self.now - self.began).as_millis(), episodes, omitted_episodes, targets: targets.collect() }
    }

    /// The whole of one episode or peer. None if it has been forgotten.
    pub fn detail(&self, focus: &Focus) -> Option<Detail> {
        match focus {
            &Focus::Episode(id) => {
                let found = self.publisher.find(id, &self.stitcher, &self.judge, scene!(self))?;
                Some(Detail::Episode(found.episode, found.beats))
            }
            Focus::Target(text, scope) => {
                let target =
                    self.tally.loads.iter().map(|(target, _)| target).find(|it| it.is_shown_as(text, scope))?;
                let mut tally = self.tally.only(target);
                self.end_open_loops(&mut tally, None, |it| it == target);
                let (mut report, load) = (tally.totals.totals_of(target), tally.loads.get(target)?);
                describe(&mut report.totals, target, Some(load), &self.judge, scene!(self));
                Some(Detail::Target(report, load.series(self.began)))
            }
        }
    }

    /// Counts and judges the open loops as they stand, on copies of the later stages.
    fn end_open_loops(&self, tally: &mut Tally, mut judge: Option<&mut Judge>, is_wanted: impl Fn(&Target) -> bool) {
        let mut loops: Vec<_> = self.stitcher.open().map(|open| (open, self.settings.shown(&open.target))).collect();
        loops.sort_unstable_by_key(|(open, _)| open.id);
        for (open, target) in loops.iter().filter(|(_, target)| is_wanted(target)) {
            let (class, outcome) =
                (classify::classify(&open.episode), classify::outcome(open, &self.processes, Some(self.now)));
            tally.close(open, class, outcome, target);
            judge
                .iter_mut()
                .for_each(|judge| judge.observe(&Fact::Ended { open, class, outcome, target }, scene!(self)));
        }
    }

    /// Everything so far, with loops that are still open as they stand.
    pub fn report(&self) -> Report {
        let (scene, mut tally, mut judge) = (scene!(self), self.tally.clone(), self.judge.without_loops());
        judge.observe(&Fact::Located, scene);
        judge.advance(&mut tally, true, &|it| self.call_graph.root_below(it), scene);
        self.end_open_loops(&mut tally, Some(&mut judge), |_| true);
        let archive = self.publisher.archive(&self.stitcher, &self.judge, scene);
        let ignored =
            archive.iter().map(|judged| judged.ignored).sum::<u64>() + judge.target_findings.ignored(&self.settings);
        let (episodes, on_episodes, omitted_episodes) = archive.into_ranked();

        let mut findings = [judge.target_findings.findings(&self.settings), judge.notes(false, scene)].concat();
        findings.sort_by_key(|finding| finding.kind);
        findings.iter_mut().for_each(|finding| self.add_hostname(finding));
        findings.extend(on_episodes);
        findings.sort_by_key(|finding| Reverse(finding.severity));
        Report {
            lost_events: self.lost_events,
            shed_attempts: self.shed_attempts,
            syscalls_unwatched_ms: self.syscalls_unwatched().as_millis(),
            evictions: self.evictions(),
            processes: self.process_count,
            omitted_episodes,
            ignored_findings: ignored,
            episodes,
            targets: tally
                .totals
                .report(|target, report| describe(report, target, tally.loads.get(target), &judge, scene)),
            findings,
            withdrawn_findings: self.publisher.withdrawn(),
            policies: self.policies(),
        }
    }
}
