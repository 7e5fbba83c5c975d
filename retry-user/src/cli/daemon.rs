//! `retryscope daemon`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use retry_probes::Probe;
use retry_symbols::functions::Wanted;

use crate::config::{self, Config, Daemon, LogFormat};

#[derive(clap::Args)]
pub struct Options {
    /// Where to serve /metrics and /healthz [default: 127.0.0.1:10066]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The socket for `top` and `findings` [default: /run/retryscope/retryscope.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Where to keep history [default: /var/lib/retryscope]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Settings, reloaded on SIGHUP [default: /etc/retryscope/config.toml, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Observe this cgroup v2 subtree, and not the host
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// What to observe [default: sockets,syscalls, and tls while there is reason to]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    probes: Option<Vec<Probe>>,
    /// Watch a function's result; FAILURE is negative (the default), nonzero, zero, null, false, or error (Go's default)
    #[arg(long = "function", value_name = "BINARY:SYMBOL[=FAILURE]")]
    functions: Vec<Wanted>,
    /// How to write the log on stderr [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        // One template then fits a pod's address of either kind.
        Some((host, port)) if host.starts_with('[') && host.ends_with(']') => {
            format!("{}:{port}", host.trim_matches(['[', ']']))
        }
        _ => text.to_owned(),
    };
    text.parse().map_err(|_| "give an address and a port, such as 127.0.0.1:10066")
}

pub fn run(options: Options) -> Result<u8> {
    let path =
        options.config.clone().or_else(|| Path::new(config::USUAL_PATH).exists().then(|| config::USUAL_PATH.into()));
    let load = || {
        let config = Config::read_or_default(path.as_deref())?;
        let file = config.daemon;
        let daemon = Daemon {
            listen: options.listen.unwrap_or(file.listen),
            socket: options.socket.clone().unwrap_or(file.socket),
            state_dir: options.state_dir.clone().unwrap_or(file.state_dir),
            probes: options.probes.clone().or(file.probes),
            functions: if options.functions.is_empty() { file.functions } else { options.functions.clone() },
            log_format: options.log_format.unwrap_or(file.log_format),
            cgroup: options.cgroup.clone().or(file.cgroup),
            socket_group: file.socket_group,
        };
        Ok(Config { daemon, ..config })
    };
    crate::daemon::run(path.clone(), load).map(|()| 0)
}
