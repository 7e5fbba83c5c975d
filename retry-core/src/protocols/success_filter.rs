//! Which successes the engine needs to hear of one by one. As in the probes, successes are only counted, but for the
//! few after each failure that may be its retry.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use crate::model::time::evict_oldest_quarter;
use crate::model::{Attempt, Body, Failure, Pid, Request, Target, Time};
use crate::thresholds::LATEST_FAILOVER;

const MOST_ENTRIES: usize = 32_768;
const MOST_SUCCESSES: u32 = 1024;
/// Requests whose bodies were not seen look alike, so the retry may be any of the next few.
const SUCCESSES_PER_BODY: u32 = 8;
/// How fast the next requests are served shows the capacity behind a backlog.
const SUCCESSES_PER_TIMEOUT: u32 = 3;

#[derive(Clone, Copy, Hash)]
enum Wanted<'a> {
    Request(&'a Target, u64),
    Head(&'a Target, u64),
    /// A request with this head and no body.
    Emptied(&'a Target, u64),
    /// The first attempt of a new connection.
    Connection(&'a Target),
    Backlog(&'a Target),
    /// A peer on the same port, which may be another of a name's addresses.
    Replica(Option<u16>),
    Failover,
    /// No success matches this. It only says when the target last failed.
    Mark(&'a Target),
}

#[derive(Default)]
pub(super) struct SuccessFilter {
    /// Successes, and when the last was added. The key is a hash of what is wanted, and for whom.
    wanted: HashMap<u64, (u32, Time)>,
    hasher: RandomState,
}

impl SuccessFilter {
    pub fn failed(&mut self, failed: &Attempt) {
        let target = &failed.target;
        let own = match &failed.request {
            None => (Wanted::Connection(target), 1),
            Some(request) if matches!(request.body, Body::Unseen { .. }) => {
                (Wanted::Head(target, request.head), SUCCESSES_PER_BODY)
            }
            Some(request) => (Wanted::Request(target, request.key()), 1),
        };
        let backlog =
            (failed.failure == Some(Failure::Timeout)).then_some((Wanted::Backlog(target), SUCCESSES_PER_TIMEOUT));
        // The retry of an upload may have lost its body.
        let is_upload = |it: &&Request| matches!(it.body, Body::Hashed { .. }) && it.operation.contains(" /");
        let drained = failed.request.as_ref().filter(is_upload).map(|it| (Wanted::Emptied(target, it.head), 1));
        for (wanted, successes) in [own].into_iter().chain(backlog).chain(drained) {
            // The next attempt of a shell loop is some new process's.
            [Some(failed.pid), None]
                .into_iter()
                .for_each(|pid| self.add(pid, wanted, successes, MOST_SUCCESSES, failed.end));
        }
        if target.is_socket() {
            for wanted in [Wanted::Replica(target.port()), Wanted::Failover, Wanted::Mark(target)] {
                self.add(Some(failed.pid), wanted, 1, 1, failed.end);
            }
        }
    }

    /// Whether a success is of a request that has failed.
    pub fn wants_request(&mut self, success: &Attempt, is_first: bool) -> bool {
        success.request.as_ref().is_some_and(|request| {
            self.take(Wanted::Request(&success.target, request.key()), success.pid, is_first)
                | self.take(Wanted::Head(&success.target, request.head), success.pid, is_first)
                | (matches!(request.body, Body::Read { length: 0, hash: 0 })
                    && self.take(Wanted::Emptied(&success.target, request.head), success.pid, false))
        })
    }

    pub fn wants(&mut self, success: &Attempt, is_first: bool) -> bool {
        let (pid, target) = (success.pid, &success.target);
        let failed_at = |wanted| self.wanted.get(&self.hasher.hash_one((Some(pid), wanted))).map(|&(_, at)| at);
        let elsewhere =
            |wanted| failed_at(wanted).filter(|&at| target.is_socket() && Some(at) > failed_at(Wanted::Mark(target)));
        let is_failover = elsewhere(Wanted::Failover).is_some_and(|at| success.start - at < LATEST_FAILOVER);
        let is_replica = is_first && elsewhere(Wanted::Replica(target.port())).is_some();
        self.wants_request(success, is_first)
            | (is_failover && self.spend(Some(pid), Wanted::Failover))
            | (is_replica && self.spend(Some(pid), Wanted::Replica(target.port())))
            | self.take(Wanted::Backlog(target), pid, is_first)
            | (is_first && self.take(Wanted::Connection(target), pid, true))
    }

    fn take(&mut self, wanted: Wanted, pid: Pid, may_be_successor: bool) -> bool {
        let is_own = self.spend(Some(pid), wanted);
        // Once a process has recovered by itself, its successors have nothing left to retry.
        let is_inherited = (is_own || may_be_successor) && self.spend(None, wanted);
        is_own || is_inherited
    }

    fn spend(&mut self, pid: Option<Pid>, wanted: Wanted) -> bool {
        let key = self.hasher.hash_one((pid, wanted));
        let Some((successes, at)) = self.wanted.remove(&key) else { return false };
        if successes > 1 {
            self.wanted.insert(key, (successes - 1, at));
        }
        true
    }

    fn add(&mut self, pid: Option<Pid>, wanted: Wanted, successes: u32, most: u32, at: Time) {
        if self.wanted.len() >= MOST_ENTRIES {
            evict_oldest_quarter(&mut self.wanted, |&(_, at)| at);
        }
        let entry = self.wanted.entry(self.hasher.hash_one((pid, wanted))).or_default();
        *entry = ((entry.0 + successes).min(most), at);
    }
}
