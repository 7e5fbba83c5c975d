//! Observes one command and its descendants, from its start to its end. `run`, `inject`, `demo` and `doctor` are built
//! on this.

mod cgroup;
mod descendants;
pub mod interrupt;
mod launch;

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use retry_core::model::Event;
use retry_core::{Limits, Target, Time};
use retry_hooks::Hooks;
use retry_probes::Audience;
use retry_probes::cgroup::{Cgroup, Hierarchy};
use retry_probes::host;
use retry_probes::{Container, Diverter, POLL_EVERY, Probe, ProbeStatus, Probes};
use retry_symbols::functions::Found;

pub use self::cgroup::CgroupSession;
use self::descendants::Descendants;
use self::launch::launch;
use crate::analysis::Ending;
use crate::invoker::Invoker;
use crate::services::Namer;

/// How long a command has to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(3);
const PASSED_ON: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

/// As it was before the first session.
static ORIGINAL_MASK: OnceLock<SigSet> = OnceLock::new();

pub struct Session {
    probes: Probes,
    namer: Namer,
    cgroup: Cgroup,
    hooks: Option<Hooks>,
    signals: SignalFd,
    original_mask: SigSet,
    pub began: Time,
    /// The first signal that has asked for an end.
    pub interruption: Option<Signal>,
}

impl Session {
    /// Call this before starting any thread, which would otherwise take the signals.
    pub fn prepare(listed: Option<&[Probe]>, audience: Audience, limits: &Limits) -> Result<Self> {
        host::check_privileges()?;
        // Signals are read, not handled, so the command inherits each one's disposition as it was.
        let mask: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
        let before = mask.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let original_mask = *ORIGINAL_MASK.get_or_init(|| before);
        // SAFETY: no handler is installed. If SIGCHLD were ignored, the command's status would be thrown away.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let cgroup = Cgroup::create()?;
        let probes = Probes::attach(cgroup.as_fd(), host::Namespaces::own()?, listed, audience, limits)?;
        probes.also_wake_for(signals.as_fd())?;
        Ok(Self {
            probes,
            namer: Namer::for_a_command(),
            cgroup,
            hooks: None,
            signals,
            original_mask,
            began: host::now(),
            interruption: None,
        })
    }

    pub fn add_functions(&mut self, functions: &[Found]) -> Result<()> {
        self.probes.add_functions(functions)
    }

    /// Call this after [`Self::diverter`], if at all.
    pub fn add_cgroups(&self, paths: &[PathBuf]) -> Result<()> {
        let mut folders = paths.iter().map(|path| Hierarchy::find()?.resolve(path)).collect::<Result<Vec<_>>>()?;
        // One that lies within another is then passed over.
        folders.sort();
        folders.iter().try_for_each(|folder| {
            self.probes.add_cgroup(folder).with_context(|| format!("cannot observe {}", folder.display()))
        })
    }

    pub fn containers(&self) -> Vec<Container> {
        self.probes.containers()
    }

    pub fn container_daemons(&self) -> Vec<Target> {
        self.probes.container_daemons()
    }

    /// Commands that are launched from now on load the hooks.
    pub fn add_hooks(&mut self) -> Result<()> {
        self.hooks = Some(Hooks::unpack()?);
        Ok(())
    }

    pub fn statuses(&self) -> &[ProbeStatus] {
        self.probes.statuses()
    }

    pub fn check_not_blind(&self) -> Result<()> {
        self.probes.check_not_blind()
    }

    pub fn launch(&self, mut command: Command, user: Option<&Invoker>) -> Result<Child> {
        self.probes.expect(&command);
        self.hooks.iter().for_each(|hooks| hooks.load_into(&mut command));
        launch(command, &self.cgroup, user, self.original_mask)
    }

    /// Hands out what is observed until `child` exits or `limit` has passed. The last batch comes with `true`.
    pub fn follow(
        &mut self,
        mut child: Child,
        limit: Option<Duration>,
        mut take: impl FnMut(&[Event], bool),
    ) -> Result<Ending> {
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        let mut descendants = Descendants::default();
        let status = loop {
            let left = deadline.map_or(POLL_EVERY, |deadline| deadline.saturating_duration_since(Instant::now()));
            self.wait(left.min(POLL_EVERY), &child)?;
            match child.try_wait()? {
                None if !left.is_zero() => take(&self.namer.name(descendants.note(self.probes.poll())), false),
                status => break status,
            }
        };
        // Observation ends first, so that how the command dies is not taken for how it retries.
        take(&self.namer.name(descendants.note(self.probes.poll_everything())), true);
        let ended = host::now();
        let (members, containers) = ([self.cgroup.members(), self.probes.added_members()].concat(), self.containers());
        let left_cgroup = descendants.missing_from(&members, || self.probes.poll_everything());
        let exit_code = match status {
            Some(status) => exit_code(status),
            None => self.stop(&mut child).map(|()| 0)?,
        };
        let left_running = if status.is_some() { self.cgroup.members().len() as u64 } else { 0 };
        self.hooks.take_if(|_| left_running > 0).into_iter().for_each(Hooks::keep);
        Ok(Ending {
            at: ended,
            exit_code,
            stopped_at_duration: status.is_none(),
            left_running,
            skipped_hook_runs: self.probes.skipped_hook_runs(),
            left_cgroup,
            containers,
        })
    }

    /// For one of many runs: hands out what is observed for as long as it `goes_on`, and then ends all that it has started.
    /// Gives its status if it exited by itself, and when it was over.
    pub fn oversee(
        &mut self,
        mut child: Child,
        mut take: impl FnMut(&Event),
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<(Option<u8>, Time)> {
        let status = loop {
            self.wait(POLL_EVERY, &child)?;
            match child.try_wait()? {
                None if self.interruption.is_none() && goes_on() => {
                    self.namer.name(self.probes.poll()).iter().for_each(&mut take)
                }
                status => break status,
            }
        };
        let ended = host::now();
        self.namer.name(self.probes.poll_everything()).iter().for_each(take);
        self.stop(&mut child)?;
        self.await_emptiness();
        // How it died belongs to no run. The namer must still learn of the exits.
        self.namer.name(self.probes.poll_everything());
        Ok((status.map(exit_code), ended))
    }

    pub fn diverter(&self) -> Result<Diverter> {
        self.probes.diverter(self.cgroup.as_fd())
    }

    /// Sleeps until there is something to do, and passes signals on.
    fn wait(&mut self, longest: Duration, child: &Child) -> Result<()> {
        self.probes.wait(longest)?;
        while let Some(received) = self.signals.read_signal()? {
            let signal = Signal::try_from(received.ssi_signo as i32)?;
            // The terminal has sent Ctrl-C and Ctrl-\ to the command as well.
            let from_keys = received.ssi_code == nix::libc::SI_KERNEL && signal != Signal::SIGHUP;
            if !matches!(signal, Signal::SIGCHLD | Signal::SIGUSR1 | Signal::SIGUSR2) {
                self.interruption.get_or_insert(signal);
                interrupt::note(signal);
            }
            if signal != Signal::SIGCHLD && !from_keys {
                // It has not been reaped, so the id is still its own.
                let _ = kill(Pid::from_raw(child.id() as i32), signal);
            }
        }
        Ok(())
    }

    /// For an owner that ends the session itself, in place of `follow`.
    pub fn poll(&mut self) -> Result<Vec<Event>> {
        self.probes.wait(POLL_EVERY)?;
        Ok(self.namer.name(self.probes.poll()))
    }

    pub fn kill_all(&self) {
        self.cgroup.signal(Signal::SIGKILL);
    }

    fn await_emptiness(&self) {
        let deadline = Instant::now() + GRACE;
        while !self.cgroup.members().is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn stop(&mut self, child: &mut Child) -> Result<()> {
        self.cgroup.signal(Signal::SIGTERM);
        self.await_emptiness();
        self.kill_all();
        // It may have left the cgroup.
        child.kill()?;
        child.wait()?;
        Ok(())
    }
}

/// As a shell gives it.
fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}
