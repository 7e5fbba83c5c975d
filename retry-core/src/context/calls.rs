//! The requests that each process is serving.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::fan_out::{FanOuts, Sample};
use super::polls::Polls;
use super::processes::Serial;
use super::test_names::TestNames;
use crate::model::{Attempt, Cache, CallEnd, CallId, Caller, Context, ContextKind, Incoming, Span, Target, Time};

const MOST_CALLS: usize = 65_536;
/// Of one process. An attempt of an event loop is compared with each.
const MOST_OPEN: usize = 2048;
/// Requests of one process whose times are kept.
const MOST_READS: usize = 8;
/// How long a call is kept once its caller has gone and nothing more is tried for it.
const KEPT_ENDED: Span = Span::seconds(15);
/// The same for one that is open, since its end may go unseen.
const KEPT_OPEN: Span = Span::seconds(600);
/// A process that has read no request for this long is taken to serve none.
const SERVES_FOR: Span = Span::seconds(600);
/// What each first attempt leaves of the weight of those before it.
const DECAY: f32 = 0.95;
/// Of one process: operations that it also makes for requests of other names, and how long each is remembered.
const MOST_OWN_OPERATIONS: usize = 32;
const OWN_FOR: Span = Span::seconds(60);

/// One incoming request.
pub(crate) struct Call {
    pub id: CallId,
    pub process: Serial,
    /// None if it is only a turn in a protocol that is not read.
    pub name: Option<Arc<str>>,
    pub trace: u64,
    pub began: Time,
    /// When its caller stopped waiting, and how.
    pub ended: Option<(Time, CallEnd)>,
    pub is_answered: bool,
    active_at: Time,
    sample: Sample,
}

/// A process that reads requests.
#[derive(Default)]
struct Server {
    /// The named requests that it has not answered, oldest first.
    open: Vec<CallId>,
    /// When it read its latest requests, oldest first.
    reads: VecDeque<Time>,
    followed_since: Time,
    failed_at: Time,
    /// What it has asked of a peer while it served no request of that name, and when.
    own_operations: Cache<Arc<str>, Time, MOST_OWN_OPERATIONS>,
    polls: Polls,
    /// Recent attempts that can only have been first ones, and those of them that a timer led to.
    first_attempts: f32,
    delayed: f32,
}

#[derive(Default)]
pub(crate) struct Calls {
    calls: HashMap<CallId, Call>,
    servers: HashMap<Serial, Server>,
    pub fan_outs: FanOuts,
    pub tests: TestNames,
    /// Requests that found no room.
    pub evicted: u64,
}

impl Call {
    pub fn context(&self) -> Option<Context> {
        Some(Context { kind: ContextKind::Request, name: self.name.clone()? })
    }

    /// Whether its caller had stopped waiting by then, and how.
    pub fn ended_by(&self, time: Time) -> Option<CallEnd> {
        self.ended.filter(|&(at, how)| at <= time && how != CallEnd::Unseen).map(|(_, how)| how)
    }
}

impl Calls {
    pub fn get(&self, id: CallId) -> Option<&Call> {
        self.calls.get(&id)
    }

    pub fn read(&mut self, process: Serial, request: &Incoming) {
        let server = self.servers.entry(process).or_default();
        if request.followed_since > std::mem::replace(&mut server.followed_since, request.followed_since) {
            server.open.clear();
        }
        if server.reads.len() == MOST_READS {
            server.reads.pop_front();
        }
        server.reads.push_back(request.at);
        if self.calls.len() >= MOST_CALLS {
            return self.evicted += 1;
        }
        if request.name.is_some() {
            if server.open.len() == MOST_OPEN {
                server.open.remove(0);
                self.evicted += 1;
            }
            server.open.push(request.call);
        }
        let call = Call {
            id: request.call,
            process,
            name: request.name.clone(),
            trace: request.trace,
            began: request.at,
            ended: None,
            is_answered: false,
            active_at: request.at,
            sample: Sample::default(),
        };
        self.calls.insert(call.id, call);
    }

    /// `service` names the service of a process.
    pub fn end(&mut self, id: CallId, at: Time, how: CallEnd, service: impl Fn(Serial) -> Option<Arc<str>>) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        // The kernel soon gives the socket of a caller that has hung up to another. The work goes on all the same.
        if how == CallEnd::Unseen && call.ended.is_some() {
            return;
        }
        call.ended.get_or_insert((at, how));
        (call.active_at, call.is_answered) = (at, call.is_answered || how != CallEnd::HungUp);
        let Some(server) = self.servers.get_mut(&call.process).filter(|_| call.is_answered) else { return };
        server.open.retain(|&open| open != id);
        let sample = std::mem::take(&mut call.sample);
        if let Some((service, route)) = service(call.process).zip(call.name.as_ref())
            && server.failed_at < call.began
        {
            self.fan_outs.learn(&service, route, sample, at);
        }
    }

    /// For an answered call that no failure needs.
    pub fn forget(&mut self, id: CallId) {
        self.calls.remove(&id);
    }

    /// Counts a sampled attempt against its call. Where that is not known, the open ones share it.
    pub fn sampled(&mut self, process: Serial, target: &Target, call: Option<CallId>, at: Time) {
        let Some(server) = self.servers.get_mut(&process) else { return };
        let own = call.filter(|id| self.calls.get(id).is_some_and(|call| !call.is_answered));
        let sharing = if own.is_some() { own.as_slice() } else { &server.open };
        if sharing.is_empty() {
            server.polls.began(target, at);
        }
        for id in sharing {
            self.calls.entry(*id).and_modify(|call| call.sample.add(target, sharing.len()));
        }
    }

    pub fn failed(&mut self, process: Serial, attempt: &Attempt) {
        if let Some(server) = self.servers.get_mut(&process) {
            server.failed_at = attempt.end;
            server.polls.failed(&attempt.target, attempt.start);
        }
    }

    /// How often a server was seen to ask there for no request while all was well.
    pub fn polls_every(&self, process: Serial, target: &Target) -> Option<Span> {
        self.servers.get(&process)?.polls.interval(target)
    }

    /// Keeps a call for which attempts are still being made.
    pub fn touch(&mut self, id: CallId, at: Time) {
        self.calls.entry(id).and_modify(|call| call.active_at = call.active_at.max(at));
    }

    /// The call that an attempt is for, if its task works on one at a time or a hook has followed it.
    pub fn of_task(&self, caller: &Caller) -> Option<&Call> {
        self.get(caller.call.filter(|_| !caller.is_event_loop || caller.is_call_known)?)
    }

    /// The named requests that a process had read by then and has not answered, oldest first.
    pub fn open(&self, process: Serial, by: Time) -> impl Iterator<Item = &Call> {
        let ids = self.servers.get(&process).into_iter().flat_map(|server| &server.open);
        ids.filter_map(|id| self.calls.get(id)).filter(move |call| call.began <= by)
    }

    /// Whether healthy requests like this one have been seen to ask only other peers.
    pub fn avoids(&self, call: &Call, service: &Arc<str>, target: &Target) -> bool {
        call.name.as_ref().is_some_and(|route| self.fan_outs.avoids(service, route, target))
    }

    pub fn serves(&self, process: Serial) -> bool {
        self.servers.contains_key(&process)
    }

    /// Whether a process may have read a request between two attempts, seen or not. One that it read later caused neither,
    /// and where a test has its server in the same process, that is the attempt itself.
    pub fn has_read_between(&self, process: Serial, [from, to]: [Time; 2], caller: &Caller) -> bool {
        let is_unseen = caller.followed_since.is_none_or(|since| since > from);
        self.servers.get(&process).is_some_and(|Server { reads, .. }| {
            let before = reads.iter().rfind(|&&at| at <= to);
            is_unseen || before.map_or(reads.len() == MOST_READS, |&at| at > from)
        })
    }

    /// Takes an attempt that repeats none, and learns whether the server only passes such requests on.
    pub fn began(&mut self, process: Serial, attempt: &Attempt, caller: &Caller) {
        let Some(request) = attempt.request.as_ref().filter(|_| caller.followed_since.is_some()) else { return };
        // It takes a look at each open request, so it is not done again until the last sighting is half forgotten.
        if self.of_task(caller).is_some()
            || !self.is_passed_on(process, &request.operation, attempt.start + OWN_FOR / 2)
        {
            return;
        }
        let names = || self.open(process, attempt.start).filter_map(|call| call.name.as_ref());
        if names().next().is_some()
            && names().all(|name| *name != request.operation)
            && let Some(server) = self.servers.get_mut(&process)
        {
            server.own_operations.insert(request.operation.clone(), attempt.start);
        }
    }

    /// Whether an attempt is made only for requests that have its own name, as a proxy's is.
    pub fn is_passed_on(&self, process: Serial, operation: &str, at: Time) -> bool {
        let seen = self.servers.get(&process).and_then(|server| server.own_operations.get(operation));
        seen.is_none_or(|&seen| at - seen > OWN_FOR)
    }

    pub fn note_first_attempt(&mut self, process: Serial, is_delayed: bool) {
        if let Some(server) = self.servers.get_mut(&process) {
            server.first_attempts = server.first_attempts * DECAY + 1.0;
            server.delayed = server.delayed * DECAY + f32::from(is_delayed);
        }
    }

    /// Whether a timer in this process often leads to first attempts too, and so says nothing of a retry. A health check
    /// now and then does not count.
    pub fn delays_first_attempts(&self, process: Serial) -> bool {
        self.servers.get(&process).is_some_and(|server| server.delayed * 3.0 > server.first_attempts)
    }

    /// No server is followed for a while, so the requests that are open will be answered unseen.
    pub fn interrupt(&mut self) {
        for server in self.servers.values_mut() {
            server.open.clear();
            server.polls.interrupt();
        }
    }

    pub fn exited(&mut self, process: Serial) {
        self.servers.remove(&process);
    }

    /// Forgets the calls that have been quiet for too long, and gives their ids.
    pub fn sweep(&mut self, now: Time) -> Vec<CallId> {
        let is_stale = |call: &Call| now - call.active_at > if call.ended.is_some() { KEPT_ENDED } else { KEPT_OPEN };
        let mut stale: Vec<_> = self.calls.extract_if(|_, call| is_stale(call)).map(|(id, _)| id).collect();
        self.servers.retain(|_, server| {
            server.open.retain(|id| self.calls.contains_key(id));
            server.reads.back().is_some_and(|&at| now - at <= SERVES_FOR)
        });
        stale.sort_unstable();
        stale
    }
}
