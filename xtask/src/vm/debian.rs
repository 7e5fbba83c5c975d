//! Kernels and programs for a guest, from Debian 12's packages. They are unpacked into the cache, and never installed.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::machine::{Machine, archive};
use crate::host;

const PROGRAMS: [&str; 8] =
    ["busybox-static", "libgcc-s1", "nftables", "openssl", "python3", "python3-gevent", "ruby", "util-linux"];
/// What a redirect with nftables needs. Each brings what it depends on.
const MODULES: [&str; 3] = ["crc32c_generic", "nft_chain_nat", "nft_redir"];

pub struct Debian<'a> {
    shell: &'a Shell,
    architecture: &'static str,
    folder: PathBuf,
}

impl<'a> Debian<'a> {
    pub fn of(shell: &'a Shell, machine: Machine) -> Result<Self> {
        let architecture = machine.debian_name();
        Ok(Self { shell, architecture, folder: host::cache(shell)?.join("guests").join(architecture) })
    }

    /// With the host's sources, but with lists of its own and nothing installed.
    fn apt(&self, program: &str) -> Cmd<'a> {
        let (architecture, state) = (self.architecture, self.folder.join("apt"));
        cmd!(self.shell, "{program} -q -o APT::Architecture={architecture} -o APT::Architectures={architecture}")
            .args(["Dir::State", "Dir::Cache"].map(|name| format!("-o{name}={}", state.display())))
            .args(["-oDir::State::status=/dev/null", "-oDebug::NoLocking=1", "-oAPT::Sandbox::User=root"])
    }

    fn update(&self) -> Result<()> {
        for name in ["lists", "archives"] {
            self.shell.create_dir(self.folder.join("apt").join(name).join("partial"))?;
        }
        self.apt("apt-get").arg("update").run().context("guests come from Debian 12's packages, so this needs apt")
    }

    /// Into the current folder.
    fn unpack<'b>(&self, packages: impl IntoIterator<Item = &'b str>) -> Result<()> {
        self.apt("apt-get").arg("download").args(packages).ignore_stdout().run()?;
        for package in self.shell.read_dir(".")? {
            cmd!(self.shell, "dpkg-deb --extract {package} .").quiet().run()?;
            self.shell.remove_path(package)?;
        }
        Ok(())
    }

    /// An archive of the programs and their libraries.
    pub fn userland(&self) -> Result<Vec<u8>> {
        let (shell, kept) = (self.shell, self.folder.join(PROGRAMS.join("_") + ".cpio"));
        if !kept.exists() {
            self.update()?;
            let plan = self.apt("apt-get").args(["install", "-s", "--no-install-recommends"]).args(PROGRAMS).read()?;
            let scratch = shell.create_temp_dir()?;
            let _inside = shell.push_dir(scratch.path());
            self.unpack(plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next()))?;
            shell.remove_path("usr/share")?;
            shell.write_file(&kept, archive(shell, scratch.path())?)?;
        }
        Ok(shell.read_binary_file(kept)?)
    }

    /// A tar file of an installed system.
    pub fn system(&self) -> Result<PathBuf> {
        let (shell, kept) = (self.shell, self.shell.create_dir(&self.folder)?.join("debian.tar"));
        if !kept.exists() {
            host::require(shell, &[("mmdebstrap", "mmdebstrap")])?;
            let unfinished = kept.with_file_name("unfinished.tar");
            cmd!(shell, "mmdebstrap --variant=essential --include=systemd,curl,wget,openssl,prometheus")
                .args(["bookworm".as_ref(), unfinished.as_os_str()])
                .run()?;
            std::fs::rename(unfinished, &kept)?;
        }
        Ok(kept)
    }

    /// A folder with `vmlinuz`, and `root/modules` whose names sort in the order in which they load.
    pub fn kernel(&self, series: &str) -> Result<PathBuf> {
        let (shell, folder) = (self.shell, self.folder.join(series));
        if folder.join("vmlinuz").exists() {
            return Ok(folder);
        }
        host::require(shell, &[("xz", "xz-utils")])?;
        self.update()?;
        let infix = if series == "6.1" { String::new() } else { format!("{series}-") };
        let package = format!("linux-image-{infix}cloud-{}", self.architecture);
        let dependencies = self.apt("apt-cache").args(["depends", &package]).read()?;
        let build = dependencies
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Depends: "))
            .find(|name| name.starts_with(&format!("linux-image-{series}.")))
            .with_context(|| format!("{package} does not give Linux {series} here: run this on Debian 12"))?;
        let scratch = shell.create_temp_dir()?;
        let _inside = shell.push_dir(scratch.path());
        self.unpack([build])?;
        let mut ordered = Vec::new();
        MODULES.iter().try_for_each(|name| add_module(shell, name, &mut ordered))?;
        for (place, (name, bytes)) in ordered.iter().enumerate() {
            shell.write_file(folder.join(format!("root/modules/{place:02}-{name}.ko")), bytes)?;
        }
        shell
            .copy_file(format!("boot/vmlinuz-{}", build.trim_start_matches("linux-image-")), folder.join("vmlinuz"))?;
        Ok(folder)
    }
}

/// Adds a module of the unpacked kernel after those that it depends on. One that is not there is built in.
fn add_module(shell: &Shell, name: &str, ordered: &mut Vec<(String, Vec<u8>)>) -> Result<()> {
    let pattern = format!("{name}.ko*");
    let path = cmd!(shell, "find . -name {pattern}").quiet().read()?;
    if path.is_empty() || ordered.iter().any(|(known, _)| known == name) {
        return Ok(());
    }
    let bytes = cmd!(shell, "xz --decompress --force --stdout {path}").quiet().output()?.stdout;
    let needs = bytes.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends=")).unwrap_or_default();
    str::from_utf8(needs)?.split_terminator(',').try_for_each(|need| add_module(shell, need, ordered))?;
    ordered.push((name.to_owned(), bytes));
    Ok(())
}
