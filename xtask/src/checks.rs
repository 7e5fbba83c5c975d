//! Tests and lints.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use xshell::{Shell, cmd};

use crate::{agent, api, brokers, cycles, host, probes, pythons, stamp};

const JUNIT: [&str; 2] = ["/usr/share/java/junit4.jar", "/usr/share/java/junit-jupiter-api.jar"];
const JAVASCRIPT_LINTERS: &str = "xtask/javascript";

/// The real programs that the end-to-end tests watch or set up with, and their Debian packages.
const TEST_PROGRAMS: &[(&str, &str)] = &[
    ("busybox", "busybox-static"),
    ("curl", "curl"),
    ("findmnt", "util-linux"),
    ("flock", "util-linux"),
    ("g++", "g++"),
    ("go", "golang-go"),
    ("ip", "iproute2"),
    ("javac", "default-jdk-headless"),
    ("mariadb-admin", "mariadb-client"),
    ("mariadbd", "mariadb-server-core"),
    ("mkfs.ext4", "e2fsprogs"),
    ("mosquitto", "mosquitto"),
    ("mosquitto_pub", "mosquitto-clients"),
    ("my_print_defaults", "mariadb-client-core"),
    ("node", "nodejs"),
    ("openssl", "openssl"),
    ("podman", "podman"),
    ("prometheus", "prometheus"),
    ("prometheus-alertmanager", "prometheus-alertmanager"),
    ("promtool", "prometheus"),
    ("python3", "python3"),
    ("redis-server", "redis-server"),
    ("ruby", "ruby"),
    ("runc", "runc"),
    ("setpriv", "util-linux"),
    ("tmux", "tmux"),
    ("unshare", "util-linux"),
    ("wget", "wget"),
    ("/usr/lib/postgresql", "postgresql"),
    ("/usr/lib/python3/dist-packages/celery", "python3-celery"),
    ("/usr/lib/python3/dist-packages/gevent", "python3-gevent"),
    ("/usr/lib/python3/dist-packages/grpc", "python3-grpcio"),
    ("/usr/lib/python3/dist-packages/paho", "python3-paho-mqtt"),
    ("/usr/lib/python3/dist-packages/psycopg2", "python3-psycopg2"),
    ("/usr/lib/python3/dist-packages/pymysql", "python3-pymysql"),
    ("/usr/lib/python3/dist-packages/pytest", "python3-pytest"),
    ("/usr/lib/python3/dist-packages/redis", "python3-redis"),
    ("/usr/lib/python3/dist-packages/requests", "python3-requests"),
    ("/usr/lib/python3/dist-packages/rq", "python3-rq"),
    (JUNIT[0], "junit4"),
    (JUNIT[1], "junit5"),
];

/// These would take `.ci/run` past 30 minutes on two slow cores. That of gRPC is short, but unsteady under load.
const SLOW_TESTS: [&str; 17] = [
    "alerting::a_tight_loop_and_a_storm",
    "alerting::three_quiet_hosts",
    "faults::databases_abort",
    "faults::grpc_gets_its_own_statuses",
    "functions::a_function_that_cannot_be_watched",
    "functions::a_go_functions_error",
    "hooks::a_retry_path_that_throws",
    "hooks::asyncio_has_its_lines",
    "inject::thirty_commands",
    "showcase::the_storm_demo",
    "sites::a_go_program",
    "suites::go_test",
    "suites::junit",
    "suites::node_test",
    "suites::pytest_gets_each_bug",
    "suites::shards_divide",
    "tls::records_show_a_reset",
];

pub fn test(shell: &Shell, filter: Option<&str>) -> Result<()> {
    probes::check_fresh(shell)?;
    agent::check_fresh(shell)?;
    host::require(shell, TEST_PROGRAMS)?;
    let brokers = filter.filter(|it| it.starts_with("brokers")).map(|_| brokers::for_tests(shell)).transpose()?;
    let (runner, skipped) = (host::runner(), brokers.is_none().then_some("--skip=brokers::"));
    let selection = match filter {
        None => SLOW_TESTS.map(|name| format!("--skip={name}")).to_vec(),
        Some("slow") => SLOW_TESTS.map(String::from).to_vec(),
        Some(filter) => vec![filter.to_owned()],
    };
    cmd!(shell, "cargo test --locked --workspace --exclude retry-fuzz --no-fail-fast {runner...} -- --include-ignored {selection...} {skipped...}")
        .envs(brokers.into_iter().flatten())
        .env("RETRYSCOPE_TEST_PYTHONS", pythons::all(shell)?)
        // Most of them wait for a program that they watch.
        .env("RUST_TEST_THREADS", shell.var("RUST_TEST_THREADS").unwrap_or("4".into()))
        .run()?;
    if filter.is_none() {
        eprintln!("SKIPPED: {}. Run `cargo xtask test slow`.", SLOW_TESTS.join(", "));
    }
    if skipped.is_some() {
        eprintln!("SKIPPED: the tests with real RabbitMQ, MongoDB, Kafka and BullMQ. Run `cargo xtask test brokers`.");
    }
    Ok(())
}

/// It is a program of its own, so that the other tasks need not wait for the engine to compile.
pub fn accuracy(shell: &Shell, arguments: &[String]) -> Result<()> {
    let built = build_for_tests(shell, &["--bin=accuracy"])?.with_file_name("accuracy");
    Ok(cmd!(shell, "{built} {arguments...}").quiet().run()?)
}

/// Builds retryscope as the tests have it, and gives its path. With the examples, cargo picks the tests' features.
pub fn build_for_tests(shell: &Shell, more: &[&str]) -> Result<PathBuf> {
    cmd!(shell, "cargo build --locked --workspace --exclude retry-fuzz --bin=retryscope --examples {more...}").run()?;
    Ok(host::target_folder(shell)?.join("debug/retryscope"))
}

/// The loop for a developer: no root, and no packages.
pub fn quick(shell: &Shell) -> Result<()> {
    probes::check_fresh(shell)?;
    agent::check_fresh(shell)?;
    lint_rust(shell, &["--exclude=retry-fuzz"])?;
    // The simulator's sweeps take longer than all other tests together.
    cmd!(shell, "cargo test --quiet --locked --workspace --exclude retry-fuzz -- --skip ::sweep").run()?;
    cycles::check(shell)
}

fn lint_rust(shell: &Shell, selection: &[&str]) -> Result<()> {
    for (verb, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if cmd!(shell, "cargo {verb} --version").quiet().ignore_stdout().ignore_stderr().run().is_err() {
            cmd!(shell, "rustup component add {component}").run()?;
        }
    }
    cmd!(shell, "cargo fmt --all --check").run()?;
    Ok(cmd!(shell, "cargo clippy --locked --workspace {selection...} --all-targets -- -Dwarnings").run()?)
}

pub fn lint(shell: &Shell) -> Result<()> {
    host::require(shell, &[("c++", "g++"), ("go", "golang-go")])?;
    lint_rust(shell, &[])?;
    probes::lint(shell)?;
    api::check(shell)?;
    lint_javascript(shell)?;
    lint_java(shell)?;
    agent::lint(shell)?;
    for source in cmd!(shell, "git ls-files *.go").quiet().read()?.lines() {
        // A test needs the package that it is part of.
        let tested =
            source.strip_suffix("_test.go").map(|stem| format!("{stem}.go")).filter(|it| shell.path_exists(it));
        cmd!(shell, "go vet {source} {tested...}").run()?;
        ensure!(cmd!(shell, "gofmt -l {source}").read()?.is_empty(), "run `gofmt -w {source}`");
    }

    host::require(shell, &[("flake8", "flake8"), ("mypy", "mypy"), ("shellcheck", "shellcheck")])?;
    let scripts = cmd!(shell, "git ls-files *.py").quiet().read()?;
    let scripts: &Vec<_> = &scripts.lines().collect();
    cmd!(shell, "flake8 --max-line-length=120 {scripts...}").run()?;
    // The examples' files share their names, so each folder is a package.
    let others = scripts.iter().filter(|script| !script.starts_with("examples/"));
    cmd!(shell, "mypy --check-untyped-defs --cache-dir=/dev/null {others...}").run()?;
    cmd!(
        shell,
        "env --chdir examples mypy --strict --no-warn-unused-ignores --explicit-package-bases --cache-dir=/dev/null ."
    )
    .run()?;
    host::require(shell, &[("ruby", "ruby")])?;
    for script in cmd!(shell, "git ls-files *.rb").quiet().read()?.lines() {
        ensure!(cmd!(shell, "ruby -wc {script}").read_stderr()?.is_empty(), "see what `ruby -wc {script}` says");
    }
    host::require(shell, &[("cppcheck", "cppcheck")])?;
    let sources = cmd!(shell, "git ls-files *.c *.cpp").quiet().read()?;
    cmd!(shell, "cppcheck --quiet --enable=warning --error-exitcode=1").args(sources.lines()).run()?;
    let scripts = cmd!(shell, "git ls-files *.sh").quiet().read()?;
    cmd!(shell, "shellcheck .ci/run packaging/debian/postrm").args(scripts.lines()).run()?;
    cycles::check(shell)
}

fn lint_javascript(shell: &Shell) -> Result<()> {
    let sources = cmd!(shell, "git ls-files *.js *.cjs *.mjs :!{JAVASCRIPT_LINTERS}").quiet().read()?;
    let sources: &Vec<_> = &sources.lines().collect();
    if sources.is_empty() {
        return Ok(());
    }
    host::require(shell, &[("node", "nodejs"), ("npm", "npm")])?;
    sources.iter().try_for_each(|source| cmd!(shell, "node --check {source}").run())?;
    let tools = javascript_linters(shell)?;
    cmd!(shell, "{tools}/node_modules/.bin/eslint --max-warnings=0 --config {tools}/eslint.config.mjs {sources...}")
        .run()?;
    cmd!(shell, "{tools}/node_modules/.bin/tsc --typeRoots {tools}/node_modules/@types --types node {sources...}")
        .args(["--allowJs", "--checkJs", "--noEmit", "--strict", "--skipLibCheck"])
        .args(["--module", "node16", "--target", "es2022", "--lib", "es2023"])
        .run()?;
    Ok(())
}

/// They come from npm, since Debian 12's eslint cannot parse `?.`.
fn javascript_linters(shell: &Shell) -> Result<PathBuf> {
    let lock = Sha256::digest(shell.read_binary_file(format!("{JAVASCRIPT_LINTERS}/package-lock.json"))?);
    let version = stamp::hex(&lock[..6]);
    let tools = shell.create_dir(host::cache(shell)?.join(format!("javascript-{version}")))?;
    for file in ["eslint.config.mjs", "package.json", "package-lock.json"] {
        shell.copy_file(Path::new(JAVASCRIPT_LINTERS).join(file), &tools)?;
    }
    // npm writes this last.
    if !tools.join("node_modules/.package-lock.json").exists() {
        let _inside = shell.push_dir(&tools);
        cmd!(shell, "npm ci --include=dev --ignore-scripts --no-audit --no-fund").run()?;
    }
    Ok(tools)
}

/// Each folder is compiled by itself, since programs in two of them may share a name. Kafka's client is linted as it is
/// built.
fn lint_java(shell: &Shell) -> Result<()> {
    let (sources, mut folders) =
        (cmd!(shell, "git ls-files *.java :!retry-hooks :!xtask/kafka").quiet().read()?, BTreeMap::<_, Vec<_>>::new());
    sources.lines().for_each(|source| folders.entry(Path::new(source).parent()).or_default().push(source));
    for sources in folders.into_values() {
        host::require(shell, &[("javac", "default-jdk-headless"), (JUNIT[0], "junit4"), (JUNIT[1], "junit5")])?;
        let libraries = [JUNIT[0], JUNIT[1], "/usr/share/java/apiguardian-api.jar"].join(":");
        let classes = shell.create_temp_dir()?;
        cmd!(shell, "javac -Xlint:all,-path -Werror -encoding UTF-8 -cp {libraries} -d")
            .arg(classes.path())
            .args(sources)
            .run()?;
    }
    Ok(())
}
