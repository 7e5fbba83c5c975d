//! Every attempt of one run, counted by program and peer, and the first from each call site.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use crate::model::{Address, Cache, Frame, Observation, Program, Reach, SiteId, Target};

const MOST_LANES: usize = 4096;
const MOST_OPERATIONS: usize = 256;
/// Of sites as the probes tell them apart, and of connections that may yet make a request.
const MOST_REMEMBERED: usize = 65_536;

/// A peer, in terms that hold from one run to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// A server that has the same address and port in every run.
    Fixed(SocketAddr),
    /// A server that the command starts on a port of the kernel's choice: the program's `nth` such port, from zero.
    Passing {
        /// The address that it listens on.
        address: IpAddr,
        /// Its place among the kernel-chosen ports that the program reaches at that address.
        nth: u32,
    },
}

/// Where faults begin: at one attempt of one program on one peer.
#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    /// The client whose attempts are made to fail.
    pub program: Program,
    /// The server that it is trying to reach.
    pub peer: Peer,
    /// The code that makes the attempt. None where it is not known.
    pub call_site: Option<Arc<Frame>>,
    /// Its connection among the program's to that peer, from zero.
    pub connection: u32,
    /// Its request on that connection, from zero. The connect belongs to the first.
    pub turn: u32,
    /// What it asks, such as `GET /orders`. None unless it is plain HTTP.
    pub operation: Option<Arc<str>>,
    /// The program sends the peer something, and does not only connect.
    pub has_requests: bool,
    /// Some of the program's connects to that peer failed by themselves.
    pub is_unsteady: bool,
    /// Other calls go on while this one waits. Only a run can show that.
    pub is_concurrent: bool,
    /// Each different request is a point of its own.
    pub is_by_request: bool,
    /// How many other operations the program asks of the peer. Zero with `is_by_request`.
    pub other_requests: u64,
    /// In the untouched run: the program's attempts on the peer, those with this operation, and those from this one on.
    pub(super) attempts: u64,
    pub(super) alike: u64,
    pub(super) remaining: u64,
    /// And its attempts on other peers.
    pub(super) elsewhere: u64,
}

/// What the command used, and cannot be made to fail.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unreached {
    /// Its address, or `dns:` and a name.
    pub target: String,
    /// Why it is left alone, in words for the user.
    pub reason: &'static str,
}

#[derive(Default)]
pub(super) struct Lane {
    pub attempts: u64,
    connections: u32,
    has_requests: bool,
    operations: HashMap<Arc<str>, u64>,
    firsts: Vec<First>,
}

struct First {
    site: SiteId,
    connection: u32,
    turn: u32,
    operation: Option<Arc<str>>,
    attempts_before: u64,
}

/// What one run reached. That of an untouched run gives the points, and is what other runs are set against.
#[derive(Default)]
pub struct Census {
    lanes: BTreeMap<(Program, Target), Lane>,
    /// In the order in which each was first reached.
    order: Vec<(Program, Target)>,
    /// Each connection's number within its lane.
    connections: Cache<u64, u32, MOST_REMEMBERED>,
    seen: HashSet<(Target, SiteId, Option<Arc<str>>)>,
    call_sites: HashMap<SiteId, Arc<Frame>>,
    failed_connects: HashMap<Target, u64>,
    names: BTreeSet<Arc<str>>,
    /// Some points may be missing.
    pub is_cut: bool,
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Fixed(peer) => peer.fmt(out),
            Self::Passing { address: IpAddr::V4(address), .. } => write!(out, "{address}:*"),
            Self::Passing { address, .. } => write!(out, "[{address}]:*"),
        }
    }
}

impl Peer {
    /// Its IP address, which holds even where its port changes.
    pub fn address(&self) -> IpAddr {
        match *self {
            Self::Fixed(peer) => peer.ip(),
            Self::Passing { address, .. } => address,
        }
    }
}

impl Point {
    /// Equal for points that are one, in whichever command. Passing ports all look alike, so their requests tell them apart.
    pub fn identity(&self) -> (Arc<str>, String, Option<String>, Option<Arc<str>>) {
        let operation =
            self.operation.clone().filter(|_| self.is_by_request || matches!(self.peer, Peer::Passing { .. }));
        // In a stripped program, two addresses are as likely two steps of one call.
        let site = self.call_site.as_ref().filter(|site| site.function.is_some() || site.file.is_some());
        (self.program.name.clone(), self.peer.to_string(), site.map(ToString::to_string), operation)
    }

    /// Whether its call site is in a script, whose tests are apt to share it.
    pub fn is_interpreted(&self) -> bool {
        self.call_site.as_deref().is_some_and(|site| site.file.is_some() && site.offset.is_none())
    }

    /// Where an interpreter's frames cannot be read, its only call site is its script.
    pub fn is_whole_script(&self) -> bool {
        self.call_site.as_deref().is_some_and(Frame::is_script)
    }

    /// Whether failures may be spread over several calls.
    pub fn has_later_calls(&self) -> bool {
        self.remaining > 1
    }
}

impl Lane {
    /// Attempts that ask for this, or all of them where it cannot be read.
    pub fn alike(&self, operation: &Option<Arc<str>>) -> u64 {
        operation.as_ref().map_or(self.attempts, |operation| self.operations.get(operation).copied().unwrap_or(0))
    }
}

impl Census {
    /// Takes the run's next observation, and passes over the kinds that it has no use for.
    pub fn handle(&mut self, observation: &Observation) {
        match observation {
            Observation::Reached(reach) => self.reached(reach),
            Observation::Located { site, trace, .. } if self.call_sites.len() < MOST_REMEMBERED => {
                self.call_sites.extend(trace.call_site.clone().map(|call_site| (*site, call_site)));
            }
            Observation::Resolved { name, .. } if self.names.len() < MOST_OPERATIONS => {
                _ = self.names.insert(name.clone())
            }
            Observation::Attempt(attempt)
                if attempt.failure.is_some()
                    && attempt.request.is_none()
                    && self.failed_connects.len() < MOST_LANES =>
            {
                *self.failed_connects.entry(attempt.target.clone()).or_default() += attempt.count;
            }
            _ => {}
        }
    }

    fn reached(&mut self, Reach { program, target, connection, turn, operation, site, .. }: &Reach) {
        let key = (program.clone(), target.clone());
        if !self.lanes.contains_key(&key) {
            if self.lanes.len() == MOST_LANES {
                return self.is_cut = true;
            }
            self.order.push(key.clone());
        }
        let lane = self.lanes.entry(key).or_default();
        if *turn == 0 {
            self.connections.insert(*connection, lane.connections);
            lane.connections += 1;
        }
        // A connect and its first request are one attempt.
        lane.attempts += u64::from(*turn != 1);
        lane.has_requests |= *turn > 0;
        if let Some(operation) =
            operation.as_ref().filter(|it| lane.operations.len() < MOST_OPERATIONS || lane.operations.contains_key(*it))
        {
            *lane.operations.entry(operation.clone()).or_default() += 1;
        }
        let Some(&connection) = self.connections.get(connection) else { return };
        let turn = turn.saturating_sub(1);
        if let Some(first) =
            lane.firsts.iter_mut().rev().take(MOST_OPERATIONS).find(|it| (it.connection, it.turn) == (connection, turn))
        {
            // The request's site says more than the connect's.
            first.operation.clone_from(operation);
            first.site = if site.is_known() { *site } else { first.site };
            self.seen.insert((target.clone(), *site, operation.clone()));
            return;
        }
        self.is_cut |= self.seen.len() >= MOST_REMEMBERED;
        if (!self.is_cut && self.seen.insert((target.clone(), *site, operation.clone()))) || lane.firsts.is_empty() {
            let attempts_before = lane.attempts.saturating_sub(1);
            lane.firsts.push(First { site: *site, connection, turn, operation: operation.clone(), attempts_before });
        }
    }

    pub(super) fn lane(&self, program: &Program, peer: SocketAddr) -> Option<&Lane> {
        self.lanes.get(&(program.clone(), Target { address: Address::Peer(peer), scope: None }))
    }

    /// A program's requests and connections to peers other than this. Turns in an unknown protocol vary too much.
    pub(super) fn elsewhere(&self, program: &Program, here: Option<&Lane>) -> u64 {
        let count = |lane: &Lane| if lane.operations.is_empty() { lane.connections.into() } else { lane.attempts };
        let all = self.lanes.iter().filter(|((other, _), _)| other == program).map(|(_, lane)| count(lane));
        all.sum::<u64>().saturating_sub(here.map_or(0, count))
    }

    /// `chosen_ports` are those that the kernel hands out, and `has_gone` says whether a peer went with the command.
    pub fn points(
        &self,
        chosen_ports: &RangeInclusive<u16>,
        has_gone: impl Fn(SocketAddr) -> bool,
        is_by_request: bool,
    ) -> (Vec<Point>, Vec<Unreached>) {
        let names = self
            .names
            .iter()
            .map(|name| Unreached { target: format!("dns:{name}"), reason: "only TCP is made to fail" });
        let (mut points, mut unreached, mut known) = (Vec::new(), names.collect::<Vec<_>>(), BTreeSet::new());
        let mut ports_seen = HashMap::<_, u32>::default();
        for key @ (program, target) in &self.order {
            let (Address::Peer(address), lane) = (&target.address, &self.lanes[key]) else { continue };
            let (mut peer, failed) = (Peer::Fixed(*address), self.failed_connects.get(target).copied().unwrap_or(0));
            if chosen_ports.contains(&address.port()) && target.scope.is_none() {
                let seen = ports_seen.entry((program, address.ip())).or_default();
                peer = if has_gone(*address) { Peer::Passing { address: address.ip(), nth: *seen } } else { peer };
                *seen += 1;
            }
            let reason = match target.scope {
                Some(_) => Some("it is in another network namespace"),
                None => (!lane.has_requests && failed >= lane.connections.into()).then_some("it fails by itself"),
            };
            if let Some(reason) = reason {
                unreached.push(Unreached { target: address.to_string(), reason });
                continue;
            }
            let has_site = |first: &First| self.call_sites.contains_key(&first.site);
            let is_any_known = lane.firsts.iter().any(has_site);
            let found = lane.firsts.iter().filter(|first| has_site(first) || !is_any_known).map(|first| Point {
                program: program.clone(),
                peer,
                call_site: self.call_sites.get(&first.site).cloned(),
                connection: first.connection,
                turn: first.turn,
                operation: first.operation.clone(),
                has_requests: lane.has_requests,
                is_unsteady: failed > 0,
                is_concurrent: false,
                is_by_request,
                other_requests: if is_by_request { 0 } else { lane.operations.len().saturating_sub(1) as u64 },
                attempts: lane.attempts,
                alike: lane.alike(&first.operation),
                elsewhere: self.elsewhere(program, Some(lane)),
                remaining: lane.attempts.saturating_sub(first.attempts_before),
            });
            points.extend(found.filter(|point| known.insert(point.identity())));
        }
        (points, unreached)
    }
}
