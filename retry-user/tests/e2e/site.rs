//! Daemons, each on a cgroup of the test's own, and the other processes that a test leaves running.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::harness::{Lab, RETRYSCOPE, Run};

/// Polls until `check` gives something. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(150), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn get(url: &str, query: &[(&str, &str)]) -> Option<(u16, String)> {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let mut response = agent.get(url).query_pairs(query.iter().copied()).call().ok()?;
    Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
}

/// Killed when it is dropped.
pub struct Background(pub Child);

impl Background {
    /// Its output goes to `log` in the lab.
    pub fn start(lab: &Lab, log: &str, command: &mut Command) -> Self {
        let log = File::options().create(true).append(true).open(lab.path(log)).unwrap();
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn shell(lab: &Lab, log: &str, script: &str) -> Self {
        Self::start(lab, log, lab.command("sh").args(["-c", &format!("exec {script}")]))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A cgroup that passes for a systemd unit, with a folder in the lab for its daemon.
pub struct Site<'a> {
    pub lab: &'a Lab,
    pub name: String,
    pub cgroup: PathBuf,
    pub port: u16,
}

impl<'a> Site<'a> {
    pub fn new(lab: &'a Lab, name: &str, port: u16) -> Self {
        let own = lab.shell("echo $(findmnt -nfo TARGET -t cgroup2)$(sed -n 's/^0:://p' /proc/self/cgroup)").stdout;
        let unique = lab.path("").file_name().unwrap().to_string_lossy().replace('.', "");
        let cgroup = PathBuf::from(own.trim()).join(format!("retryscope-test-{unique}-{name}/{name}.service"));
        fs::create_dir_all(&cgroup).unwrap();
        fs::create_dir(lab.path(name)).unwrap();
        let site = Self { lab, name: name.to_owned(), cgroup, port };
        site.configure("");
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.path(&self.name).join(name)
    }

    /// Findings clear within seconds.
    pub fn configure(&self, more: &str) {
        let quick = "stitching.quiet_at_least = '2s'\nfindings.storm.calm = '2s'\n";
        fs::write(self.path("config.toml"), format!("{quick}{more}")).unwrap();
    }

    pub fn daemon_flags(&self) -> String {
        let Self { name, cgroup, port, .. } = self;
        let cgroup = cgroup.display();
        format!(
            "--cgroup {cgroup} --listen 127.0.0.1:{port} --socket {name}/socket --state-dir {name}/state --config {name}/config.toml"
        )
    }

    pub fn start_daemon(&self, flags: &str) -> Background {
        let starts = || self.log().matches("watching the cgroup").count();
        let (before, command) = (starts(), format!("{RETRYSCOPE} daemon {} {flags}", self.daemon_flags()));
        let mut daemon = Background::shell(self.lab, &format!("{}/log", self.name), &command);
        eventually("the daemon to start", || {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{}", self.log());
            (starts() > before).then_some(())
        });
        daemon
    }

    /// Starts a function of `programs.py` in the cgroup.
    pub fn start(&self, call: &str) -> Background {
        let script = format!("echo $$ >{}/cgroup.procs; exec python3 \"$PROGRAMS\" {call}", self.cgroup.display());
        Background::start(self.lab, "programs.log", self.lab.command("sh").args(["-c", &script]))
    }

    pub fn run(&self, call: &str) {
        assert!(
            self.start(call).0.wait().unwrap().success(),
            "{:?}",
            fs::read_to_string(self.lab.path("programs.log"))
        );
    }

    /// Runs a script in the cgroup, to its end.
    pub fn run_script(&self, script: &str) {
        self.lab.prepare(&format!("echo $$ >{}/cgroup.procs; {script}", self.cgroup.display()));
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        eventually(words, || self.log().contains(words).then_some(()));
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        get(&format!("http://127.0.0.1:{}{path}", self.port), &[]).unwrap()
    }

    /// The value of the first series that holds all of `words`.
    pub fn metric(&self, words: &[&str]) -> Option<f64> {
        let metrics = self.get("/metrics").1;
        let line =
            metrics.lines().find(|line| !line.starts_with('#') && words.iter().all(|word| line.contains(word)))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    pub fn findings(&self, flags: &str) -> Run {
        let name = &self.name;
        let run = self.lab.shell(&format!(
            "$RETRYSCOPE findings --socket {name}/socket --state-dir {name}/state --json report.json {flags}"
        ));
        assert_eq!((run.status, &run.report["schema"]), (Some(0), &Value::from(1)), "{}", run.stderr);
        run
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.name, self.log());
        }
        let _ = fs::remove_dir(&self.cgroup);
        let _ = fs::remove_dir(self.cgroup.parent().unwrap());
    }
}
