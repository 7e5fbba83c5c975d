//! Each peer's load over time, who causes it, what it would be in an outage, and the findings about it as a whole.

mod callers;
mod capacity;
mod incident;
mod table;
pub(crate) mod timeline;

use std::sync::Arc;

pub(crate) use self::callers::Callers;
use self::capacity::Capacity;
use self::incident::Incident;
pub(crate) use self::table::Loads;
use self::timeline::{Second, Timeline};
use crate::failure::Class;
use crate::findings::{Kind, Reading, Rules, Sign, TargetCase, herd, target_signs};
use crate::meter::Meter;
use crate::report::{Forecast, LoadReport, Series, TargetReport};
use crate::stitch::LoopId;
use crate::{Attempt, Failure, Served, Settings, Span, Target, Time};

/// The sliding window of the reported rates.
const WINDOW: usize = 10;

/// What an attempt is to the load.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    First,
    /// It follows a like failure, and may or may not be its retry.
    Vague,
    Retry {
        id: LoopId,
        /// When the loop last retried, if it has.
        previous: Option<Time>,
        wait: Span,
        /// Its request is unread, or one that the actor also repeats while healthy, so it may be a new call.
        is_alike: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Load {
    timeline: Timeline,
    pub callers: Callers,
    capacity: Capacity,
    herds: herd::Tracker,
    incidents: Vec<Incident>,
    active_at: Time,
    latest_fault: Option<Failure>,
    inferred_retries: f64,
    /// Those of them that the meter has been told of.
    metered_retries: f64,
    /// The most attempts for each call that layers of retries, or a rise in load, have been seen to make.
    nested_attempts: u64,
    inferred_amplification: f64,
    /// The same for a rise that was too brief to show its full height.
    brief_amplification: f64,
}

/// To one decimal place. An empty sum is negative zero, which adding zero mends.
fn rounded(value: f64) -> f64 {
    (value * 10.0).round() / 10.0 + 0.0
}

impl Load {
    fn new(at: Time) -> Self {
        Self {
            timeline: Timeline::new(at),
            callers: Callers::default(),
            capacity: Capacity::default(),
            herds: herd::Tracker::default(),
            incidents: Vec::new(),
            active_at: at,
            latest_fault: None,
            inferred_retries: 0.0,
            metered_retries: 0.0,
            nested_attempts: 0,
            inferred_amplification: 0.0,
            brief_amplification: 0.0,
        }
    }

    pub fn served(&mut self, served: &Served, caller: &Arc<str>) {
        self.active_at = self.active_at.max(served.last);
        self.callers.attempted(caller, served.count, 0, 0);
        self.timeline.count(served.count, [served.first, served.last], |second, share| second.goodput += share);
    }

    pub fn attempted(&mut self, attempt: &Attempt, role: Role, caller: &Arc<str>) {
        let Attempt { count, start, end, failure, .. } = *attempt;
        self.active_at = self.active_at.max(end);
        self.latest_fault = failure.filter(|it| it.is_fault()).or(self.latest_fault);
        let (retries, suspects) = match role {
            Role::First => (0, 0),
            Role::Vague => (0, count),
            Role::Retry { id, wait, .. } => {
                self.herds.retried(id, start, wait);
                (count, count)
            }
        };
        self.callers.attempted(caller, count, retries, suspects);
        if let Some(failure) = failure {
            self.callers.failed(caller, count);
            self.timeline.note_failure(failure, start, end);
        }
        self.capacity.attempted(attempt, || self.timeline.healthy_rate());
        let origin = self.timeline.closed_until;
        let second_of = |at: Time| (at >= origin).then(|| (at - origin).0 / timeline::SECOND.0);
        self.timeline.count(count, [if count > 1 { start } else { end }, end], |second, share| {
            match failure.map(Failure::class) {
                None => second.goodput += share,
                Some(Class::Late) => second.timeouts += share,
                Some(Class::Shed) => second.shed += share,
                Some(_) => {}
            }
            second.faults += if failure.is_some_and(Failure::is_fault) { share } else { 0.0 };
            match role {
                Role::First => {}
                Role::Vague => second.vague += share,
                Role::Retry { previous, is_alike, .. } => {
                    second.alike += if is_alike { share } else { 0.0 };
                    second.retries += share;
                    second.loops += u32::from(previous.is_none_or(|previous| second_of(previous) != second_of(end)));
                    second.new_loops += u32::from(previous.is_none());
                }
            }
        });
    }

    pub fn nested(&mut self, attempts: u64, reading: Reading, at: Time, tell: &mut impl FnMut(&Incident)) {
        self.nested_attempts = self.nested_attempts.max(attempts);
        self.read(Kind::NestedRetries, Sign::Present(reading), at, tell);
    }

    /// The rules for the service that retries most.
    fn rules<'a>(&self, target: &Target, settings: &'a Settings) -> &'a Rules {
        &settings.of(self.callers.loudest().map_or("", |(service, _)| service), target).findings
    }

    /// Shares out the retries that have been inferred since the last call.
    fn meter(&mut self, target: &Target, meter: &mut Meter) {
        let fresh = self.inferred_retries - self.metered_retries;
        if fresh > 0.0 {
            self.metered_retries = self.inferred_retries;
            self.callers.shares().for_each(|(service, share)| meter.traffic(service, target, 0, fresh * share, None));
        }
    }

    /// Closes the seconds that have ended, and tells of each incident that opens, grows worse or clears.
    fn advance(&mut self, now: Time, is_final: bool, rules: &Rules, tell: &mut impl FnMut(&Incident)) {
        while self.timeline.close_one(now, is_final) {
            let (at, second) = (self.timeline.closed_until, self.timeline.closed[self.timeline.closed.len() - 1]);
            if self.latest_fault.is_some() || second.retries > 0.0 || !self.incidents.is_empty() {
                self.judge_second(&second, at, rules, tell);
            }
            self.timeline.skip_silence(now);
        }
        if let Some(reading) = self.herds.check(now, &rules.herd) {
            self.read(Kind::Herd, Sign::Present(reading), now, tell);
        }
    }

    fn judge_second(&mut self, second: &Second, at: Time, rules: &Rules, tell: &mut impl FnMut(&Incident)) {
        self.capacity.second_closed(&self.timeline);
        self.callers.is_inferring = self.timeline.last(WINDOW).any(|second| second.inferred > 0.0);
        self.inferred_retries += second.inferred - second.alike;
        match self.timeline.running(|second| second.inferred > 0.0) {
            0 => {}
            1 | 2 => self.brief_amplification = self.brief_amplification.max(second.amplification()),
            _ => {
                let amplification = Second::mean(self.timeline.last(3)).amplification();
                self.inferred_amplification = self.inferred_amplification.max(amplification);
            }
        }
        self.incidents.retain_mut(|incident| {
            let has_cleared = incident.pass_second(second, at);
            if has_cleared {
                tell(incident);
            }
            !has_cleared
        });
        let open = self.incidents.iter().map(|incident| (incident.kind, at - incident.opened)).collect();
        let case = TargetCase {
            timeline: &self.timeline,
            second,
            callers: &self.callers,
            latest_fault: self.latest_fault,
            open,
        };
        for (kind, sign) in target_signs(&case, rules) {
            self.read(kind, sign, at, tell);
        }
        self.callers.age_one_second();
    }

    fn read(&mut self, kind: Kind, sign: Sign, at: Time, tell: &mut impl FnMut(&Incident)) {
        match (self.incidents.iter_mut().find(|incident| incident.kind == kind), sign) {
            (Some(incident), Sign::Present(reading)) => {
                let is_worse = incident.confirm(reading, at);
                if is_worse {
                    tell(incident);
                }
            }
            (Some(incident), Sign::Lingering) => incident.prolong(at),
            (None, Sign::Present(reading)) => {
                let incident = Incident::open(
                    kind,
                    self.callers.loudest().map(|(name, _)| name.clone()),
                    reading,
                    &self.timeline,
                    at,
                );
                tell(&incident);
                self.incidents.push(incident);
            }
            _ => {}
        }
    }

    fn describe(&self, report: &mut TargetReport, rules: &Rules) {
        report.inferred_retries =
            (self.inferred_retries.max(0.0).round() as u64).min(report.failures.saturating_sub(report.retries));
        report.retries = report.retries.saturating_add(report.inferred_retries);
        report.callers = self.callers.report();
        report.load = Some(self.rates(rules));
        report.forecast = self.forecast();
    }

    fn rates(&self, rules: &Rules) -> LoadReport {
        let recent = Second::mean(self.timeline.last(WINDOW));
        LoadReport {
            window_ms: (timeline::SECOND * self.timeline.last(WINDOW).count() as u64).as_millis(),
            first_attempts_per_s: rounded(recent.first_attempts()),
            retries_per_s: rounded(recent.retries),
            goodput_per_s: rounded(recent.goodput),
            faults_per_s: rounded(recent.faults),
            fault: self.latest_fault.filter(|_| recent.faults > 0.0).map(|fault| fault.to_string()),
            amplification: rounded(recent.amplification()),
            budget_used: (100.0 * recent.retries / rules.storm.budget(&recent).max(0.01)).round() / 100.0 + 0.0,
            inferred: recent.inferred > 0.0,
            top_retrier: self.callers.loudest().filter(|_| recent.retries > 0.0).map(|(name, _)| name.to_string()),
            healthy_per_s: self.timeline.healthy_rate().map(rounded),
            peak_goodput_per_s: rounded(self.timeline.peak_goodput),
        }
    }

    /// For how long it has answered nothing well, though it was asked.
    fn down_for(&self, rules: &Rules) -> Option<Span> {
        let is_asked = self.timeline.last(WINDOW).any(|second| second.faults > 0.0);
        rules.outage.spell(&self.timeline).filter(|_| is_asked).map(|spell| spell.lasted())
    }

    pub fn series(&self, began: Time) -> Series {
        let line = |of: fn(&Second) -> f64| self.timeline.closed.iter().map(|second| rounded(of(second))).collect();
        let start = self.timeline.closed_until - timeline::SECOND * self.timeline.closed.len() as u64;
        Series {
            start_ms: (start - began).as_millis(),
            step_ms: timeline::SECOND.as_millis(),
            first_attempts: line(Second::first_attempts),
            retries: line(|second| second.retries),
            goodput: line(|second| second.goodput),
        }
    }

    fn forecast(&self) -> Option<Forecast> {
        let is_brief = self.inferred_amplification == 0.0;
        let from_load = if is_brief { self.brief_amplification } else { self.inferred_amplification };
        let (from_policies, is_lower_bound) =
            self.callers.worst_case().or((from_load > 0.0).then_some((1.0, is_brief)))?;
        let seen = from_policies.max(self.nested_attempts as f64);
        let amplification = seen.max(from_load);
        // A target that has since served more than when it was pushed has shown that it can.
        let capacity = self.capacity.per_second().map(|capacity| capacity.max(self.timeline.peak_goodput));
        Some(Forecast {
            amplification: rounded(amplification),
            at_least: is_lower_bound,
            inferred: amplification > seen,
            attempts_per_s: self.timeline.healthy_rate().map(|rate| rounded(rate * amplification)),
            capacity_per_s: capacity.map(rounded),
            hidden_capacity_per_s: capacity.map(|capacity| rounded(capacity / amplification)),
        })
    }
}
