//! Builds the tarball and the Debian package, for this machine's architecture.

mod notices;
mod trial;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::host;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/retryscope"),
    ("zsh", "zsh/vendor-completions/_retryscope"),
    ("fish", "fish/vendor_completions.d/retryscope.fish"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Then try these ways of installing, or all of them
    #[arg(long = "try", value_name = "LIST", value_delimiter = ',', num_args = 0..)]
    trials: Option<Vec<trial::Trial>>,
}

pub fn run(shell: &Shell, Options { trials }: Options) -> Result<()> {
    let tools = [("dh", "debhelper"), ("lintian", "lintian"), ("systemd-analyze", "systemd"), ("man", "man-db")];
    host::require(shell, &tools)?;
    let (folder, name) = (host::target_folder(shell)?.join("dist"), format!("retryscope-{VERSION}"));
    let tree = folder.join(&name);
    shell.remove_path(&folder)?;
    lay_out(shell, &host::build_release(shell)?, &tree)?;
    check_tree(shell, &tree)?;

    let tarball = folder.join(format!("{name}-{}-linux.tar.gz", std::env::consts::ARCH));
    cmd!(shell, "tar --create --gzip --sort=name --owner=0 --group=0 --file {tarball} --directory {folder} {name}")
        .run()?;
    let package = debian_package(shell, &tree)?;
    println!("\n{}\n{}\n{}", tree.join("bin/retryscope").display(), tarball.display(), package.display());
    trials.map_or(Ok(()), |trials| trial::run(shell, &trials, &package, &tarball))
}

/// As it lies under /usr/local, but for `etc`.
fn lay_out(shell: &Shell, built: &Path, tree: &Path) -> Result<()> {
    let folder = |name: &str| shell.create_dir(tree.join(name));
    let (binary, manual, docs) =
        (folder("bin")?.join("retryscope"), folder("share/man/man1")?, folder("share/doc/retryscope")?);
    cmd!(shell, "strip --remove-section=.comment -o {binary} {built}").run()?;
    cmd!(shell, "{binary} man-pages {manual}").run()?;
    for (name, path) in COMPLETIONS {
        shell.write_file(tree.join("share").join(path), cmd!(shell, "{binary} completions {name}").output()?.stdout)?;
    }
    shell.write_file(
        tree.join("etc/retryscope/config.toml"),
        cmd!(shell, "{binary} config defaults").output()?.stdout,
    )?;
    shell.copy_file("packaging/retryscope.service", folder("lib/systemd/system")?)?;
    shell.copy_file("packaging/retryscope.sysusers", folder("lib/sysusers.d")?.join("retryscope.conf"))?;
    for file in shell.read_dir("dashboards")?.into_iter().filter(|file| !file.ends_with("rules.test.yml")) {
        shell.copy_file(file, folder("share/retryscope")?)?;
    }
    let pages = cmd!(shell, "git ls-files README.md CONTRIBUTING.md LICENSE-* docs examples retry-hooks/README.md")
        .quiet()
        .read()?;
    cmd!(shell, "cp --parents --target-directory {docs}").args(pages.lines()).quiet().run()?;
    Ok(shell.write_file(docs.join("third-party.txt"), notices::gather(shell)?)?)
}

fn check_tree(shell: &Shell, tree: &Path) -> Result<()> {
    let dynamic = cmd!(shell, "objdump --private-headers {tree}/bin/retryscope").quiet().read()?;
    for library in dynamic.lines().filter_map(|line| line.trim().strip_prefix("NEEDED")).map(str::trim) {
        let is_glibc = ["libc.", "libm.", "ld-linux"].iter().any(|name| library.starts_with(name));
        anyhow::ensure!(is_glibc, "the binary needs {library}, which is not part of glibc");
    }
    // The program is not installed here, so the unit is checked with the path that it has now.
    let (scratch, binary) = (shell.create_temp_dir()?, format!("={}/bin/retryscope ", tree.display()));
    let unit = scratch.path().join("retryscope.service");
    let text = shell.read_file("packaging/retryscope.service")?;
    shell.write_file(
        &unit,
        text.replace("ExecStart=retryscope ", &format!("ExecStart{binary}"))
            .replace("ExecReload=retryscope ", &format!("ExecReload{binary}")),
    )?;
    Ok(cmd!(shell, "systemd-analyze verify --recursive-errors=no {unit}")
        .env("MANPATH", tree.join("share/man"))
        .run()?)
}

fn debian_package(shell: &Shell, tree: &Path) -> Result<PathBuf> {
    let (debian, date) = (tree.join("debian"), cmd!(shell, "git log -1 --format=%cD").quiet().read()?);
    cmd!(shell, "cp -r packaging/debian {debian}").run()?;
    let control = shell.read_file(debian.join("control"))?;
    let maintainer = control.lines().find_map(|line| line.strip_prefix("Maintainer: ")).unwrap_or_default();
    let changelog = format!(
        "retryscope ({VERSION}) unstable; urgency=medium\n\n  * Release {VERSION}.\n\n -- {maintainer}  {date}\n"
    );
    shell.write_file(debian.join("changelog"), changelog)?;
    let copyright = shell.read_file(debian.join("copyright"))? + &shell.read_file("LICENSE-MIT")?;
    shell.write_file(debian.join("copyright"), copyright)?;

    let _inside = shell.push_dir(tree);
    cmd!(shell, "debian/rules binary").env("DEB_RULES_REQUIRES_ROOT", "no").ignore_stdout().run()?;
    shell.remove_path(debian)?;
    let architecture = cmd!(shell, "dpkg --print-architecture").quiet().read()?;
    let package = tree.with_file_name(format!("retryscope_{VERSION}_{architecture}.deb"));
    cmd!(shell, "lintian --allow-root --fail-on warning,error {package}").run()?;
    Ok(package)
}
