//! Real clients and servers on loopback, for `demo` and `doctor` to observe. The clients are this program, started
//! again under other names. The servers are threads of the observer, and so are not observed.

pub mod clients;
pub mod crowd;
pub mod queue;
mod secure;
pub mod server;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use retry_core::Settings;
use retry_core::findings::Finding;
use tempfile::TempDir;

use self::clients::Role;
use crate::loopback::{ClosedPort, LOOPBACK_REMEDY};
use crate::observer::Probe;
use crate::summary::{Analysis, Beginning, Summary};
use crate::watch::Watch;

pub struct Stage {
    pub watch: Watch,
    folder: TempDir,
    pub server: SocketAddr,
    closed: ClosedPort,
}

impl Stage {
    pub fn set(serve: impl FnOnce(TcpListener) + Send + 'static) -> Result<Self> {
        Self::with_probes(&Probe::DEFAULT, serve)
    }

    pub fn with_probes(probes: &[Probe], serve: impl FnOnce(TcpListener) + Send + 'static) -> Result<Self> {
        let watch = Watch::prepare(probes, crate::sites::Audience::Invoker, &Default::default())?;
        let folder = TempDir::with_prefix("retryscope-").context("cannot make a temporary folder; set TMPDIR")?;
        let closed = ClosedPort::reserve(Ipv4Addr::LOCALHOST.into())?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok().context(LOOPBACK_REMEDY)?;
        let server = listener.local_addr()?;
        // Binding succeeds even while loopback is down.
        TcpStream::connect(server).ok().context(LOOPBACK_REMEDY)?;
        std::thread::spawn(move || serve(listener));
        Ok(Self { watch, folder, server, closed })
    }

    pub fn start(&self, role: Role) -> Result<Child> {
        // A process is named after the path that it was started by.
        let link = self.folder.path().join(role.name());
        std::os::unix::fs::symlink("/proc/self/exe", &link)?;
        let (mut command, closed) = (Command::new(link), SocketAddr::new(self.server.ip(), self.closed.port));
        command.args(["client", &role.name(), &self.server.to_string(), &closed.to_string()]);
        command.current_dir(self.folder.path());
        self.watch.launch(command, None)
    }

    /// Observes until `lead` exits or `limit` has passed, and then ends every client.
    pub fn play(
        mut self,
        title: &str,
        lead: Child,
        limit: Duration,
        mut tell: impl FnMut(&[Finding]),
    ) -> Result<Summary> {
        let beginning = Beginning { at: self.watch.began, program: title.into(), probes: self.watch.probes().to_vec() };
        let mut analysis = Analysis::new(beginning, Settings::default());
        let ending = self.watch.follow(lead, Some(limit), |observations, _| {
            observations.iter().for_each(|observation| analysis.handle(observation));
            tell(&analysis.poll_findings());
        });
        self.watch.kill_all();
        let mut ending = ending?;
        (ending.stopped_at_duration, ending.left_running) = (false, 0);
        Ok(analysis.finish(Some(ending)))
    }
}
