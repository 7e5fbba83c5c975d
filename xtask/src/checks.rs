//! Tests and lints.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{host, probes};

/// The real programs that the end-to-end tests watch or set up with, and their Debian packages.
const TEST_PROGRAMS: &[(&str, &str)] = &[
    ("curl", "curl"),
    ("findmnt", "util-linux"),
    ("flock", "util-linux"),
    ("g++", "g++"),
    ("go", "golang-go"),
    ("ip", "iproute2"),
    ("mariadbd", "mariadb-server-core"),
    ("my_print_defaults", "mariadb-client-core"),
    ("openssl", "openssl"),
    ("prometheus", "prometheus"),
    ("prometheus-alertmanager", "prometheus-alertmanager"),
    ("promtool", "prometheus"),
    ("python3", "python3"),
    ("redis-server", "redis-server"),
    ("setpriv", "util-linux"),
    ("tmux", "tmux"),
    ("unshare", "util-linux"),
    ("/usr/lib/postgresql", "postgresql"),
    ("/usr/lib/python3/dist-packages/grpc", "python3-grpcio"),
    ("/usr/lib/python3/dist-packages/psycopg2", "python3-psycopg2"),
    ("/usr/lib/python3/dist-packages/pymysql", "python3-pymysql"),
    ("/usr/lib/python3/dist-packages/redis", "python3-redis"),
];

pub fn test(shell: &Shell, filter: Option<&str>) -> Result<()> {
    probes::check_fresh(shell)?;
    host::require(shell, TEST_PROGRAMS)?;
    let runner = host::runner();
    cmd!(shell, "cargo test --locked --workspace --exclude retry-fuzz --no-fail-fast {runner...} -- --include-ignored {filter...}")
        // Most of them wait for a program that they watch.
        .env("RUST_TEST_THREADS", shell.var("RUST_TEST_THREADS").unwrap_or("4".into()))
        .run()?;
    Ok(())
}

pub fn lint(shell: &Shell) -> Result<()> {
    for (verb, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if cmd!(shell, "cargo {verb} --version").quiet().ignore_stdout().ignore_stderr().run().is_err() {
            cmd!(shell, "rustup component add {component}").run()?;
        }
    }
    host::require(shell, &[("c++", "g++"), ("go", "golang-go")])?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -Dwarnings").run()?;
    probes::lint(shell)?;
    for source in cmd!(shell, "git ls-files *.go").quiet().read()?.lines() {
        cmd!(shell, "go vet {source}").run()?;
        ensure!(cmd!(shell, "gofmt -l {source}").read()?.is_empty(), "run `gofmt -w {source}`");
    }

    host::require(shell, &[("flake8", "flake8"), ("mypy", "mypy"), ("shellcheck", "shellcheck")])?;
    let scripts = cmd!(shell, "git ls-files *.py").quiet().read()?;
    let scripts: &Vec<_> = &scripts.lines().collect();
    cmd!(shell, "flake8 --max-line-length=120 {scripts...}").run()?;
    cmd!(shell, "mypy --check-untyped-defs --cache-dir=/dev/null {scripts...}").run()?;
    host::require(shell, &[("cppcheck", "cppcheck")])?;
    let sources = cmd!(shell, "git ls-files *.c *.cpp").quiet().read()?;
    cmd!(shell, "cppcheck --quiet --enable=warning --error-exitcode=1").args(sources.lines()).run()?;
    let scripts = cmd!(shell, "git ls-files *.sh").quiet().read()?;
    Ok(cmd!(shell, "shellcheck .ci/run packaging/debian/postrm").args(scripts.lines()).run()?)
}
