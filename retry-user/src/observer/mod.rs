//! The probes' side in user space: loads them, and turns what they send and count into observations in time order.

pub mod btf;
mod calls;
mod coexistence;
mod decode;
mod diverter;
mod flows;
mod intake;
pub mod layout;
mod loader;
mod names;
mod pieces;
mod probe;
mod spins;
pub mod tls;
mod unsent;

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, Map, MapData, MapError, PerCpuArray, RingBuf};
use aya_log::EbpfLogger;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use retry_core::{Limits, Observation, Sequencer, Span, Time};
use retry_ebpf::streak::Streak;
use retry_ebpf::wire::counter;

pub use self::diverter::Diverter;
use self::flows::Flows;
pub use self::intake::Intake;
pub use self::probe::{Probe, ProbeStatus, check_not_blind};
use self::unsent::UnsentTable;
use crate::functions::Found;
use crate::host::{self, Namespaces};
use crate::services::Namer;
use crate::sites::{Audience, Locator};
use crate::threads::locked;

pub const POLL_EVERY: Duration = Duration::from_millis(100);
/// More than the ring holds, so that one drain empties it, yet probes that outrun the reader cannot keep it there.
const MOST_PER_DRAIN: usize = 1 << 17;
/// Longer than the listener keeps back a verdict that it already has.
const LAST_WORDS: Span = Span::seconds(2);

pub struct Observer {
    ebpf: Arc<Mutex<Ebpf>>,
    libraries: Option<tls::Libraries>,
    pub probes: Vec<ProbeStatus>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    ring: RingBuf<MapData>,
    streaks: HashMap<MapData, u64, [u8; size_of::<Streak>()]>,
    counters: PerCpuArray<MapData, u64>,
    intake: Intake,
    namer: Namer,
    locator: Locator,
    wakers: Epoll,
    flows: Flows,
    unsent: [UnsentTable; 2],
    polled_at: Time,
    lost_told: u64,
}

fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("the probes lack {name}"))?.try_into()?)
}

impl Observer {
    /// Starts to observe a cgroup and all below it. Targets in the `home` namespaces have no scope.
    pub fn attach(
        cgroup: BorrowedFd,
        home: Namespaces,
        chosen: &[Probe],
        audience: Audience,
        limits: &Limits,
    ) -> Result<Self> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
        let (mut ebpf, probes) = loader::load(cgroup, chosen, home.pid, audience.looks(), limits.ring_kib)?;
        let (ring, wakers): (RingBuf<_>, _) =
            (take(&mut ebpf, "EVENTS")?, Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        // An edge, which the probes signal only when the ring is filling.
        wakers.add(&ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        let reads_tls = probes.iter().any(|probe| probe.name == Probe::Tls && probe.problem.is_none());
        let sightings = reads_tls.then(|| take(&mut ebpf, "SIGHTINGS")).transpose()?;
        let mut observer = Self {
            namer: if audience != Audience::Daemon { Namer::by_executable() } else { Namer::by_unit_or_container() },
            locator: Locator::start(take(&mut ebpf, "SITE_SAMPLES")?, take(&mut ebpf, "SITE_IMAGES")?, audience)?,
            wakers,
            probes,
            logger: log::log_enabled!(log::Level::Debug).then(|| EbpfLogger::init(&mut ebpf)).transpose()?,
            ring,
            streaks: take(&mut ebpf, "STREAKS")?,
            counters: take(&mut ebpf, "COUNTERS")?,
            flows: Flows::new(take(&mut ebpf, "FLOWS")?),
            unsent: [take(&mut ebpf, "SHED")?, take(&mut ebpf, "DROPPED")?].map(UnsentTable::new),
            ebpf: Arc::new(Mutex::new(ebpf)),
            libraries: None,
            intake: Intake::new(home, key),
            polled_at: host::now(),
            lost_told: 0,
        };
        observer.libraries = sightings.map(|ring| tls::Libraries::watch(observer.ebpf.clone(), ring)).transpose()?;
        Ok(observer)
    }

    /// Call this at most once. It holds for processes that are running and for those to come.
    pub fn add_functions(&mut self, functions: &[Found]) -> Result<()> {
        self.intake.decoder.functions = functions.iter().map(|function| function.name.as_str().into()).collect();
        loader::attach_functions(&mut locked(&self.ebpf), functions)
            .map_err(|error| anyhow::anyhow!("cannot watch functions: {error}"))
    }

    /// Only `inject` calls this.
    pub fn diverter(&self, cgroup: BorrowedFd) -> Result<Diverter> {
        Diverter::attach(&mut locked(&self.ebpf), cgroup)
    }

    /// Gets ready for a command that is about to start.
    pub fn expect(&self, command: &Command) {
        self.libraries.iter().for_each(|it| it.expect([command.get_program()].into_iter().chain(command.get_args())));
    }

    pub fn also_wake_for(&self, readable: BorrowedFd) -> Result<()> {
        Ok(self.wakers.add(readable, EpollEvent::new(EpollFlags::EPOLLIN, 0))?)
    }

    /// Sleeps for up to `longest`, and less if the ring needs reading.
    pub fn wait(&self, longest: Duration) -> Result<()> {
        match self.wakers.wait(&mut [EpollEvent::empty(); 2], longest.as_micros().div_ceil(1000) as u16) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// All that has happened up to now, ending in a tick.
    pub fn poll(&mut self) -> Vec<Observation> {
        self.collect(false)
    }

    /// The last poll, which leaves no counter unread.
    pub fn poll_everything(&mut self) -> Vec<Observation> {
        self.collect(true)
    }

    pub fn skipped_hook_runs(&self) -> u64 {
        loader::skipped_runs(&locked(&self.ebpf))
    }

    fn collect(&mut self, is_last: bool) -> Vec<Observation> {
        let now = host::now();
        // The first drain tells which streaks to read. The second finds the events that belong before those readings.
        self.drain();
        let read = |streak| Some((streak, zerocopy::transmute!(self.streaks.get(&streak, 0).ok()?)));
        let readings: Vec<(u64, Streak)> = self.intake.spins.streaks().filter_map(read).collect();
        self.drain();
        for (streak, reading) in readings {
            self.intake.spins.tally(streak, reading.tally, &mut self.intake.sequencer.waiting);
        }
        self.intake.spins.forget_idle(now);
        // A failure that the listener keeps back holds up all that came after it.
        let settled =
            self.intake.listener.tick(if is_last { now + LAST_WORDS } else { now }, &mut self.intake.sequencer.waiting);
        let settled = settled.min(if is_last { now } else { now - Sequencer::LONGEST_STRAGGLE });
        let is_attempt = |pending: &Observation| matches!(pending, Observation::Attempt(one) if !one.target.is_local());
        if is_last || self.flows.is_due(now, self.intake.sequencer.waiting.iter().any(is_attempt)) {
            self.flows.read(now, &self.intake.decoder, &mut self.intake.sequencer.waiting);
        }
        self.unsent
            .iter_mut()
            .for_each(|table| table.read(now, &self.intake.decoder, &mut self.intake.sequencer.waiting));
        self.note_losses();
        self.polled_at = now;
        self.logger.iter_mut().for_each(EbpfLogger::flush);

        let mut ready = self.intake.sequencer.release(settled);
        self.locator.ask(&ready);
        ready.extend(self.locator.answers(settled, is_last));
        ready.push(Observation::Tick(settled));
        self.namer.name(ready)
    }

    fn drain(&mut self) {
        for _ in 0..MOST_PER_DRAIN {
            let Some(record) = self.ring.next() else { break };
            self.intake.take(&record);
        }
    }

    fn note_losses(&mut self) {
        let in_kernel: u64 = self.counters.get(&counter::LOST, 0).map_or(0, |per_cpu| per_cpu.iter().sum());
        let events = (in_kernel + self.intake.malformed).saturating_sub(self.lost_told);
        if events > 0 {
            self.lost_told += events;
            self.intake.sequencer.waiting.push(Observation::Lost {
                since: self.polled_at,
                until: host::now(),
                events,
                pid: None,
            });
        }
    }
}
