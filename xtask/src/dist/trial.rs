//! Installs retryscope in each way that the manual offers, but for the image, which has a task of its own.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use super::VERSION;
use crate::{host, vm};

const LIBRARIES: [&str; 6] = ["retry-core", "retry-ebpf", "retry-hooks", "retry-probes", "retry-scan", "retry-symbols"];

#[derive(Clone, Copy, ValueEnum)]
pub enum Trial {
    /// The package, under systemd in a guest, up to the first alert, and then the tarball
    Deb,
    /// `cargo install` from git and from the packaged crates, and the licences of their dependencies
    Cargo,
    /// The manifests, against Kubernetes' schemas
    Kubernetes,
}

pub fn run(shell: &Shell, chosen: &[Trial], package: &Path, tarball: &Path) -> Result<()> {
    if chosen.is_empty() { Trial::value_variants() } else { chosen }.iter().try_for_each(|trial| match trial {
        Trial::Deb => vm::try_packages(shell, package, tarball),
        Trial::Cargo => cargo(shell),
        Trial::Kubernetes => kubernetes(shell),
    })
}

fn cargo(shell: &Shell) -> Result<()> {
    let deny = host::tool(shell, "cargo-deny", "0.19.0")?;
    cmd!(shell, "{deny} check licenses").run()?;
    cmd!(shell, "cargo package --locked --no-verify").run()?;
    let (checkout, target) = (shell.current_dir().canonicalize()?, host::target_folder(shell)?);
    let (commit, scratch) = (cmd!(shell, "git rev-parse --short=12 HEAD").read()?, shell.create_temp_dir()?);
    let _outside = shell.push_dir(scratch.path());
    for name in LIBRARIES.into_iter().chain(["retry-user"]) {
        cmd!(shell, "tar --extract --file {target}/package/{name}-{VERSION}.crate").run()?;
    }
    // The libraries come from a registry once they are published.
    let patches = LIBRARIES.map(|it| format!("--config=patch.crates-io.{it}.path='{it}-{VERSION}'"));
    let from_git = [format!("--git=file://{}", checkout.display()), "--locked".into(), "retry-user".into()];
    let from_crates = [&[format!("--path=retry-user-{VERSION}")][..], &patches].concat();
    // Cargo would take an earlier commit's build there for this one's.
    shell.remove_path(target.join("installs"))?;
    for source in [&from_git[..], &from_crates] {
        cmd!(shell, "cargo install {source...} --debug --force --root . --target-dir {target}/installs").run()?;
        let version = cmd!(shell, "bin/retryscope --version").read()?;
        ensure!(version == format!("retryscope {VERSION} ({commit})"), "it calls itself {version}");
        let sudo = host::sudo();
        let report = cmd!(shell, "env {sudo...} bin/retryscope demo").read()?;
        ensure!(report.contains("unbounded  inventory"), "its demo missed a loop:\n{report}");
    }
    Ok(())
}

fn kubernetes(shell: &Shell) -> Result<()> {
    let tools = host::cache(shell)?.join("kubernetes-validate");
    if !tools.join("bin/kubernetes-validate").exists() {
        host::require(shell, &[("/usr/lib/python3.11/ensurepip", "python3-venv")])?;
        cmd!(shell, "python3 -m venv {tools}").run()?;
        cmd!(shell, "{tools}/bin/pip install --quiet kubernetes-validate").run()?;
    }
    Ok(cmd!(shell, "{tools}/bin/kubernetes-validate --strict packaging/kubernetes.yml").run()?)
}
