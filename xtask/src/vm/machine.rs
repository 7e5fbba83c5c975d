//! The virtual machines, and how to build for them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, TempDir, cmd};

use crate::host;

const PASSED: &str = "every guest check passed";
const GUEST_SECONDS: &str = "2400";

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

    /// Some virtual machines have the device without the processor's support, and an ordinary kernel hangs there.
    fn has_kvm(self) -> bool {
        let flags = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let is_supported = self == Self::Aarch64 || flags.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
        self.is_native() && is_supported && File::options().read(true).write(true).open("/dev/kvm").is_ok()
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
        let folder = shell.create_temp_dir()?;
        let file = folder.path().join("initramfs");
        fs::write(&file, initramfs)?;
        Self::start(Self::qemu(shell, machine, [kernel, &file], "")?.args(["-m", "2048"]), folder)
    }

    /// `system` has `vmlinuz`, `initrd.img` and `disk`, and `files` is a second disk. Neither disk is changed.
    pub fn boot_from_disk(shell: &Shell, machine: Machine, system: &Path, files: &Path) -> Result<Self> {
        let options = "root=/dev/vda rw systemd.unit=checks.service systemd.show_status=no";
        let qemu = Self::qemu(shell, machine, [&system.join("vmlinuz"), &system.join("initrd.img")], options)?;
        let drive =
            |disk: &Path| ["-drive".into(), format!("file={},format=raw,if=virtio,snapshot=on", disk.display())];
        Self::start(
            qemu.args(["-m", "4096"]).args(drive(&system.join("disk"))).args(drive(files)),
            shell.create_temp_dir()?,
        )
    }

    fn qemu<'a>(shell: &'a Shell, machine: Machine, [kernel, initramfs]: [&Path; 2], options: &str) -> Result<Cmd<'a>> {
        let (package, board, emulated, console) = match machine {
            Machine::X86_64 => ("qemu-system-x86", "pc", "max", "ttyS0"),
            Machine::Aarch64 => ("qemu-system-arm", "virt", "cortex-a72", "ttyAMA0"),
        };
        let qemu = format!("qemu-system-{}", machine.name());
        // With a thread for each core, QEMU 7.2 can keep running a breakpoint that the kernel has set for a moment to patch a
        // tracepoint in. The guest then hangs.
        let (accelerator, cpu) = if machine.has_kvm() { ("kvm", "host") } else { ("tcg,thread=single", emulated) };
        host::require(shell, &[(&qemu, package)])?;
        Ok(cmd!(shell, "timeout --foreground {GUEST_SECONDS} {qemu} -M {board} -accel {accelerator} -cpu {cpu}")
            .args(["-kernel".as_ref(), kernel, "-initrd".as_ref(), initramfs])
            .args(["-smp", "2", "-nic", "none", "-no-reboot"])
            .args(["-display", "none", "-monitor", "none", "-serial", "stdio", "-append"])
            .arg(format!("console={console} quiet panic=-1 {options}")))
    }

    fn start(qemu: Cmd, folder: TempDir) -> Result<Self> {
        let console = File::create(folder.path().join("console"))?;
        Ok(Self { qemu: Command::from(qemu).stdin(Stdio::null()).stdout(console).spawn()?, folder })
    }

    /// Waits for it to power off, and prints its console.
    pub fn passes(mut self) -> Result<bool> {
        self.qemu.wait()?;
        let console = String::from_utf8_lossy(&fs::read(self.folder.path().join("console"))?).replace('\r', "");
        println!("{console}");
        Ok(console.lines().any(|line| line == PASSED))
    }
}
