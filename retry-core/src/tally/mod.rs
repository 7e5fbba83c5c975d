//! Counts attempts and retries. There is one count, which never goes back: reports, metrics and `top` all read it.
//!
//! A retry is counted once its loop is firmly one. Until then it is `unclear`, and it is counted late if the loop holds.

mod callers;
mod capacity;
mod load;
mod loads;
pub mod meter;
pub mod timeline;
mod totals;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::callers::Callers;
pub(crate) use self::load::{Load, Role};
use self::loads::Loads;
use self::meter::Meter;
use self::totals::{Counts, Totals};
use crate::classify::{self, Classification};
use crate::link::{Loop, LoopId, Stitched};
use crate::model::report::Outcome;
use crate::model::{Attempt, Evidence, Failure, Served, Span, Target, Time, Unread};
use crate::thresholds::Limits;

/// What has been counted of an open loop, and under which target.
#[derive(Clone)]
struct Counted {
    target: Target,
    counts: Counts,
    /// How many repeats it had when it was last in doubt.
    doubted_at: u64,
}

/// Targets are given to it as they are shown: under their names, if they have any.
#[derive(Clone)]
pub(crate) struct Tally {
    pub totals: Totals,
    pub loads: Loads,
    pub meter: Meter,
    counted: HashMap<LoopId, Counted>,
}

impl Tally {
    pub fn new(limits: &Limits) -> Self {
        let (totals, loads) = (Totals::new(limits.targets), Loads::new(limits.loads));
        Self { totals, loads, meter: Meter::default(), counted: HashMap::default() }
    }

    /// A copy that has just one peer.
    pub fn only(&self, target: &Target) -> Self {
        let counted = self.counted.iter().filter(|(_, counted)| counted.target == *target);
        let counted = counted.map(|(id, counted)| (*id, counted.clone())).collect();
        Self { totals: self.totals.only(target), loads: self.loads.only(target), meter: Meter::default(), counted }
    }

    fn count(&mut self, service: &Arc<str>, target: &Target, more: Counts, failure: Option<Failure>) {
        self.totals.of(target).add(more);
        let failures = failure.map(|failure| (failure, more.failures));
        self.meter.traffic(service, target, more.attempts, more.retries as f64, failures);
    }

    pub fn served(&mut self, served: &Served, busy: Option<Span>, service: &Arc<str>, target: &Target) {
        self.count(service, target, Counts { attempts: served.count, ..Counts::default() }, None);
        self.loads.of(target, served.first, self.totals.now).served(served, busy, service);
    }

    pub fn unread(&mut self, unread: &Unread, service: &Arc<str>, target: &Target) {
        self.totals.of(target).add(Counts { unread: unread.count, replies: unread.replies, ..Counts::default() });
        self.meter.unread(service, target, unread);
        self.loads.of(target, unread.first, self.totals.now).unread(unread);
    }

    /// An attempt that was counted as served has been told again.
    pub fn recount(&mut self, target: &Target) {
        self.totals.of(target).attempts = self.totals.of(target).attempts.saturating_sub(1);
    }

    /// Failures on a peer that no loop holds, since there was no room to tell of each.
    pub fn shed(&mut self, run: &Attempt, service: &Arc<str>, target: &Target) {
        self.totals.of(target).add(Counts { unclear: run.count, ..Counts::default() });
        self.exchange(run, Role::Vague, service, target);
    }

    /// An attempt on a peer, with the loop that it has gone into. Says what it was to the peer's load.
    pub fn attempted(
        &mut self,
        attempt: &Attempt,
        service: &Arc<str>,
        target: &Target,
        place: Option<(Stitched, &Loop, Classification)>,
    ) -> Role {
        let role = place.map_or(Role::First, |(stitched, open, class)| {
            let is_counted = self.update(open, class, target, false) > 0;
            let vague = if open.episode.grounds.serves { Role::Unconfirmed } else { Role::Vague };
            match (class, stitched.previous) {
                _ if open.episode.is_inferred() => Role::First,
                (_, None) if stitched.is_overflow => vague,
                (Classification::NotARetry(_), _) | (_, None) => Role::First,
                (_, Some((end, was_retry))) if is_counted && !stitched.is_across_loss => Role::Retry {
                    id: open.id,
                    previous: was_retry.then_some(end),
                    wait: attempt.start - end,
                    is_shown: class.evidence() == Evidence::Shown,
                },
                _ if self.counted.get(&open.id).is_some_and(|it| it.counts.unclear == 0 && !is_counted) => Role::First,
                _ => vague,
            }
        });
        self.exchange(attempt, role, service, target);
        role
    }

    fn exchange(&mut self, attempt: &Attempt, role: Role, service: &Arc<str>, target: &Target) {
        let failures = attempt.failure.map_or(0, |_| attempt.count);
        self.count(service, target, Counts { attempts: attempt.count, failures, ..Counts::default() }, attempt.failure);
        self.loads
            .of(target, if attempt.count > 1 { attempt.start } else { attempt.end }, self.totals.now)
            .attempted(attempt, role, service);
    }

    /// Counts what a loop has added since the last time, and says how many retries that is.
    pub fn update(&mut self, open: &Loop, class: Classification, target: &Target, is_last: bool) -> u64 {
        let episode = &open.episode;
        let is_chain = !matches!(class, Classification::NotARetry(_));
        let counted = match self.counted.entry(open.id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if !is_chain => return 0,
            Entry::Vacant(entry) => {
                entry.insert(Counted { target: target.clone(), counts: Counts::default(), doubted_at: 0 })
            }
        };
        let Counted { counts: before, doubted_at, .. } = *counted;
        if before.unclear > 0 {
            self.totals.clear_up(&counted.target, before.unclear);
        }

        let all = (episode.attempts - classify::calls(episode)) * u64::from(is_chain);
        // Many callers pass for a loop now and then, so one that was in doubt must have held for as long since.
        let is_firm = classify::is_firm(open) && all / 2 >= doubted_at;
        let repeats = all.saturating_sub(before.retries);
        let retries = if class.is_retries() && (is_last || is_firm) { repeats } else { 0 };
        // Local successes are not seen, nor most local failures, so there only episodes are counted.
        let attempts = if episode.local && is_chain { episode.attempts.saturating_sub(before.attempts) } else { 0 };
        let failures = attempts.saturating_sub(episode.recovered().into());
        let more = Counts { attempts, failures, retries, unclear: repeats - retries, ..Counts::default() };
        counted.target.clone_from(target);
        counted.counts.unclear = 0;
        counted.counts.add(more);
        counted.doubted_at = if class.is_retries() { doubted_at } else { all };
        let mut inferred = 0;
        if let Some(load) = self.loads.get_mut(target).filter(|_| retries > 0) {
            load.callers.retried(&open.service, retries);
            inferred = load.confirm(retries.min(before.unclear));
        }
        if more != Counts::default() {
            let failure = episode.last.failure.unwrap_or(episode.error());
            self.count(&open.service, target, Counts { retries: retries - inferred, ..more }, Some(failure));
            self.totals.of(target).confirm(inferred);
        }
        retries
    }

    /// Counts the rest of a loop, and what it shows of how hard its program would press in an outage.
    pub fn close(&mut self, open: &Loop, class: Classification, outcome: Outcome, target: &Target) {
        self.update(open, class, target, true);
        self.counted.remove(&open.id);
        let episode = &open.episode;
        if class.is_retries() {
            self.meter.episode(&open.actor.service, outcome, episode.attempts);
        }
        let is_one_call = class.is_retries() || (episode.attempts == 1 && !episode.fails_over());
        let is_telling =
            is_one_call && episode.error().is_fault() && (episode.attempts > 1 || outcome == Outcome::GaveUp);
        let is_telling = is_telling && !classify::is_shared_reconnect(open, outcome);
        let Some(load) = self.loads.get_mut(target).filter(|_| is_telling) else { return };
        // A chain of like calls is no worse than the load that it was seen to add.
        let may_be_chain = open.parent.is_none() && classify::is_like_usual_calls(episode);
        let added = episode.grounds.comparison.added_load.filter(|&added| added >= 1.0 && may_be_chain);
        let attempts = added.map_or(episode.attempts, |added| episode.attempts.min(added.ceil() as u64));
        let each = classify::rounds::attempts_per_call(episode);
        load.callers.called(&open.service, each.unwrap_or(attempts), each.is_some() || outcome == Outcome::GaveUp);
    }

    /// Closes the seconds that have ended. `judge` is shown each, and says how much its target now matters.
    pub fn advance(&mut self, now: Time, is_final: bool, mut judge: impl FnMut(&Target, &Load) -> u8) {
        let (totals, meter) = (&mut self.totals, &mut self.meter);
        self.loads.advance(now, is_final, |target, load| {
            if let inferred @ 1.. = load.take_inferred() {
                let counts = totals.of(target);
                let inferred = inferred.min(counts.failures.saturating_sub(counts.retries));
                counts.add(Counts { retries: inferred, inferred, ..Counts::default() });
                load.callers
                    .shares()
                    .for_each(|(name, share)| meter.traffic(name, target, 0, inferred as f64 * share, None));
            }
            judge(target, load)
        });
    }

    pub fn forget_before(&mut self, time: Time) {
        self.totals.forget_before(time);
        self.loads.forget_before(time);
    }
}
