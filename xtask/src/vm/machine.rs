//! The emulated machines, and how to build for them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use xshell::{Shell, TempDir, cmd};

use crate::host;

const PASSED: &str = "every guest check passed";
const GUEST_SECONDS: &str = "1200";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Machine {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Machine {
    pub fn native() -> Result<Self> {
        [Self::X86_64, Self::Aarch64].into_iter().find(|it| it.is_native()).context("this needs x86_64 or aarch64")
    }

    fn name(self) -> &'static str {
        if self == Self::X86_64 { "x86_64" } else { "aarch64" }
    }

    pub fn debian_name(self) -> &'static str {
        if self == Self::X86_64 { "amd64" } else { "arm64" }
    }

    fn is_native(self) -> bool {
        self.name() == std::env::consts::ARCH
    }

    /// What goes before `gcc` and `strip`.
    pub fn compiler(self, shell: &Shell) -> Result<String> {
        if self.is_native() {
            return Ok(String::new());
        }
        let tuple = format!("{}-linux-gnu", self.name());
        let (compiler, library) = (format!("gcc-{}", tuple.replace('_', "-")), self.debian_name());
        host::require(
            shell,
            &[
                (&format!("{tuple}-gcc"), &compiler),
                (&format!("/usr/{tuple}/include"), &format!("libc6-dev-{library}-cross")),
            ],
        )?;
        Ok(format!("{tuple}-"))
    }

    pub fn build_release(self, shell: &Shell) -> Result<PathBuf> {
        if self.is_native() {
            return host::build_release(shell);
        }
        let (target, cc) = (format!("{}-unknown-linux-gnu", self.name()), self.compiler(shell)?);
        cmd!(shell, "rustup target add {target}").run()?;
        cmd!(shell, "cargo build --locked --release --package retry-user --target {target}")
            .arg(format!("--config=target.{target}.linker='{cc}gcc'"))
            .run()?;
        Ok(host::target_folder(shell)?.join(target).join("release/retryscope"))
    }
}

/// A folder as part of an initramfs. The kernel unpacks several, one over the other.
pub fn archive(shell: &Shell, root: &Path) -> Result<Vec<u8>> {
    host::require(shell, &[("cpio", "cpio")])?;
    let _inside = shell.push_dir(root);
    let files = cmd!(shell, "find .").quiet().read()?;
    Ok(cmd!(shell, "cpio --quiet --create --format=newc --owner=0:0").quiet().stdin(files).output()?.stdout)
}

/// It has no network device.
pub struct Guest {
    qemu: Child,
    folder: TempDir,
}

impl Guest {
    pub fn boot(shell: &Shell, machine: Machine, kernel: &Path, initramfs: &[u8]) -> Result<Self> {
        let (package, board, console) = match machine {
            Machine::X86_64 => ("qemu-system-x86", ["-M", "pc", "-cpu", "max"], "ttyS0"),
            Machine::Aarch64 => ("qemu-system-arm", ["-M", "virt", "-cpu", "cortex-a72"], "ttyAMA0"),
        };
        let (qemu, folder) = (format!("qemu-system-{}", machine.name()), shell.create_temp_dir()?);
        host::require(shell, &[(&qemu, package)])?;
        let (disk, output) = (folder.path().join("initramfs"), File::create(folder.path().join("console"))?);
        fs::write(&disk, initramfs)?;
        let qemu =
            cmd!(shell, "timeout --foreground {GUEST_SECONDS} {qemu} {board...} -kernel {kernel} -initrd {disk}")
                .args(["-m", "2048", "-smp", "2", "-nic", "none", "-no-reboot"])
                .args(["-display", "none", "-monitor", "none", "-serial", "stdio", "-append"])
                .arg(format!("console={console} quiet panic=-1"));
        Ok(Self { qemu: Command::from(qemu).stdin(Stdio::null()).stdout(output).spawn()?, folder })
    }

    /// Waits for it to power off, and prints its console.
    pub fn passes(mut self) -> Result<bool> {
        self.qemu.wait()?;
        let console = String::from_utf8_lossy(&fs::read(self.folder.path().join("console"))?).replace('\r', "");
        println!("{console}");
        Ok(console.lines().any(|line| line == PASSED))
    }
}
