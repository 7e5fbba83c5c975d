//! Each workload under each observer, in interleaved rounds, so that a machine's moods fall on all alike.

mod agent;
mod bpf;
mod load;
mod observers;
mod table;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xshell::Shell;

pub use self::load::Load;
pub use self::observers::Observer;
use self::table::Samples;
use self::workloads::{Servers, WORKLOADS};

pub const PROGRAMS: &[(&str, &str)] = &[
    ("bpftool", "bpftool"),
    ("bpftrace", "bpftrace"),
    ("nginx", "nginx-light"),
    ("openssl", "openssl"),
    ("redis-server", "redis-server"),
    ("syscount", "libbpf-tools"),
    ("wrk", "wrk"),
    ("/usr/lib/python3/dist-packages/grpc", "python3-grpcio"),
];

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Options {
    #[arg(long, default_value_t = 9)]
    pub rounds: usize,
    /// Only the workloads whose names hold this; `agent` for retryscope's own cost, `programs` for each probe's share
    #[arg(long, default_value = "", hide_default_value = true)]
    pub only: String,
}

/// Where it all happens.
pub struct Bench<'a> {
    pub binary: &'a Path,
    pub cgroup: &'a Path,
    pub folder: &'a Path,
}

impl Bench<'_> {
    /// A shell command in the observed cgroup. `$XTASK` is this program. All share one core, so that no cost hides in
    /// idle time, and the rates do not turn on where the scheduler puts the two ends.
    fn observed(&self, script: &str) -> Command {
        let mut command = Command::new("taskset");
        command
            .args(["-c", "0", "sh", "-c", &format!("echo $$ >\"$0\"; {script}")])
            .arg(self.cgroup.join("cgroup.procs"));
        command.current_dir(self.folder).env("XTASK", std::env::current_exe().unwrap_or_default());
        command.env("SOURCES", PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src/bench/peers"));
        command
    }
}

pub fn measure(shell: &Shell, bench: &Bench, Options { rounds, only }: &Options) -> Result<()> {
    let model = fs::read_to_string("/proc/cpuinfo")?;
    let model = model.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": ")).map_or("?", |it| it.1);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    println!("{} cores of {model}, Linux {}, {rounds} rounds", std::thread::available_parallelism()?, kernel.trim());

    let _servers = Servers::start(bench)?;
    let chosen: Vec<_> = WORKLOADS.iter().filter(|workload| workload.name.contains(only.as_str())).collect();
    let mut samples = Samples::default();
    for round in 0..*rounds {
        eprint!("\rround {} of {rounds}", round + 1);
        // Each round starts with another observer.
        for &observer in Observer::ALL.iter().cycle().skip(round).take(Observer::ALL.len()) {
            let under: Vec<_> = chosen.iter().filter(|workload| workload.observers.contains(&observer)).collect();
            if !under.is_empty() {
                let _running = observer.start(bench)?;
                for workload in under {
                    samples.add(workload.name, observer, workload.rate(bench)?);
                }
            }
        }
    }
    eprintln!();
    samples.print(&chosen);
    if "programs".contains(only.as_str()) {
        bpf::print_shares(shell, bench)?;
    }
    if "agent".contains(only.as_str()) {
        agent::measure(bench)?;
    }
    Ok(())
}
