//! Stands in for a peer. It fails the attempts that it is told to, and passes all others on to the real one. It keeps
//! nothing of what it carries. It runs as root, so it serves only the connections that were diverted to it.

mod http;
mod opaque;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use retry_core::Time;
use retry_core::inject::{Fault, Progress};
use retry_core::protocols::SHORTEST_TIMEOUT;
use retry_probes::{Diverter, host};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};

use crate::loopback::LOOPBACK_REMEDY;
use crate::threads::locked;

/// Each takes two descriptors. Further ones wait in the backlog.
const MOST_CONNECTIONS: usize = 384;
const PART: usize = 16 * 1024;

#[derive(Clone, Copy)]
pub struct Orders {
    pub fault: Fault,
    pub times: u32,
    /// The connection and the turn on it with which faults begin.
    pub from: (u32, u32),
    pub is_http: bool,
}

struct Shared {
    orders: Orders,
    progress: Mutex<Progress>,
    peer: Box<dyn Fn() -> Option<SocketAddr> + Send + Sync>,
}

/// Dropping it closes its connections.
pub struct Responder {
    pub port: u16,
    shared: Arc<Shared>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

/// One connection from the client.
struct Visit {
    shared: Arc<Shared>,
    number: u32,
    turn: u32,
}

impl Responder {
    pub fn start(
        address: IpAddr,
        orders: Orders,
        diverter: Arc<Diverter>,
        peer: impl Fn() -> Option<SocketAddr> + Send + Sync + 'static,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((address, 0))).context(LOOPBACK_REMEDY)?;
        let shared = Arc::new(Shared { orders, progress: Mutex::default(), peer: Box::new(peer) });
        let (port, (stop, stopped), serving) = (listener.local_addr()?.port(), oneshot::channel(), shared.clone());
        let work = move || {
            runtime.spawn(accept(listener, serving, move |client| diverter.has_diverted(client, port)));
            let _ = runtime.block_on(stopped);
        };
        let thread = std::thread::Builder::new().name("responder".into()).spawn(work)?;
        Ok(Self { port, shared, stop: Some(stop), thread: Some(thread) })
    }

    pub fn progress(&self) -> Progress {
        *self.shared.progress()
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.stop = None;
        self.thread.take().map(JoinHandle::join);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>, is_own: impl Fn(SocketAddr) -> bool) {
    let (room, mut number) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), 0);
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((mut client, address)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        if !is_own(address) {
            let _ = client.set_zero_linger();
            continue;
        }
        let mut visit = Visit { shared: shared.clone(), number, turn: 0 };
        number += 1;
        tokio::spawn(async move {
            let (_place, _) = (place, client.set_nodelay(true));
            let served = match visit.shared.orders.is_http {
                true => http::serve(&mut client, &mut visit).await,
                false => opaque::serve(&mut client, &mut visit).await,
            };
            if served.is_err() {
                let _ = client.set_zero_linger();
            }
        });
    }
}

impl Shared {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        locked(&self.progress)
    }
}

impl Visit {
    /// Whether the turn that is to come would fail.
    fn is_doomed(&self) -> bool {
        let (orders, failed) = (&self.shared.orders, self.shared.progress().failed);
        failed < orders.times && (failed > 0 || (self.number, self.turn) >= orders.from)
    }

    /// Begins a turn, and gives its fault.
    fn take_turn(&mut self) -> Option<Fault> {
        let fault = self.is_doomed().then_some(self.shared.orders.fault);
        let mut progress = self.shared.progress();
        progress.beside += u32::from(progress.held > 0);
        fault.inspect(|_| progress.fail(1, host::now()));
        self.turn += 1;
        fault
    }

    async fn reach_peer(&self) -> io::Result<TcpStream> {
        let peer = (self.shared.peer)().ok_or(io::ErrorKind::NotFound)?;
        let stream = TcpStream::connect(peer).await.inspect_err(|_| self.shared.progress().has_lost_peer = true)?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// Says nothing until `is_over`, which tells whether the client has closed, or has only asked again.
    async fn hold(&self, is_over: impl Future<Output = bool>) -> bool {
        let since: Time = host::now();
        self.shared.progress().held += 1;
        let (has_closed, now) = (is_over.await, host::now());
        // It is only saying that it has no more to send.
        if has_closed && now - since < SHORTEST_TIMEOUT {
            std::future::pending::<()>().await;
        }
        let mut progress = self.shared.progress();
        (progress.held, progress.last_at, progress.timeout) =
            (progress.held - 1, now, progress.timeout.or(Some(now - since)));
        has_closed
    }
}

/// The error with which a connection is reset.
fn reset() -> io::Result<()> {
    Err(io::ErrorKind::ConnectionReset.into())
}
