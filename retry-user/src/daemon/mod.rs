//! The daemon: three threads that never wait for each other's I/O.
//!
//! - The watcher reads the probes and runs the engine.
//! - The journal stores findings, and then logs them.
//! - The main thread serves HTTP and the control socket, and takes signals.

mod connections;
pub mod control;
mod crew;
mod http;
#[cfg(test)]
mod interleavings;
mod journal;
pub mod locks;
mod log;
mod privileges;
mod records;
mod shared;
mod supervisor;
mod sync;
mod watcher;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use nix::sys::signal::{SigSet, Signal};
use retry_core::{Observation, Time};
use tokio::signal::unix::{SignalKind, signal};

use self::crew::Crew;
use self::log::Log;
use self::shared::Shared;
use self::watcher::Source;
use crate::config::Config;
use crate::observer::{Observer, POLL_EVERY};
use crate::output::{reason, to_stderr};
use crate::subtree::Subtree;

/// `load` gives the settings, at the start and on each SIGHUP.
pub fn run(config_path: Option<PathBuf>, load: impl Fn() -> Result<Config>) -> Result<()> {
    // Until there is a handler, a reload would end the process.
    let reloads = SigSet::from(Signal::SIGHUP);
    reloads.thread_block()?;
    let config = load()?;
    let own = config.daemon.clone();
    crate::host::check_privileges()?;
    let subtree = Subtree::find(own.cgroup.as_deref())?;
    let _state_lock = locks::lock_state(&own.state_dir)?;
    let socket = locks::ControlSocket::bind(&own.socket, own.socket_group.as_deref())?;
    let listener = std::net::TcpListener::bind(own.listen).map_err(|error| {
        anyhow!("cannot listen on {}: {}; choose another address with --listen", own.listen, reason(&error))
    })?;
    let functions = crate::functions::find_all(&own.functions)?;
    let mut observer = subtree.observe(&own.probes, &config.settings.limits)?;
    observer.add_functions(&functions)?;
    // Capabilities belong to threads, so they go before there are more. Those for TLS and call sites keep their own.
    privileges::drop_unneeded(&[&own.state_dir, socket.folder()])?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build()?;
    let _inside = runtime.enter();
    let [mut terminate, mut interrupt, mut hangup] =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    reloads.thread_unblock()?;
    let shared = Arc::new(Shared::new(&config, subtree.name.clone(), &observer.probes));
    let (address, socket_path) = (listener.local_addr()?, own.socket.display());
    runtime.spawn(http::serve(listener, shared.clone())?);
    runtime.spawn(control::serve(socket.listener()?, own.state_dir.clone(), shared.clone())?);
    let mut crew = Crew::start((observer, subtree), config, shared.clone(), Log::new(own.log_format, to_stderr))?;
    for (probe, problem) in shared.probes.iter().filter_map(|probe| Some((probe.name, probe.problem.as_ref()?))) {
        crew.journal.warn(format!("going on without the {probe} probe: {problem}"));
    }
    crew.journal
        .inform(format!("watching {}; metrics at http://{address}/metrics; socket at {socket_path}", shared.watching));

    runtime.spawn(supervisor::reassure(shared.clone()));
    runtime.block_on(async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = &mut crew.has_ended => break,
                _ = hangup.recv() => match config_path.is_some() {
                    true => crew.reload(load()),
                    false => crew.journal.warn("there is nothing to reload; start the daemon with --config FILE".into()),
                },
            }
        }
    });
    let result = crew.stop();
    runtime.shutdown_background();
    result
}

impl Source for (Observer, Subtree) {
    fn now(&self) -> Time {
        crate::host::now()
    }

    fn poll(&mut self) -> Result<Vec<Observation>> {
        self.0.wait(POLL_EVERY)?;
        Ok(self.0.poll())
    }

    fn poll_everything(&mut self) -> Vec<Observation> {
        self.0.poll_everything()
    }

    fn blindness(&self) -> Result<Option<String>> {
        self.1.check()
    }

    fn skipped_hook_runs(&self) -> u64 {
        self.0.skipped_hook_runs()
    }
}
