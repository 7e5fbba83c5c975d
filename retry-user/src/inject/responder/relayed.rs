//! One connection's dealings with the open window's ledger.

use std::hash::Hasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use retry_core::model::Caller;
use retry_core::protocols::{Fingerprinter, SHORTEST_TIMEOUT, http1};
use retry_core::{Span, Time};
use retry_probes::host;
use retry_probes::threads::locked;
use siphasher::sip::SipHasher13;
use tokio::sync::watch;

use crate::inject::fault::Fault;
use crate::inject::ledger::Ledger;
use crate::inject::request::{Destination, Protocol, Request};
use crate::inject::windows::{RelayMode, Window, Windows};

/// Of a lane's first requests, those that ask for something new are delayed.
const MOST_DELAYED: usize = 16;
/// So much of a body is searched for an idempotency key.
const KEPT_OF_BODY: usize = 64 * 1024;

/// The hashes are only compared, and never leave this process.
static FINGERPRINTER: LazyLock<Fingerprinter> = LazyLock::new(|| Fingerprinter::new([0; 16]));

#[derive(Clone)]
pub struct RelayedConnection {
    windows: Arc<Mutex<Windows>>,
    pub destination: Destination,
    pub relay_mode: RelayMode,
    /// The window in which it was opened.
    serial: u64,
    is_used: Arc<AtomicBool>,
}

/// A request that has been noted.
pub struct Turn {
    pub fault: Option<Fault>,
    relayed: RelayedConnection,
    serial: u64,
    /// Its lane and its entry.
    place: Option<(usize, usize)>,
}

/// Reads an HTTP request's body as it passes, and completes its entry when it is dropped.
pub struct BodyReader {
    turn: Turn,
    /// The head, and the start of the body.
    start: Vec<u8>,
    hasher: SipHasher13,
    len: usize,
}

/// A request that is being met with silence. Dropping it says that the client has stopped waiting.
pub struct Hold {
    relayed: RelayedConnection,
    serial: u64,
    since: Time,
    releases: watch::Receiver<()>,
}

pub fn hash(bytes: &[u8]) -> u64 {
    FINGERPRINTER.hash([bytes])
}

impl RelayedConnection {
    pub fn begin(windows: Arc<Mutex<Windows>>, destination: Destination) -> Self {
        let mut shared = locked(&windows);
        shared.with_open(|Window { ledger, .. }| {
            ledger.lane(&destination).map(|lane| ledger.lanes[lane].connections += 1)
        });
        let (relay_mode, serial) = (shared.relay_mode(), shared.serial);
        drop(shared);
        Self { windows, destination, relay_mode, serial, is_used: Arc::default() }
    }

    /// Does nothing once that window has closed.
    fn with_ledger(&self, serial: u64, act: impl FnOnce(&mut Ledger)) {
        let mut windows = locked(&self.windows);
        if windows.serial == serial {
            windows.with_open(|window| act(&mut window.ledger));
        }
    }

    pub fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    pub fn note_lost_peer(&self) {
        self.with_ledger(self.serial, |ledger| ledger.progress.has_lost_peer = true);
    }

    pub fn note_tls_failure(&self) {
        self.with_ledger(self.serial, |ledger| ledger.has_tls_failed = true);
    }

    /// It changes when the connection should be closed if it is idle.
    pub fn close_idle(&self) -> watch::Receiver<()> {
        locked(&self.windows).close_idle.subscribe()
    }

    pub async fn take_turn(&self, request: Request) -> Turn {
        let (is_first, mut delay) = (!self.is_used.swap(true, Ordering::Relaxed), Span::ZERO);
        let (serial, taken) = {
            let mut windows = locked(&self.windows);
            // A runner's own channel to its workers is no peer of a test.
            let is_runners = self.destination.is_passing && request.protocol == Protocol::Unknown;
            let is_counted = !is_runners || windows.serial == self.serial;
            let taken = windows.with_open(|window| {
                let lane = is_counted.then(|| window.ledger.lane(&self.destination))??;
                let earlier = &window.ledger.lanes[lane].entries;
                if earlier.len() < MOST_DELAYED && earlier.iter().all(|it| it.request.operation != request.operation) {
                    delay = window.delay;
                }
                let (fault, entry) = window.ledger.take(lane, request, is_first, host::now());
                window.ledger.lanes[lane].delayed += u32::from(delay > Span::ZERO);
                Some((fault, (lane, entry)))
            });
            (windows.serial, taken.flatten())
        };
        if let Some((_, (lane, _))) = taken.filter(|_| delay > Span::ZERO) {
            tokio::time::sleep(delay.into()).await;
            self.with_ledger(serial, |ledger| ledger.lanes[lane].delayed -= 1);
        }
        let (fault, place) = taken.unzip();
        Turn { fault: fault.flatten(), relayed: self.clone(), serial, place }
    }

    /// For a request with this HTTP/1 head.
    pub async fn take_http_turn(&self, protocol: Protocol, head: &[u8], declared: u64) -> (Option<Fault>, BodyReader) {
        let request = Request { operation: http1::operation(head), content: declared, ..Request::of(protocol) };
        let turn = self.take_turn(request).await;
        let mut hasher = SipHasher13::new();
        hasher.write(head.split(|&byte| byte == b'\n').next().unwrap_or_default());
        (turn.fault, BodyReader { turn, start: head.to_vec(), hasher, len: 0 })
    }

    pub fn hold(&self) -> Hold {
        let mut windows = locked(&self.windows);
        windows.with_open(|window| window.ledger.progress.held += 1);
        Hold {
            relayed: self.clone(),
            serial: windows.serial,
            since: host::now(),
            releases: windows.releases.subscribe(),
        }
    }
}

impl BodyReader {
    pub fn read(&mut self, bytes: &[u8]) {
        self.start.extend(&bytes[..bytes.len().min(KEPT_OF_BODY.saturating_sub(self.len))]);
        self.hasher.write(bytes);
        self.len += bytes.len();
    }
}

impl Drop for BodyReader {
    fn drop(&mut self) {
        let (Some((lane, entry)), mut caller) = (self.turn.place, Caller::default()) else { return };
        http1::describe(&self.start, None, &FINGERPRINTER, &mut caller);
        self.turn.relayed.with_ledger(self.turn.serial, |ledger| {
            let Some(request) = ledger.lanes[lane].entries.get_mut(entry).map(|it| &mut it.request) else { return };
            // Of a form with files, only those are its content.
            let whole = caller.content.filter(|_| self.len <= KEPT_OF_BODY && self.len as u64 >= request.content);
            request.content = whole.unwrap_or(request.content.max(self.len as u64));
            (request.identity, request.key) = (self.hasher.finish(), caller.headers.key);
            // Every gRPC call is a POST, and a key may lie in the part of a body that was not searched.
            let is_key_known = request.key != 0 || self.len <= KEPT_OF_BODY;
            request.is_write = caller.is_write && request.protocol == Protocol::Http && is_key_known;
        });
    }
}

impl Hold {
    /// Says nothing until `is_over`, which tells whether the client has closed, or has only asked again.
    pub async fn until(mut self, is_over: impl Future<Output = bool>) -> std::io::Result<bool> {
        let since = self.since;
        let leaves = async {
            let has_closed = is_over.await;
            // It is only saying that it has no more to send.
            if has_closed && host::now() - since < SHORTEST_TIMEOUT {
                std::future::pending::<()>().await;
            }
            has_closed
        };
        tokio::select! {
            has_closed = leaves => Ok(has_closed),
            _ = self.releases.changed() => super::reset(),
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.relayed.with_ledger(self.serial, |ledger| {
            let (progress, now) = (&mut ledger.progress, host::now());
            (progress.held, progress.last_at) = (progress.held.saturating_sub(1), now);
            if !ledger.has_ceased {
                progress.timeout.get_or_insert(now - self.since);
            }
        });
    }
}
