//! Decides which failure each attempt repeats. `tests/model/episodes.rs` says the same, slowly and in one page.

mod eviction;
mod handover;
mod likeness;
mod open_loop;
mod shelves;

use foldhash::{HashMap, HashSet};

use self::handover::Handover;
use self::likeness::Likeness;
pub(crate) use self::open_loop::{Loop, LoopId};
use self::shelves::{Owner, Shelves};
use crate::episode::{Episode, Link};
use crate::lookalike::Nature;
use crate::lookalike::pace::Paces;
use crate::processes::{Known, Processes, Serial};
use crate::{Attempt, Exit, Failure, Settings, Target, Time};

/// From this many loops with one request in flight at once, which continues which is a guess.
const CROWD: usize = 4;
const FEW_TOUCHED: usize = 8;
/// Attempts kept, over all loops, in case a loop turns out to be several threads'.
const HANDOVER_BUDGET: usize = 32_768;

/// The loop that an attempt began or extended.
pub(crate) struct Stitched {
    pub id: LoopId,
    /// When the attempt before it ended, and whether that was a retry too.
    pub previous: Option<(Time, bool)>,
    /// So many loops like it are open that the one which it repeats may have been closed to make room.
    pub is_overflow: bool,
    /// Events were lost since the attempt before it.
    pub is_across_loss: bool,
}

/// What an attempt did to the loops.
#[derive(Default)]
pub(crate) struct Changes {
    /// Loops that were begun, extended or closed, or that have turned out not to be one.
    pub touched: Vec<LoopId>,
    #[expect(clippy::vec_box, reason = "a loop is large, and stays in its box")]
    pub closed: Vec<Box<Loop>>,
}

#[derive(Default)]
pub(crate) struct Stitcher {
    /// Boxed, since a table keeps spare room and a loop is large.
    loops: HashMap<LoopId, Box<Loop>>,
    shelves: Shelves,
    by_process: HashMap<Serial, HashSet<LoopId>>,
    issued: u64,
    turns: u64,
    /// For owners that have had loops evicted: until when those might have been continued.
    forgotten: HashMap<Owner, Time>,
    pub changes: Changes,
    pub evicted: u64,
}

impl Stitcher {
    pub fn get(&self, id: LoopId) -> Option<&Loop> {
        self.loops.get(&id).or_else(|| self.changes.closed.iter().rfind(|closed| closed.id == id)).map(Box::as_ref)
    }

    /// Also finds a loop that has only just closed.
    pub fn get_mut(&mut self, id: LoopId) -> Option<&mut Loop> {
        let closed = &mut self.changes.closed;
        self.loops.get_mut(&id).or_else(|| closed.iter_mut().rfind(|closed| closed.id == id)).map(Box::as_mut)
    }

    /// Each with None if it has turned out not to be a loop. An exit may close thousands at once.
    pub fn touched(&self) -> impl Iterator<Item = (LoopId, Option<&Loop>)> {
        let closed = self.changes.closed.iter().filter(|_| self.changes.touched.len() > FEW_TOUCHED);
        let closed: HashMap<_, _> = closed.map(|closed| (closed.id, &**closed)).collect();
        self.changes.touched.iter().map(move |&id| (id, closed.get(&id).copied().or_else(|| self.get(id))))
    }

    pub fn failed_over(&mut self, id: LoopId) {
        if let Some(open) = self.loops.get_mut(&id) {
            open.episode.clues.failed_over += 1;
            self.changes.touched.push(id);
        }
    }

    /// The open loop in which a process has retried most lately.
    pub fn latest_of(&mut self, process: Serial) -> Option<&mut Loop> {
        let own = self.by_process.get(&process)?.iter().filter_map(|id| self.loops.get(id));
        let retried = own.filter(|open| open.process_retried && open.episode.nature() == Nature::Retries);
        let id = retried.max_by_key(|open| open.turn)?.id;
        self.get_mut(id)
    }

    pub fn open(&self) -> impl Iterator<Item = &Loop> {
        self.loops.values().map(Box::as_ref)
    }

    pub fn attempt(
        &mut self,
        attempt: &Attempt,
        process: Serial,
        replicas: &[Target],
        processes: &Processes,
        paces: &Paces,
        settings: &Settings,
    ) -> Option<Stitched> {
        let known = processes.get(process)?;
        let found = self
            .own_loop(attempt, process, settings)
            .or_else(|| self.inherited_loop(attempt, known, processes, settings))
            // Traffic that goes to this address anyway says nothing of another.
            .or_else(|| {
                let is_usual =
                    !replicas.is_empty() && paces.interval(known, &attempt.target, &settings.lookalikes).is_some();
                replicas
                    .iter()
                    .filter(|_| !is_usual)
                    .find_map(|replica| self.loop_at(replica, attempt, process, settings))
            });
        let mut found = found.and_then(|(id, link)| Some((self.take(id)?, link)));
        found.take_if(|(open, _)| open.episode.attempts == 1 && open.episode.is_challenge_answered_by(attempt));

        let previous = found.as_ref().map(|(open, _)| (open.episode.last.end, open.episode.attempts > 1));
        let mut is_across_loss = false;
        let mut open = match found {
            Some((mut open, mut link)) => {
                link.across_loss = self.may_have_missed(&open, attempt, process, processes);
                is_across_loss = link.across_loss;
                if link.restarted {
                    let restarter = processes.restarter(open.process, process).and_then(|serial| processes.get(serial));
                    open.actor = restarter.unwrap_or(known).clone();
                    (open.process, open.handover) = (process, Handover::Shared);
                }
                if open.target != attempt.target {
                    (open.target, open.mark) =
                        (attempt.target.clone(), paces.mark(known, &attempt.target, attempt.start));
                }
                open.extend(attempt, link, settings);
                open.compare_pace(known, paces, settings);
                open
            }
            None if attempt.failure.is_some() => {
                let mut open = self.begin(attempt, known, paces, settings);
                open.episode.is_start_unseen = self.has_forgotten(open.owner, attempt.start)
                    || processes.unseen(process).lost > attempt.start - settings.stitching.quiet_at_least;
                open.into()
            }
            None => return None,
        };
        let (id, evicted) = (open.id, self.evicted);
        self.changes.touched.push(id);
        if open.episode.recovered() {
            self.changes.closed.push(open);
        } else {
            self.turns += 1;
            open.turn = self.turns;
            self.put(open, known, settings);
        }
        let is_overflow = self.evicted > evicted;
        if self.loops.len() > settings.limits.loops {
            self.evict(settings);
        }
        Some(Stitched { id, previous, is_overflow, is_across_loss })
    }

    /// The loop of this process that the attempt continues.
    fn own_loop(&mut self, attempt: &Attempt, process: Serial, settings: &Settings) -> Option<(LoopId, Link)> {
        let mut best = None;
        let mut in_flight = 0;
        for (open, likeness) in self.alike(Owner::Process(process), attempt, settings) {
            // A thread that comes back to its own attempts may overlap the others that they were mixed with.
            // Time-outs overlap in crowds, where a thread that seems to come back does so by chance.
            let returns = open.handover.is_own_rhythm(attempt);
            let may_overlap = returns && attempt.failure != Some(Failure::Timeout);
            if !may_overlap && !open.has_ended_by(attempt) {
                in_flight += 1;
                continue;
            }
            let rank = (
                open.episode.last.tid == attempt.tid && open.handover.is_pinned(),
                returns,
                likeness,
                open.episode.last.tid == attempt.tid,
                open.turn,
            );
            if (returns || open.admits_thread(attempt)) && best.is_none_or(|(best, _)| rank > best) {
                best = Some((rank, open.id));
            }
        }
        let ((pinned, returns, likeness, ..), mut id) = best?;
        if returns {
            id = self.separate_threads(id, attempt, settings)?;
        }
        let crowded = !pinned && !returns && in_flight + 1 >= CROWD;
        Some((id, Link { crowded, body_unseen: likeness == Likeness::BodyUnseen, ..Link::default() }))
    }

    /// The loop at another of a name's addresses that the attempt continues. Moving on with no wait is no retry.
    fn loop_at(
        &self,
        replica: &Target,
        attempt: &Attempt,
        process: Serial,
        settings: &Settings,
    ) -> Option<(LoopId, Link)> {
        let there = Attempt { target: replica.clone(), ..attempt.clone() };
        let has_waited = |open: &Loop| {
            let last = &open.episode.last;
            last.timer_before(attempt) || attempt.start - last.end >= settings.stitching.shortest_wait
        };
        let (open, likeness) = self
            .alike(Owner::Process(process), &there, settings)
            .filter(|(open, _)| has_waited(open) && open.admits_thread(attempt) && !open.episode.fails_over())
            .max_by_key(|(open, likeness)| (*likeness, open.turn))?;
        Some((open.id, Link { body_unseen: likeness == Likeness::BodyUnseen, ..Link::default() }))
    }

    /// The loop of an earlier run of the same program that the attempt continues.
    fn inherited_loop(
        &self,
        attempt: &Attempt,
        process: &Known,
        processes: &Processes,
        settings: &Settings,
    ) -> Option<(LoopId, Link)> {
        let (open, likeness) = self
            .alike(Owner::Exited, attempt, settings)
            .filter(|(open, _)| {
                processes.get(open.process).is_some_and(|earlier| {
                    // A program that exits well after a local failure did without. One that fetches need not say so.
                    let minded =
                        !attempt.target.is_local() || earlier.ended.is_some_and(|(_, exit)| exit != Exit::Code(0));
                    minded
                        && !attempt.target.is_program()
                        && earlier.name == process.name
                        && processes.restarter(earlier.serial, process.serial).is_some()
                })
            })
            .max_by_key(|(open, likeness)| (*likeness, open.turn))?;
        Some((open.id, Link { restarted: true, body_unseen: likeness == Likeness::BodyUnseen, ..Link::default() }))
    }

    fn alike(&self, owner: Owner, attempt: &Attempt, settings: &Settings) -> impl Iterator<Item = (&Loop, Likeness)> {
        self.shelves.candidates(owner, attempt).filter_map(move |id| {
            let open = self.loops.get(&id).filter(|open| attempt.start <= open.deadline(settings))?;
            Some((&**open, Likeness::of(open.request.as_ref(), attempt)?))
        })
    }

    /// Splits a loop into one for each of its threads, and gives that of the attempt's thread.
    fn separate_threads(&mut self, id: LoopId, attempt: &Attempt, settings: &Settings) -> Option<LoopId> {
        let mixed = self.take(id)?;
        self.changes.touched.push(id);
        let mut own = None;
        for (episode, request) in mixed.handover.separate(settings) {
            self.issued += 1;
            let id = LoopId(self.issued);
            own = own.or((episode.last.tid == attempt.tid).then_some(id));
            let (target, actor, service) = (mixed.target.clone(), mixed.actor.clone(), mixed.service.clone());
            self.changes.touched.push(id);
            self.shelve(
                Loop { id, target, episode, request, actor, service, handover: Handover::Pinned, ..*mixed }.into(),
            );
        }
        own
    }

    fn begin(&mut self, attempt: &Attempt, process: &Known, paces: &Paces, settings: &Settings) -> Loop {
        self.issued += 1;
        Loop {
            id: LoopId(self.issued),
            target: attempt.target.clone(),
            episode: Episode::begin(attempt, settings),
            request: attempt.request.clone(),
            process: process.serial,
            actor: process.clone(),
            service: process.service.clone(),
            process_retried: false,
            owner: Owner::Process(process.serial),
            turn: 0,
            handover: Handover::default(),
            mark: paces.mark(process, &attempt.target, attempt.end),
            has_lost_twin: false,
            enclosed: None,
        }
    }

    /// Leaves a process's loops to its successors, if it was short enough to have been an attempt itself.
    pub fn exited(&mut self, process: &Known, settings: &Settings) {
        if let Some(until) = self.forgotten.remove(&Owner::Process(process.serial)) {
            self.forget(Owner::Exited, until);
        }
        let mut ids: Vec<_> = self.by_process.remove(&process.serial).into_iter().flatten().collect();
        ids.sort_unstable_by_key(|id| self.loops.get(id).map(|open| (open.turn, open.id)));
        for id in ids {
            if let Some(open) = self.take(id) {
                self.changes.touched.push(id);
                self.put(open, process, settings);
            }
        }
    }

    fn put(&mut self, mut open: Box<Loop>, process: &Known, settings: &Settings) {
        open.owner = match process.ended {
            None => Owner::Process(process.serial),
            // It has retried by itself and done without, so no successor will carry on.
            Some((_, Exit::Code(0))) if open.process_retried => return self.changes.closed.push(open),
            Some((at, _)) if at - process.started <= settings.stitching.short_process => Owner::Exited,
            Some(_) => return self.changes.closed.push(open),
        };
        self.shelve(open);
    }

    fn shelve(&mut self, open: Box<Loop>) {
        if let Owner::Process(serial) = open.owner {
            self.by_process.entry(serial).or_default().insert(open.id);
        }
        let displaced = self.shelves.add(open.owner, &open.target, open.request.as_ref(), open.id);
        self.loops.insert(open.id, open);
        if let Some(displaced) = displaced {
            self.evicted += 1;
            self.close(displaced);
        }
    }

    fn take(&mut self, id: LoopId) -> Option<Box<Loop>> {
        let open = self.loops.remove(&id)?;
        self.shelves.remove(open.owner, &open.target, open.request.as_ref(), id);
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
    pub fn sweep(&mut self, now: Time, settings: &Settings) {
        let mut quiet: Vec<_> = self.open().filter(|open| open.closes_at(settings) < now).map(|open| open.id).collect();
        quiet.sort_unstable();
        quiet.into_iter().for_each(|id| self.close(id));
        if self.open().map(|open| open.handover.kept()).sum::<usize>() > HANDOVER_BUDGET {
            self.loops.values_mut().for_each(|open| open.handover.accept());
        }
        self.forgotten.retain(|_, until| *until >= now);
        self.by_process.retain(|_, ids| !ids.is_empty());
        self.shelves.tidy();
    }
}
