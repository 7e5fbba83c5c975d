//! Boots real kernels in QEMU, whose verifiers are stricter than the host's, and runs retryscope on them.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cpio::NewcBuilder;
use xshell::{Shell, cmd};

use crate::host;

/// Each kernel series, with the Debian 12 package that depends on its newest build.
const KERNELS: [(&str, &str); 2] = [("6.1", "linux-image-cloud-amd64"), ("6.12", "linux-image-6.12-cloud-amd64")];
const PASSED: &str = "every guest check passed";
const GUEST_SECONDS: &str = "300";

/// What the guest runs, in order. Each must succeed.
const CHECKS: [&str; 2] = ["retryscope doctor", "retryscope demo"];

pub fn run(shell: &Shell, only: Option<&str>, command: Option<&str>) -> Result<()> {
    let kernels: Vec<_> = KERNELS.iter().filter(|(series, _)| only.is_none_or(|only| only == *series)).collect();
    ensure!(!kernels.is_empty(), "choose one of the kernel series {}", KERNELS.map(|kernel| kernel.0).join(" and "));
    host::require(shell, &[("qemu-system-x86_64", "qemu-system-x86"), ("busybox", "busybox-static")])?;
    let checks = command.map_or(CHECKS.to_vec(), |command| vec![command]);
    let initramfs = host::target_folder(shell)?.join("guest.cpio");
    shell.write_file(&initramfs, archive(shell, &host::build_release(shell)?, &checks)?)?;

    for (series, package) in kernels {
        let kernel = kernel(shell, series, package)?;
        let console =
            cmd!(shell, "timeout --foreground {GUEST_SECONDS} qemu-system-x86_64 -kernel {kernel} -initrd {initramfs}")
                .args(["-m", "1024", "-smp", "2", "-cpu", "max", "-nic", "none", "-no-reboot"])
                .args(["-display", "none", "-monitor", "none", "-serial", "stdio"])
                .args(["-append", "console=ttyS0 quiet panic=-1"])
                .stdin("")
                .ignore_status()
                .output()?;
        let text = String::from_utf8_lossy(&console.stdout).replace('\r', "");
        println!("{text}{}", String::from_utf8_lossy(&console.stderr));
        ensure!(text.lines().any(|line| line == PASSED), "retryscope failed on Linux {series}: see its console above");
        println!("Linux {series}: ok");
    }
    Ok(())
}

fn kernel(shell: &Shell, series: &str, package: &str) -> Result<PathBuf> {
    let image = host::cache(shell)?.join(format!("kernels/vmlinuz-{series}"));
    if image.exists() {
        return Ok(image);
    }
    host::update_package_lists(shell).context("guest kernels come from Debian 12's packages, so this needs apt")?;
    let dependencies = cmd!(shell, "apt-cache depends {package}").read()?;
    let build = dependencies
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .find(|name| name.starts_with(&format!("linux-image-{series}.")))
        .with_context(|| {
            format!(
                "{package} does not give Linux {series} here: run this on Debian 12, or put a kernel at {}",
                image.display()
            )
        })?;
    let scratch = shell.create_temp_dir()?;
    let _inside = shell.push_dir(scratch.path());
    cmd!(shell, "apt-get download {build}").run()?;
    let downloaded = shell.read_dir(".")?;
    cmd!(shell, "dpkg-deb --extract {downloaded...} .").run()?;
    let unpacked = format!("boot/vmlinuz-{}", build.trim_start_matches("linux-image-"));
    shell.write_file(&image, shell.read_binary_file(unpacked)?)?;
    Ok(image)
}

fn init_script(checks: &[&str]) -> String {
    let checks: String = checks.iter().map(|check| format!("(set -x; {check}) && ")).collect();
    format!(
        "#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
export PATH=/bin NO_COLOR=1
echo; uname -sr
{checks}echo '{PASSED}'
poweroff -f
"
    )
}

/// The guest's whole file system: busybox, retryscope, and the libraries that they load.
fn archive(shell: &Shell, retryscope: &Path, checks: &[&str]) -> Result<Vec<u8>> {
    const FOLDER: u32 = 0o040_755;
    const PROGRAM: u32 = 0o100_755;
    let mut files =
        std::collections::BTreeMap::from([(PathBuf::from("init"), (PROGRAM, init_script(checks).into_bytes()))]);
    for (name, program) in [("bin/busybox", Path::new("/bin/busybox")), ("bin/retryscope", retryscope)] {
        files.insert(name.into(), (PROGRAM, shell.read_binary_file(program)?));
        let libraries = cmd!(shell, "ldd {program}").quiet().ignore_status().ignore_stderr().read()?;
        for library in libraries.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
            files.insert(library.into(), (PROGRAM, shell.read_binary_file(Path::new("/").join(library))?));
        }
    }
    let folders: Vec<PathBuf> = files.keys().flat_map(|file| file.ancestors().skip(1)).map(Path::to_owned).collect();
    files.extend(
        folders.into_iter().filter(|folder| folder != Path::new("")).map(|folder| (folder, (FOLDER, Vec::new()))),
    );
    let entries = files
        .into_iter()
        .map(|(path, (mode, bytes))| (NewcBuilder::new(&path.to_string_lossy()).mode(mode), Cursor::new(bytes)));
    Ok(cpio::write_cpio(entries, Vec::new())?)
}
