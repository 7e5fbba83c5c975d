//! Finds the commit for `--version`, and links the unwinder in, so that the program needs only the C library.

use std::process::Command;
use std::{env, fs};

fn main() {
    let commit = given().or_else(packaged).or_else(checked_out);
    let commit = commit.as_deref().map_or("commit unknown", |commit| commit.get(..12).unwrap_or(commit));
    println!("cargo::rustc-env=RETRYSCOPE_VERSION={} ({commit})", env!("CARGO_PKG_VERSION"));
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|library| library == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}

/// For sources that have left git behind, as in a container's build.
fn given() -> Option<String> {
    println!("cargo::rerun-if-env-changed=RETRYSCOPE_COMMIT");
    env::var("RETRYSCOPE_COMMIT").ok().filter(|commit| !commit.is_empty())
}

/// `cargo package` leaves `{"git": {"sha1": "…"}}`.
fn packaged() -> Option<String> {
    let info = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    info.split('"').skip_while(|word| *word != "sha1").nth(2).map(str::to_owned)
}

fn checked_out() -> Option<String> {
    let git = |arguments: &[&str]| {
        let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
    };
    // A copy that lies in some other repository is not at that one's commit.
    git(&["ls-files", "--error-unmatch", "build.rs"])?;
    let log = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| fs::exists(log).unwrap_or(false));
    log.inspect(|log| println!("cargo::rerun-if-changed={log}"));
    git(&["rev-parse", "HEAD"])
}
