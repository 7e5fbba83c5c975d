//! Attaches and detaches the system call hook of a daemon whose probes were not listed.

mod schedule;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Array, MapData, RingBuf};
use aya::programs::BtfTracePoint;
use aya::programs::tp_btf::BtfTracePointLink;
use retry_core::model::{Event, Span, Time};
use retry_ebpf::hook::{ATTACHED_SINCE, IS_WANTED, UNIX_USED_AT};

use self::schedule::Schedule;
use crate::host;
use crate::load::take_map;
use crate::threads::locked;

pub struct SystemCallHook {
    ebpf: Arc<Mutex<Ebpf>>,
    table: Array<MapData, u64>,
    requests: RingBuf<MapData>,
    link: Option<BtfTracePointLink>,
    /// With the time of its next review. None if it is always attached.
    schedule: Option<(Schedule, Time)>,
    /// Why it could not be attached again, if so.
    pub problem: Option<String>,
}

impl SystemCallHook {
    /// Attaches it, which shows that this can be done. If it `adapts`, it is then left detached.
    pub fn attach(ebpf: Arc<Mutex<Ebpf>>, adapts: bool) -> Result<Self> {
        let table = take_map(&mut locked(&ebpf), "HOOK")?;
        let requests = take_map(&mut locked(&ebpf), "HOOK_WANTED")?;
        let schedule = adapts.then(|| (Schedule::new(host::now()), Time(0)));
        let mut hook = Self { ebpf, table, requests, link: None, schedule, problem: None };
        hook.set(true)?;
        if adapts {
            hook.set(false)?;
        }
        Ok(hook)
    }

    /// It can be read once a failure calls for the hook.
    pub fn waker(&self) -> BorrowedFd<'_> {
        self.requests.as_fd()
    }

    pub fn until_review(&self) -> Option<Span> {
        self.schedule.as_ref().map(|(_, review_at)| *review_at - host::now())
    }

    pub fn news(&self, at: Time) -> Event {
        Event::SystemCallsWatched { at, are_watched: self.link.is_some() }
    }

    /// Takes the latest events, and gives news of a change if it has made one.
    pub fn review(&mut self, events: &[Event]) -> Option<Event> {
        let ((schedule, review_at), now) = (self.schedule.as_mut()?, host::now());
        for attempt in events.iter().filter_map(Event::attempt).filter(|it| !it.target.is_optional_service()) {
            attempt.failure.inspect(|&failure| schedule.failed(attempt, failure));
        }
        while self.requests.next().is_some() {
            schedule.peer_failed(now);
        }
        if let Ok(at @ 1..) = self.table.get(&UNIX_USED_AT, 0) {
            schedule.unix_socket_used(Time(at));
        }
        let is_wanted;
        (is_wanted, *review_at) = schedule.review(now);
        if is_wanted == self.link.is_some() {
            return None;
        }
        self.problem = self.set(is_wanted).err().map(|error| format!("cannot attach the syscalls probe: {error:#}"));
        self.problem.is_none().then(|| self.news(now))
    }

    /// The probes take it to be attached only while it surely is.
    fn set(&mut self, is_attached: bool) -> Result<()> {
        if !is_attached {
            self.table.set(ATTACHED_SINCE, 0, 0)?;
            self.table.set(IS_WANTED, 0, 0)?;
            self.link = None;
            return Ok(());
        }
        let mut ebpf = locked(&self.ebpf);
        let program: &mut BtfTracePoint = crate::load::program_mut(&mut ebpf, "syscall_exit")?;
        let link = program.attach()?;
        self.link = Some(program.take_link(link)?);
        Ok(self.table.set(ATTACHED_SINCE, host::now().0, 0)?)
    }
}
