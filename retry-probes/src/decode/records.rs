//! Turns the kernel's records into observations. Every code is checked, and request bytes go no further.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use retry_core::inject::{Program, Reach};
use retry_core::model::Caller;
use retry_core::protocols::{Fingerprinter, http1};
use retry_core::{
    Address, Attempt, Body, Descriptors, Exit, Failure, Launch, Observation, Pauses, Pid, Process, Request, Scope,
    Served, SiteId, Span, Target, Tid, Time,
};
use retry_ebpf::wire::{self, AttemptEvent, Peer, ProcessEvent, UNIX_PORT, flag, kind, object, outcome};
use zerocopy::{FromBytes, IntoBytes};

use super::names::{path, text};
use super::unix_names::UnixNames;
use crate::host::Namespaces;
use crate::system_calls;

pub enum Decoded<'a> {
    /// With its event, which says how it relates to the failures that were only counted, and its two ranges.
    Attempt(Attempt, AttemptEvent, [&'a [u8]; 2]),
    UnixName(Peer, Target),
    Other(Observation),
}

pub struct Decoder {
    pub home: Namespaces,
    pub fingerprinter: Fingerprinter,
    /// The names of the watched functions, by their numbers.
    pub functions: Vec<Arc<str>>,
    pub unix_names: UnixNames,
}

impl Decoder {
    /// None for a record that makes no sense. It adds to `caller` what an HTTP request says.
    pub fn decode<'a>(&self, record: &'a [u8], caller: &mut Caller) -> Option<Decoded<'a>> {
        if !matches!(*record.first()?, kind::ATTEMPT | kind::LAUNCH | kind::REACH | kind::UNIX_NAME) {
            return process(&ProcessEvent::read_from_prefix(record).ok()?.0).map(Decoded::Other);
        }
        let (event, ranges) = AttemptEvent::read_from_prefix(record).ok()?;
        let (first, second) = ranges.split_at(ranges.len() / 2);
        let (first, second) = (first.get(..event.first_len.into())?, second.get(..event.second_len.into())?);
        let (pid, target) = (Pid(event.pid), self.target(&event, first, second)?);
        let (start, end) = (Time(event.start), Time(event.end));
        if event.kind == kind::UNIX_NAME {
            return Some(Decoded::UnixName(event.peer, target));
        }
        if event.kind == kind::REACH {
            let name = text(second.split(|&byte| byte == 0).next()?).into();
            return Some(Decoded::Other(Observation::Reached(Reach {
                at: end,
                program: Program { name, exact: second.try_into().ok()? },
                target,
                connection: event.detail,
                turn: event.held,
                operation: http1::request(first, None, &self.fingerprinter).map(|request| request.operation),
                site: SiteId(event.site),
            })));
        }
        if event.kind == kind::LAUNCH {
            let body = match event.flags & flag::BODY_HASHED {
                0 => Body::Unseen { length: 0 },
                _ => Body::Read { length: 0, hash: 0 },
            };
            let request =
                Request { operation: "run".into(), head: self.fingerprinter.hash([event.detail.as_bytes()]), body };
            let launch = Launch { at: end, pid, program: target, request, pauses: pauses(&event.pauses) };
            return Some(Decoded::Other(Observation::Launched(launch)));
        }
        if event.outcome == outcome::UNKNOWN {
            let served = Served { pid, target, count: u64::from(event.held) + 1, first: start, last: end, lines: 0 };
            return Some(Decoded::Other(Observation::Served(served)));
        }
        let failure = failure(event.outcome, event.code, event.descriptor)?;
        if event.object == object::PEER {
            http1::describe(first, failure, &self.fingerprinter, caller);
        }
        let attempt = Attempt {
            pid,
            tid: Tid(event.tid),
            target,
            request: self.request(&event, first),
            start,
            end,
            failure,
            retry_after: None,
            pauses: pauses(&event.pauses),
            count: 1,
            busy: None,
            overlaps: event.flags & flag::OVERLAPS != 0,
            descriptors: descriptors(event.descriptors),
            site: SiteId(event.site),
        };
        Some(Decoded::Attempt(attempt, event, [first, second]))
    }

    pub fn peer(&self, peer: &Peer) -> Target {
        if peer.port == UNIX_PORT {
            return self.unix_names.target(peer);
        }
        let octets: [u8; 16] = zerocopy::transmute!(peer.address);
        let ip = Ipv6Addr::from(octets).to_canonical();
        let target = Target { address: Address::Peer(SocketAddr::new(ip, peer.port as u16)), scope: None };
        Target { scope: self.net_scope(peer).filter(|_| target.is_on_this_host()), ..target }
    }

    fn net_scope(&self, peer: &Peer) -> Option<Scope> {
        (peer.net_namespace != self.home.net).then_some(Scope::Net(peer.net_namespace))
    }

    fn target(&self, event: &AttemptEvent, name: &[u8], chain: &[u8]) -> Option<Target> {
        let mount_scope = (event.mount_namespace != self.home.mount).then_some(Scope::Mount(event.mount_namespace));
        let path = || path(name, chain, event.flags & flag::PATH_CUT != 0).into();
        let (address, scope) = match (event.object, name) {
            (object::PEER, _) => return Some(self.peer(&event.peer)),
            (object::LISTENER, _) => {
                let Target { address, scope } = self.peer(&event.peer);
                (Address::File(address.to_string().into()), scope)
            }
            (object::UNIX, [0, name @ ..]) => {
                let name = text(name);
                (Address::Unix(format!("@{}", name.trim_end_matches('\0')).into()), self.net_scope(&event.peer))
            }
            (object::UNIX, _) => (Address::Unix(path()), mount_scope),
            (object::FILE, _) => (Address::File(path()), mount_scope),
            (object::PROGRAM, _) => (Address::Program(path()), mount_scope),
            (object::DESCRIPTOR, _) => (Address::Descriptor(event.descriptor), None),
            (object::FUNCTION, _) => (Address::Function(self.functions.get(usize::from(event.syscall))?.clone()), None),
            (object::CALL, _) => (Address::Call(system_calls::name(event.syscall).into()), None),
            _ => return None,
        };
        // The only attempt that names a Unix socket is a `bind`, which is no exchange with a peer.
        let is_bound = event.kind == kind::ATTEMPT && event.object == object::UNIX;
        Some(Target { address: if is_bound { Address::File(address.to_string().into()) } else { address }, scope })
    }

    fn request(&self, event: &AttemptEvent, bytes: &[u8]) -> Option<Request> {
        if event.object == object::PEER {
            let body_hash = (event.flags & flag::BODY_HASHED != 0).then_some(event.detail);
            if !bytes.is_empty() {
                return http1::request(bytes, body_hash, &self.fingerprinter.at(Time(event.start)));
            }
            let head = self.fingerprinter.hash([body_hash?.as_bytes()]);
            return Some(Request { operation: "connect".into(), head, body: Body::Read { length: 0, hash: 0 } });
        }
        Some(Request {
            operation: if event.object == object::FUNCTION {
                "call".into()
            } else {
                system_calls::name(event.syscall).into()
            },
            head: self.fingerprinter.hash([event.syscall.as_bytes(), event.detail.as_bytes()]),
            body: Body::Read { length: 0, hash: 0 },
        })
    }
}

/// None for an outcome that makes no sense.
pub fn failure(outcome: u8, code: u16, returned: i32) -> Option<Option<Failure>> {
    Some(Some(match outcome {
        outcome::SUCCESS | outcome::UNKNOWN => return Some(None),
        outcome::ERRNO => Failure::Errno(code),
        outcome::CLOSED => Failure::Closed,
        outcome::TIMEOUT => Failure::Timeout,
        outcome::END_OF_FILE => Failure::EndOfFile,
        outcome::STATUS => Failure::Http(code),
        outcome::ALERT => Failure::Tls(code as u8),
        outcome::RETURNED => Failure::Returned(returned),
        outcome::RETURNED_ERROR => Failure::ReturnedError,
        outcome::DROPPED => Failure::Dropped,
        _ => return None,
    }))
}

pub fn descriptors(wire::Descriptors { open, limit }: wire::Descriptors) -> Descriptors {
    Descriptors { open, limit }
}

pub fn pauses(pauses: &wire::Pauses) -> Pauses {
    Pauses { slept: Span(pauses.slept), rested: Span(pauses.rested), timer_at: Time(pauses.timer_at) }
}

fn process(event: &ProcessEvent) -> Option<Observation> {
    let (at, pid) = (Time(event.at), Pid(event.pid));
    let name = |bytes: &[u8]| Arc::from(text(bytes.split(|&byte| byte == 0).next().unwrap_or_default()));
    let (parent, shown_pid) = (Pid(event.parent), event.shown_pid);
    let process = || Process { at, pid, parent, shown_pid, name: name(&event.name), cgroup: name(&event.cgroup) };
    Some(match event.kind {
        kind::PROCESS_FORKED => Observation::Forked(process()),
        kind::PROCESS_EXECUTED | kind::PROCESS_FOUND => Observation::Executed(process()),
        kind::PROCESS_EXITED => match (event.status & 0x7f) as u8 {
            0 => Observation::Exited { at, pid, exit: Exit::Code((event.status >> 8) as u8) },
            signal => Observation::Exited { at, pid, exit: Exit::Signal(signal) },
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoder() -> Decoder {
        Decoder {
            home: Namespaces { pid: 1, net: 2, mount: 3 },
            fingerprinter: Fingerprinter::new([0; 16]),
            functions: Vec::new(),
            unix_names: UnixNames::default(),
        }
    }

    #[test]
    fn only_an_address_that_means_something_else_elsewhere_has_a_scope() {
        let shown = |ip: &str, net_namespace| {
            let address = zerocopy::transmute!(ip.parse::<Ipv6Addr>().unwrap().octets());
            let target = decoder().peer(&Peer { address, net_namespace, port: 80 });
            (target.address.to_string(), target.scope)
        };
        assert_eq!(shown("::ffff:127.0.0.1", 2), ("127.0.0.1:80".into(), None));
        assert_eq!(shown("::ffff:127.0.0.1", 9), ("127.0.0.1:80".into(), Some(Scope::Net(9))));
        assert_eq!(shown("::1", 9), ("[::1]:80".into(), Some(Scope::Net(9))));
        assert_eq!(shown("::ffff:10.0.0.1", 9), ("10.0.0.1:80".into(), None));
    }

    #[test]
    fn a_record_that_makes_no_sense_is_refused() {
        let good =
            AttemptEvent { kind: kind::ATTEMPT, object: object::PEER, outcome: outcome::CLOSED, ..AttemptEvent::ZERO };
        assert!(decoder().decode(good.as_bytes(), &mut Caller::default()).is_some());
        assert!(decoder().decode(&good.as_bytes()[..20], &mut Caller::default()).is_none());
        for bad in [
            AttemptEvent { kind: 99, ..good },
            AttemptEvent { object: 99, ..good },
            AttemptEvent { outcome: 99, ..good },
            AttemptEvent { first_len: 1, ..good },
        ] {
            assert!(decoder().decode(bad.as_bytes(), &mut Caller::default()).is_none(), "{bad:?}");
        }
    }
}
