//! Runs retryscope in a scratch folder and a network namespace of the test's own.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use nix::sched::{CloneFlags, unshare};
use serde_json::Value;
use tempfile::TempDir;

pub const RETRYSCOPE: &str = env!("CARGO_BIN_EXE_retryscope");
pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e");
pub const URL: &str = "http://127.0.0.1:8080";
pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/programs.py");

pub struct Lab {
    folder: TempDir,
}

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Null if none was written.
    pub report: Value,
}

impl Lab {
    pub fn unprivileged() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
        Self { folder }
    }

    /// Each test has a thread of its own, and that is what moves to the new namespace.
    pub fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).expect("this test needs root: run `cargo xtask test`");
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        Self::unprivileged()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("RETRYSCOPE", RETRYSCOPE).env("PROGRAMS", PROGRAMS).env("URL", URL);
        // Building Go's standard library takes longer than most tests.
        command.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
        command
    }

    pub fn retryscope(&self, arguments: &[&str]) -> Run {
        self.finish(self.command(RETRYSCOPE).args(arguments).output().unwrap())
    }

    /// A script that is not observed. It finds the binary in `$RETRYSCOPE`.
    pub fn shell(&self, script: &str) -> Run {
        self.finish(self.command("sh").args(["-c", script]).output().unwrap())
    }

    pub fn observe(&self, script: &str) -> Run {
        self.observe_with("sockets,syscalls", script)
    }

    pub fn observe_with(&self, probes: &str, script: &str) -> Run {
        let run = self.retryscope(&[
            "run",
            "--probes",
            probes,
            "--json",
            "report.json",
            "--record",
            "recording",
            "--",
            "sh",
            "-c",
            script,
        ]);
        assert_eq!(run.report["lost_events"], 0, "{}", run.stderr);
        run
    }

    /// Observes a function of `programs.py`.
    pub fn python(&self, call: &str) -> Run {
        let run = self.observe(&format!("exec python3 \"$PROGRAMS\" {call}"));
        assert_eq!(run.status, Some(0), "{}", run.stderr);
        run
    }

    pub fn finish(&self, output: Output) -> Run {
        let report = std::fs::read(self.path("report.json")).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { status: output.status.code(), stdout, stderr, report: report.unwrap_or_default() }
    }
}

impl Run {
    /// The given fields of each episode, as sorted lines.
    pub fn episodes(&self, fields: &[&str]) -> Vec<String> {
        self.list("episodes", fields)
    }

    /// The comment that ends the source line of a frame, such as `site` for `ask()  # site`.
    #[track_caller]
    pub fn mark(&self, frame: &str) -> String {
        let frame = self.report.pointer(frame).filter(|it| it["line"].is_u64()).expect(&self.stderr);
        let source = std::fs::read_to_string(frame["file"].as_str().unwrap()).unwrap();
        let line = source.lines().nth(frame["line"].as_u64().unwrap() as usize - 1).unwrap();
        line.rsplit_once("# ").or(line.rsplit_once("// ")).map_or(line, |(_, mark)| mark).to_owned()
    }

    /// The kinds of the findings that are warnings or worse.
    pub fn warnings(&self) -> Vec<String> {
        let lines = self.list("findings", &["severity", "kind"]);
        let mut kinds: Vec<_> = lines
            .iter()
            .filter(|line| !line.starts_with("info"))
            .map(|line| line.split(' ').nth(1).unwrap().to_owned())
            .collect();
        kinds.sort();
        kinds
    }

    pub fn list(&self, name: &str, fields: &[&str]) -> Vec<String> {
        let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let line = |item: &Value| {
            fields
                .iter()
                .map(|field| show(item.pointer(&format!("/{field}")).unwrap_or(&Value::Null)))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let items = self.report[name].as_array().unwrap_or_else(|| panic!("no report: {}", self.stderr));
        let mut lines: Vec<_> = items.iter().map(line).collect();
        lines.sort();
        lines
    }

    /// retryscope refused, in one line that holds `words`.
    #[track_caller]
    pub fn assert_refused(&self, words: &str) {
        assert_eq!((self.status, self.stderr.lines().count()), (Some(125), 1), "{}", self.stderr);
        assert!(self.stderr.starts_with("retryscope: ") && self.stderr.contains(words), "{}", self.stderr);
    }
}
