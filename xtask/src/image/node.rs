//! A guest's disk: Debian 12 with systemd, Podman and containerd, and Kubernetes and Prometheus from conda-forge.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::host;
use crate::vm::Machine;

const KUBERNETES: &str = "1.34";
const PACKAGES: &str = "systemd-sysv,dbus,udev,kmod,procps,iproute2,iptables,wget,openssl,apparmor,podman,crun,containerd,\
                        containernetworking-plugins";
const PROGRAMS: [&str; 7] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "prometheus"];
/// The second disk is a tar file of the checks and what they need.
const UNIT: &str = r#"[Unit]
After=basic.target

[Service]
Environment=NO_COLOR=1 SYSTEMD_PAGER= TERM=dumb HOME=/root
ExecStart=sh -c "echo; tar -xf /dev/vdb -C / --no-overwrite-dir && sh -e /checks && echo 'every guest check passed'; poweroff -ff"
StandardOutput=tty
"#;

/// A folder with `vmlinuz`, `initrd.img` and `disk`.
pub fn prepare(shell: &Shell) -> Result<PathBuf> {
    let (cache, sudo) = (host::cache(shell)?, host::sudo());
    let (folder, tools) = (cache.join(format!("node-{KUBERNETES}")), cache.join(format!("kubernetes-{KUBERNETES}")));
    if folder.join("disk").exists() {
        return Ok(folder);
    }
    if !tools.join("bin/kubelet").exists() {
        let parts = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES}"));
        cmd!(shell, "micromamba create -q -y -p {tools} -c conda-forge {parts...} etcd prometheus")
            .ignore_stdout()
            .run()
            .context("Kubernetes comes from conda-forge: install micromamba")?;
    }
    host::require(shell, &[("mke2fs", "e2fsprogs")])?;
    let (root, architecture) = (shell.create_dir(&folder)?.join("root"), Machine::native()?.debian_name());
    let programs = PROGRAMS.map(|name| tools.join("bin").join(name));
    cmd!(shell, "env {sudo...} rm -rf --one-file-system {root}").run()?;
    cmd!(shell, "env {sudo...} mmdebstrap --quiet --variant=essential bookworm {root}")
        .arg(format!("--include={PACKAGES},linux-image-cloud-{architecture}"))
        .run()?;
    cmd!(shell, "env {sudo...} install {programs...} {root}/usr/local/bin").run()?;
    cmd!(shell, "env {sudo...} tee {root}/etc/systemd/system/checks.service").stdin(UNIT).ignore_stdout().run()?;
    cmd!(shell, "env {sudo...} install -m 644 {root}/vmlinuz {root}/initrd.img {folder}").run()?;
    cmd!(shell, "env {sudo...} /usr/sbin/mke2fs -q -F -t ext4 -d {root} {folder}/unfinished 6G").run()?;
    cmd!(shell, "env {sudo...} rm -rf --one-file-system {root}").run()?;
    std::fs::rename(folder.join("unfinished"), folder.join("disk"))?;
    Ok(folder)
}
