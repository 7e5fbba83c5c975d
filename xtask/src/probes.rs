//! Builds the probes. The object is committed, so that installing retryscope needs only stable Rust, and a stamp beside
//! it ties it to the sources that it was built from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::host;
use crate::stamp::{files, stamp_of};

const OBJECT: &str = "retry-probes/probes/probes.bpf.o";
const STAMP: &str = "retry-probes/probes/stamp";
const LINKER_VERSION: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";
/// The architecture only picks aya's bindings. Nothing that the probes use of them differs between the two we support.
/// Without the last, even a few zeros are written by a call to a loop over bytes.
const FLAGS: [&str; 5] = [
    "--cfg=bpf_target_arch=\"x86_64\"",
    "-Ctarget-cpu=v3",
    "-Cdebuginfo=2",
    "-Clink-arg=--btf",
    "-Clink-arg=--disable-expand-memcpy-in-order",
];

pub fn build(shell: &Shell) -> Result<()> {
    let linker = linker(shell)?;
    cargo(shell, "build", Some(&linker), &[])?;
    let built = host::target_folder(shell)?.join(format!("probes/{TARGET}/probes/probes"));
    let objcopy = sysroot(shell)?.join(format!("lib/rustlib/{}/bin/rust-objcopy", host::triple(shell)?));
    cmd!(shell, "{objcopy} --strip-debug {built} {OBJECT}").run()?;
    Ok(shell.write_file(STAMP, stamp(shell)?)?)
}

pub fn lint(shell: &Shell) -> Result<()> {
    cargo(shell, "clippy", None, &["--", "-Dwarnings"])
}

pub fn check_fresh(shell: &Shell) -> Result<()> {
    ensure!(
        shell.read_file(STAMP)? == stamp(shell)?,
        "{OBJECT} was not built from these sources: run `cargo xtask probes`"
    );
    Ok(())
}

fn cargo(shell: &Shell, verb: &str, linker: Option<&Path>, rest: &[&str]) -> Result<()> {
    let sysroot = sysroot(shell)?;
    if !sysroot.join("lib/rustlib/src/rust/library/core").exists() {
        cmd!(shell, "rustup component add rust-src").run().context("the probes need Rust's rust-src component")?;
    }
    let mut flags: Vec<String> = FLAGS.map(String::from).into();
    flags.extend(linker.map(|linker| format!("-Clinker={}", linker.display())));
    // BTF holds source paths, and those of whoever built the object are nobody's business.
    for (folder, name) in crate_folders(shell)?.into_iter().map(|folder| (folder, "crates")).chain([(sysroot, "rust")])
    {
        flags.push(format!("--remap-path-prefix={}={name}", folder.display()));
    }
    flags.push(format!("--remap-path-prefix={}=.", shell.current_dir().canonicalize()?.display()));
    let folder = host::target_folder(shell)?.join("probes");
    cmd!(shell, "cargo {verb} --locked --package retry-ebpf --features probes --bin probes --profile probes")
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(folder)
        .args(rest)
        // Building `core` for BPF is unstable, and this unlocks it on the stable compiler.
        .env("RUSTC_BOOTSTRAP", "1")
        // An incremental build is optimised differently, and verifiers refuse it.
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()?;
    Ok(())
}

/// The folders that downloaded crates are unpacked in.
fn crate_folders(shell: &Shell) -> Result<Vec<PathBuf>> {
    let home = shell.var_os("CARGO_HOME").context("CARGO_HOME is not set: run this as `cargo xtask`")?;
    Ok(shell.read_dir(Path::new(&home).join("registry/src")).unwrap_or_default())
}

fn sysroot(shell: &Shell) -> Result<PathBuf> {
    Ok(cmd!(shell, "rustc --print sysroot").quiet().read()?.into())
}

/// Builds bpf-linker against rustc's own LLVM, so that no system LLVM is needed and the two always agree.
fn linker(shell: &Shell) -> Result<PathBuf> {
    let root = host::cache(shell)?.join(format!("bpf-linker-{LINKER_VERSION}"));
    let linker = root.join("bin/bpf-linker");
    if linker.exists() {
        return Ok(linker);
    }
    let prefix = root.join("llvm");
    shell.remove_path(&prefix)?;
    let links = shell.create_dir(prefix.join("lib"))?;
    let libraries = shell.read_dir(sysroot(shell)?.join("lib"))?;
    let (library, name) = libraries
        .iter()
        .filter_map(|path| Some((path, path.file_name()?.to_str()?)))
        .find(|(_, name)| name.starts_with("libLLVM.so.22"))
        .context("building the probes needs a Rust that uses LLVM 22, such as 1.95")?;
    for link in [name, "libLLVM.so"] {
        std::os::unix::fs::symlink(library, links.join(link))?;
    }
    cmd!(shell, "cargo install bpf-linker --version {LINKER_VERSION} --locked --root {root}")
        .args(["--no-default-features", "--features", "llvm-22"])
        .env("LLVM_PREFIX", prefix)
        .run()?;
    Ok(linker)
}

fn stamp(shell: &Shell) -> Result<String> {
    let sources = files(shell, Path::new("retry-ebpf/src"))?.into_iter();
    let sources = sources.filter(|path| path.extension().is_some_and(|extension| extension == "rs"));
    stamp_of(shell, &FLAGS.concat(), sources.chain(["retry-ebpf/Cargo.toml".into()]).collect(), OBJECT)
}
