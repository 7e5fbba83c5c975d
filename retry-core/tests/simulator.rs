//! A server with one worker and a FIFO queue, and open-loop clients that time out and retry, on virtual time.
//!
//! The server stalls once, and works on abandoned requests like on any other. The engine is told only what the probes
//! would tell it: each failure, the successes that a failure has paid for, and counts of the others.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use retry_core::engine::Engine;
use retry_core::judge::{Finding, Settings};
use retry_core::model::{self, Attempt, Failure, Observation, Pid, Served, Span, Time};
use retry_core::reporting::Report;

use crate::scene::{attempt, forked, peer, request};

const POLL_EVERY: Span = Span::millis(100);
pub const STALL_AT: f64 = 15.0;
/// How long a run goes on after its last time-out.
const AFTER_DRAINING: f64 = 20.0;

#[derive(Clone, Copy, Debug)]
pub enum Backoff {
    None,
    Fixed(f64),
    /// From this wait, doubling, with full jitter.
    Exponential(f64),
}

/// Rates are per second, and times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub capacity: f64,
    pub load: f64,
    /// The load from the stall on.
    pub later_load: f64,
    pub timeout: f64,
    pub attempts: u32,
    pub backoff: Backoff,
    pub stall: f64,
    /// How long after the stall a run that is still backed up is ended.
    pub patience: f64,
    /// Every call asks for the same URL.
    pub alike: bool,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// At the end the queue is longer than the time-out, and is being offered more than the server can work off.
    Collapsed,
    Drained,
    /// It would recover, and had not when the run ended.
    Draining,
}

pub struct Outcome {
    pub fate: Fate,
    pub report: Report,
    /// Findings as they were told, with the second at which they were.
    pub news: Vec<(f64, Finding)>,
    pub retries: u64,
}

/// SplitMix64.
#[derive(Clone)]
pub struct Random(pub u64);

impl Random {
    /// Above zero, up to one.
    pub fn unit(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((mixed ^ mixed >> 31) >> 11) + 1) as f64 / (1_u64 << 53) as f64
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[(self.unit() * choices.len() as f64).ceil() as usize - 1]
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Start { call: u64, number: u32 },
    End { call: u64, number: u32, start: Time, served: bool },
    Poll,
}

fn span(seconds: f64) -> Span {
    Span::from_millis(seconds * 1e3)
}

fn seconds(time: Time) -> f64 {
    (time - Time(0)).as_seconds()
}

/// What the probes do with attempts.
#[derive(Default)]
struct Probes {
    owed: HashMap<u64, u64>,
    after_timeout: u64,
    counted: Option<Served>,
    lines: u64,
    busy: Span,
    last_counted: Time,
    sent: Vec<model::Event>,
}

impl Probes {
    fn ended(&mut self, line: u64, start: Time, end: Time, served: bool) {
        let pay = |credit: &mut u64| std::mem::replace(credit, credit.saturating_sub(1)) > 0;
        if !served {
            self.owed.entry(line).and_modify(|owed| *owed = (*owed + 1).min(1024)).or_insert(1);
            self.after_timeout = (self.after_timeout + 3).min(1024);
        } else if !(self.owed.get_mut(&line).is_some_and(pay) | pay(&mut self.after_timeout)) {
            self.busy += end - start.max(std::mem::replace(&mut self.last_counted, end));
            self.lines |= 1 << (line % 64);
            let (count, first) = self.counted.as_ref().map_or((0, end), |counted| (counted.count, counted.first));
            self.counted =
                Some(Served { pid: Pid(1), target: peer(80), count: count + 1, first, last: end, lines: self.lines });
            return;
        }
        let failure = (!served).then_some(Failure::Timeout);
        self.sent.push(Observation::Attempt(Attempt { end, ..attempt(start, request(line), failure) }).into());
    }

    fn poll(&mut self, now: Time) -> Vec<model::Event> {
        let counted = self.counted.take().map(|served| model::Event::Served(served, std::mem::take(&mut self.busy)));
        self.sent.extend(counted.into_iter().chain([Observation::Tick(now).into()]));
        self.sent.sort_by_key(model::Event::at);
        std::mem::take(&mut self.sent)
    }
}

pub fn run(scenario: &Scenario) -> Outcome {
    let mut engine = Engine::new(Settings::default(), Time(0));
    engine.handle(&forked(Time(0), 1, 0, "client").into());
    let (mut random, mut probes, mut news, mut retries) = (Random(scenario.seed), Probes::default(), Vec::new(), 0);
    let first = [(Time(0), Event::Start { call: 0, number: 1 }), (Time(0), Event::Poll)];
    let mut events = BinaryHeap::from(first.map(Reverse));
    let (timeout, mut free_at, mut stall) = (span(scenario.timeout), Time(0), Some(span(scenario.stall)));
    let (stall_end, mut last_timeout) = (STALL_AT + scenario.stall, 0.0);

    while let Some(Reverse((now, event))) = events.pop() {
        let mut later = |after: Span, event| events.push(Reverse((now + after, event)));
        match event {
            Event::Start { call, number } => {
                if number == 1 {
                    let load = if seconds(now) < STALL_AT { scenario.load } else { scenario.later_load };
                    later(span(-random.unit().ln() / load), Event::Start { call: call + 1, number });
                }
                let stalled = stall.take_if(|_| seconds(now) >= STALL_AT).unwrap_or_default();
                free_at = free_at.max(now) + stalled + span((0.5 + random.unit()) / scenario.capacity);
                later(
                    (free_at - now).min(timeout),
                    Event::End { call, number, start: now, served: free_at - now <= timeout },
                );
            }
            Event::End { call, number, start, served } => {
                probes.ended(if scenario.alike { 0 } else { call }, start, now, served);
                retries += u64::from(number > 1);
                last_timeout = if served { last_timeout } else { seconds(now) };
                let wait = match scenario.backoff {
                    Backoff::None => 0.0001,
                    Backoff::Fixed(wait) => wait,
                    Backoff::Exponential(first) => first * f64::from(1 << (number - 1)) * random.unit(),
                };
                if !served && number < scenario.attempts {
                    later(span(wait), Event::Start { call, number: number + 1 });
                }
            }
            Event::Poll => {
                probes.poll(now).iter().for_each(|observation| engine.handle(observation));
                news.extend(engine.poll_findings().into_iter().map(|finding| (seconds(now), finding)));
                let has_drained = seconds(now) > f64::max(last_timeout, stall_end) + AFTER_DRAINING;
                let is_backed_up = free_at - now > timeout;
                if has_drained || seconds(now) > stall_end + scenario.patience * if is_backed_up { 1.0 } else { 2.0 } {
                    let fate =
                        match (has_drained, scenario.later_load * f64::from(scenario.attempts) > scenario.capacity) {
                            (true, _) => Fate::Drained,
                            (false, true) if is_backed_up => Fate::Collapsed,
                            _ => Fate::Draining,
                        };
                    return Outcome { fate, report: engine.report(), news, retries };
                }
                later(POLL_EVERY, Event::Poll);
            }
        }
    }
    unreachable!("there is always a next poll")
}
