//! Boots real kernels in QEMU, whose verifiers are stricter than the host's, and runs retryscope on them.

mod debian;
mod machine;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub use self::debian::Debian;
pub use self::machine::{Guest, Machine};
use crate::host;

const SERIES: [&str; 2] = ["6.1", "6.12"];
const CHECKS: [&str; 4] = ["doctor", "probes", "daemon", "neighbours"];
const TEST_PROGRAMS: &str = "retry-user/tests/e2e";

#[derive(clap::Args)]
pub struct Options {
    /// Boot only this kernel series
    #[arg(value_parser = SERIES)]
    series: Option<String>,
    #[arg(long, default_value = "x86_64")]
    arch: Machine,
    /// Run only these checks
    #[arg(long, value_delimiter = ',', value_parser = CHECKS, default_values = CHECKS)]
    checks: Vec<String>,
    /// Run this shell command in the guest, in place of the checks
    #[arg(long)]
    command: Option<String>,
    /// Run this build of retryscope, and not a new release build
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Run only the `doctor` check, which loads and tries every probe, with the build that the tests use
    #[arg(long, conflicts_with_all = ["arch", "checks", "command", "binary"])]
    quick: bool,
}

pub fn run(shell: &Shell, Options { series, arch: machine, checks, command, binary, quick }: Options) -> Result<()> {
    host::require(shell, &[("go", "golang-go"), ("openssl", "openssl")])?;
    let checks = if quick { vec![CHECKS[0].to_owned()] } else { checks };
    let binary = match binary {
        Some(binary) => binary,
        None if quick => crate::checks::build_for_tests(shell, &[])?,
        None => machine.build_release(shell)?,
    };
    let (debian, scratch) = (Debian::of(shell, machine)?, shell.create_temp_dir()?);
    let (root, userland) = (scratch.path().join("root"), debian.userland()?);
    furnish(shell, machine, &binary, &root)?;
    let script = command.unwrap_or_else(|| checks.iter().map(|name| format!("sh -e /guest/{name}.sh\n")).collect());
    shell.write_file(root.join("checks"), script)?;
    let own = machine::archive(shell, &root)?;

    let mut guests = Vec::new();
    for series in SERIES.into_iter().filter(|it| series.as_deref().is_none_or(|only| only == *it)) {
        let kernel = debian.kernel(series)?;
        let disk = [userland.as_slice(), &machine::archive(shell, &kernel.join("root"))?, &own].concat();
        guests.push((series, Guest::boot(shell, machine, &kernel.join("vmlinuz"), &disk)?));
    }
    let mut failed = Vec::new();
    for (series, guest) in guests {
        failed.extend((!guest.passes()?).then_some(series));
    }
    ensure!(failed.is_empty(), "retryscope failed on Linux {}: see the console above", failed.join(" and "));
    Ok(())
}

/// Boots a whole Debian with systemd, and installs the package and the tarball there.
pub fn try_packages(shell: &Shell, package: &Path, tarball: &Path) -> Result<()> {
    let (machine, scratch) = (Machine::native()?, shell.create_temp_dir()?);
    let (debian, root) = (Debian::of(shell, machine)?, scratch.path());
    cmd!(shell, "cp -r xtask/guest {root}").run()?;
    cmd!(shell, "install xtask/guest/systemd.sh {root}/init").run()?;
    shell.copy_file(package, root.join("retryscope.deb"))?;
    shell.copy_file(tarball, root)?;
    shell.copy_file(debian.system()?, root.join("debian.tar"))?;
    shell.copy_file("xtask/guest/package.sh", root.join("checks"))?;
    let disk = [debian.userland()?, machine::archive(shell, root)?].concat();
    let guest = Guest::boot(shell, machine, &debian.kernel(SERIES[0])?.join("vmlinuz"), &disk)?;
    ensure!(guest.passes()?, "the package failed: see the console above");
    Ok(())
}

/// Adds retryscope, the checks and the programs that they watch.
fn furnish(shell: &Shell, machine: Machine, binary: &Path, root: &Path) -> Result<()> {
    let (bin, cc) = (shell.create_dir(root.join("bin"))?, machine.compiler(shell)?);
    cmd!(shell, "{cc}strip --strip-debug -o {bin}/retryscope {binary}").run()?;
    cmd!(shell, "cp -r xtask/guest {root}").run()?;
    cmd!(shell, "install xtask/guest/init.sh {root}/init").run()?;
    for (name, source) in [("stock", &*format!("{TEST_PROGRAMS}/stock.c")), ("firewall", "xtask/guest/firewall.c")] {
        cmd!(shell, "{cc}gcc -O2 -g -o {bin}/{name} {source}").run()?;
    }
    cmd!(shell, "cp {TEST_PROGRAMS}/coroutines.py {TEST_PROGRAMS}/fibers.rb {TEST_PROGRAMS}/wire.py {root}/guest")
        .run()?;
    for name in ["stock", "client"] {
        cmd!(shell, "go build -o {bin}/go-{name} {TEST_PROGRAMS}/{name}.go")
            .envs([("GOARCH", machine.debian_name()), ("CGO_ENABLED", "0")])
            .run()?;
    }
    cmd!(shell, "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=guest")
        .args(["-addext", "subjectAltName=IP:127.0.0.1", "-keyout"])
        .args([root.join("key.pem"), "-out".into(), root.join("cert.pem")])
        .ignore_stderr()
        .run()?;
    Ok(())
}
