//! Each workload under each observer, in interleaved rounds, so that a machine's moods fall on all alike.

mod agent;
mod bpf;
mod idle;
mod load;
mod observers;
mod paced;
mod reference;
mod table;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use xshell::Shell;

pub use self::load::Load;
pub use self::observers::Observer;
use self::table::Samples;
use self::workloads::{Servers, WORKLOADS, Workload};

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
    #[arg(long, default_value_t = 40)]
    pub rounds: usize,
    /// Only the workloads whose names hold one of these; `agent` and `replay` for retryscope's own cost, `programs` for each probe's share
    #[arg(long)]
    only: Vec<String>,
    /// Only under these observers
    #[arg(long, value_delimiter = ',')]
    under: Vec<Observer>,
}

/// A workload with a long batch is run in one of so many rounds.
const LONG_EVERY: usize = 5;

impl Options {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }

    fn workloads(&self) -> Vec<&'static Workload> {
        WORKLOADS.iter().filter(|workload| self.wants(workload.name)).collect()
    }

    pub fn needs_kafka(&self) -> bool {
        self.workloads().iter().any(|workload| workload.needs_kafka())
    }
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

pub fn measure(shell: &Shell, bench: &Bench, options: &Options) -> Result<()> {
    let model = fs::read_to_string("/proc/cpuinfo")?;
    let model = model.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": ")).map_or("?", |it| it.1);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    println!("{} cores of {model}, Linux {}", std::thread::available_parallelism()?, kernel.trim());

    let (_servers, chosen) = (Servers::start(bench, options.needs_kafka())?, options.workloads());
    let mut samples = Samples::default();
    // Short batches go by themselves, so that those of one round are close in time.
    for (is_long, rounds) in [(false, options.rounds), (true, options.rounds.div_ceil(LONG_EVERY))] {
        let workloads: Vec<_> = chosen.iter().copied().filter(|it| it.is_long == is_long).collect();
        for round in 0..rounds {
            eprint!("\rround {} of {rounds} ", round + 1);
            run_round(bench, &workloads, &options.under, round, &mut samples)?;
        }
    }
    eprintln!();
    samples.print(&chosen);
    if options.wants("programs") {
        bpf::print_shares(shell, bench, &chosen)?;
    }
    if options.wants("agent") {
        agent::measure_daemon(bench)?;
    }
    if options.wants("replay") {
        agent::measure_commands(bench)?;
    }
    Ok(())
}

/// Every other round goes backwards, so that drift favours no observer.
fn run_round(
    bench: &Bench,
    workloads: &[&Workload],
    under: &[Observer],
    round: usize,
    samples: &mut Samples,
) -> Result<()> {
    let is_chosen = |it: &&Observer| **it == Observer::Nothing || under.is_empty() || under.contains(it);
    let mut observers: Vec<_> = Observer::value_variants().iter().filter(is_chosen).collect();
    if round % 2 == 1 {
        observers.reverse();
    }
    for &observer in observers {
        let is_for_it = |it: &&&Workload| observer == Observer::Nothing || it.observers.contains(&observer);
        let workloads: Vec<_> = workloads.iter().filter(is_for_it).collect();
        let _running = (!workloads.is_empty()).then(|| observer.start(bench)).transpose()?;
        for workload in workloads {
            samples.add(workload.name, observer, workload.measure(bench)?);
        }
    }
    Ok(())
}
