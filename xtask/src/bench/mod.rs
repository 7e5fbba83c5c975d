//! Benchmarks. In all but that of `scan`, a real daemon watches a workload in a cgroup and a network namespace of their own.

mod churn;
mod peers;
mod scan;
mod top;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use self::peers::{Bench, Observer};
use crate::{brokers, host};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Benchmark {
    /// What observed programs pay, beside other observers, and what retryscope takes itself
    Peers,
    /// The daemon's memory, series and scrapes under 10 minutes of churn
    Churn,
    /// Keys and CPU of `top` with 10,000 live episodes
    Top,
    /// Time and memory of `scan`, on a million lines and on ten million
    Scan,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(default_value = "peers")]
    benchmark: Benchmark,
    #[command(flatten)]
    peers: peers::Options,
    /// The binary to measure. It is given once this has started itself again, as root in a new namespace.
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
    /// The cgroup in which to be the workload.
    #[arg(long, hide = true)]
    workload: Option<PathBuf>,
    /// One of the workloads of `peers`, and for how long.
    #[arg(long, hide = true)]
    load: Option<peers::Load>,
    #[arg(long, hide = true)]
    seconds: Option<f64>,
    #[arg(long, hide = true, default_value_t = u32::MAX)]
    distinct: u32,
}

pub fn run(
    shell: &Shell,
    Options { benchmark, peers, inside, workload, load, seconds, distinct }: Options,
) -> Result<()> {
    if benchmark == Benchmark::Scan {
        return scan::measure(shell);
    }
    if let Some(load) = load {
        return load.run(seconds, distinct);
    }
    if let Some(cgroup) = workload {
        fs::write(cgroup.join("cgroup.procs"), "0")?;
        if benchmark == Benchmark::Top {
            top::workload()
        } else {
            churn::workload()
        }
        return Ok(());
    }
    let (this, arguments) = (std::env::current_exe()?, std::env::args_os().skip(1));
    let Some(binary) = inside else {
        host::require(shell, if benchmark == Benchmark::Peers { peers::PROGRAMS } else { &[("tmux", "tmux")] })?;
        let (binary, sudo) = (host::build_release(shell)?, host::sudo());
        let kafka = (benchmark == Benchmark::Peers && peers.needs_kafka())
            .then(|| brokers::kafka(shell))
            .transpose()?
            .unwrap_or_default();
        return Ok(cmd!(
            shell,
            "env {sudo...} env KAFKA={kafka} unshare --net {this} {arguments...} --inside {binary}"
        )
        .run()?);
    };
    cmd!(shell, "ip link set lo up").quiet().run()?;
    let (state, mount) = (shell.create_temp_dir()?, cmd!(shell, "findmnt -nfo TARGET -t cgroup2").quiet().read()?);
    let cgroup = Path::new(&mount).join(format!("retryscope-bench-{}", std::process::id()));
    fs::create_dir(&cgroup)?;
    let bench = Bench { binary: &binary, cgroup: &cgroup, folder: state.path() };
    let result = if benchmark == Benchmark::Peers {
        peers::measure(shell, &bench, &peers)
    } else {
        soak(shell, &bench, benchmark)
    };
    fs::remove_dir(cgroup)?;
    result
}

fn soak(shell: &Shell, bench: &Bench, benchmark: Benchmark) -> Result<()> {
    let _daemon = Observer::Default.start(bench)?;
    let name = if benchmark == Benchmark::Top { "top" } else { "churn" };
    let mut load =
        Command::new(std::env::current_exe()?).args(["bench", name, "--workload"]).arg(bench.cgroup).spawn()?;
    let result = match benchmark {
        Benchmark::Top => top::measure(shell, bench.binary, &bench.folder.join("socket"), bench.cgroup),
        _ => churn::measure(&mut load),
    };
    load.kill()?;
    load.wait()?;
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
