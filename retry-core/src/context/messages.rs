//! The messages that are being delivered again, and the consumers that are known to work on one.

use std::sync::Arc;

use foldhash::HashMap;

use super::processes::{Known, Serial};
use crate::model::time::evict_oldest_quarter;
use crate::model::{Attempt, CallId, Caller, Context, ContextKind, Delivery, Span, Target, Task, Tid, Time};

const MOST_MESSAGES: usize = 16_384;
const MOST_LIMITS: usize = 4096;
const FORGOTTEN_AFTER: Span = Span::seconds(2 * 3600);

pub(crate) struct Message {
    pub queue: Arc<str>,
    pub redeliveries: u32,
    /// How many it may have, if that is known.
    pub limit: Option<u32>,
    /// Its first delivery that was seen, and its latest two.
    pub first_at: Time,
    pub latest_at: [Time; 2],
    retries_left: Option<u32>,
    /// It counts its deliveries itself, so it may be acknowledged and then published again.
    is_counted: bool,
}

/// The message that an attempt is for.
pub(crate) struct Handling {
    pub id: CallId,
    pub context: Option<Context>,
}

#[derive(Default)]
pub(crate) struct Messages {
    known: HashMap<CallId, Message>,
    /// The one message that a process holds, the thread that took it, and when.
    held: HashMap<Serial, (CallId, Tid, Time)>,
    /// When each consumer last got one.
    latest: HashMap<Serial, Time>,
    limits: HashMap<(Target, Arc<str>), u32>,
}

impl Messages {
    /// Gives the message as it now stands.
    pub fn delivered(&mut self, process: Serial, delivery: &Delivery) -> &Message {
        let (&Delivery { at, past, message: id, .. }, queue) = (delivery, delivery.queue.clone());
        if self.known.len() >= MOST_MESSAGES {
            self.make_room();
        }
        self.latest.insert(process, at);
        if delivery.is_only {
            self.held.insert(process, (id, delivery.tid, at));
        }
        let has_counted_down =
            |it: &Message| past.retries_left.zip(it.retries_left).is_some_and(|(now, then)| now < then);
        let earlier = self.known.remove(&id).filter(|it| past.is_again() || has_counted_down(it));
        let seen = earlier.as_ref().map_or(past.is_redelivered.into(), |it| it.redeliveries.saturating_add(1));
        // A message's own count is right even where some of its deliveries went to another host.
        let redeliveries = if past.is_redelivered {
            seen.max(past.count)
        } else if past.count > 0 {
            past.count
        } else {
            seen
        };
        let declared = self.limits.get(&(delivery.target.clone(), queue.clone())).copied();
        self.known.entry(id).or_insert(Message {
            queue,
            redeliveries,
            limit: declared.or(past.limit).or(past.retries_left.map(|left| left.saturating_add(redeliveries))),
            first_at: earlier.as_ref().map_or(at, |it| it.first_at),
            latest_at: [earlier.map_or(at, |it| it.latest_at[1]), at],
            retries_left: past.retries_left,
            is_counted: past.count > 0,
        })
    }

    /// Those that have come again matter more than the many that are seen once.
    fn make_room(&mut self) {
        self.known.retain(|_, it| it.redeliveries > 0);
        if self.known.len() >= MOST_MESSAGES / 2 {
            evict_oldest_quarter(&mut self.known, |it| it.latest_at[1]);
        }
    }

    pub fn released(&mut self, process: Serial, id: CallId, is_done: bool) {
        if self.held.get(&process).is_some_and(|held| held.0 == id) {
            self.held.remove(&process);
        }
        if is_done && self.known.get(&id).is_some_and(|it| !it.is_counted) {
            self.known.remove(&id);
        }
    }

    pub fn limited(&mut self, target: &Target, queue: &Arc<str>, limit: u32) {
        if self.limits.len() >= MOST_LIMITS {
            self.limits.clear();
        }
        self.limits.insert((target.clone(), queue.clone()), limit);
    }

    /// An attempt is for a message if it is its delivery, or if it is made by the thread that holds only that message, or
    /// by a process that was forked for it.
    pub fn of(&self, attempt: &Attempt, caller: &Caller, process: &Known) -> Option<Handling> {
        let is_plain_thread = caller.task == Task::Thread && !caller.is_event_loop;
        let own = || {
            self.held.get(&process.serial).filter(|it| is_plain_thread && it.1 == attempt.tid && it.2 <= attempt.start)
        };
        let parents = || self.held.get(&process.parent?).filter(|it| it.2 <= process.started);
        let held = || own().or_else(parents).filter(|_| caller.call.is_none() && attempt.target.is_peer());
        let id = caller.message.or_else(|| Some(held()?.0))?;
        let context = self.known.get(&id).map(|it| Context { kind: ContextKind::Message, name: it.queue.clone() });
        Some(Handling { id, context })
    }

    /// In a pool of processes, the parent takes the messages and the children do the work.
    pub fn delivered_at(&self, process: &Known) -> Time {
        [Some(process.serial), process.parent]
            .iter()
            .filter_map(|it| self.latest.get(&(*it)?))
            .copied()
            .max()
            .unwrap_or_default()
    }

    pub fn exited(&mut self, process: Serial) {
        self.latest.remove(&process);
        self.held.remove(&process);
    }

    pub fn sweep(&mut self, now: Time) {
        self.known.retain(|_, it| now - it.latest_at[1] < FORGOTTEN_AFTER);
        self.latest.retain(|_, at| now - *at < FORGOTTEN_AFTER);
        self.held.retain(|_, it| now - it.2 < FORGOTTEN_AFTER);
    }
}
