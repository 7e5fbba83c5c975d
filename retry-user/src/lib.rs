//! retryscope finds retry bugs in unmodified Linux programs.
//!
//! This is a library only so that the fuzz targets can reach it. Use the `retryscope` program, or `retry-core`.

mod advice;
mod analysis;
mod cli;
mod config;
mod control;
mod daemon;
mod demo;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod inject;
mod invoker;
mod loopback;
#[cfg(test)]
mod manual_tests;
mod metrics;
mod output;
mod printable;
mod random;
mod scan;
mod services;
mod session;
mod silence;
mod store;
mod text_file;
mod tui;
mod wall_time;

use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use log::LevelFilter;

// The name that the first release gave it.
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use self::fuzzing as hostile;
use crate::output::{stderr, to_stderr};
use crate::printable::Escaped;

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
    Run(cli::run::Options),
    /// Make a command's dependencies fail, and judge how it retries. It runs many times
    Inject(cli::inject::Options),
    /// Find retry code in source files, and say which of it runs have reached; needs no privileges
    Scan(cli::scan::Options),
    /// Observe the host, serve Prometheus metrics, and keep a history of findings
    Daemon(cli::daemon::Options),
    /// See what is retrying now, and what to change
    Top(cli::top::Options),
    /// List the daemon's current and past findings
    Findings(cli::findings::Options),
    /// List outages, each with its root and all that followed from it
    Incidents(cli::incidents::Options),
    /// Show how each service retries each target, and what has changed
    Policies(cli::policies::Options),
    /// Say what an outage of a target would do, under today's policies and under better ones
    Advise(cli::advise::Options),
    /// Keep findings from alerting for a while, with a reason
    Silence(cli::silence::Options),
    /// Save the daemon's last minutes as a recording
    Export(cli::export::Options),
    /// Print or check settings
    #[command(subcommand)]
    Config(cli::config::Options),
    /// Report on a recording; needs no privileges
    Replay(cli::replay::Options),
    /// Watch real misbehaving and well-behaved clients on loopback
    Demo(cli::demo::Options),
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
    Client(demo::clients::Options),
    #[command(hide = true)]
    ReadStacks(cli::read_stacks::Options),
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return refuse(&error),
    };
    start_logging(arguments.verbose);
    let status = match arguments.command {
        Command::Run(options) => cli::run::run(options).map(session::interrupt::pass_on),
        Command::Inject(options) => cli::inject::run(options).map(session::interrupt::pass_on),
        Command::Scan(options) => cli::scan::run(options),
        Command::Daemon(options) => cli::daemon::run(options),
        Command::Top(options) => cli::top::run(options),
        Command::Findings(options) => cli::findings::run(options),
        Command::Incidents(options) => cli::incidents::run(options),
        Command::Policies(options) => cli::policies::run(options),
        Command::Advise(options) => cli::advise::run(options),
        Command::Silence(options) => cli::silence::run(options),
        Command::Export(options) => cli::export::run(options),
        Command::Config(options) => cli::config::run(options),
        Command::Replay(options) => cli::replay::run(options),
        Command::Demo(options) => cli::demo::run(options),
        Command::Doctor => cli::doctor::run(),
        Command::Completions { shell } => cli::manual::completions(Arguments::command(), shell),
        Command::ManPages { folder } => cli::manual::write_pages(Arguments::command(), &folder),
        Command::Client(options) => demo::clients::run(options),
        Command::ReadStacks(options) => cli::read_stacks::run(options),
    };
    let code = status.map_or_else(|error| fail(&format!("{error:#}")), ExitCode::from);
    stderr::flush(true);
    code
}

fn fail(message: &str) -> ExitCode {
    to_stderr(&format!("retryscope: {}\n", Escaped(message)));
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
        .filter_module("retry_probes", *level)
        .filter_module("retry_symbols", *level)
        .filter_module("probes", *level)
        .format(|out, record| writeln!(out, "retryscope: {}", record.args()))
        .target(env_logger::Target::Pipe(Box::new(stderr::Log)))
        .init();
}
