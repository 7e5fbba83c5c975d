//! A program that runs in a cgroup of its own, with its output in the stack's logs.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::cgroup::Cgroup;
use super::folder::Folder;
use super::interrupt;

/// For a start or a stop, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Process {
    name: String,
    child: Child,
    errors: PathBuf,
    _cgroup: Cgroup,
}

impl Process {
    /// Only the program, arguments and added variables of `program` are used.
    pub fn spawn(name: &str, program: &Command, cgroup: Cgroup, folder: &Folder) -> Result<Self> {
        let (log, errors) = (folder.logs().join(format!("{name}.log")), folder.logs().join(format!("{name}.err")));
        let append = |path| File::options().create(true).append(true).open(path);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"echo $$ >"$0" && exec "$@""#]).arg(cgroup.members());
        command.arg(program.get_program()).args(program.get_args());
        // A proxy in our environment would send the services' requests elsewhere.
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.stdin(Stdio::null()).stdout(append(&log)?).stderr(append(&errors)?);
        // In a group of its own it does not get the terminal's Ctrl-C, which would look like a crash.
        let child = command.current_dir(folder.path()).process_group(0).spawn()?;
        Ok(Self { name: name.to_owned(), child, errors, _cgroup: cgroup })
    }

    pub fn check_running(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            let errors = fs::read_to_string(&self.errors)?;
            let lines: Vec<_> = errors.lines().collect();
            bail!("{} ended with {status}:\n{}", self.name, lines[lines.len().saturating_sub(10)..].join("\n"));
        }
        Ok(())
    }

    pub fn wait_until_ready(&mut self, is_ready: impl Fn() -> bool) -> Result<()> {
        let became_ready = interrupt::wait_until(PATIENCE, || self.check_running().map(|()| is_ready()))?;
        ensure!(became_ready, "{} was not ready after {PATIENCE:?}", self.name);
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// SIGINT is the signal on which PostgreSQL does not wait for its clients.
    pub fn stop(mut self) -> Result<()> {
        self.signal(Signal::INT)?;
        let stopped = interrupt::wait_until(PATIENCE, || Ok(self.child.try_wait()?.is_some()))?;
        ensure!(stopped, "{} did not stop within {PATIENCE:?}", self.name);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
