//! Turns the pieces of all tapped connections into observations.

use foldhash::HashMap;

use super::conversation::Conversation;
use super::exchanges::{Answer, Notice, Role, Verdict};
use super::search::Searches;
use super::success_filter::SuccessFilter;
use super::{Content, End, Fingerprinter, Tapped};
use crate::model::time::evict_oldest_quarter;
use crate::model::{Attempt, Caller, Event, Observation, Pid, Served, Span, Target, Time};

const MOST_CONVERSATIONS: usize = 8192;
const MOST_BYTES: usize = 32 << 20;
const WEIGH_EVERY: u32 = 256;
const MOST_FLOWS: usize = 8192;
const FORGOTTEN_AFTER: Span = Span::seconds(3600);

/// Follows each tapped connection's messages, and tells of the attempts in them. Its memory is bounded.
pub struct Listener {
    fingerprinter: Fingerprinter,
    conversations: HashMap<u64, Conversation>,
    searches: Searches,
    filter: SuccessFilter,
    /// Successes that repeat no failure, added up as the kernel adds up those of quiet turns.
    served: HashMap<(Pid, Target), Served>,
    notices: Vec<Notice>,
    /// Pieces until the conversations are weighed again.
    credit: usize,
}

impl Listener {
    /// One that knows of no connection yet, and hashes requests with `fingerprinter`.
    pub fn new(fingerprinter: Fingerprinter) -> Self {
        Self {
            fingerprinter,
            conversations: HashMap::default(),
            searches: Searches::default(),
            filter: SuccessFilter::default(),
            served: HashMap::default(),
            notices: Vec::new(),
            credit: 0,
        }
    }

    /// Reads a piece of a connection, and gives out the attempts that it ends.
    pub fn read(&mut self, piece: &Tapped, caller: Caller, out: &mut Vec<Event>) {
        self.credit = self.credit.checked_sub(1).unwrap_or_else(|| self.make_room());
        let conversation =
            self.conversations.entry(piece.connection).or_insert_with(|| Conversation::new(piece, self.fingerprinter));
        conversation.take(piece, caller, &mut self.notices);
        if matches!(piece.content, Content::End(End { is_last: true, .. })) {
            self.conversations.remove(&piece.connection);
        }
        self.pass_on(piece.origin.at, out);
    }

    /// Takes note of an attempt that the probes judged, since its retry may be in a tapped connection.
    pub fn note(&mut self, attempt: &Attempt) {
        if attempt.failure.is_some() && attempt.target.is_peer() && !attempt.target.is_optional_service() {
            self.filter.failed(attempt);
        }
    }

    /// Takes an attempt that the probes have left to be judged, and gives it out or counts it as they would have.
    pub fn judged(&mut self, attempt: Attempt, caller: Caller, out: &mut Vec<Event>) {
        self.note(&attempt);
        if attempt.failure.is_some() || self.filter.wants(&attempt, true) {
            out.push(Event::Attempt(attempt, caller));
        } else {
            self.count(attempt, out);
        }
    }

    /// Gives out all that is due, and says up to when no failure is being kept back.
    pub fn flush(&mut self, now: Time, out: &mut Vec<Event>) -> Time {
        self.conversations.retain(|_, conversation| {
            conversation.tick(now, &mut self.notices);
            now - conversation.active_at() < FORGOTTEN_AFTER
        });
        self.pass_on(now, out);
        self.give_served(out);
        let withheld = self.conversations.values().filter_map(Conversation::withheld_since);
        withheld.chain(self.searches.withheld_since()).fold(now, Time::min)
    }

    /// Roughly how many bytes its connections take.
    pub fn weight(&self) -> usize {
        self.conversations.values().map(Conversation::weight).sum()
    }

    /// Forgets the idlest connections, which are then as if joined midway. Says how many pieces may come before the next time.
    fn make_room(&mut self) -> usize {
        while self.conversations.len() > MOST_CONVERSATIONS || self.weight() > MOST_BYTES {
            evict_oldest_quarter(&mut self.conversations, Conversation::active_at);
        }
        WEIGH_EVERY as usize + self.conversations.len() / 8
    }

    fn pass_on(&mut self, now: Time, out: &mut Vec<Event>) {
        let mut verdicts = Vec::new();
        self.searches.release(now, &mut verdicts);
        for notice in self.notices.drain(..) {
            match notice {
                Notice::Judged(verdict) => self.searches.judged(verdict, &mut verdicts),
                Notice::Question(exchange) => self.searches.asked(&exchange),
                Notice::Recounted(at, target) => out.push(Observation::Recounted { at, target }.into()),
                Notice::Queue(event) => out.push(Event::Queue(event)),
                Notice::Resolved { pid, name, addresses } => {
                    out.push(Observation::Resolved { at: now, pid, name, addresses }.into())
                }
            }
        }
        verdicts.into_iter().for_each(|verdict| self.tell(verdict, out));
    }

    fn tell(&mut self, Verdict { exchange, answer, end }: Verdict, out: &mut Vec<Event>) {
        let (failure, retry_after) = match answer {
            Answer::Failure(failure, retry_after) => (Some(failure), retry_after),
            Answer::Success | Answer::Empty | Answer::Unknown => (None, None),
        };
        let (origin, caller, request) = (exchange.origin, exchange.caller, exchange.request);
        let attempt = Attempt {
            pid: origin.pid,
            tid: origin.tid,
            target: origin.target,
            request,
            start: origin.start.min(end),
            end,
            failure,
            retry_after,
            pauses: origin.pauses,
            count: 1,
            busy: None,
            overlaps: false,
            descriptors: origin.descriptors,
            site: origin.site,
        };
        let is_told = match answer {
            Answer::Failure(..) => {
                self.filter.failed(&attempt);
                true
            }
            // A handshake that succeeds ends only its own failures.
            Answer::Success if exchange.role == Role::Greeting => {
                return out.extend(
                    self.filter.wants_request(&attempt, origin.is_first).then_some(Event::Attempt(attempt, caller)),
                );
            }
            // It may have been handed back by any process.
            Answer::Success if exchange.role == Role::Delivery => caller.headers.is_retry,
            Answer::Success | Answer::Empty => self.filter.wants(&attempt, origin.is_first),
            Answer::Unknown => false,
        };
        if is_told { out.push(Event::Attempt(attempt, caller)) } else { self.count(attempt, out) }
    }

    fn count(&mut self, Attempt { pid, target, request, end, .. }: Attempt, out: &mut Vec<Event>) {
        if self.served.len() == MOST_FLOWS {
            self.give_served(out);
        }
        let fresh = || Served { pid, target: target.clone(), count: 0, first: end, last: end, lines: 0 };
        let served = self.served.entry((pid, target.clone())).or_insert_with(fresh);
        (served.count, served.last) = (served.count + 1, served.last.max(end));
        served.lines |= request.map_or(0, |request| 1 << (request.key() % 64));
    }

    fn give_served(&mut self, out: &mut Vec<Event>) {
        out.extend(self.served.drain().map(|(_, served)| Observation::Served(served).into()));
    }
}
