//! Where faults can begin: at one request of one test, from one place in the code, to one peer.

use std::sync::Arc;

use retry_core::{Frame, Span};

use super::fault::Fault;
use super::ledger::{Entry, Lane};
use super::observed::{Observed, Site, Sites};
use super::request::{Peer, Protocol, Request};
use super::windows::{RelayMode, Test, Window};

/// Of one test on one peer.
const MOST_POINTS: usize = 256;

#[derive(Clone, Debug)]
pub struct Point {
    /// A place among the commands.
    pub case: usize,
    pub test: Option<Test>,
    pub relay_mode: RelayMode,
    pub program: Arc<str>,
    pub peer: Peer,
    pub hostname: Option<Arc<str>>,
    pub site: Option<Site>,
    /// So many requests to the peer come before it.
    pub place: u64,
    /// It opens its connection.
    pub is_first: bool,
    /// Each different request is a point of its own.
    pub is_by_request: bool,
    pub baseline: Baseline,
}

/// What its test did when no fault was injected.
#[derive(Clone, Debug, Default)]
pub struct Baseline {
    pub took: Span,
    /// All that it asked of the peer, as far as that was listed.
    pub requests: Arc<[Request]>,
    /// How many it made from the point on.
    pub remaining: u64,
    /// Connects to other peers.
    pub elsewhere: u64,
    /// Other requests went on while one waited.
    pub is_concurrent: bool,
    /// Some attempts on the peer failed by themselves.
    pub has_failures: bool,
}

/// Equal for points that run the same code against the same peer, in whichever test or command.
pub type Identity = (Arc<str>, String, Vec<String>, Option<Arc<str>>);

/// The program's own frames, innermost first. In a test they stop short of the test's function, unless it is the only one.
pub fn code_of(stack: &[Frame], is_in_test: bool) -> Vec<&Frame> {
    let mut own: Vec<_> = stack.iter().filter(|it| it.own && (it.function.is_some() || it.file.is_some())).collect();
    own.dedup_by_key(|frame| (&frame.file, frame.line));
    if is_in_test && own.len() > 1 && own.last().copied().is_some_and(is_in_test_file) {
        own.pop();
    }
    own
}

pub fn is_own_line(frame: &Frame) -> bool {
    frame.own && frame.line.is_some()
}

pub fn is_in_test_file(frame: &Frame) -> bool {
    let path = frame.file.as_deref().unwrap_or_default().to_lowercase();
    path.rsplit('/').take(2).any(|part| part.contains("test") || part.contains("spec"))
}

impl Point {
    pub fn request(&self) -> &Request {
        &self.baseline.requests[self.place as usize]
    }

    /// The requests of the untouched run, from this one on.
    pub fn onward(&self) -> &[Request] {
        &self.baseline.requests[self.place as usize..]
    }

    pub fn call_site(&self) -> Option<&Arc<Frame>> {
        self.site.as_ref()?.0.call_site.as_ref()
    }

    pub fn code(&self) -> Vec<&Frame> {
        let own = self.site.as_ref().map(|(trace, _)| code_of(&trace.stack, self.test.is_some())).unwrap_or_default();
        // In a stripped program, two addresses are as likely two steps of one call.
        let named = self.call_site().map(|site| &**site).filter(|site| site.function.is_some() || site.file.is_some());
        if own.is_empty() { named.into_iter().collect() } else { own }
    }

    /// Whether a call from other code would have been another point.
    pub fn has_lines(&self) -> bool {
        self.code().into_iter().any(is_own_line)
    }

    /// The test itself makes the request, through none of the program's code.
    pub fn is_tests_own(&self) -> bool {
        self.test.is_some() && matches!(self.code()[..], [only] if is_in_test_file(only))
    }

    pub fn identity(&self) -> Identity {
        let is_by_request = self.is_by_request || (!self.has_lines() && matches!(self.peer, Peer::Passing { .. }));
        let code = self.code().into_iter().map(ToString::to_string).collect();
        (self.program.clone(), self.peer.to_string(), code, self.request().operation.clone().filter(|_| is_by_request))
    }

    /// Whether failures may be spread over several calls.
    pub fn has_later_calls(&self) -> bool {
        self.baseline.remaining > 1
    }

    /// How many other operations its test asks of the peer.
    pub fn other_operations(&self) -> u64 {
        let all = self.baseline.requests.iter().filter_map(|request| request.operation.as_ref());
        all.collect::<foldhash::HashSet<_>>().len().saturating_sub(1) as u64
    }

    pub fn fits(&self, fault: Fault) -> bool {
        let request = self.request();
        match fault {
            Fault::Refused => self.is_first && self.peer.is_tcp(),
            Fault::ServerFailure => self.hostname.is_some() && self.place == 0,
            Fault::LostReply => request.is_write,
            // Nobody gives such a request a time-out, and it would cost the whole wait.
            Fault::Silence if self.is_tests_own() => false,
            _ => request.can_meet(fault),
        }
    }
}

/// Those of a window in which no fault was injected.
pub fn find(case: (usize, &str), window: &Window, seen: (&Observed, &Sites), is_by_request: bool) -> Vec<Point> {
    let lanes = window.ledger.lanes.iter();
    lanes.flat_map(|lane| of_lane(case, window, lane, seen, is_by_request)).collect()
}

fn of_lane(
    (case, program): (usize, &str),
    window: &Window,
    lane: &Lane,
    (observed, sites): (&Observed, &Sites),
    is_by_request: bool,
) -> Vec<Point> {
    let address = &lane.destination.address;
    let bare = [Entry { at: window.ended, request: Request::of(Protocol::None), is_first: true, has_failed: false }];
    let (entries, count) =
        if lane.requests == 0 { (&bare[..], lane.connections) } else { (&lane.entries[..], lane.requests) };
    let baseline = Baseline {
        took: window.ended - window.began,
        requests: entries.iter().map(|entry| entry.request.clone()).collect(),
        remaining: count,
        elsewhere: observed.connects_beside(window, address),
        is_concurrent: lane.is_concurrent,
        has_failures: observed.has_failure(window, address),
    };
    let hostname = lane.destination.socket().and_then(|peer| observed.hostname(window, peer));
    let mut reaches = observed.reaches(window).filter(|reach| reach.target.address == *address).peekable();
    let (mut points, mut known) = (Vec::<Point>::new(), foldhash::HashSet::default());
    for (place, entry) in (0..).zip(entries) {
        // The kernel has seen its connect and its bytes before the responder has.
        let before: Vec<_> = std::iter::from_fn(|| reaches.next_if(|reach| reach.at <= entry.at)).collect();
        let told = before.iter().filter_map(|reach| sites.get(reach.site));
        let site = told.max_by_key(|(trace, _)| trace.call_site.as_ref().map(|site| site.own));
        let point = Point {
            case,
            test: window.test.clone(),
            relay_mode: window.relay_mode,
            program: before.last().map_or_else(|| program.into(), |reach| reach.program.name.clone()),
            peer: lane.peer.clone(),
            hostname: hostname.clone(),
            site: site.cloned(),
            place,
            is_first: entry.is_first,
            is_by_request,
            baseline: Baseline { remaining: count - place, ..baseline.clone() },
        };
        // A request whose code is not known is taken to come from the same as another like it.
        let is_like = |earlier: &Point| earlier.request().operation == entry.request.operation;
        let is_repeat = !point.has_lines() && points.iter().any(|it| is_like(it) && (it.has_lines() || site.is_none()));
        if let Some(earlier) = points.iter_mut().find(|it| point.has_lines() && !it.has_lines() && is_like(it)) {
            earlier.site.clone_from(&point.site);
            known.insert(earlier.identity());
        } else if !is_repeat && points.len() < MOST_POINTS && known.insert(point.identity()) {
            points.push(point);
        }
    }
    points
}
