//! Boots real kernels in QEMU, whose verifiers are stricter than the host's, and runs retryscope on them.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cpio::NewcBuilder;
use xshell::{Shell, cmd};

use crate::host;

/// Each kernel series, with the Debian 12 package that depends on its newest build.
const KERNELS: [(&str, &str); 2] = [("6.1", "linux-image-cloud-amd64"), ("6.12", "linux-image-6.12-cloud-amd64")];
const PASSED: &str = "every guest check passed";
const GUEST_SECONDS: &str = "420";

/// What a redirect with nftables needs. Each brings what it depends on.
const MODULES: [&str; 3] = ["crc32c_generic", "nft_chain_nat", "nft_redir"];

pub fn run(shell: &Shell, only: Option<&str>, command: Option<&str>) -> Result<()> {
    let kernels: Vec<_> = KERNELS.iter().filter(|(series, _)| only.is_none_or(|only| only == *series)).collect();
    ensure!(!kernels.is_empty(), "choose one of the kernel series {}", KERNELS.map(|kernel| kernel.0).join(" and "));
    host::require(
        shell,
        &[
            ("qemu-system-x86_64", "qemu-system-x86"),
            ("busybox", "busybox-static"),
            ("nft", "nftables"),
            ("xz", "xz-utils"),
        ],
    )?;
    let checks = command.unwrap_or(include_str!("../guest/checks.sh"));
    let (initramfs, binary) = (host::target_folder(shell)?.join("guest.cpio"), host::build_release(shell)?);

    for (series, package) in kernels {
        let folder = kernel(shell, series, package)?;
        shell.write_file(&initramfs, archive(shell, &binary, &folder.join("modules"), checks)?)?;
        let kernel = folder.join("vmlinuz");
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

/// A folder with `vmlinuz`, and `modules` whose names sort in the order in which they load.
fn kernel(shell: &Shell, series: &str, package: &str) -> Result<PathBuf> {
    let folder = host::cache(shell)?.join(format!("kernels/{series}"));
    let image = folder.join("vmlinuz");
    if image.exists() {
        return Ok(folder);
    }
    host::update_package_lists(shell).context("guest kernels come from Debian 12's packages, so this needs apt")?;
    let dependencies = cmd!(shell, "apt-cache depends {package}").read()?;
    let build = dependencies
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .find(|name| name.starts_with(&format!("linux-image-{series}.")))
        .with_context(|| format!("{package} does not give Linux {series} here: run this on Debian 12"))?;
    let scratch = shell.create_temp_dir()?;
    let _inside = shell.push_dir(scratch.path());
    cmd!(shell, "apt-get download {build}").run()?;
    let downloaded = shell.read_dir(".")?;
    cmd!(shell, "dpkg-deb --extract {downloaded...} .").run()?;
    let unpacked = format!("boot/vmlinuz-{}", build.trim_start_matches("linux-image-"));
    let mut ordered = Vec::new();
    MODULES.iter().try_for_each(|name| add_module(shell, name, &mut ordered))?;
    for (place, (name, bytes)) in ordered.iter().enumerate() {
        shell.write_file(folder.join(format!("modules/{place:02}-{name}.ko")), bytes)?;
    }
    shell.write_file(&image, shell.read_binary_file(unpacked)?)?;
    Ok(folder)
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

/// The guest's whole file system: a few programs, the libraries that they load, and kernel modules.
fn archive(shell: &Shell, retryscope: &Path, modules: &Path, checks: &str) -> Result<Vec<u8>> {
    const FOLDER: u32 = 0o040_755;
    const PROGRAM: u32 = 0o100_755;
    let scripts = [("init", include_str!("../guest/init.sh")), ("checks", checks)];
    let mut files =
        BTreeMap::from(scripts.map(|(name, text)| (PathBuf::from(name), (PROGRAM, text.as_bytes().to_vec()))));
    for module in shell.read_dir(modules)? {
        files.insert(
            Path::new("modules").join(module.strip_prefix(modules)?),
            (PROGRAM, shell.read_binary_file(&module)?),
        );
    }
    let programs = [
        ("bin/busybox", Path::new("/bin/busybox")),
        ("bin/nft", Path::new("/usr/sbin/nft")),
        ("bin/retryscope", retryscope),
    ];
    for (name, program) in programs {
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
