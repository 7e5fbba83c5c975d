//! Records the real programs, each in a network namespace of its own.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use xshell::{Shell, cmd};

use super::history::{DEPENDENCY_PORT, peer};
use super::recordings::{FOLDER, Labels, TargetLabels};
use xtask::host;

const PROGRAMS: &str = "xtask/accuracy/programs";
const LARGEST_RECORDING: usize = 128 * 1024;
/// A runtime in somebody's home would put its path into the recording.
const SYSTEM_PATH: &str = "PATH=/usr/sbin:/usr/bin:/sbin:/bin";
const HEADER: &str =
    "# Written by `cargo xtask accuracy --record`. The counts are the program's own; warnings are model-labelled.";
const TOOLS: &[(&str, &str)] = &[
    ("cc", "gcc"),
    ("go", "golang-go"),
    ("ip", "iproute2"),
    ("javac", "default-jdk-headless"),
    ("nginx", "nginx-light"),
    ("unshare", "util-linux"),
    ("/usr/bin/node", "nodejs"),
    ("/usr/bin/python3", "python3"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Program {
    build: Option<String>,
    command: String,
    #[serde(default)]
    harness: toml::Table,
    #[serde(default)]
    warnings: Vec<String>,
}

/// Records the programs whose names contain `part`.
pub fn record(shell: &Shell, binary: Option<&Path>, part: &str) -> Result<()> {
    let catalogue = format!("{PROGRAMS}/programs.toml");
    let mut programs: BTreeMap<String, Program> = toml::from_str(&shell.read_file(&catalogue)?)?;
    programs.retain(|name, _| name.contains(part));
    ensure!(!programs.is_empty(), "no program in {catalogue} has {part} in its name");
    host::require(shell, TOOLS)?;
    let binary = binary.map_or_else(|| host::build_release(shell), |binary| Ok(std::path::absolute(binary)?))?;
    shell.create_dir(FOLDER)?;
    for (name, program) in programs {
        let (recording, labels) = run(shell, &binary, program).with_context(|| format!("recording {name}"))?;
        shell.write_file(format!("{FOLDER}/{name}.recording"), &recording)?;
        shell.write_file(format!("{FOLDER}/{name}.toml"), format!("{HEADER}\n{}", toml::to_string(&labels)?))?;
        eprintln!("recorded {name}: {} KiB", recording.len().div_ceil(1024));
    }
    Ok(())
}

fn run(shell: &Shell, binary: &Path, program: Program) -> Result<(Vec<u8>, Labels)> {
    let checkout = shell.current_dir().canonicalize()?;
    let folder = tempfile::Builder::new().prefix("accuracy-").tempdir_in("/tmp")?;
    for source in shell.read_dir(PROGRAMS)?.iter().filter(|source| source.is_file()) {
        shell.copy_file(source, folder.path())?;
    }
    let _inside = shell.push_dir(folder.path());
    if let Some(build) = &program.build {
        cmd!(shell, "sh -c {build}").quiet().run()?;
    }

    let (sudo, plan, command) = (host::sudo(), serde_json::to_string(&program.harness)?, &program.command);
    let output = cmd!(shell, "env {sudo...} unshare --net env {SYSTEM_PATH} python3 harness.py {plan}")
        .arg(binary)
        .args(["run", "--duration", "2m", "--record", "recording", "--", "sh", "-c", command])
        .ignore_status()
        .output()?;
    let (attempts, retries) = add_counts(&String::from_utf8_lossy(&output.stdout));
    ensure!(
        output.status.success() && attempts > 0,
        "the program failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let recording = cmd!(shell, "env {sudo...} cat recording").quiet().output()?.stdout;
    ensure!(recording.len() <= LARGEST_RECORDING, "it takes {} bytes: make fewer requests", recording.len());
    let text = String::from_utf8_lossy(&recording);
    for private in [checkout].into_iter().chain(std::env::home_dir()) {
        ensure!(!text.contains(&*private.join("").to_string_lossy()), "it names a file in {}", private.display());
    }
    let target = peer(DEPENDENCY_PORT).address.to_string();
    let targets = [(target, TargetLabels { attempts, retries, warnings: program.warnings })].into();
    Ok((recording, Labels { targets }))
}

/// Adds up the lines that are two numbers.
fn add_counts(output: &str) -> (u64, u64) {
    let counts = |line: &str| line.split_once(' ').and_then(|(a, b)| a.parse::<u64>().ok().zip(b.parse::<u64>().ok()));
    output.lines().filter_map(counts).fold((0, 0), |total, line| (total.0 + line.0, total.1 + line.1))
}
