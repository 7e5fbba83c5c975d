//! The attached probes: turns what they send and count into events in time order.

use std::io::PipeWriter;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf};
use aya_log::EbpfLogger;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use retry_core::Limits;
use retry_core::model::{Event, EventQueue, Observation, Pid, Span, Target, Time};
use retry_ebpf::context::WANTED_SLOTS;
use retry_ebpf::streak::Streak;
use retry_ebpf::wire::counter;
use retry_symbols::functions::Found;

use crate::containers::{Container, Containers};
use crate::decode::EventDecoder;
use crate::decode::flows::Flows;
use crate::decode::unread::UnreadFlows;
use crate::decode::unsent::UnsentTable;
use crate::hook::SystemCallHook;
use crate::host::{self, Namespaces};
use crate::load::diverter::Diverter;
use crate::load::{self, take_map};
use crate::probe::{self, Probe, ProbeStatus};
use crate::sites::{Audience, Locator};
use crate::threads::locked;
use crate::tls;

/// How often to poll when nothing wakes the reader sooner.
pub const POLL_EVERY: Duration = Duration::from_millis(100);
/// More than the ring holds, so that one drain empties it, yet probes that outrun the reader cannot keep it there.
const MOST_PER_DRAIN: usize = 1 << 17;
/// Longer than the parsers keep back a verdict that they already have.
const FINAL_FLUSH: Span = Span::seconds(2);

/// The probes, attached to one cgroup until this is dropped.
///
/// To name call sites it runs the current program as `retryscope read-stacks AUDIENCE`, which must then call
/// [`retry_symbols::stacks::serve`].
pub struct Probes {
    ebpf: Arc<Mutex<Ebpf>>,
    libraries: Option<tls::Libraries>,
    hook: Option<SystemCallHook>,
    /// None in a daemon.
    containers: Option<Containers>,
    statuses: Vec<ProbeStatus>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    ring: RingBuf<MapData>,
    streaks: HashMap<MapData, u64, [u8; size_of::<Streak>()]>,
    counters: PerCpuArray<MapData, u64>,
    wanted: Array<MapData, u32>,
    events: EventDecoder,
    locator: Locator,
    wakers: Epoll,
    flows: Flows,
    unread: UnreadFlows,
    unsent: [UnsentTable; 2],
    polled_at: Time,
    /// By counter.
    lost_told: [u64; counter::COUNT as usize],
    /// Last, so that it outlives every uprobe.
    teardown: Option<PipeWriter>,
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.teardown = load::teardown::hand_over_uprobes();
    }
}

impl Probes {
    /// Starts to observe a cgroup and all below it. Targets in the `home` namespaces have no scope.
    ///
    /// Probes that are `listed` are kept to exactly. Otherwise TLS is read if the host allows it, and a daemon reads
    /// TLS and system calls only while it has reason to.
    pub fn attach(
        cgroup: BorrowedFd,
        home: Namespaces,
        listed: Option<&[Probe]>,
        audience: Audience,
        limits: &Limits,
    ) -> Result<Self> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
        let usual: Vec<_> =
            Probe::DEFAULT.into_iter().chain(host::check_uprobes().is_ok().then_some(Probe::Tls)).collect();
        let (mut ebpf, statuses) =
            load::load(cgroup, listed.unwrap_or(&usual), home.pid, audience.looks(), limits.ring_kib)?;
        let (ring, wakers): (RingBuf<_>, _) =
            (take_map(&mut ebpf, "EVENTS")?, Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        // An edge, which the probes signal only when the ring is filling.
        wakers.add(&ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        let reads_tls = statuses.iter().any(|probe| probe.name == Probe::Tls && probe.problem.is_none());
        let tls_tables = reads_tls.then(|| tls::Tables::take(&mut ebpf)).transpose()?;
        let mut probes = Self {
            locator: Locator::start(
                take_map(&mut ebpf, "SITE_SAMPLES")?,
                take_map(&mut ebpf, "SITE_IMAGES")?,
                audience,
            )?,
            wakers,
            statuses,
            logger: log::log_enabled!(log::Level::Debug).then(|| EbpfLogger::init(&mut ebpf)).transpose()?,
            ring,
            streaks: take_map(&mut ebpf, "STREAKS")?,
            counters: take_map(&mut ebpf, "COUNTERS")?,
            wanted: take_map(&mut ebpf, "FOLLOW_WANTED")?,
            flows: Flows::new(take_map(&mut ebpf, "FLOWS")?),
            unread: UnreadFlows::new(take_map(&mut ebpf, "UNREAD")?),
            unsent: [take_map(&mut ebpf, "SHED")?, take_map(&mut ebpf, "DROPPED")?].map(UnsentTable::new),
            ebpf: Arc::new(Mutex::new(ebpf)),
            libraries: None,
            hook: None,
            containers: None,
            events: EventDecoder::new(home, key),
            polled_at: host::now(),
            lost_told: [0; _],
            teardown: None,
        };
        let needs_reason = listed.is_none() && audience == Audience::Daemon;
        probes.start_hook(needs_reason)?;
        probes.libraries =
            tls_tables.map(|it| tls::Libraries::start(probes.ebpf.clone(), it, needs_reason)).transpose()?;
        probes.containers =
            (audience != Audience::Daemon).then(|| Containers::follow(probes.ebpf.clone())).transpose()?;
        host::trim_heap();
        Ok(probes)
    }

    fn start_hook(&mut self, adapts: bool) -> Result<()> {
        let is_loaded = |probe: &&mut ProbeStatus| probe.name == Probe::Syscalls && probe.problem.is_none();
        let Some(status) = self.statuses.iter_mut().find(is_loaded) else { return Ok(()) };
        match SystemCallHook::attach(self.ebpf.clone(), adapts) {
            Ok(hook) => {
                self.events.queue.waiting.extend(adapts.then(|| hook.news(self.polled_at)));
                self.also_wake_for(hook.waker())?;
                self.hook = Some(hook);
            }
            Err(error) => status.problem = Some(load::explain(&error)),
        }
        Ok(())
    }

    /// Each probe that was chosen, and whether it is attached.
    pub fn statuses(&self) -> &[ProbeStatus] {
        &self.statuses
    }

    /// Why a probe that was attached at first no longer is, if so.
    pub fn problem(&self) -> Option<String> {
        self.hook.as_ref()?.problem.clone()
    }

    /// Fails unless some probe can see an attempt.
    pub fn check_not_blind(&self) -> Result<()> {
        probe::check_not_blind(&self.statuses)
    }

    /// Call this at most once. It holds for processes that are running and for those to come.
    pub fn add_functions(&mut self, functions: &[Found]) -> Result<()> {
        self.events.decoder.functions = functions.iter().map(|function| function.name.as_str().into()).collect();
        load::attach_functions(&mut locked(&self.ebpf), functions)
            .map_err(|error| anyhow::anyhow!("cannot watch functions: {error}"))
    }

    /// Only `inject` calls this.
    pub fn diverter(&self, cgroup: BorrowedFd) -> Result<Diverter> {
        Diverter::attach(&mut locked(&self.ebpf), cgroup)
    }

    /// Observes a further cgroup, beside a command's own. Call it after [`Self::diverter`], whose hooks it gets too.
    pub fn add_cgroup(&self, path: &Path) -> Result<()> {
        self.containers.as_ref().context("a daemon observes one cgroup")?.add_cgroup(path)
    }

    /// The containers that the command has started, and others that started while it was using their daemon.
    pub fn containers(&self) -> Vec<Container> {
        self.containers.iter().flat_map(Containers::list).collect()
    }

    /// The sockets on which the command has spoken of containers.
    pub fn container_daemons(&self) -> Vec<Target> {
        self.containers.iter().flat_map(Containers::daemons).map(|peer| self.events.decoder.peer(&peer)).collect()
    }

    /// The processes in the containers that are watched, and in the cgroups that were added.
    pub fn added_members(&self) -> Vec<nix::unistd::Pid> {
        self.containers.iter().flat_map(Containers::members).collect()
    }

    /// Gets ready for a command that is about to start.
    pub fn expect(&self, command: &Command) {
        self.libraries.iter().for_each(|it| it.expect([command.get_program()].into_iter().chain(command.get_args())));
    }

    /// Makes `wait` return when this can be read.
    pub fn also_wake_for(&self, readable: BorrowedFd) -> Result<()> {
        Ok(self.wakers.add(readable, EpollEvent::new(EpollFlags::EPOLLIN, 0))?)
    }

    /// Sleeps for up to `longest`, and less if the ring needs reading.
    pub fn wait(&self, longest: Duration) -> Result<()> {
        let until_review = self.hook.as_ref().and_then(SystemCallHook::until_review);
        let longest = until_review.map_or(longest, |it| longest.min(it.into()));
        match self.wakers.wait(&mut [EpollEvent::empty(); 3], longest.as_micros().div_ceil(1000) as u16) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// All that has happened up to now, ending in a tick.
    pub fn poll(&mut self) -> Vec<Event> {
        self.collect(false)
    }

    /// The last poll, which leaves no counter unread.
    pub fn poll_everything(&mut self) -> Vec<Event> {
        self.collect(true)
    }

    /// How often the kernel skipped a hook because it had interrupted itself.
    pub fn skipped_hook_runs(&self) -> u64 {
        load::skipped_runs(&locked(&self.ebpf))
    }

    fn collect(&mut self, is_last: bool) -> Vec<Event> {
        let now = host::now();
        // The first drain tells which streaks to read. The second finds the events that belong before those readings.
        self.drain();
        let read = |streak| Some((streak, zerocopy::transmute!(self.streaks.get(&streak, 0).ok()?)));
        let readings: Vec<(u64, Streak)> = self.events.spins.streaks().filter_map(read).collect();
        self.drain();
        for (streak, reading) in readings {
            self.events.spins.tally(streak, reading.tally, &mut self.events.queue.waiting);
        }
        self.events.spins.forget_idle(now);
        // A failure that a parser keeps back holds up all that came after it.
        let settled = self.events.flush(if is_last { now + FINAL_FLUSH } else { now });
        let settled = settled.min(if is_last { now } else { now - EventQueue::LONGEST_STRAGGLE });
        let is_attempt = |pending: &Event| pending.attempt().is_some_and(|one| one.target.is_peer());
        let mut opaque = Vec::new();
        if is_last || self.flows.is_due(now, self.events.queue.waiting.iter().any(is_attempt)) {
            self.flows.read(now, &self.events.decoder, &mut self.events.queue.waiting);
            opaque = self.unread.read(now, &self.events.decoder, &mut self.events.queue.waiting);
        }
        self.unsent.iter_mut().for_each(|table| table.read(now, &self.events.decoder, &mut self.events.queue.waiting));
        self.note_losses();
        self.polled_at = now;
        self.logger.iter_mut().for_each(EbpfLogger::flush);

        let mut ready = self.events.queue.release(settled);
        self.follow_failing(&ready);
        self.events.queue.waiting.extend(self.hook.as_mut().and_then(|hook| hook.review(&ready)));
        self.libraries.iter().for_each(|libraries| libraries.tell(&ready, opaque.drain(..)));
        self.locator.ask(&ready, &self.events.notes);
        // An exception is judged by the stacks of the attempts before it, so it waits for those.
        let thrown = ready.iter().position(|event| matches!(event, Event::Thrown(_)));
        let (place, at) = thrown.map_or((ready.len(), settled), |place| (place, ready[place].at()));
        ready.splice(place..place, self.locator.answers(at, is_last || thrown.is_some()));
        ready.push(Observation::Tick(settled).into());
        ready
    }

    /// Has the probes follow the processes whose failures only the parsers can see.
    fn follow_failing(&mut self, events: &[Event]) {
        let failures =
            events.iter().filter_map(Event::attempt).filter(|it| it.failure.is_some() && it.target.is_peer());
        for pid in failures.map(|failure| failure.pid.0).collect::<foldhash::HashSet<_>>() {
            // The index is within the array.
            let _ = self.wanted.set(pid % WANTED_SLOTS, pid, 0);
        }
    }

    fn drain(&mut self) {
        for _ in 0..MOST_PER_DRAIN {
            let Some(record) = self.ring.next() else { break };
            self.events.push(&record);
        }
    }

    fn note_losses(&mut self) {
        const { assert!(Pid::NEWCOMER_FOR.0 == retry_ebpf::ration::NEWCOMER_FOR) };
        let kinds =
            [(counter::LOST, None, self.events.malformed), (counter::LOST_BY_NEWCOMERS, Some(Pid::NEWCOMERS), 0)];
        for (counter, pid, in_user_space) in kinds {
            let in_kernel: u64 = self.counters.get(&counter, 0).map_or(0, |per_cpu| per_cpu.iter().sum());
            let told = &mut self.lost_told[counter as usize];
            if let events @ 1.. = (in_kernel + in_user_space).saturating_sub(*told) {
                *told += events;
                let lost = Observation::Lost { since: self.polled_at, until: host::now(), events, pid };
                self.events.queue.waiting.push(lost.into());
            }
        }
    }
}
