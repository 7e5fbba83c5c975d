//! Checks of the checks: whether they notice a bug, what they never run, and what a sanitizer sees as they run.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::host;

const FEWEST_CAUGHT: f64 = 0.9;

/// A file, a piece of it, what takes its place, and the tests that must then fail.
const PLANTED: &[[&str; 4]] = &[
    // A batch is committed record by record.
    [
        "store/history/mod.rs",
        "in records {\n",
        "in records {\ntransaction.execute_batch(\"COMMIT; BEGIN\")?;\n",
        "store::history::crashes::history_follows",
    ],
    ["store/history/mod.rs", "journal_mode = WAL", "journal_mode = OFF", "store::history::crashes::a_writer"],
    // Incidents are committed one by one.
    [
        "store/history/tables.rs",
        "in incidents {\n",
        "in incidents {\ntransaction.execute_batch(\"COMMIT; BEGIN\")?;\n",
        "store::history::crashes::history_follows",
    ],
    // Two orders for silences overtake each other.
    ["daemon/answers.rs", "let _turn = shared.silence_turn();", "", "daemon::interleavings"],
    // A recording is acknowledged while it is still in memory.
    [
        "store/recording.rs",
        "Event(event)))?;\n        self.out.flush()",
        "Event(event)))",
        "store::recording::tests::what_was_acknowledged",
    ],
    // A finding is logged before it is stored.
    ["daemon/journal.rs", "self.failed_at.is_none_or(", "self.failed_at.is_some_and(", "daemon::interleavings"],
    // A finding that changes while it is being saved is taken for saved.
    ["daemon/records.rs", "get(&record.id) == Some(record)", "contains_key(&record.id)", "daemon::interleavings"],
    // The stop leaves a client waiting.
    ["daemon/shared.rs", "locked(&self.queries).take();", "", "daemon::interleavings"],
];

/// Each is planted in a copy of the tree, which is kept so that its build is.
pub fn planted(shell: &Shell) -> Result<()> {
    let copy = host::target_folder(shell)?.join("planted");
    for file in cmd!(shell, "git ls-files").quiet().read()?.lines() {
        shell.write_file(copy.join(file), shell.read_binary_file(file)?)?;
    }
    // In a shared folder, cargo would take the copy's crates for the tree's own, and miss later changes to those.
    let _inside = (shell.push_dir(&copy), shell.push_env("CARGO_TARGET_DIR", copy.join("target")));
    for [file, good, bad, tests] in PLANTED {
        let path = format!("retry-user/src/{file}");
        let text = shell.read_file(&path)?;
        ensure!(text.matches(good).count() == 1, "{file} no longer holds `{good}` once; plant this bug anew");
        shell.write_file(&path, text.replace(good, bad))?;
        let test = || cmd!(shell, "cargo test --quiet --locked --package retry-user --lib {tests}").quiet();
        test().arg("--no-run").ignore_stderr().run().with_context(|| format!("`{bad}` does not build in {file}"))?;
        let is_caught = test().ignore_stdout().ignore_stderr().run().is_err();
        shell.write_file(&path, text)?;
        ensure!(is_caught, "{tests} missed `{bad}` in {file}");
        println!("{tests} caught the bug in {file}");
    }
    Ok(())
}

/// `arguments` go to cargo-mutants, which `.cargo/mutants.toml` sets up.
pub fn mutants(shell: &Shell, arguments: &[String]) -> Result<()> {
    let (tool, folder) = (host::tool(shell, "cargo-mutants", "27.1.0")?, host::target_folder(shell)?);
    // It fails if any mutant is missed.
    cmd!(shell, "{tool} mutants --package retry-core --output {folder} {arguments...}")
        .envs([("PROPTEST_CASES", "300"), ("PROPTEST_MAX_SHRINK_ITERS", "0")])
        .ignore_status()
        .run()?;
    let count =
        |name| Ok::<_, xshell::Error>(shell.read_file(folder.join(format!("mutants.out/{name}.txt")))?.lines().count());
    let (caught, missed) = (count("caught")? + count("timeout")?, count("missed")?);
    let share = caught as f64 / (caught + missed) as f64;
    println!("caught {caught} of {} viable mutants: {:.1}%", caught + missed, share * 100.0);
    ensure!(share >= FEWEST_CAUGHT, "add tests for those in {}", folder.join("mutants.out/missed.txt").display());
    Ok(())
}

pub fn coverage(shell: &Shell) -> Result<()> {
    let tool = host::tool(shell, "cargo-llvm-cov", "0.9.4")?;
    cmd!(shell, "rustup component add llvm-tools").run()?;
    Ok(cmd!(shell, "{tool} llvm-cov --locked --package retry-core --show-missing-lines -- --skip ::sweep").run()?)
}

/// Between them, these tests run each `unsafe` block of the program.
pub fn sanitize(shell: &Shell) -> Result<()> {
    let (target, runner) = (host::triple(shell)?, host::runner());
    cmd!(shell, "cargo test --locked --package retry-user --test e2e --target {target} {runner...}")
        .args(["--", "--include-ignored", "command::", "showcase::", "sites::", "inject::"])
        // Sanitizers are unstable, and this unlocks them on the stable compiler.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", "-Zsanitizer=address --cfg sanitized")
        .run()?;
    Ok(())
}
