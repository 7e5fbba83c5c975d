//! Builds, tests and demonstrates retryscope. Each task installs what it needs.

mod agent;
mod api;
mod audit;
mod bench;
mod brokers;
mod checks;
mod cycles;
mod dist;
mod fuzz;
mod image;
mod picture;
mod probes;
mod pythons;
mod staging;
mod stamp;
mod tmux;
mod vm;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};
use xtask::host;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build retryscope and run its demo, through sudo if that is needed
    Demo {
        /// Passed on to `retryscope demo`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the quick checks, which need no root: formatting, clippy, import cycles and most tests
    Check,
    /// Run the tests, including those that load the probes
    Test {
        /// Run only the tests whose names contain this. Those named `brokers` run only if they are asked for so,
        /// and `slow` runs the slowest, which are left out if there is no filter.
        filter: Option<String>,
    },
    /// Run the formatter and the linters on everything, probes included
    Lint,
    /// Check that programs written against the released libraries still compile
    Api(api::Options),
    /// Build the tarball and the Debian package into target/dist
    Dist(dist::Options),
    /// Build the container image, and run it in guests under Podman and Kubernetes
    Image(image::Options),
    /// Rebuild the committed probe object from its sources
    Probes,
    /// Rebuild the committed jar of the JVM's hook
    Agent,
    /// Fuzz all that is parsed
    Fuzz {
        /// Run only this target, such as redis
        target: Option<String>,
        /// How long each target runs
        #[arg(long, default_value_t = 60)]
        seconds: u32,
    },
    /// See how many changes to retry-core its tests notice
    Mutants {
        /// Passed on to cargo-mutants, such as --shard 0/20 for a sample
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Plant bugs, and see that the crash and concurrency checks catch each
    Planted,
    /// List the lines of retry-core that its tests never run
    Coverage,
    /// Run the program's `unsafe` code under AddressSanitizer
    Sanitize,
    /// Score the engine against programs whose retries are known
    #[command(disable_help_flag = true)]
    Accuracy {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run a benchmark
    Bench(bench::Options),
    /// Put a stack of real servers through incidents, and score the daemon against their logs
    Staging(staging::Options),
    /// Capture the README's picture again
    Picture,
    /// Boot Debian's kernels in QEMU and run retryscope there
    Vm(vm::Options),
}

fn main() -> ExitCode {
    run(Task::parse())
        .inspect_err(|error| eprintln!("xtask: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(task: Task) -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    match task {
        Task::Demo { arguments } => {
            let (binary, sudo) = (host::build_release(&shell)?, host::sudo());
            Ok(cmd!(shell, "env {sudo...} {binary} demo {arguments...}").quiet().run()?)
        }
        Task::Check => checks::quick(&shell),
        Task::Api(options) => api::run(&shell, options),
        Task::Test { filter } => checks::test(&shell, filter.as_deref()),
        Task::Accuracy { arguments } => checks::accuracy(&shell, &arguments),
        Task::Bench(options) => bench::run(&shell, options),
        Task::Staging(options) => staging::run(&shell, options),
        Task::Picture => picture::make(&shell),
        Task::Fuzz { target, seconds } => fuzz::run(&shell, target.as_deref(), seconds),
        Task::Mutants { arguments } => audit::mutants(&shell, &arguments),
        Task::Planted => audit::planted(&shell),
        Task::Coverage => audit::coverage(&shell),
        Task::Sanitize => audit::sanitize(&shell),
        Task::Lint => checks::lint(&shell),
        Task::Dist(options) => dist::run(&shell, options),
        Task::Image(options) => image::run(&shell, options),
        Task::Probes => probes::build(&shell),
        Task::Agent => agent::build(&shell),
        Task::Vm(options) => vm::run(&shell, options),
    }
}
