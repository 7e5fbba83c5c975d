//! Stands between a command and its peers. It fails the requests that the open window's ledger says, and passes all others
//! on. It keeps nothing of what it carries. It runs as root, so it serves only the connections that were diverted to it.

mod dns;
mod http1;
mod http2;
mod messages;
mod mysql;
mod postgres;
mod redis;
mod relayed;
pub mod tls;
pub mod unix;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use retry_core::Address;
use retry_core::protocols::http1::operation;
use retry_probes::Diverter;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use self::relayed::RelayedConnection;
use self::tls::Authority;
use self::unix::SocketMount;
use super::request::Destination;
use super::router::Router;
use super::windows::{RelayMode, Windows};
use crate::invoker::Invoker;
use crate::loopback::LOOPBACK_REMEDY;

/// Each takes two descriptors. Further ones wait in the backlog.
const MOST_CONNECTIONS: usize = 384;
const PART: usize = 16 * 1024;
/// A client that has said nothing by then may be waiting to be greeted.
const SPEAKS_WITHIN: Duration = Duration::from_millis(20);
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

type Client<'a> = BufReader<Box<dyn Stream + 'a>>;
type Server = BufReader<Box<dyn Stream>>;

/// What a command's connections are relayed to.
pub struct Peers {
    /// Those that have the same address in every run.
    pub fixed: Vec<Address>,
    pub authority: Authority,
    /// As whom Unix sockets are dialled.
    pub user: Option<Invoker>,
}

/// Its sockets, before it serves them.
pub struct Responder {
    diverter: Arc<Diverter>,
    peers: Arc<Peers>,
    listeners: [Option<TcpListener>; 2],
    resolvers: [Option<UdpSocket>; 2],
    covers: Vec<SocketMount>,
}

/// The real peer, which is dialled only once it is needed.
enum Upstream {
    Tcp(std::net::SocketAddr),
    Unix(Arc<unix::Original>),
    Open(Server),
}

impl Responder {
    pub async fn bind(diverter: Arc<Diverter>, peers: Arc<Peers>) -> Result<Self> {
        let [v4, v6] = LOOPBACKS.map(|address| (address, 0));
        let listeners = [Some(TcpListener::bind(v4).await.context(LOOPBACK_REMEDY)?), TcpListener::bind(v6).await.ok()];
        let resolvers = [UdpSocket::bind(v4).await.ok(), UdpSocket::bind(v6).await.ok()];
        let paths = peers.fixed.iter().filter_map(|it| if let Address::Unix(path) = it { Some(path) } else { None });
        let covers = paths.map(|path| SocketMount::mount(path, peers.user.clone())).collect::<Result<_>>()?;
        Ok(Self { diverter, peers, listeners, resolvers, covers })
    }

    pub fn router(&self) -> Result<Router> {
        let port = |address: Option<io::Result<std::net::SocketAddr>>| {
            address.and_then(Result::ok).map_or(0, |address| address.port().into())
        };
        let responder = self.listeners.each_ref().map(|it| port(it.as_ref().map(TcpListener::local_addr)));
        let resolver = self.resolvers.each_ref().map(|it| port(it.as_ref().map(UdpSocket::local_addr)));
        Router::new(self.diverter.clone(), &self.peers.fixed, responder, resolver)
    }

    /// Its tasks end with the runtime.
    pub fn spawn(self, windows: &Arc<Mutex<Windows>>) {
        let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        for listener in self.listeners.into_iter().flatten() {
            tokio::spawn(accept(listener, self.diverter.clone(), self.peers.clone(), windows.clone(), room.clone()));
        }
        for socket in self.resolvers.into_iter().flatten() {
            tokio::spawn(dns::serve(socket, windows.clone()));
        }
        for cover in self.covers {
            tokio::spawn(cover.accept(self.peers.clone(), windows.clone(), room.clone()));
        }
    }
}

async fn accept(
    listener: TcpListener,
    diverter: Arc<Diverter>,
    peers: Arc<Peers>,
    windows: Arc<Mutex<Windows>>,
    room: Arc<Semaphore>,
) {
    let port = listener.local_addr().map_or(0, |own| own.port());
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((mut client, address)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let Some(peer) = diverter.destination(address, port) else {
            let _ = client.set_zero_linger();
            continue;
        };
        let address = Address::Peer(peer);
        let destination = Destination { is_passing: !peers.fixed.contains(&address), address };
        let (relayed, peers) = (RelayedConnection::begin(windows.clone(), destination), peers.clone());
        tokio::spawn(async move {
            let (_place, _) = (place, client.set_nodelay(true));
            if serve(Box::new(&mut client), Upstream::Tcp(peer), &relayed, &peers).await.is_err() {
                let _ = client.set_zero_linger();
            }
        });
    }
}

/// After an error the connection is reset.
async fn serve(
    client: Box<dyn Stream + '_>,
    mut upstream: Upstream,
    relayed: &RelayedConnection,
    peers: &Peers,
) -> io::Result<()> {
    let mut client = BufReader::with_capacity(PART, client);
    await_first_bytes(&mut client, &mut upstream, relayed).await?;
    if tls::is_hello(client.buffer()) && relayed.relay_mode == RelayMode::Full {
        let server = upstream.open(relayed).await?;
        let opened = peers.authority.intercept(client, server, relayed.destination.socket()).await;
        let (plain, server) = opened.inspect_err(|_| relayed.note_tls_failure())?;
        (client, upstream) = (plain, Upstream::Open(server));
        await_first_bytes(&mut client, &mut upstream, relayed).await?;
    }
    let greeting = if let Upstream::Open(server) = &upstream { server.buffer() } else { &[] };
    match client.buffer() {
        first if first.starts_with(http2::PREFACE) => http2::serve(&mut client, upstream, relayed).await?,
        first if operation(first).is_some() => http1::serve(&mut client, upstream, relayed).await?,
        first => {
            let dialect = messages::recognise(first, greeting);
            messages::serve(&mut client, upstream, dialect, relayed).await?
        }
    }
    // The client may have gone.
    let _ = client.shutdown().await;
    Ok(())
}

/// Until either side has spoken or closed.
async fn await_first_bytes(
    client: &mut Client<'_>,
    upstream: &mut Upstream,
    relayed: &RelayedConnection,
) -> io::Result<()> {
    if let Ok(read) = tokio::time::timeout(SPEAKS_WITHIN, client.fill_buf()).await {
        return read.map(drop).or_else(as_closed);
    }
    let mut server = std::mem::replace(upstream, Upstream::Tcp((LOOPBACKS[0], 0).into())).open(relayed).await?;
    let read = tokio::select! {
        read = client.fill_buf() => read.map(drop),
        read = server.fill_buf() => read.map(drop),
    };
    *upstream = Upstream::Open(server);
    read.or_else(as_closed)
}

impl Upstream {
    async fn open(self, relayed: &RelayedConnection) -> io::Result<Server> {
        let dialled: io::Result<Box<dyn Stream>> = match self {
            Self::Open(server) => return Ok(server),
            Self::Tcp(peer) => {
                TcpStream::connect(peer).await.and_then(|it| it.set_nodelay(true).map(|()| Box::new(it) as _))
            }
            Self::Unix(original) => original.dial().await.map(|it| Box::new(it) as _),
        };
        dialled.map(|server| BufReader::with_capacity(PART, server)).inspect_err(|_| relayed.note_lost_peer())
    }
}

/// The error with which a connection is reset.
fn reset<T>() -> io::Result<T> {
    Err(io::ErrorKind::ConnectionReset.into())
}

/// Many peers close TLS without saying so first.
fn as_closed<T: Default>(error: io::Error) -> io::Result<T> {
    if error.kind() == io::ErrorKind::UnexpectedEof { Ok(T::default()) } else { Err(error) }
}

/// TLS holds bytes back until it is flushed.
async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}
