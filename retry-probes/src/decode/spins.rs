//! Accounts for the failures that the kernel counted and did not send, each exactly once.

use foldhash::HashMap;
use retry_core::model::{Attempt, Caller, Event, Pauses, Span, Time};
use retry_ebpf::streak::Tally;
use retry_ebpf::wire::{AttemptEvent, flag};

/// Far longer than the pause after which the kernel sends a failure, and so has the streak polled again.
const IDLE: Span = Span::seconds(1);

/// A streak that may be counting.
struct Spin {
    /// The last failure accounted for, which the counted ones are like.
    last: Attempt,
    caller: Caller,
    told: Tally,
}

#[derive(Default)]
pub struct Spins(HashMap<u64, Spin>);

impl Spins {
    /// Gives out an attempt, after all that was counted or held back before it.
    pub fn attempt(&mut self, attempt: Attempt, caller: Caller, event: &AttemptEvent, out: &mut Vec<Event>) {
        self.tally(event.streak, event.tally, out);
        if event.held > 0 {
            let (start, count) = (Time(event.held_since), u64::from(event.held));
            let end = attempt.start - (attempt.start - start) / count;
            let busy = (count > 1).then_some(Span::ZERO);
            out.push(Event::Attempt(Attempt { start, end, count, busy, ..attempt.clone() }, caller));
        }
        if attempt.failure.is_some() && (event.flags & flag::COALESCING != 0 || self.0.contains_key(&event.streak)) {
            // Threads race to send, so a tally may be older than one that has been told. A new streak starts from zero.
            let newer = self.0.get(&event.streak).map(|spin| spin.told);
            let told = newer.filter(|told| told.count > event.tally.count && event.tally.count > 0);
            self.0.insert(event.streak, Spin { last: attempt.clone(), caller, told: told.unwrap_or(event.tally) });
        }
        out.push(Event::Attempt(attempt, caller));
    }

    pub fn streaks(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }

    /// Gives out what a streak has counted since it was last told.
    pub fn tally(&mut self, streak: u64, tally: Tally, out: &mut Vec<Event>) {
        let Some(spin) = self.0.get_mut(&streak).filter(|spin| tally.count > spin.told.count) else { return };
        spin.last = Attempt {
            start: spin.last.end,
            end: Time(tally.last_end).max(spin.last.end),
            count: tally.count - spin.told.count,
            busy: Some(Span(tally.busy) - Span(spin.told.busy)),
            pauses: Pauses { slept: Span(tally.slept), ..spin.last.pauses },
            ..spin.last.clone()
        };
        spin.told = tally;
        out.push(Event::Attempt(spin.last.clone(), spin.caller));
    }

    /// Call this only with a time up to which every streak has been told.
    pub fn forget_idle(&mut self, now: Time) {
        self.0.retain(|_, spin| now - spin.last.end < IDLE);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use retry_core::engine::Engine;
    use retry_core::judge::Settings;
    use retry_core::{Address, Failure, Pid, Target};
    use retry_ebpf::streak::{Delivery, Streak};

    use super::*;

    fn failure(at: u64) -> Attempt {
        let target = Target { address: Address::Descriptor(3), scope: None };
        Attempt::bare(Pid(1), target, Time(at), Some(Failure::Errno(11)))
    }

    /// The attempts of each episode, and each target's attempts, failures and retries.
    fn counts(told: &[Event]) -> (Vec<u64>, Vec<[u64; 3]>) {
        let mut engine = Engine::new(Settings::default(), Time(0));
        told.iter().for_each(|observation| engine.handle(observation));
        let report = engine.report();
        let targets = report.targets.iter().map(|it| [it.attempts, it.failures, it.retries]);
        (report.episodes.iter().map(|episode| episode.attempts).collect(), targets.collect())
    }

    proptest! {
        /// Bursts of failures, with a pause before each, and the reader coming by after some of them.
        #[test]
        fn sent_plus_counted_is_what_happened(
            bursts in prop::collection::vec((prop::sample::select(&[1, 2_000_000, 3_000_000_000, 200_000_000_000][..]), 1..200_u64, any::<bool>()), 1..20),
        ) {
            let (mut kernel, mut spins, mut out, mut now) = (Streak::ZERO, Spins::default(), Vec::new(), 0);
            let mut one_by_one = Vec::new();
            for &(pause, failures, is_polled) in &bursts {
                now += pause;
                if is_polled {
                    spins.tally(7, kernel.tally, &mut out);
                    spins.forget_idle(Time(now));
                }
                for _ in 0..failures {
                    now += 1000;
                    one_by_one.push(Event::Attempt(failure(now), Caller::default()));
                    let flags = match kernel.record(11, now, now, 0) {
                        Delivery::Counted => continue,
                        Delivery::Send => 0,
                        Delivery::SendAndCoalesce => flag::COALESCING,
                    };
                    let event = AttemptEvent { flags, streak: 7, tally: kernel.tally, ..AttemptEvent::ZERO };
                    spins.attempt(failure(now), Caller::default(), &event, &mut out);
                }
            }
            spins.tally(7, kernel.tally, &mut out);
            let told = out.iter().map(|told| told.attempt().map_or(0, |attempt| attempt.count));
            prop_assert_eq!(told.sum::<u64>(), bursts.iter().map(|burst| burst.1).sum::<u64>());
            prop_assert!(out.is_sorted_by_key(Event::at));
            prop_assert_eq!(counts(&out), counts(&one_by_one));
        }
    }
}
