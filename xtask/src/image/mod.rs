//! Builds the container image, and runs it in a guest: under Podman, and from the DaemonSet under Kubernetes.

mod node;
mod store;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use self::store::Store;
use crate::host;
use crate::vm::{Guest, Machine};

const CHECKS: [&str; 2] = ["podman", "kubernetes"];

#[derive(clap::Args)]
pub struct Options {
    /// Run only these checks, or with no value none
    #[arg(long, num_args = 0.., value_delimiter = ',', value_parser = CHECKS, default_values = CHECKS)]
    checks: Vec<String>,
    /// Try this archive of the image, and not a new build
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
}

pub fn run(shell: &Shell, Options { checks, archive }: Options) -> Result<()> {
    let (store, scratch) = (Store::open(shell)?, shell.create_temp_dir()?);
    let archive = archive.map_or_else(|| store.build_retryscope(), Ok)?;
    println!("The image is in {}", archive.display());
    if checks.is_empty() {
        return Ok(());
    }
    let (node, files) = (node::prepare(shell)?, shell.create_dir(scratch.path().join("files"))?);
    shell.copy_file(archive, files.join("retryscope.tar"))?;
    store.build_workload(&files)?;
    cmd!(shell, "cp -r xtask/guest docs/deployment.md packaging/kubernetes.yml dashboards {files}").run()?;
    // Each has a guest of its own, since either would see the other's containers.
    for check in checks {
        shell.write_file(files.join("checks"), format!("bash -e /guest/{check}.sh\n"))?;
        let tar = host::target_folder(shell)?.join("image/files.tar");
        cmd!(shell, "tar --create --owner=0 --group=0 --file {tar} --directory {files} .").run()?;
        let guest = Guest::boot_from_disk(shell, Machine::native()?, &node, &tar)?;
        ensure!(guest.passes()?, "the image failed under {check}: see the console above");
    }
    Ok(())
}
