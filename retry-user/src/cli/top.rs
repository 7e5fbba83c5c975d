//! `retryscope top`

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use retry_probes::cgroup::CgroupScope;
use retry_probes::host;

use super::daemon_flags::unanswered;
use crate::analysis::live::Subject;
use crate::config::Config;
use crate::session::CgroupSession;
use crate::tui;
use crate::tui::source::{daemon, local, replay};

#[derive(clap::Args)]
pub struct Options {
    /// The daemon's socket [default: /run/retryscope/retryscope.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Without a daemon, observe this cgroup v2 subtree and not the host
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Play a recording; needs no privileges
    #[arg(long, value_name = "FILE", conflicts_with_all = ["socket", "cgroup"])]
    replay: Option<PathBuf>,
    /// Thresholds, names and ignore rules, for a recording or without a daemon
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<u8> {
    tui::check_terminal()?;
    let settings = Config::read_or_default(options.config.as_deref())?.settings;
    if let Some(path) = options.replay {
        let player = replay::Player::open(path, settings)?;
        return tui::show(|link| player.feed(link));
    }
    // A daemon that was not asked for would not be watching just that cgroup.
    let usual = || Config::of_usual_daemon().socket;
    if let Some(socket) = options.socket.or_else(|| options.cgroup.is_none().then(usual)) {
        match UnixStream::connect(&socket) {
            Ok(_) => {
                return tui::show(move |link| {
                    let is_overruled = options.cgroup.is_some() || options.config.is_some();
                    let notice = is_overruled.then_some("A daemon answers, so --cgroup and --config are not used.");
                    daemon::feed(link, &socket, notice);
                    Ok(())
                });
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(unanswered(&socket, &error, "")),
            Err(_) => host::check_privileges().with_context(|| format!("no daemon answers at {}", socket.display()))?,
        }
    }
    host::check_privileges()?;
    let scope = CgroupScope::find(options.cgroup.as_deref())?;
    let mut session = CgroupSession::attach(scope, None, &settings.limits)?;
    let subject = Subject::on_this_host(format!("{}, with no daemon", session.scope.name), session.probes.statuses());
    tui::show(move |link| {
        local::feed(link, subject, settings, |subject| {
            subject.problem = session.scope.check()?;
            session.poll()
        })
    })
}
