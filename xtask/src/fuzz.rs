//! Runs the fuzz targets, each from the good input of its property test.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::host;

pub fn run(shell: &Shell, only: Option<&str>, seconds: u32) -> Result<()> {
    host::require(shell, &[("c++", "g++")])?;
    let (fuzz, folder) = (host::tool(shell, "cargo-fuzz", "0.13.1")?, host::target_folder(shell)?.join("fuzz"));
    cmd!(shell, "cargo test --locked --workspace --exclude retry-fuzz --tests -- fuzzing:: a_fuzz_target")
        .env("SAVE_SEEDS", shell.current_dir().join("fuzz/corpus"))
        .run()?;
    let (all, limit) = (cmd!(shell, "{fuzz} list").quiet().read()?, format!("-max_total_time={seconds}"));
    for target in only.unwrap_or(&all).lines() {
        // The parsers have no `unsafe` for a sanitizer to check.
        cmd!(shell, "{fuzz} run --sanitizer none --codegen-units 16 --target-dir {folder} {target} -- {limit}")
            .args(["-rss_limit_mb=1024", "-timeout=10", "-verbosity=0", "-print_funcs=0", "-print_final_stats=1"])
            // It would take minutes for each target.
            .env("CARGO_PROFILE_RELEASE_LTO", "off")
            .run()?;
    }
    Ok(())
}
