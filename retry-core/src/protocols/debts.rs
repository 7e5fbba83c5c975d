//! Which successes the engine needs to hear of one by one. As in the probes, each failure pays for a few.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use crate::lookalike::LATEST_FAILOVER;
use crate::time::oldest_quarter;
use crate::{Attempt, Body, Failure, Pid, Target, Time};

const MOST_DEBTS: usize = 32_768;
const MOST_SUCCESSES: u32 = 1024;
/// Requests whose bodies were not seen look alike, so the retry may be any of the next few.
const SUCCESSES_PER_BODY: u32 = 8;
/// How fast the next requests are served shows the capacity behind a backlog.
const SUCCESSES_PER_TIMEOUT: u32 = 3;

#[derive(Clone, Copy, Hash)]
enum Owed<'a> {
    Request(&'a Target, u64),
    Head(&'a Target, u64),
    /// The first attempt of a new connection.
    Connection(&'a Target),
    Backlog(&'a Target),
    /// A peer on the same port, which may be another of a name's addresses.
    Replica(Option<u16>),
    Failover,
    /// Never repaid: it only says when the target last failed.
    Mark(&'a Target),
}

#[derive(Default)]
pub(super) struct Debts {
    /// Successes, and when the last was added. The key is a hash of the debt and of whose it is.
    owed: HashMap<u64, (u32, Time)>,
    hasher: RandomState,
}

impl Debts {
    pub fn incur(&mut self, failed: &Attempt) {
        let target = &failed.target;
        let own = match &failed.request {
            None => (Owed::Connection(target), 1),
            Some(request) if matches!(request.body, Body::Unseen { .. }) => {
                (Owed::Head(target, request.head), SUCCESSES_PER_BODY)
            }
            Some(request) => (Owed::Request(target, request.key()), 1),
        };
        let backlog =
            (failed.failure == Some(Failure::Timeout)).then_some((Owed::Backlog(target), SUCCESSES_PER_TIMEOUT));
        for (owed, successes) in [own].into_iter().chain(backlog) {
            // The next attempt of a shell loop is some new process's.
            [Some(failed.pid), None]
                .into_iter()
                .for_each(|pid| self.add(pid, owed, successes, MOST_SUCCESSES, failed.end));
        }
        if target.port().is_some() {
            for owed in [Owed::Replica(target.port()), Owed::Failover, Owed::Mark(target)] {
                self.add(Some(failed.pid), owed, 1, 1, failed.end);
            }
        }
    }

    /// Whether a success is of a request that has failed.
    pub fn repays_request(&mut self, success: &Attempt, is_first: bool) -> bool {
        success.request.as_ref().is_some_and(|request| {
            self.repay(Owed::Request(&success.target, request.key()), success.pid, is_first)
                | self.repay(Owed::Head(&success.target, request.head), success.pid, is_first)
        })
    }

    pub fn repays(&mut self, success: &Attempt, is_first: bool) -> bool {
        let (pid, target) = (success.pid, &success.target);
        let failed_at = |owed| self.owed.get(&self.hasher.hash_one((Some(pid), owed))).map(|&(_, at)| at);
        let elsewhere =
            |owed| failed_at(owed).filter(|&at| target.port().is_some() && Some(at) > failed_at(Owed::Mark(target)));
        let is_failover = elsewhere(Owed::Failover).is_some_and(|at| success.start - at < LATEST_FAILOVER);
        let is_replica = is_first && elsewhere(Owed::Replica(target.port())).is_some();
        self.repays_request(success, is_first)
            | (is_failover && self.spend(Some(pid), Owed::Failover))
            | (is_replica && self.spend(Some(pid), Owed::Replica(target.port())))
            | self.repay(Owed::Backlog(target), pid, is_first)
            | (is_first && self.repay(Owed::Connection(target), pid, true))
    }

    fn repay(&mut self, owed: Owed, pid: Pid, may_be_successor: bool) -> bool {
        let is_own = self.spend(Some(pid), owed);
        // A process that pays its own debt also clears what it left for successors.
        let is_inherited = (is_own || may_be_successor) && self.spend(None, owed);
        is_own || is_inherited
    }

    fn spend(&mut self, pid: Option<Pid>, owed: Owed) -> bool {
        let key = self.hasher.hash_one((pid, owed));
        let Some((successes, at)) = self.owed.remove(&key) else { return false };
        if successes > 1 {
            self.owed.insert(key, (successes - 1, at));
        }
        true
    }

    fn add(&mut self, pid: Option<Pid>, owed: Owed, successes: u32, most: u32, at: Time) {
        if self.owed.len() >= MOST_DEBTS {
            let cutoff = oldest_quarter(self.owed.values().map(|&(_, at)| at));
            self.owed.retain(|_, &mut (_, at)| at > cutoff);
        }
        let debt = self.owed.entry(self.hasher.hash_one((pid, owed))).or_default();
        *debt = ((debt.0 + successes).min(most), at);
    }
}
