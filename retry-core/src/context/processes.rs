//! Who is who. Process ids are reused, so each process gets a serial number, and is remembered for a while after it exits.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use super::restarts::Run;
use crate::model::{Attempt, Exit, Launch, Pid, Process, Span, Time};

/// How far above two processes their common ancestor may be: `timeout 5 curl … | grep` needs all three.
pub const ANCESTOR_LEVELS: usize = 3;

/// A socket may end, and a count be read, this long after its process has.
const LAST_WORDS_WITHIN: Span = Span::seconds(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Serial(u64);

#[derive(Clone, Debug)]
pub(crate) struct Known {
    pub serial: Serial,
    pub pid: Pid,
    pub shown_pid: u32,
    pub name: Arc<str>,
    /// Its name, until it is told of a better one.
    pub service: Arc<str>,
    pub script: Option<Arc<str>>,
    pub parent: Option<Serial>,
    /// It, or a near descendant, has made an attempt.
    matters: bool,
    unseen: Unseen,
    pub started: Time,
    pub ended: Option<(Time, Exit)>,
    pub run: Run,
}

/// Until when events may have gone unseen.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unseen {
    pub lost: Time,
    /// Those, and failures that were only counted.
    pub missed: Time,
    pub missed_by_children: Time,
}

#[derive(Default)]
pub(crate) struct Processes {
    known: HashMap<Serial, Known>,
    by_pid: HashMap<Pid, Serial>,
    living: BTreeSet<Serial>,
    /// In the order in which they exited.
    dead: VecDeque<(Time, Serial)>,
    /// Those that exited a moment ago. Most have made no attempt, and are forgotten next.
    just_dead: VecDeque<(Time, Serial)>,
    issued: u64,
    limit: usize,
    /// Until when events have been lost that may have been anyone's.
    lost_until: Time,
    /// The same for those of processes that had only just started.
    newcomers_lost_until: Time,
    pub evicted: u64,
}

impl Processes {
    pub fn new(limit: usize) -> Self {
        Self { limit: limit.max(1), ..Self::default() }
    }

    pub fn get(&self, serial: Serial) -> Option<&Known> {
        self.known.get(&serial)
    }

    pub fn forked(&mut self, process: &Process) -> Serial {
        while self.known.len() >= self.limit {
            let dead = self.dead.pop_front().or_else(|| self.just_dead.pop_front()).map(|(_, serial)| serial);
            let Some(oldest) = dead.or_else(|| self.living.pop_first()) else { break };
            self.evicted += u64::from(self.get(oldest).is_some_and(|known| known.matters || known.ended.is_none()));
            self.forget(oldest);
        }
        self.issued += 1;
        let serial = Serial(self.issued);
        let parent = self.by_pid.get(&process.parent).copied().filter(|parent| self.living.contains(parent));
        let Process { pid, shown_pid, at: started, .. } = *process;
        self.known.insert(
            serial,
            Known {
                serial,
                pid,
                shown_pid,
                name: process.name.clone(),
                service: process.name.clone(),
                script: None,
                parent,
                matters: false,
                unseen: Unseen::default(),
                started,
                ended: None,
                run: Run::default(),
            },
        );
        self.by_pid.insert(pid, serial);
        self.living.insert(serial);
        serial
    }

    /// Says whether the process is new: its fork was not seen.
    pub fn executed(&mut self, process: &Process) -> bool {
        let renamed = self.living_mut(process.pid).map(|known| {
            (known.name, known.service, known.script) = (process.name.clone(), process.name.clone(), None)
        });
        if renamed.is_none() {
            self.forked(process);
        }
        renamed.is_none()
    }

    pub fn launched(&mut self, launch: &Launch) {
        if let Some(known) = self.living_mut(launch.pid) {
            known.run.launch = Some(Box::new(launch.clone()));
        }
    }

    pub fn living_parent(&self, process: &Known) -> Option<&Known> {
        self.get(process.parent?).filter(|parent| parent.ended.is_none())
    }

    /// Takes note of the attempt that a process has turned out to be, and lets go of what that took.
    pub fn ran(&mut self, serial: Serial, attempt: Option<&Attempt>) {
        if let Some(known) = self.known.get_mut(&serial) {
            known.run = Run::default();
        }
        if let Some(attempt) = attempt
            && let Some(parent) = self.living_mut(attempt.pid)
        {
            parent.run.failed_child = attempt.failure.map(|failure| (attempt.end, attempt.target.clone(), failure));
        }
    }

    pub fn lost(&mut self, pid: Option<Pid>, until: Time) {
        if pid == Some(Pid::NEWCOMERS) {
            return self.newcomers_lost_until = until.max(self.newcomers_lost_until);
        }
        let Some(serial) = pid.map(|pid| self.resolve(pid)) else {
            return self.lost_until = until.max(self.lost_until);
        };
        self.known.entry(serial).and_modify(|known| known.unseen.lost = until.max(known.unseen.lost));
        self.missed(serial, until);
    }

    pub fn missed(&mut self, serial: Serial, until: Time) {
        let Some(Known { unseen, parent, .. }) = self.known.get_mut(&serial) else { return };
        unseen.missed = until.max(unseen.missed);
        if let Some(Known { unseen, .. }) = (*parent).and_then(|parent| self.known.get_mut(&parent)) {
            unseen.missed_by_children = until.max(unseen.missed_by_children);
        }
    }

    pub fn unseen(&self, serial: Serial) -> Unseen {
        let own = self.get(serial).map(|known| known.unseen).unwrap_or_default();
        let started = self.get(serial).map(|known| known.started).filter(|&started| started > Time(0));
        let while_new = started.map_or(Time(u64::MAX), |it| it + Pid::NEWCOMER_FOR).min(self.newcomers_lost_until);
        let lost_until = self.lost_until.max(while_new);
        Unseen {
            lost: own.lost.max(lost_until),
            missed: own.missed.max(lost_until),
            missed_by_children: own.missed_by_children.max(self.newcomers_lost_until),
        }
    }

    pub fn named(&mut self, pid: Pid, service: &Arc<str>) {
        if let Some(known) = self.latest_mut(pid) {
            known.service = service.clone();
        }
    }

    pub fn scripted(&mut self, pid: Pid, script: &Arc<str>) {
        if let Some(known) = self.latest_mut(pid) {
            known.script = Some(script.clone());
        }
    }

    pub fn exited(&mut self, pid: Pid, at: Time, exit: Exit) -> Option<Serial> {
        let known = self.living_mut(pid)?;
        known.ended = Some((at, exit));
        let serial = known.serial;
        self.living.remove(&serial);
        self.just_dead.push_back((at, serial));
        Some(serial)
    }

    /// The latest process with this id. A socket may outlive it. One whose start was missed has no name.
    pub fn resolve(&mut self, pid: Pid) -> Serial {
        self.resolve_at(pid, Time(0))
    }

    /// For something begun at this moment. If that was after the exit, and a fork may have been lost, it is another's.
    pub fn resolve_at(&mut self, pid: Pid, at: Time) -> Serial {
        let lost_until = self.lost_until.max(self.newcomers_lost_until);
        let is_replaced = |known: &Known| known.ended.is_some_and(|(ended, _)| ended <= at && ended <= lost_until);
        match self.by_pid.get(&pid).filter(|&&serial| !self.get(serial).is_some_and(is_replaced)) {
            Some(&serial) => serial,
            None => self.forked(&Process {
                at: Time(0),
                pid,
                parent: pid,
                shown_pid: pid.0,
                name: "unknown".into(),
                cgroup: Arc::default(),
            }),
        }
    }

    /// Has a process that failed, and its ancestors, remembered for as long as a successor may come.
    /// `explains` says that this failure may be why they exit.
    pub fn remember(&mut self, serial: Serial, explains: bool) {
        let mut next = Some(serial);
        for _ in 0..=ANCESTOR_LEVELS {
            let Some(known) = next.and_then(|serial| self.known.get_mut(&serial)) else { break };
            known.run.is_explained |= explains;
            (known.matters, next) = (true, known.parent);
        }
    }

    pub fn forget_dead(&mut self, now: Time, after: Span) {
        while let Some((at, serial)) = self.just_dead.pop_front_if(|(at, _)| now - *at > LAST_WORDS_WITHIN) {
            match self.get(serial) {
                Some(known) if known.matters => self.dead.push_back((at, serial)),
                _ => self.forget(serial),
            }
        }
        while let Some((_, serial)) = self.dead.pop_front_if(|(at, _)| now - *at > after) {
            self.forget(serial);
        }
    }

    /// The ancestor that started `later` once `earlier`, and all that it had started for that, were gone.
    pub fn restarter(&self, earlier: Serial, later: Serial) -> Option<Serial> {
        self.line_of(earlier).find_map(|before| {
            let after = self.line_of(later).find(|after| after.parent.is_some() && after.parent == before.parent)?;
            Some(before.parent.filter(|_| before.ended.is_some_and(|(at, _)| at <= after.started)))
        })?
    }

    fn line_of(&self, serial: Serial) -> impl Iterator<Item = &Known> {
        std::iter::successors(self.get(serial), |known| self.get(known.parent?)).take(ANCESTOR_LEVELS)
    }

    fn living_mut(&mut self, pid: Pid) -> Option<&mut Known> {
        self.latest_mut(pid).filter(|known| known.ended.is_none())
    }

    fn latest_mut(&mut self, pid: Pid) -> Option<&mut Known> {
        self.known.get_mut(self.by_pid.get(&pid)?)
    }

    fn forget(&mut self, serial: Serial) {
        if let Some(known) = self.known.remove(&serial)
            && self.by_pid.get(&known.pid) == Some(&serial)
        {
            self.by_pid.remove(&known.pid);
        }
    }
}
