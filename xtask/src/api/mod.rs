//! Checks that a program written against the released libraries still compiles.
//!
//! `xtask/public-api` has a line for each thing that such a program may rely on. Every line must still hold, and there may
//! be more. That an enum has no other variants is such a line too, so a new variant is a break and a new method is not.

mod promises;
mod signatures;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustdoc_types::{Crate, FORMAT_VERSION};
use xshell::{Shell, cmd};

use crate::host;

const SNAPSHOTS: &str = "xtask/public-api";
const LIBRARIES: [&str; 3] = ["retry_core", "retry_ebpf", "retryscope"];
const RUSTDOC_FLAGS: [&str; 3] = ["-Zunstable-options", "--output-format=json", "--document-hidden-items"];

#[derive(clap::Args)]
pub struct Options {
    /// Replace the snapshots with the API of this checkout of a release
    #[arg(long, value_name = "FOLDER")]
    record: Option<PathBuf>,
}

pub fn run(shell: &Shell, options: Options) -> Result<()> {
    let Some(release) = options.record else { return check(shell) };
    for (name, library) in document(shell, &std::path::absolute(release)?)? {
        let lines: String = promises::of(&library, "").into_iter().map(|line| line + "\n").collect();
        shell.write_file(format!("{SNAPSHOTS}/{name}.txt"), lines)?;
    }
    Ok(())
}

pub fn check(shell: &Shell) -> Result<()> {
    let mut count = 0;
    for (name, library) in document(shell, &shell.current_dir())? {
        let released = shell.read_file(format!("{SNAPSHOTS}/{name}.txt"))?;
        let (current, before) = (promises::of(&library, &released), released.lines().collect::<BTreeSet<_>>());
        for line in broken(&released, &current) {
            count += 1;
            eprintln!("released: {line}");
            let is_successor = |new: &&String| subject(new) == subject(line) && !before.contains(new.as_str());
            current.iter().filter(is_successor).take(3).for_each(|new| eprintln!("     now: {new}"));
        }
    }
    ensure!(count == 0, "{count} lines of {SNAPSHOTS} no longer hold; keep the old items beside the new ones");
    println!("the released API is intact");
    Ok(())
}

fn broken<'a>(released: &'a str, current: &BTreeSet<String>) -> Vec<&'a str> {
    released.lines().filter(|line| !current.contains(*line)).collect()
}

/// A line's path and the word after it.
fn subject(line: &str) -> Vec<&str> {
    line.split([' ', '(', '<']).take(2).collect()
}

fn document(shell: &Shell, checkout: &Path) -> Result<Vec<(&'static str, Crate)>> {
    let target = host::target_folder(shell)?;
    // JSON output is unstable. Unlocking it for cargo as a whole would rebuild each crate whose build script looks.
    let rustdoc = target.join("rustdoc-unstable");
    shell.write_file(&rustdoc, "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\"\n")?;
    cmd!(shell, "chmod +x {rustdoc}").quiet().run()?;
    let output = |name| target.join(format!("doc/{name}.json"));
    LIBRARIES.into_iter().try_for_each(|name| shell.remove_path(output(name)))?;
    cmd!(shell, "cargo doc --locked --lib --no-deps --manifest-path {checkout}/Cargo.toml --target-dir {target}")
        .args(["-pretry-core", "-pretry-ebpf", "-pretry-user", "--features=retry-ebpf/user,retry-user/fuzzing"])
        .env("RUSTDOC", rustdoc)
        .env("RUSTDOCFLAGS", RUSTDOC_FLAGS.join(" "))
        .run()?;
    LIBRARIES.into_iter().map(|name| Ok((name, parse(&shell.read_file(output(name))?)?))).collect()
}

fn parse(json: &str) -> Result<Crate> {
    serde_json::from_str(json).with_context(|| {
        format!("rustdoc did not write format {FORMAT_VERSION}; use Rust 1.95, or update xtask's rustdoc-types")
    })
}
