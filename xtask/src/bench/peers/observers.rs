//! What a workload may be watched by. Each that can be is confined to the benchmark's cgroup.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{Bench, bpf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Observer {
    /// The daemon with its defaults
    Default,
    Nothing,
    /// Empty programs on the cgroup's packets
    PacketFloor,
    /// The daemon with `--probes sockets`
    Sockets,
    /// An empty program on `sys_exit`
    Floor,
    /// Both kinds of empty program
    Floors,
    /// The daemon with `--probes sockets,syscalls`
    Listed,
    /// The daemon with `--probes sockets,tls`
    Tls,
    Syscount,
    Bpftrace,
}

/// It is stopped when this is dropped.
#[derive(Default)]
pub struct Running {
    pub process: Option<Child>,
    _floor: Vec<OwnedFd>,
}

impl Observer {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn start(self, bench: &Bench) -> Result<Running> {
        let daemon = |probes: Option<&str>| {
            let mut command = Command::new(bench.binary);
            command.args(["daemon", "--config", "/dev/null", "--socket", "socket", "--state-dir", "."]);
            command.args(probes.into_iter().flat_map(|list| ["--probes", list]));
            command.arg("--cgroup").arg(bench.cgroup);
            (command, "watching")
        };
        // The peers need tracefs, which is mounted for them alone.
        let peer = |words: &[&str]| {
            let mut command = Command::new("unshare");
            let script = "mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec stdbuf -oL \"$@\"";
            command.args(["--mount", "sh", "-c", script, "sh"]).args(words);
            command
        };
        let (mut command, ready) = match self {
            Self::Nothing => return Ok(Running::default()),
            Self::Floor => return Ok(Running { process: None, _floor: vec![bpf::attach_floor()?] }),
            Self::PacketFloor => return Ok(Running { process: None, _floor: bpf::attach_packet_floor(bench.cgroup)? }),
            Self::Floors => {
                let mut both = bpf::attach_packet_floor(bench.cgroup)?;
                both.push(bpf::attach_floor()?);
                return Ok(Running { process: None, _floor: both });
            }
            Self::Default => daemon(None),
            Self::Listed => daemon(Some("sockets,syscalls")),
            Self::Sockets => daemon(Some("sockets")),
            Self::Tls => daemon(Some("sockets,tls")),
            Self::Syscount => (peer(&["syscount", "-x", "-c", &bench.cgroup.to_string_lossy()]), "Tracing"),
            Self::Bpftrace => {
                let filter = format!("cgroup == {} && args->ret < 0", bench.cgroup.metadata()?.ino());
                let script = format!(
                    "tracepoint:raw_syscalls:sys_exit /{filter}/ {{ @[pid, args->id, args->ret] = count(); }} \
                     interval:ms:100 /!@told/ {{ @told = 1; print(\"ready\"); }}"
                );
                (peer(&["bpftrace", "-e", &script]), "ready\n")
            }
        };
        let (path, began) = (bench.folder.join("observer.log"), Instant::now());
        let log = File::create(&path)?;
        let process = command.current_dir(bench.folder).stdout(log.try_clone()?).stderr(log).spawn()?;
        let running = Running { process: Some(process), _floor: Vec::new() };
        while !fs::read_to_string(&path)?.contains(ready) {
            ensure!(
                began.elapsed() < Duration::from_secs(20),
                "{} did not start: {}",
                self.name(),
                fs::read_to_string(&path)?
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        // What it does as it starts, and what the last one left the kernel to free, is no part of its steady cost.
        std::thread::sleep(Duration::from_millis(150));
        Ok(running)
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.process.as_ref().map_or(0, Child::id)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = kill_process(Pid::from_child(process), Signal::INT);
            let _ = process.wait();
            std::thread::sleep(Duration::from_millis(150));
        }
    }
}
