//! Whose TLS a daemon reads, and when. Reading costs the program a few microseconds for each call, so it needs a reason:
//! records that repeat, connections that churn, or a rate that rises. A slow rotation covers the rest.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use retry_core::model::{Pid, Span, Target, Time};

/// So many like exchanges, or new connections, within a window are a reason.
const ENOUGH: u64 = 3;
const WINDOW: Span = Span::seconds(30);
/// So is a second with this many times the usual exchanges, and at least so many.
const RISE: (f64, u64) = (3.0, 10);
const LOOK: Span = Span::seconds(10);
/// It ends sooner once it has read so many good answers from the peer that it is for, since it costs each of them.
const ENOUGH_READ: u64 = 2000;
/// A look goes on for this long after each failure that it reads.
const AFTER_FAILURE: Span = Span::seconds(60);
/// After a look that found nothing: until the next for any reason, and until the next for the same one.
const REST: Span = Span::seconds(10);
const CLEARED_FOR: Span = Span::seconds(600);
const ROTATE_EVERY: Span = Span::seconds(30);
/// A process that is younger may be gone before it could be probed.
const SETTLED_AFTER: Span = Span::seconds(2);
const MOST_LOOKS: usize = 16;
const MOST_FLOWS: usize = 8192;

/// New exchanges of one process with one peer, of which only the TLS records were seen.
pub struct Opaque {
    pub pid: Pid,
    pub target: Target,
    pub count: u64,
    /// Those that had the sizes of the one before, and those that made a connection.
    pub alike: u64,
    pub connects: u64,
    /// The sizes of the last.
    pub sizes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Process(Pid),
    /// Processes that are too short to be probed one by one, as in a shell's loop.
    Newcomers,
}

#[derive(Clone, Copy, Hash)]
enum Reason {
    /// With the sizes, since those of an error differ from those of a health check's usual answer.
    Repeats(u64),
    Churn(u64),
    Rise,
}

#[derive(Default)]
struct Flow {
    window_began: Time,
    alike: u64,
    connects: u64,
    second_began: Time,
    this_second: u64,
    per_second: Option<f64>,
}

struct Look {
    until: Time,
    /// The hash of its reason, and the peer that gave it. None in the rotation, and once it has read a failure.
    reason: Option<(u64, Target)>,
    has_read_failure: bool,
    /// Exchanges with that peer since it began, and those of them that were still opaque.
    served: u64,
    opaque: u64,
}

#[derive(Default)]
pub struct Sampler {
    flows: HashMap<(Subject, Target), Flow>,
    /// Processes that speak TLS: when they were first and last seen to, and when they were last looked at.
    speakers: HashMap<Pid, [Time; 3]>,
    looks: HashMap<Subject, Look>,
    rests: HashMap<Subject, Time>,
    cleared: HashMap<u64, Time>,
    /// The peers for whose sake newcomers are looked at.
    suspected: HashSet<Target>,
    rotated_at: Time,
    hasher: RandomState,
}

impl Flow {
    fn reasons(&mut self, news: &Opaque, now: Time) -> impl Iterator<Item = Reason> + use<> {
        if now - self.window_began > WINDOW {
            (self.window_began, self.alike, self.connects) = (now, 0, 0);
        }
        let elapsed = now - self.second_began;
        if elapsed >= Span::seconds(1) {
            let (rate, weight) =
                (self.this_second as f64 / elapsed.as_seconds(), elapsed.as_seconds() / WINDOW.as_seconds());
            let usual = self.per_second.map_or(rate, |usual| usual + (rate - usual) * weight.min(1.0));
            (self.per_second, self.second_began, self.this_second) = ((self.this_second > 0).then_some(usual), now, 0);
        }
        // Among varied requests, two in a row are alike by chance.
        self.alike = if news.alike * 2 >= news.count { self.alike + news.alike } else { 0 };
        (self.connects, self.this_second) = (self.connects + news.connects, self.this_second + news.count);
        let has_risen = self.per_second.is_some_and(|usual| self.this_second as f64 >= usual * RISE.0);
        let reasons = [
            (self.alike >= ENOUGH, Reason::Repeats(news.sizes)),
            (self.connects >= ENOUGH && news.connects > 0, Reason::Churn(news.sizes)),
            (has_risen && self.this_second >= RISE.1, Reason::Rise),
        ];
        reasons.into_iter().filter(|(holds, _)| *holds).map(|(_, reason)| reason)
    }
}

fn subject_of(pid: Pid, born: Option<Time>, now: Time) -> Subject {
    if born.is_some_and(|born| now - born >= SETTLED_AFTER) { Subject::Process(pid) } else { Subject::Newcomers }
}

impl Look {
    fn is_over(&self, now: Time) -> bool {
        self.until <= now || (!self.has_read_failure && self.served >= self.opaque + ENOUGH_READ)
    }
}

impl Sampler {
    /// `born` is when its process started, if that is still running.
    pub fn opaque(&mut self, news: &Opaque, born: Option<Time>, now: Time) {
        let subject = subject_of(news.pid, born, now);
        let is_settled = subject != Subject::Newcomers;
        self.look_at(subject, &news.target).into_iter().for_each(|look| look.opaque += news.count);
        let key = (subject, news.target.clone());
        if self.flows.len() >= MOST_FLOWS && !self.flows.contains_key(&key) {
            return;
        }
        if is_settled {
            self.speakers.entry(news.pid).or_insert([now, now, Time(0)])[1] = now;
        }
        for reason in self.flows.entry(key.clone()).or_default().reasons(news, now) {
            let hash = self.hasher.hash_one((&key, reason));
            if !self.cleared.contains_key(&hash)
                && self.look(subject, Some((hash, news.target.clone())), now)
                && !is_settled
            {
                self.suspected.insert(news.target.clone());
            }
        }
    }

    /// Exchanges have been served, whether they were read or not.
    pub fn served(&mut self, pid: Pid, target: &Target, count: u64, born: Option<Time>, now: Time) {
        self.look_at(subject_of(pid, born, now), target).into_iter().for_each(|look| look.served += count);
    }

    /// The look that is for this peer. One of the rotation is for all that speak TLS.
    fn look_at(&mut self, subject: Subject, target: &Target) -> Option<&mut Look> {
        let speaks_tls = || self.flows.contains_key(&(subject, target.clone()));
        self.looks.get_mut(&subject).filter(|look| look.reason.as_ref().map_or_else(speaks_tls, |it| it.1 == *target))
    }

    /// A request has been read to fail.
    pub fn failed(&mut self, pid: Pid, target: &Target, born: Option<Time>, now: Time) {
        let is_young = subject_of(pid, born, now) == Subject::Newcomers;
        let newcomers = (is_young && self.suspected.contains(target)).then_some(Subject::Newcomers);
        for subject in [Subject::Process(pid)].into_iter().chain(newcomers) {
            self.looks.entry(subject).and_modify(|look| {
                (look.until, look.reason, look.has_read_failure) = (now + AFTER_FAILURE, None, true)
            });
        }
    }

    /// Ends a look early, as for a process that has gone.
    pub fn end(&mut self, subject: Subject) {
        self.looks.entry(subject).and_modify(|look| look.until = Time(0));
    }

    fn look(&mut self, subject: Subject, reason: Option<(u64, Target)>, now: Time) -> bool {
        let may =
            self.looks.len() < MOST_LOOKS && !self.looks.contains_key(&subject) && !self.rests.contains_key(&subject);
        if may {
            self.looks
                .insert(subject, Look { until: now + LOOK, reason, has_read_failure: false, served: 0, opaque: 0 });
            if let Subject::Process(pid) = subject {
                self.speakers.entry(pid).and_modify(|times| times[2] = now);
            }
        }
        may
    }

    /// Those whose TLS is to be read now.
    pub fn subjects(&mut self, now: Time) -> HashSet<Subject> {
        for (subject, look) in self.looks.extract_if(|_, look| look.is_over(now)) {
            self.rests.insert(subject, now + REST);
            self.cleared.extend(look.reason.map(|(hash, _)| (hash, now + CLEARED_FOR)));
        }
        self.rests.retain(|_, until| *until > now);
        self.cleared.retain(|_, until| *until > now);
        if !self.looks.contains_key(&Subject::Newcomers) {
            self.suspected.clear();
        }
        if now - self.rotated_at >= ROTATE_EVERY {
            self.rotated_at = now;
            self.flows.retain(|_, flow| now - flow.second_began < CLEARED_FOR);
            self.speakers.retain(|_, times| now - times[1] < CLEARED_FOR);
            let waiting = self
                .speakers
                .iter()
                .filter(|(_, [_, last, looked])| now - *last < WINDOW && now - *looked > WINDOW * 4);
            let next = waiting.min_by_key(|(_, [first, _, looked])| (*looked, *first)).map(|(&pid, _)| pid);
            next.map(|pid| self.look(Subject::Process(pid), None, now));
        }
        self.looks.keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use retry_core::Address;

    use super::*;

    const START: u64 = 1000;

    fn peer() -> Target {
        Target { address: Address::Peer("10.0.0.1:443".parse().unwrap()), scope: None }
    }

    /// `second` gives each second's count, like ones, connects and sizes, and whether they fail. Gives the seconds that are read.
    fn read(born: Option<Time>, seconds: u64, second: impl Fn(u64) -> ([u64; 4], bool)) -> Vec<u64> {
        let mut sampler = Sampler { rotated_at: Time(u64::MAX), ..Sampler::default() };
        let is_read = |&n: &u64| {
            let (now, ([count, alike, connects, sizes], fails)) = (Time(0) + Span::seconds(START + n), second(n));
            let is_read = !sampler.subjects(now).is_empty();
            if !is_read {
                sampler.opaque(&Opaque { pid: Pid(7), target: peer(), count, alike, connects, sizes }, born, now);
            } else if fails {
                sampler.failed(Pid(7), &peer(), born, now);
            } else {
                sampler.served(Pid(7), &peer(), count, born, now);
            }
            is_read
        };
        (0..seconds).filter(is_read).collect()
    }

    #[test]
    fn a_steady_poller_is_read_once_and_again_when_its_answer_changes() {
        let seconds = read(Some(Time(0)), 200, |n| ([1, 1, 0, u64::from(n >= 100)], n >= 100));
        assert_eq!(seconds, (3..12).chain(101..200).collect::<Vec<_>>());
    }

    #[test]
    fn varied_traffic_is_read_only_when_it_rises() {
        let seconds = read(Some(Time(0)), 100, |n| ([if n < 60 { 50 } else { 200 }, 2, 0, n], false));
        assert_eq!(seconds, (61..70).collect::<Vec<_>>());
    }

    #[test]
    fn a_busy_flow_is_read_only_briefly_unless_it_fails() {
        let seconds = |fails| read(Some(Time(0)), 20, |_| ([1500, 1500, 0, 7], fails));
        assert_eq!([seconds(false), seconds(true)], [vec![1, 2], (1..20).collect()]);
    }

    #[test]
    fn short_processes_are_read_together_for_as_long_as_they_fail() {
        let seconds = read(None, 200, |n| ([1, 0, 1, 9], n < 50));
        assert_eq!(
            seconds,
            (3..109).chain(120..129).collect::<Vec<_>>(),
            "only a look that finds nothing clears a reason"
        );
    }

    #[test]
    fn every_process_has_its_turn() {
        let (mut sampler, mut read) = (Sampler::default(), HashSet::default());
        for (n, now) in (0..100).map(|n| (n, Time(0) + Span::seconds(START + n))) {
            for pid in [1, 2, 3].map(Pid) {
                let news = Opaque { pid, target: peer(), count: 5, alike: 0, connects: 0, sizes: n };
                sampler.opaque(&news, Some(Time(0)), now);
            }
            let subjects = sampler.subjects(now);
            assert!(subjects.len() <= 1);
            read.extend(subjects);
        }
        assert_eq!(read.len(), 3);
    }
}
