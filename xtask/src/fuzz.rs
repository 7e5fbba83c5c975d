//! Runs the parsers' fuzz targets.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::host;

const VERSION: &str = "0.13.1";

pub fn run(shell: &Shell, only: Option<&str>, seconds: u32) -> Result<()> {
    host::require(shell, &[("c++", "g++")])?;
    let root = host::cache(shell)?.join(format!("cargo-fuzz-{VERSION}"));
    let fuzz = root.join("bin/cargo-fuzz");
    if !fuzz.exists() {
        cmd!(shell, "cargo install cargo-fuzz --version {VERSION} --locked --debug --root {root}").run()?;
    }
    let (all, limit) = (cmd!(shell, "{fuzz} list").quiet().read()?, format!("-max_total_time={seconds}"));
    for target in only.unwrap_or(&all).lines() {
        // Sanitizers need a nightly compiler, and the parsers have no `unsafe` for them to check.
        cmd!(
            shell,
            "{fuzz} run --sanitizer none {target} -- {limit} -rss_limit_mb=256 -verbosity=0 -print_funcs=0 -print_final_stats=1"
        )
        .run()?;
    }
    Ok(())
}
