//! The daemon: three threads that never wait for each other's I/O.
//!
//! - The watcher reads the probes and runs the engine.
//! - The journal stores findings, and then logs them.
//! - The main thread serves HTTP and the control socket, and takes signals.

mod connections;
pub mod control;
mod http;
mod journal;
pub mod locks;
mod log;
mod privileges;
pub mod scope;
mod shared;
mod watcher;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use nix::sys::signal::{SigSet, Signal};
use tokio::signal::unix::{SignalKind, signal};

use self::journal::Journal;
use self::scope::Scope;
use self::shared::Shared;
use self::watcher::Watcher;
use crate::config::Config;
use crate::output::reason;

/// `load` gives the settings, at the start and on each SIGHUP.
pub fn run(config_path: Option<PathBuf>, load: impl Fn() -> Result<Config>) -> Result<()> {
    // Until there is a handler, a reload would end the process.
    let reloads = SigSet::from(Signal::SIGHUP);
    reloads.thread_block()?;
    let config = load()?;
    let own = config.daemon.clone();
    crate::host::check_privileges()?;
    let scope = Scope::find(own.cgroup.as_deref())?;
    let _state_lock = locks::lock_state(&own.state_dir)?;
    let socket = locks::ControlSocket::bind(&own.socket, own.socket_group.as_deref())?;
    let listener = std::net::TcpListener::bind(own.listen).map_err(|error| {
        anyhow!("cannot listen on {}: {}; choose another address with --listen", own.listen, reason(&error))
    })?;
    let functions = crate::functions::find_all(&own.functions)?;
    let mut observer = scope.observe(&own.probes)?;
    observer.watch(&functions)?;
    // Capabilities belong to threads, so they go before there are more. Those for TLS and call sites keep their own.
    privileges::drop_unneeded(&[&own.state_dir, socket.folder()])?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build()?;
    let _inside = runtime.enter();
    let [mut terminate, mut interrupt, mut hangup] =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    reloads.thread_unblock()?;
    let shared = Arc::new(Shared::new(&config, &scope, &observer.probes));
    let (journal, journal_thread) = Journal::start(&config, shared.clone())?;
    for (probe, problem) in observer.probes.iter().filter_map(|probe| Some((probe.name, probe.problem.as_ref()?))) {
        journal.warn(format!("going on without the {probe} probe: {problem}"));
    }
    let (address, socket_path) = (listener.local_addr()?, own.socket.display());
    journal.inform(format!("watching {}; metrics at http://{address}/metrics; socket at {socket_path}", scope.name));
    runtime.spawn(http::serve(listener, shared.clone())?);
    runtime.spawn(control::serve(socket.listener()?, own.state_dir.clone(), shared.clone())?);
    let (watcher, mut has_ended) = Watcher::start(observer, scope, &config, shared.clone(), journal.clone())?;

    runtime.block_on(async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = &mut has_ended => break,
                _ = hangup.recv() => match config_path.is_some() {
                    true => reload(load(), &config, &shared, &journal),
                    false => journal.warn("there is nothing to reload; start the daemon with --config FILE".into()),
                },
            }
        }
    });
    shared.stop();
    let result =
        watcher.join().unwrap_or_else(|_| Err(anyhow!("the watcher failed; please report the lines above as a bug")));
    journal.inform("stopped".into());
    journal.finish(journal_thread);
    runtime.shutdown_background();
    result
}

fn reload(loaded: Result<Config>, at_start: &Config, shared: &Shared, journal: &Journal) {
    shared.update_status(|status| status.config_is_current = loaded.is_ok());
    let config = match loaded {
        Ok(config) => config,
        Err(error) => return journal.warn(format!("keeping the old settings: {error:#}")),
    };
    let fixed = crate::config::Daemon { log_format: at_start.daemon.log_format, ..config.daemon.clone() };
    if fixed != at_start.daemon || config.settings.limits != at_start.settings.limits {
        journal.warn("changes under [daemon] and [limits] take effect at the next start".into());
    }
    journal.configure(&config);
    shared.offer(config);
}
