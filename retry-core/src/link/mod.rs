//! Decides which failure each attempt repeats, and on what grounds. `tests/model/episodes.rs` says the same, slowly and in
//! one page, for programs that serve no requests.

mod by_call;
mod by_message;
mod by_process;
pub mod delay;
mod drained;
pub mod episode;
mod eviction;
pub mod failover;
pub mod gap_stats;
pub mod grounds;
mod handover;
mod index;
mod last;
mod likeness;
mod open_loop;
mod repeats;
mod stacks;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use self::episode::{Episode, Step};
use self::gap_stats::FEWEST_GAPS;
use self::grounds::{Link, Tie};
use self::handover::Handover;
use self::index::{Index, Owner};
use self::last::Last;
pub(crate) use self::open_loop::{Loop, LoopId, Parent};
use self::repeats::Repeats;
use crate::context::calls::Calls;
use crate::context::coverage::Coverage;
use crate::context::messages::{Consumer, Handling};
use crate::context::pace::Paces;
use crate::context::processes::{Known, Processes, Serial};
use crate::context::sites::Sites;
use crate::model::{Attempt, Caller, SiteId, Target, Time};
use crate::thresholds::{Lookalikes, Stitching};

const FEW_TOUCHED: usize = 8;
/// Attempts kept, over all loops, in case a loop turns out to be several tasks'.
const HANDOVER_BUDGET: usize = 32_768;

/// An attempt, with all that is known around it.
#[derive(Clone, Copy)]
pub(crate) struct Seen<'a> {
    pub attempt: &'a Attempt,
    pub caller: &'a Caller,
    pub process: &'a Known,
    pub message: Option<&'a Handling>,
    /// Its process or the parent that hands it work, if that takes messages.
    pub consumer: Option<&'a Consumer>,
    /// The same port at the other addresses of its peer's name.
    pub replicas: &'a [Target],
    pub processes: &'a Processes,
    pub calls: &'a Calls,
    pub coverage: &'a Coverage,
    pub paces: &'a Paces,
    pub sites: &'a Sites,
    pub lookalikes: &'a Lookalikes,
}

impl Seen<'_> {
    /// Whether a test makes the attempt itself. A server that it has started in its process is then beside the point.
    fn is_tests_own(&self) -> bool {
        self.caller.test.is_some() && self.caller.call.is_none()
    }

    fn reads_requests(&self) -> bool {
        self.calls.serves(self.process.serial) && !self.is_tests_own()
    }

    fn has_got_message_since(&self, time: Time) -> bool {
        self.consumer.is_some_and(|consumer| consumer.delivered_at > time)
    }

    /// Whether requests or messages bring its process new work.
    fn takes_work(&self, since: Time) -> bool {
        self.reads_requests() || self.has_got_message_since(since)
    }

    /// Whether the attempt may be for work that `last` was not for.
    fn may_be_new_work(&self, last: &Last) -> bool {
        let Self { attempt, caller, process, calls, .. } = *self;
        let until = if attempt.busy.is_some() { attempt.end } else { attempt.start };
        // Another of a server's tasks may have been handed its request long before.
        let has_read =
            || last.is_other_task(attempt, caller) || calls.has_read_between(process.serial, [last.end, until], caller);
        (self.reads_requests() && has_read())
            || (self.has_got_message_since(last.end) && !last.is_followed_at_once_by(attempt, caller))
    }
}

/// Where an attempt belongs.
enum Place {
    Continues(LoopId, Link),
    Begins(Option<Parent>),
    /// It begins a loop, and there was no failure that it could have repeated.
    First(Parent),
    /// It is a counted run of first attempts, for as many calls.
    Nowhere,
}

/// The loop that an attempt began or extended.
#[derive(Clone, Copy)]
pub(crate) struct Stitched {
    pub id: LoopId,
    /// When the attempt before it ended, and whether that was a retry too.
    pub previous: Option<(Time, bool)>,
    /// So many loops like it are open that the one which it repeats may have been closed to make room.
    pub is_overflow: bool,
    /// Events were lost since the attempt before it.
    pub is_across_loss: bool,
    /// It is a request's first attempt, and there was no failure that it could have repeated.
    pub is_surely_first: bool,
}

/// What has happened to the loops.
#[derive(Default)]
pub(crate) struct Changes {
    /// Loops that were begun, extended or closed.
    pub touched: Vec<LoopId>,
    /// Loops that were taken apart. All that their earlier steps showed is void.
    pub split: Vec<LoopId>,
    /// Each retry, in order.
    pub steps: Vec<(LoopId, Step)>,
    #[expect(clippy::vec_box, reason = "a loop is large, and stays in its box")]
    pub closed: Vec<Box<Loop>>,
}

impl Changes {
    /// Gives the loops that have closed.
    pub fn clear(&mut self) -> impl Iterator<Item = Box<Loop>> {
        self.touched.clear();
        self.split.clear();
        self.steps.clear();
        self.closed.drain(..)
    }
}

#[derive(Default)]
pub(crate) struct Stitcher {
    pub rules: Stitching,
    limit: usize,
    /// Boxed, since a table keeps spare room and a loop is large.
    loops: HashMap<LoopId, Box<Loop>>,
    index: Index,
    repeats: Repeats,
    by_process: HashMap<Serial, HashSet<LoopId>>,
    awaiting_frames: BTreeSet<LoopId>,
    issued: u64,
    turns: u64,
    /// For owners that have had loops evicted: until when those might have been continued.
    forgotten: HashMap<Owner, Time>,
    pub changes: Changes,
    pub evicted: u64,
}

impl Stitcher {
    pub fn new(rules: Stitching, limit: usize) -> Self {
        Self { rules, limit, ..Self::default() }
    }

    /// Also finds a loop that has only just closed.
    pub fn get(&self, id: LoopId) -> Option<&Loop> {
        self.loops.get(&id).or_else(|| self.changes.closed.iter().rfind(|closed| closed.id == id)).map(Box::as_ref)
    }

    /// An exit may close thousands at once.
    pub fn touched(&self) -> impl Iterator<Item = &Loop> {
        let closed = self.changes.closed.iter().filter(|_| self.changes.touched.len() > FEW_TOUCHED);
        let closed: HashMap<_, _> = closed.map(|closed| (closed.id, &**closed)).collect();
        self.changes.touched.iter().filter_map(move |&id| closed.get(&id).copied().or_else(|| self.get(id)))
    }

    pub fn failed_over(&mut self, id: LoopId) {
        if let Some(open) = self.loops.get_mut(&id) {
            open.episode.grounds.failed_over += 1;
            self.changes.touched.push(id);
        }
    }

    /// Compares the stacks of the loops that were waiting for this one.
    pub fn locate(&mut self, site: SiteId, sites: &Sites) {
        self.awaiting_frames.retain(|id| {
            let Some(open) = self.loops.get_mut(id) else { return false };
            if open.episode.grounds.stacks.has(site) {
                open.episode.grounds.stacks.compare(sites);
                self.changes.touched.push(*id);
            }
            open.awaits_frames()
        });
    }

    pub fn of_process(&self, process: Serial) -> impl Iterator<Item = &Loop> {
        self.by_process.get(&process).into_iter().flatten().filter_map(|id| self.loops.get(id)).map(Box::as_ref)
    }

    pub fn open(&self) -> impl Iterator<Item = &Loop> {
        self.loops.values().map(Box::as_ref)
    }

    pub fn attempt(&mut self, seen: &Seen) -> Option<Stitched> {
        let Seen { attempt, process, .. } = *seen;
        let place = match self.place(seen) {
            place @ (Place::Begins(_) | Place::First(_)) => self.drained(seen).unwrap_or(place),
            place => place,
        };
        let is_surely_first = matches!(place, Place::First(_));
        let (mut found, parent) = match place {
            Place::Continues(id, link) => (self.take(id).map(|open| (open, link)), None),
            Place::Begins(parent) => (None, parent),
            Place::First(parent) => (None, Some(parent)),
            Place::Nowhere => return None,
        };
        let answered =
            found.take_if(|(open, _)| open.episode.attempts == 1 && open.episode.is_challenge_answered_by(attempt));
        let parent = parent.or(answered.and_then(|(open, _)| open.parent));
        let previous = found.as_ref().map(|(open, _)| (open.episode.last.end, open.episode.attempts > 1));
        let is_across_loss = found.as_ref().is_some_and(|(open, _)| self.may_have_missed(open, seen));
        let mut open = match found {
            Some((open, link)) => self.extend(open, Link { across_loss: is_across_loss, ..link }, seen),
            None if attempt.failure.is_some() => self.begin(parent, seen),
            None => return None,
        };
        let (id, evicted) = (open.id, self.evicted);
        self.changes.touched.push(id);
        if open.episode.recovered() {
            self.changes.closed.push(open);
        } else {
            self.turns += 1;
            open.turn = self.turns;
            self.put(open, process);
        }
        let is_overflow = self.evicted > evicted;
        if self.loops.len() > self.limit {
            self.evict();
        }
        Some(Stitched { id, previous, is_overflow, is_across_loss, is_surely_first })
    }

    fn extend(&mut self, mut open: Box<Loop>, mut link: Link, seen: &Seen) -> Box<Loop> {
        let Seen { attempt, process, processes, paces, .. } = *seen;
        if link.tie == Tie::None && open.episode.delays.gaps < FEWEST_GAPS {
            link.frequency = self.repeats.repeated(&open);
        }
        if link.restarted {
            let restarter = processes.restarter(open.process, process.serial).and_then(|serial| processes.get(serial));
            open.actor = restarter.unwrap_or(process).clone();
            (open.process, open.handover) = (process.serial, Handover::Shared);
        }
        if open.target != attempt.target {
            (open.target, open.mark) = (attempt.target.clone(), paces.mark(process, &attempt.target, attempt.start));
        }
        let step = open.extend(seen, link, &self.rules);
        self.changes.steps.push((open.id, step));
        if open.awaits_frames() {
            open.episode.grounds.stacks.compare(seen.sites);
            self.awaiting_frames.insert(open.id);
        }
        open
    }

    fn begin(&mut self, parent: Option<Parent>, seen: &Seen) -> Box<Loop> {
        let Seen { attempt, caller, process, .. } = *seen;
        self.issued += 1;
        let (mut episode, step) = Episode::begin(attempt, caller);
        episode.is_start_unseen = self.has_forgotten(Owner::Process(process.serial), attempt.start)
            || seen.processes.unseen(process.serial).lost > attempt.start - self.rules.quiet_at_least;
        episode.watched_before =
            seen.coverage.watched_for(attempt.start).filter(|_| attempt.target.needs_system_calls());
        self.changes.steps.extend(step.map(|step| (LoopId(self.issued), step)));
        let open = Box::new(Loop {
            id: LoopId(self.issued),
            target: attempt.target.clone(),
            episode,
            request: attempt.request.clone(),
            process: process.serial,
            actor: process.clone(),
            service: process.service.clone(),
            process_retried: false,
            parent,
            test: caller.test.and_then(|test| seen.calls.tests.context(test)),
            owner: Owner::Process(process.serial),
            turn: 0,
            handover: Handover::default(),
            mark: seen.paces.mark(process, &attempt.target, attempt.end),
            has_lost_twin: false,
        });
        self.repeats.failed(&open);
        open
    }

    /// Leaves a process's loops to its successors, if it was short enough to have been an attempt itself.
    pub fn exited(&mut self, process: &Known) {
        if let Some(until) = self.forgotten.remove(&Owner::Process(process.serial)) {
            self.forget(Owner::Exited, until);
        }
        let mut ids: Vec<_> = self.by_process.remove(&process.serial).into_iter().flatten().collect();
        ids.sort_unstable_by_key(|id| self.loops.get(id).map(|open| (open.turn, open.id)));
        for id in ids {
            if let Some(open) = self.take(id) {
                self.changes.touched.push(id);
                self.put(open, process);
            }
        }
    }

    fn put(&mut self, mut open: Box<Loop>, process: &Known) {
        open.owner = match process.ended {
            None => Owner::Process(process.serial),
            Some(_) if open.may_be_inherited(process, &self.rules) || open.awaits_frames() || open.is_for_message() => {
                Owner::Exited
            }
            Some(_) => return self.changes.closed.push(open),
        };
        self.insert(open);
    }

    fn insert(&mut self, open: Box<Loop>) {
        if let Owner::Process(serial) = open.owner {
            self.by_process.entry(serial).or_default().insert(open.id);
        }
        let displaced = self.index.add(&open);
        self.loops.insert(open.id, open);
        if let Some(displaced) = displaced {
            self.evicted += 1;
            self.close(displaced);
        }
    }

    fn take(&mut self, id: LoopId) -> Option<Box<Loop>> {
        let open = self.loops.remove(&id)?;
        self.index.remove(&open);
        if let Some(ids) = self.by_process.get_mut(&open.process) {
            ids.remove(&id);
        }
        Some(open)
    }

    fn close(&mut self, id: LoopId) {
        let closed = self.take(id);
        self.changes.closed.extend(closed);
    }

    /// Closes the loops that have been quiet for too long.
    pub fn sweep(&mut self, now: Time) {
        let mut quiet: Vec<_> =
            self.open().filter(|open| open.closes_at(&self.rules) < now).map(|open| open.id).collect();
        quiet.sort_unstable();
        quiet.into_iter().for_each(|id| self.close(id));
        if self.open().map(|open| open.handover.kept()).sum::<usize>() > HANDOVER_BUDGET {
            self.loops.values_mut().for_each(|open| open.handover.accept());
        }
        self.forgotten.retain(|_, until| *until >= now);
        self.by_process.retain(|_, ids| !ids.is_empty());
        self.awaiting_frames.retain(|id| self.loops.contains_key(id));
        self.index.tidy();
    }
}
