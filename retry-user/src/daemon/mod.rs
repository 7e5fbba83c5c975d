//! The daemon: four threads that never wait for each other's I/O.
//!
//! - The engine thread reads the probes and runs the engine.
//! - The journal stores findings, and then logs them.
//! - A thread writes the log, whose reader may stall.
//! - The main thread serves HTTP and the control socket, and takes signals.

mod answers;
mod connections;
mod control;
mod engine_thread;
mod http;
#[cfg(test)]
mod interleavings;
mod journal;
pub mod locks;
mod log;
mod privileges;
mod records;
mod shared;
mod summaries;
mod sync;
mod systemd;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use nix::sys::signal::{SigSet, Signal};
use retry_core::Time;
use retry_core::model::Event;
use retry_probes::cgroup::CgroupScope;
use tokio::signal::unix::{SignalKind, signal};

use self::engine_thread::Source;
use self::log::Log;
use self::shared::Shared;
use self::workers::Workers;
use crate::config::Config;
use crate::output::stderr;
use crate::printable::reason;
use crate::session::CgroupSession;

/// `load` gives the settings, at the start and on each SIGHUP.
pub fn run(config_path: Option<PathBuf>, load: impl Fn() -> Result<Config>) -> Result<()> {
    // Until there is a handler, a reload would end the process.
    let reloads = SigSet::from(Signal::SIGHUP);
    // Tools that rotate logs send these, which mean nothing here. Every thread inherits the mask.
    SigSet::from_iter([Signal::SIGUSR1, Signal::SIGUSR2]).thread_block()?;
    reloads.thread_block()?;
    let config = load()?;
    let own = config.daemon.clone();
    retry_probes::host::check_privileges()?;
    let scope = CgroupScope::find(own.cgroup.as_deref())?;
    let state_lock = locks::StateLock::take(&own.state_dir)?;
    let socket = locks::ControlSocket::bind(&own.socket, own.socket_group.as_deref())?;
    let listener = std::net::TcpListener::bind(own.listen).map_err(|error| {
        anyhow!("cannot listen on {}: {}; choose another address with --listen", own.listen, reason(&error))
    })?;
    let functions = retry_symbols::functions::find_all(&own.functions)?;
    let mut session = CgroupSession::attach(scope, own.probes.as_deref(), &config.settings.limits)?;
    session.probes.add_functions(&functions)?;
    // Capabilities belong to threads, so they go before there are more. Those for TLS and call sites keep their own.
    privileges::drop_unneeded(&[&own.state_dir, socket.folder()])?;

    stderr::stop_waiting()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build()?;
    let _inside = runtime.enter();
    let [mut terminate, mut interrupt, mut hangup] =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    reloads.thread_unblock()?;
    let shared = Arc::new(Shared::new(&config, session.scope.name.clone(), session.probes.statuses()));
    let (address, socket_path) = (listener.local_addr()?, own.socket.display());
    runtime.spawn(http::serve(listener, shared.clone())?);
    runtime.spawn(control::serve(socket.listener()?, own.state_dir.clone(), shared.clone())?);
    let mut workers =
        Workers::start(session, config, state_lock, shared.clone(), Log::new(own.log_format, stderr::log_line))?;
    for (probe, problem) in shared.probes.iter().filter_map(|probe| Some((probe.name, probe.problem.as_ref()?))) {
        workers.journal.warn(format!("going on without the {probe} probe: {problem}"));
    }
    workers
        .journal
        .inform(format!("watching {}; metrics at http://{address}/metrics; socket at {socket_path}", shared.watching));

    runtime.spawn(systemd::notify(shared.clone()));
    runtime.block_on(async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = &mut workers.has_ended => break,
                _ = hangup.recv() => match config_path.is_some() {
                    true => workers.reload(load()),
                    false => workers.journal.warn("there is nothing to reload; start the daemon with --config FILE".into()),
                },
            }
        }
    });
    let result = workers.stop();
    runtime.shutdown_background();
    result
}

impl Source for CgroupSession {
    fn now(&self) -> Time {
        retry_probes::host::now()
    }

    fn poll(&mut self) -> Result<Vec<Event>> {
        CgroupSession::poll(self)
    }

    fn poll_everything(&mut self) -> Vec<Event> {
        CgroupSession::poll_everything(self)
    }

    fn blindness(&self) -> Result<Option<String>> {
        Ok(self.scope.check()?.or(self.probes.problem()))
    }

    fn skipped_hook_runs(&self) -> u64 {
        self.probes.skipped_hook_runs()
    }
}
