//! A stack of real servers under random users. It is put through incidents, and the daemon is scored against the
//! servers' own logs.

mod cgroup;
mod collapses;
mod daemon;
mod folder;
mod incidents;
mod interrupt;
mod logs;
mod pager;
mod process;
mod score;
mod services;
mod soak;
mod stack;
mod table;
mod truth;

use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::daemon::Daemon;
use self::folder::Folder;
use self::incidents::{INCIDENTS, Incident};
use self::pager::Pager;
use self::score::summaries::{self, Summaries};
use self::stack::Stack;
use self::table::Table;
use self::truth::Truth;
use crate::{brokers, host};

/// The healthy traffic that a daemon sees before a fault.
const WARM_UP: Duration = Duration::from_secs(12);
/// Longer than the 8 s that the slowest finding needs.
const FAULT: Duration = Duration::from_secs(15);
/// Long enough for every call that met the fault to end.
const RECOVERY: Duration = Duration::from_secs(7);

#[derive(clap::Args)]
pub struct Options {
    /// Run only the incidents whose names hold one of these
    filters: Vec<String>,
    /// The retryscope to score [default: a release build]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// How long `healthy` lasts; 0s leaves it out
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    healthy: Duration,
    /// In place of the incidents, check what `advise` predicts in this many runs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..1000))]
    collapses: Option<u32>,
    /// The number of the first of those runs, which decides its settings
    #[arg(long, value_name = "N", default_value_t = 1, requires = "collapses")]
    first: u16,
    /// In place of scoring, repeat the incidents for this long beside a flood, and follow the daemon's memory and history
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, conflicts_with = "collapses")]
    soak: Option<Duration>,
    /// Copy the logs, and each incident's reports and recording, into this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// The binary to score. It is given once this has started itself again, as root in new namespaces.
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
    /// Kafka's jars, which are fetched before the network is left.
    #[arg(long, hide = true)]
    kafka: Option<PathBuf>,
}

pub fn run(shell: &Shell, options: Options) -> Result<()> {
    let mut chosen = incidents::matching(&options.filters)?;
    chosen.retain(|incident| incident.fault.is_some() || !options.healthy.is_zero());
    ensure!(!chosen.is_empty(), "no incident is left to run; give --healthy a duration");
    let Some(binary) = &options.inside else {
        return enter_namespaces(shell, options.binary.as_deref());
    };
    interrupt::catch()?;
    cmd!(shell, "ip link set lo up").quiet().run()?;
    let folder = Folder::create(options.keep.as_deref())?;
    folder.install(shell, options.kafka.as_deref().context("--inside needs --kafka")?)?;
    // The users stop by themselves after this, whatever becomes of us.
    let longest = options.soak.unwrap_or(options.healthy)
        + 2 * (WARM_UP + FAULT + RECOVERY) * (INCIDENTS.len() as u32 + options.collapses.unwrap_or(0));
    let mut stack = Stack::start(&folder, longest)?;
    if let Some(count) = options.collapses {
        return collapses::run(&mut stack, binary, options.first.into()..=u32::from(options.first) + count - 1);
    }
    if let Some(length) = options.soak {
        return soak::run(&mut stack, binary, &chosen, length);
    }
    let mut table = Table::start();
    for incident in chosen {
        play(incident, &mut stack, binary, options.healthy, &mut table).context(incident.name)?;
    }
    table.finish()
}

/// Replaces this process, so that signals reach the one that must clean up.
fn enter_namespaces(shell: &Shell, binary: Option<&Path>) -> Result<()> {
    let binary = match binary {
        Some(binary) => path::absolute(binary)?,
        None => host::build_release(shell)?,
    };
    ensure!(binary.is_file(), "there is no program at {}", binary.display());
    host::require(shell, &[services::PROGRAMS, pager::PROGRAMS, brokers::PROGRAMS].concat())?;
    let kafka = brokers::kafka(shell)?;
    // sudo would drop the folder that holds Go. The IPC namespace takes PostgreSQL's shared memory with it.
    let path = format!("PATH={}:/usr/sbin:/sbin", shell.var("PATH")?);
    let mut command = Command::new("env");
    command.args(host::sudo()).args(["env", &path, "unshare", "--net", "--ipc"]).arg(std::env::current_exe()?);
    Err(command
        .arg("staging")
        .arg("--inside")
        .arg(binary)
        .arg("--kafka")
        .arg(kafka)
        .args(std::env::args_os().skip(2))
        .exec()
        .into())
}

/// Each incident has a daemon of its own, so that no finding stays open from the one before.
fn play(incident: &Incident, stack: &mut Stack, binary: &Path, healthy: Duration, table: &mut Table) -> Result<()> {
    stack.set_policies(incident.policies)?;
    let mut daemon = Daemon::start(binary, stack, incident.name, "")?;
    let pager = Pager::start(stack, incident.name)?;
    let began = SystemTime::now();
    let mut fault_began = began;
    if let Some(fault) = incident.fault {
        stack.run_for(WARM_UP)?;
        fault_began = SystemTime::now();
        stack.begin(fault, incident.users)?;
        stack.run_for(FAULT)?;
        stack.end(fault)?;
        stack.run_for(RECOVERY)?;
    } else {
        stack.run_for(healthy)?;
    }
    let ended = SystemTime::now();
    let report = daemon.report()?;
    if report.findings.iter().any(|finding| finding.is_warning_or_worse()) {
        stack.run_for(pager::GROUP_WAIT)?;
    }
    let (incidents, policies) = (daemon.list("incidents", &[])?, daemon.list("policies", &[])?);
    let found = Summaries { incidents, policies, notifications: pager.notifications()? };
    daemon.export()?;
    daemon.stop()?;
    let truth = Truth { log: logs::read(&stack.folder.logs(), began..ended)?, fault_began, ended };
    let mut score = score::judge(incident, &truth, &report);
    score.mistakes.extend(summaries::mistakes(incident, &found));
    table.add(incident.name, &score, report.cost);
    Ok(())
}
