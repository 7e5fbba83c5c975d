//! retryscope finds retry bugs in unmodified Linux programs.
//!
//! This is a library only so that the fuzz targets can reach it. Use the `retryscope` program, or `retry-core`.

mod binary;
mod cgroup;
mod commands;
mod config;
mod daemon;
mod functions;
mod history;
mod host;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod hostile;
mod inject;
mod launch;
mod loopback;
#[cfg(test)]
mod manual_tests;
mod metrics;
mod monitor;
mod observer;
mod output;
mod recording;
mod services;
mod sites;
mod stage;
mod subtree;
mod summary;
mod threads;
mod top;
mod watch;

use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use log::LevelFilter;

use crate::output::{Inert, to_stderr};

/// As with `env` and `timeout`, so that it is not taken for the command's own status.
const OWN_FAILURE: u8 = 125;

/// Finds retry bugs in unmodified Linux programs, with eBPF
#[derive(Parser)]
#[command(name = "retryscope", version = env!("RETRYSCOPE_VERSION"))]
struct Arguments {
    /// Log what retryscope and its probes do; twice for each attempt
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Observe a command and its descendants, and report how they retry
    Run(commands::run::Options),
    /// Make a command's dependencies fail, and judge how it retries. It runs many times
    Inject(commands::inject::Options),
    /// Observe the host, serve Prometheus metrics, and keep a history of findings
    Daemon(commands::daemon::Options),
    /// See what is retrying now, and what to change
    Top(commands::top::Options),
    /// List the daemon's current and past findings
    Findings(commands::findings::Options),
    /// Print or check settings
    #[command(subcommand)]
    Config(commands::config::Options),
    /// Report on a recording; needs no privileges
    Replay(commands::replay::Options),
    /// Watch real misbehaving and well-behaved clients on loopback
    Demo(commands::demo::Options),
    /// Prove what this host supports, with a remedy for each gap
    Doctor,
    /// Print a script that completes these commands in your shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    ManPages { folder: std::path::PathBuf },
    #[command(hide = true)]
    Client(stage::clients::Options),
    #[command(hide = true)]
    ReadStacks(sites::reader::Options),
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return refuse(&error),
    };
    start_logging(arguments.verbose);
    let status = match arguments.command {
        Command::Run(options) => commands::run::run(options),
        Command::Inject(options) => commands::inject::run(options),
        Command::Daemon(options) => commands::daemon::run(options),
        Command::Top(options) => commands::top::run(options),
        Command::Findings(options) => commands::findings::run(options),
        Command::Config(options) => commands::config::run(options),
        Command::Replay(options) => commands::replay::run(options),
        Command::Demo(options) => commands::demo::run(options),
        Command::Doctor => commands::doctor::run(),
        Command::Completions { shell } => commands::manual::completions(Arguments::command(), shell),
        Command::ManPages { folder } => commands::manual::write_pages(Arguments::command(), &folder),
        Command::Client(options) => stage::clients::run(options),
        Command::ReadStacks(options) => sites::reader::run(options),
    };
    status.map_or_else(|error| fail(&format!("{error:#}")), ExitCode::from)
}

fn fail(message: &str) -> ExitCode {
    to_stderr(&format!("retryscope: {}\n", Inert(message)));
    OWN_FAILURE.into()
}

fn refuse(error: &clap::Error) -> ExitCode {
    if matches!(error.kind(), ErrorKind::ValueValidation | ErrorKind::InvalidValue) {
        let message = error.render().to_string();
        let cause = message.trim_start_matches("error: ").split("\n\nFor more").next().unwrap_or_default();
        return fail(&cause.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    let _ = error.print();
    if error.use_stderr() { OWN_FAILURE.into() } else { ExitCode::SUCCESS }
}

fn start_logging(verbosity: u8) {
    let level = [LevelFilter::Warn, LevelFilter::Debug].get(usize::from(verbosity)).unwrap_or(&LevelFilter::Trace);
    env_logger::Builder::new()
        .filter_level(if verbosity == 0 { LevelFilter::Off } else { LevelFilter::Warn })
        .filter_module("retryscope", *level)
        .filter_module("probes", *level)
        .format(|out, record| writeln!(out, "retryscope: {}", record.args()))
        .init();
}
