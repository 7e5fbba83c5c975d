//! A finding about a whole target. It opens, grows worse and clears once, however the readings flicker.

use std::sync::Arc;

use super::{Finding, Kind, Reading, Settings, Severity};
use crate::model::report::Series;
use crate::model::{Evidence, Span, Target, Time};
use crate::tally::timeline::{SECOND, Second, Timeline, rounded};

const MOST_POINTS: usize = 60;
/// How much of what came before is drawn.
const SECONDS_BEFORE: usize = 15;

#[derive(Clone)]
pub(crate) struct TargetFinding {
    pub kind: Kind,
    pub service: Option<Arc<str>>,
    /// The worst reading, which is the one that is told.
    worst: Reading,
    pub opened: Time,
    /// When its cause was last there, and how long it must stay away.
    pub seen: Time,
    calm: Span,
    pub is_cleared: bool,
    drawing: Option<Drawing>,
}

/// The load while it stands, at a step that doubles as it goes on.
#[derive(Clone)]
struct Drawing {
    start: Time,
    step: usize,
    /// Sums of first attempts, retries and goodput, and the seconds that they are over.
    points: Vec<([f64; 3], usize)>,
}

impl TargetFinding {
    pub fn open(kind: Kind, service: Option<Arc<str>>, reading: Reading, timeline: &Timeline, now: Time) -> Self {
        let drawing = (kind == Kind::Storm).then(|| {
            let before = timeline.last(SECONDS_BEFORE + (reading.lasted.0 / SECOND.0) as usize);
            let start = timeline.closed_until - SECOND * before.clone().count() as u64;
            let mut drawing = Drawing { start, step: 1, points: Vec::new() };
            before.for_each(|second| drawing.add(second));
            drawing
        });
        let (opened, calm) = (now - reading.lasted, reading.calm);
        Self { kind, service, worst: reading, opened, seen: now, calm, is_cleared: false, drawing }
    }

    pub fn is_ignored(&self, target: &Target, settings: &Settings) -> bool {
        settings.ignores(self.kind, self.service.as_deref().unwrap_or_default(), target)
    }

    pub fn severity(&self) -> Severity {
        self.worst.verdict.severity
    }

    /// Says whether it has grown more severe.
    pub fn confirm(&mut self, reading: Reading, now: Time) -> bool {
        let before = self.severity();
        (self.seen, self.calm) = (now, reading.calm);
        if (reading.verdict.severity, reading.weight) >= (before, self.worst.weight) {
            // Few attempts are looked at for their site.
            let call_site = reading.call_site.clone().or(self.worst.call_site.take());
            self.worst = Reading { call_site, ..reading };
        }
        self.severity() > before
    }

    /// Its cause is too weak to have opened it, and has not gone.
    pub fn prolong(&mut self, now: Time) {
        self.seen = now;
    }

    /// Says whether it has now cleared.
    pub fn pass_second(&mut self, second: &Second, now: Time) -> bool {
        self.drawing.iter_mut().for_each(|drawing| drawing.add(second));
        self.is_cleared = now - self.seen > self.calm;
        self.is_cleared
    }

    pub fn finding(&self, target: &Target, began: Time) -> Finding {
        let Reading { verdict, evidence, context, call_site, .. } = self.worst.clone();
        Finding {
            service: self.service.as_deref().map(str::to_owned),
            inferred: evidence == Evidence::Assumed,
            start_ms: (self.opened - began).as_millis(),
            duration_ms: (self.seen - self.opened).as_millis(),
            cleared: self.is_cleared,
            series: self.drawing.as_ref().map(|drawing| drawing.series(began)),
            context,
            call_site,
            ..Finding::new(self.kind, verdict, target, evidence)
        }
    }
}

impl Drawing {
    fn add(&mut self, second: &Second) {
        let sum =
            |(a, m): ([f64; 3], usize), (b, n): ([f64; 3], usize)| (std::array::from_fn(|at| a[at] + b[at]), m + n);
        if self.points.len() == MOST_POINTS && self.points[MOST_POINTS - 1].1 == self.step {
            self.points = self.points.chunks_exact(2).map(|pair| sum(pair[0], pair[1])).collect();
            self.step *= 2;
        }
        let point = ([second.first_attempts(), second.retries, second.read_goodput()], 1);
        match self.points.last_mut() {
            Some(last) if last.1 < self.step => *last = sum(*last, point),
            _ => self.points.push(point),
        }
    }

    fn series(&self, began: Time) -> Series {
        let line = |at: usize| self.points.iter().map(|(sums, seconds)| rounded(sums[at] / *seconds as f64)).collect();
        Series {
            start_ms: (self.start - began).as_millis(),
            step_ms: (SECOND * self.step as u64).as_millis(),
            first_attempts: line(0),
            retries: line(1),
            goodput: line(2),
        }
    }
}
