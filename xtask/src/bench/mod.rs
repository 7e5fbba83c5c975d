//! Benchmarks of a real daemon, which watches a workload in a cgroup and a network namespace of their own.

mod churn;
mod top;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::host;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Benchmark {
    /// The daemon's memory, series and scrapes under 10 minutes of churn
    Churn,
    /// Keys and CPU of `top` with 10,000 live episodes
    Top,
}

#[derive(clap::Args)]
pub struct Options {
    benchmark: Benchmark,
    /// The binary to measure. It is given once this has started itself again, as root in a new namespace.
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
    /// The cgroup in which to be the workload.
    #[arg(long, hide = true)]
    workload: Option<PathBuf>,
}

pub fn run(shell: &Shell, Options { benchmark, inside, workload }: Options) -> Result<()> {
    let (name, work): (_, fn()) = match benchmark {
        Benchmark::Churn => ("churn", churn::workload),
        Benchmark::Top => ("top", top::workload),
    };
    if let Some(cgroup) = workload {
        fs::write(cgroup.join("cgroup.procs"), "0")?;
        work();
        return Ok(());
    }
    let this = std::env::current_exe()?;
    let Some(binary) = inside else {
        host::require(shell, &[("tmux", "tmux")])?;
        let (binary, sudo) = (host::build_release(shell)?, host::sudo());
        return Ok(cmd!(shell, "env {sudo...} unshare --net {this} bench {name} --inside {binary}").run()?);
    };
    cmd!(shell, "ip link set lo up").quiet().run()?;
    let (state, mount) = (shell.create_temp_dir()?, cmd!(shell, "findmnt -nfo TARGET -t cgroup2").quiet().read()?);
    let cgroup = Path::new(&mount).join(format!("retryscope-bench-{}", std::process::id()));
    fs::create_dir(&cgroup)?;
    let mut daemon = Command::new(&binary);
    daemon.args(["daemon", "--config", "/dev/null", "--socket", "socket", "--state-dir", ".", "--cgroup"]).arg(&cgroup);
    let mut daemon = daemon.current_dir(state.path()).stderr(Stdio::null()).spawn()?;
    thread::sleep(Duration::from_secs(2));
    let mut load = Command::new(this).args(["bench", name, "--workload"]).arg(&cgroup).spawn()?;
    let result = match benchmark {
        Benchmark::Churn => churn::measure(&mut load),
        Benchmark::Top => top::measure(shell, &binary, &state.path().join("socket"), &cgroup),
    };
    for child in [&mut load, &mut daemon] {
        child.kill()?;
        child.wait()?;
    }
    fs::remove_dir(cgroup)?;
    result
}

fn scrape() -> Result<String> {
    let (mut stream, mut text) =
        (TcpStream::connect("127.0.0.1:10066").context("the daemon is not running")?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut text)?;
    Ok(text)
}

/// Of the series whose names start so.
fn sum(metrics: &str, name: &str) -> f64 {
    let series = metrics.lines().filter(|line| line.starts_with(&format!("retryscope_{name}")));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}
