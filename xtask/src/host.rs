//! The machine that the tasks run on: privileges, packages and build folders.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

/// What to put before a command that needs root.
pub fn sudo() -> Option<&'static str> {
    (!rustix::process::geteuid().is_root()).then_some("sudo")
}

/// The flag with which cargo builds as the user, and runs only the test programs as root.
pub fn runner() -> Option<String> {
    sudo().map(|sudo| format!("--config=target.'cfg(all())'.runner='{sudo} -E'"))
}

/// `program` may also be the absolute path of a library.
fn has_program(shell: &Shell, program: &str) -> bool {
    let path = shell.var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]).any(|folder| folder.join(program).exists())
}

/// Installs the Debian package of each `(program, package)` whose program is missing.
pub fn require(shell: &Shell, needs: &[(&str, &str)]) -> Result<()> {
    let missing: Vec<_> = needs.iter().filter(|(program, _)| !has_program(shell, program)).map(|need| need.1).collect();
    if missing.is_empty() {
        return Ok(());
    }
    if !has_program(shell, "apt-get") {
        bail!("install your distribution's packages for {}, then run this again", missing.join(", "));
    }
    let sudo = sudo();
    cmd!(shell, "env {sudo...} apt-get update -q").run()?;
    cmd!(
        shell,
        "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends {missing...}"
    )
    .run()?;
    Ok(())
}

/// Where tools and kernels are kept from one checkout to the next.
pub fn cache(shell: &Shell) -> Result<PathBuf> {
    let home = || shell.var_os("HOME").map(|home| PathBuf::from(home).join(".cache"));
    let base = shell.var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    Ok(base.context("set HOME or XDG_CACHE_HOME, so that build tools have a place to go")?.join("retryscope"))
}

/// Builds a tool from its crate, the first time that it is needed.
pub fn tool(shell: &Shell, name: &str, version: &str) -> Result<PathBuf> {
    let root = cache(shell)?.join(format!("{name}-{version}"));
    let tool = root.join("bin").join(name);
    if !tool.exists() {
        cmd!(shell, "cargo install {name} --version {version} --locked --debug --root {root}").run()?;
    }
    Ok(tool)
}

pub fn target_folder(shell: &Shell) -> Result<PathBuf> {
    let metadata = cmd!(shell, "cargo metadata --format-version 1 --no-deps").quiet().read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("cargo did not name its target folder")?.into())
}

pub fn build_release(shell: &Shell) -> Result<PathBuf> {
    cmd!(shell, "cargo build --locked --release --package retry-user").run()?;
    Ok(target_folder(shell)?.join("release/retryscope"))
}

/// The target triple of this machine.
pub fn triple(shell: &Shell) -> Result<String> {
    Ok(cmd!(shell, "rustc --print host-tuple").quiet().read()?)
}
