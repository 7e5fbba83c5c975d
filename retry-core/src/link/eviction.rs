//! Staying within the bound on open loops, and the doubt that this and lost events cast on the loops that are left.

use foldhash::HashSet;

use super::index::Owner;
use super::{Loop, Seen, Stitcher};
use crate::context::processes::Serial;
use crate::model::Time;

impl Stitcher {
    /// Whether something unseen may have ended a loop before this attempt, or be what the attempt really repeats.
    pub(super) fn may_have_missed(&self, open: &Loop, seen: &Seen) -> bool {
        let (attempt, process, processes) = (seen.attempt, seen.process.serial, seen.processes);
        let (since, both) = (open.episode.last.end, [open.process, process].map(|serial| processes.unseen(serial)));
        let restarter = (open.process != process).then(|| processes.restarter(open.process, process)).flatten();
        let is_plain = open.plainly_owns(seen) && !open.episode.is_challenge();
        both.iter().any(|unseen| unseen.lost > since || (unseen.missed > since && !is_plain))
            || restarter.is_some_and(|serial| processes.unseen(serial).missed_by_children > since)
            || (self.has_forgotten(open.owner, attempt.start) && !is_plain)
    }

    pub(super) fn forget(&mut self, owner: Owner, until: Time) {
        self.forgotten.entry(owner).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }

    pub(super) fn has_forgotten(&self, owner: Owner, at: Time) -> bool {
        self.forgotten.get(&owner).is_some_and(|&until| at <= until)
    }

    /// Whether the process's latest loop may have been evicted.
    pub fn has_forgotten_of(&self, process: Serial, at: Time) -> bool {
        self.has_forgotten(Owner::Process(process), at)
    }

    /// Makes room for many more at once, at the cost of the processes that hold most. Of their loops, lone failures go first.
    pub(super) fn evict(&mut self) {
        let surplus = self.loops.len() - (self.limit - self.limit / 8);
        let living: usize = self.by_process.values().map(HashSet::len).sum();
        let of_exited = self.loops.len().saturating_sub(living);
        let level = level_below(self.by_process.values().map(HashSet::len).chain([of_exited]).collect(), surplus);
        let holds_most = |open: &&Loop| match open.owner {
            Owner::Process(serial) => self.by_process.get(&serial).is_none_or(|ids| ids.len() > level),
            Owner::Exited => of_exited > level,
        };
        let mut ranked: Vec<_> =
            self.open().filter(holds_most).map(|open| (open.episode.attempts > 1, open.turn, open.id)).collect();
        ranked.select_nth_unstable(surplus - 1);
        ranked.truncate(surplus);
        ranked.sort_unstable();
        for (.., id) in ranked {
            self.evicted += 1;
            let Some(open) = self.take(id) else { continue };
            self.forget(open.owner, open.deadline(&self.rules));
            for twin in open.request.iter().flat_map(|request| self.index.asking(open.owner, &open.target, request)) {
                self.loops.entry(*twin).and_modify(|twin| twin.has_lost_twin = true);
            }
            self.changes.closed.push(open);
        }
        self.index.tidy();
    }
}

/// The highest level above which these holdings have `surplus` in all.
fn level_below(holdings: Vec<usize>, surplus: usize) -> usize {
    let (mut low, mut high) = (0, holdings.iter().copied().max().unwrap_or(0));
    while low + 1 < high {
        let middle = (low + high) / 2;
        let above: usize = holdings.iter().map(|held| held.saturating_sub(middle)).sum();
        *(if above >= surplus { &mut low } else { &mut high }) = middle;
    }
    low
}
