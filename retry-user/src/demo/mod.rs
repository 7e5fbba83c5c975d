//! Real clients and servers on loopback, for `demo` and `doctor` to observe. The clients are this program, started
//! again under other names. The servers are threads of retryscope itself, and so are not observed.

pub mod callers;
pub mod clients;
pub mod queue;
pub mod server;
mod tls_client;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use retry_core::judge::Finding;
use retry_core::judge::Settings;
use retry_probes::Probe;
use tempfile::TempDir;

use self::clients::{Role, SELF_TEST_ATTEMPTS};
use crate::analysis::{Analysis, Beginning, Summary};
use crate::invoker::Invoker;
use crate::loopback::{ClosedPort, LOOPBACK_REMEDY};
use crate::session::Session;

pub struct Testbed {
    pub session: Session,
    folder: TempDir,
    pub server: SocketAddr,
    closed: ClosedPort,
}

impl Testbed {
    pub fn new(serve: impl FnOnce(TcpListener) + Send + 'static) -> Result<Self> {
        Self::with_probes(&Probe::DEFAULT, serve)
    }

    pub fn with_probes(probes: &[Probe], serve: impl FnOnce(TcpListener) + Send + 'static) -> Result<Self> {
        let session = Session::prepare(Some(probes), retry_probes::Audience::Invoker, &Default::default())?;
        let folder = TempDir::with_prefix("retryscope-").context("cannot make a temporary folder; set TMPDIR")?;
        let closed = ClosedPort::reserve(Ipv4Addr::LOCALHOST.into())?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok().context(LOOPBACK_REMEDY)?;
        let server = listener.local_addr()?;
        // Binding succeeds even while loopback is down.
        TcpStream::connect(server).ok().context(LOOPBACK_REMEDY)?;
        std::thread::spawn(move || serve(listener));
        Ok(Self { session, folder, server, closed })
    }

    pub fn start(&self, role: Role) -> Result<Child> {
        // A process is named after the path that it was started by.
        let link = self.folder.path().join(role.name());
        std::os::unix::fs::symlink("/proc/self/exe", &link)?;
        let (mut command, closed) = (Command::new(link), SocketAddr::new(self.server.ip(), self.closed.port));
        command.args(["client", &role.name(), &self.server.to_string(), &closed.to_string()]);
        command.current_dir(self.folder.path());
        self.session.launch(command, None)
    }

    /// Has `python3` be refused a few times, from the second line of a script.
    pub fn start_python(&self) -> Result<Child> {
        let refused = format!("_socket.socket().connect_ex(('{}', {}))", self.server.ip(), self.closed.port);
        let mut command = Command::new("python3");
        command.args(["-I", "-c", &format!("import _socket\nfor _ in range({SELF_TEST_ATTEMPTS}): {refused}")]);
        self.session.launch(command, Invoker::find().as_ref())
    }

    /// Observes until `lead` exits or `limit` has passed, and then ends every client.
    pub fn observe(
        mut self,
        title: &str,
        lead: Child,
        limit: Duration,
        mut tell: impl FnMut(&[Finding]),
    ) -> Result<Summary> {
        let beginning = Beginning {
            at: self.session.began,
            program: title.into(),
            probes: self.session.statuses().to_vec(),
            has_hooks: false,
            has_every_site: false,
        };
        let mut analysis = Analysis::new(beginning, Settings::default());
        let ending = self.session.follow(lead, Some(limit), |events, _| {
            events.iter().for_each(|event| analysis.handle(event));
            tell(&analysis.poll_findings());
        });
        self.session.kill_all();
        let mut ending = ending?;
        (ending.stopped_at_duration, ending.left_running) = (false, 0);
        Ok(analysis.finish(Some(ending)))
    }
}
