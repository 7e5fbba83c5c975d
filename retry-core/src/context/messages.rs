//! The messages that are being delivered again, and the consumers that are known to work on one.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::processes::{Known, Serial};
use crate::model::time::evict_oldest_quarter;
use crate::model::{Attempt, Cache, CallId, Caller, Context, ContextKind, Delivery, Span, Target, Task, Tid, Time};

const MOST_MESSAGES: usize = 16_384;
const MOST_LIMITS: usize = 4096;
const MOST_CONSUMERS: usize = 4096;
/// Of one consumer.
const MOST_WORKERS: usize = 256;
const MOST_REDELIVERIES: usize = 256;
const FORGOTTEN_AFTER: Span = Span::seconds(2 * 3600);

#[derive(Clone)]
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

/// A process that takes messages. In a pool, its children do the work.
#[derive(Default)]
pub(crate) struct Consumer {
    /// When it last got one.
    pub delivered_at: Time,
    /// The one message that it holds, the thread that took it, and when.
    held: Option<(CallId, Tid, Time)>,
    /// Its latest messages that had come before: their last two deliveries, and how many times they have come again.
    redeliveries: VecDeque<([Time; 2], u32)>,
    /// Those of its processes that have had a failure.
    pub workers: Vec<Serial>,
}

impl Consumer {
    /// The count of a message that was being handled during `attempt`, and has come again since. It must be the one
    /// that follows `previous`, unless that is zero.
    pub fn redelivery(&self, attempt: [Time; 2], previous: u32) -> Option<u32> {
        let since = self.redeliveries.iter().rev().take_while(|([_, at], _)| *at >= attempt[1]);
        let counts = since.filter(|([before, _], _)| *before <= attempt[0]).map(|&(_, count)| count);
        counts.filter(|count| previous == 0 || count - 1 == previous).min()
    }

    pub fn has_redelivery_after(&self, time: Time) -> bool {
        self.redeliveries.back().is_some_and(|([_, at], _)| *at >= time)
    }
}

#[derive(Default)]
pub(crate) struct Messages {
    known: HashMap<CallId, Message>,
    consumers: HashMap<Serial, Consumer>,
    limits: Cache<(Target, Arc<str>), u32, MOST_LIMITS>,
}

impl Messages {
    /// Gives the message as it now stands.
    pub fn delivered(&mut self, process: Serial, delivery: &Delivery) -> &Message {
        let (&Delivery { at, past, message: id, .. }, queue) = (delivery, delivery.queue.clone());
        if self.known.len() >= MOST_MESSAGES {
            self.make_room();
        }
        if self.consumers.len() >= MOST_CONSUMERS {
            evict_oldest_quarter(&mut self.consumers, |it| it.delivered_at);
        }
        let consumer = self.consumers.entry(process).or_default();
        consumer.delivered_at = at;
        if delivery.is_only {
            consumer.held = Some((id, delivery.tid, at));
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
        if redeliveries > 0 {
            consumer.redeliveries.drain(..(consumer.redeliveries.len() + 1).saturating_sub(MOST_REDELIVERIES));
            // One that was acknowledged and then published again has been forgotten in between.
            consumer
                .redeliveries
                .push_back(([earlier.as_ref().map_or(Time(0), |it| it.latest_at[1]), at], redeliveries));
        }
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
        self.consumers.entry(process).and_modify(|consumer| _ = consumer.held.take_if(|held| held.0 == id));
        if is_done && self.known.get(&id).is_some_and(|it| !it.is_counted) {
            self.known.remove(&id);
        }
    }

    pub fn limited(&mut self, target: &Target, queue: &Arc<str>, limit: u32) {
        self.limits.insert((target.clone(), queue.clone()), limit);
    }

    /// An attempt is for a message if it is its delivery, or if it is made by the thread that holds only that message, or
    /// by a process that was forked for it.
    pub fn of(&self, attempt: &Attempt, caller: &Caller, process: &Known) -> Option<Handling> {
        let is_plain_thread = caller.task == Task::Thread && !caller.is_event_loop;
        let held_by = |process: Serial| self.consumers.get(&process)?.held;
        let own =
            || held_by(process.serial).filter(|it| is_plain_thread && it.1 == attempt.tid && it.2 <= attempt.start);
        let parents = || held_by(process.parent?).filter(|it| it.2 <= process.started);
        let held = || own().or_else(parents).filter(|_| caller.call.is_none() && attempt.target.is_peer());
        let id = caller.message.or_else(|| Some(held()?.0))?;
        let context = self.known.get(&id).map(|it| Context { kind: ContextKind::Message, name: it.queue.clone() });
        Some(Handling { id, context })
    }

    fn taker(&self, process: &Known) -> Option<Serial> {
        [Some(process.serial), process.parent].into_iter().flatten().find(|it| self.consumers.contains_key(it))
    }

    /// The process itself if it takes messages, or else its parent if that does.
    pub fn consumer(&self, process: &Known) -> Option<&Consumer> {
        self.consumers.get(&self.taker(process)?)
    }

    pub fn failed(&mut self, process: &Known) {
        if let Some(Consumer { workers, .. }) = self.taker(process).and_then(|it| self.consumers.get_mut(&it))
            && !workers.contains(&process.serial)
        {
            workers.drain(..(workers.len() + 1).saturating_sub(MOST_WORKERS));
            workers.push(process.serial);
        }
    }

    pub fn exited(&mut self, process: &Known) {
        self.consumers.remove(&process.serial);
        if let Some(parent) = process.parent.and_then(|parent| self.consumers.get_mut(&parent)) {
            parent.workers.retain(|&worker| worker != process.serial);
        }
    }

    pub fn sweep(&mut self, now: Time) {
        self.known.retain(|_, it| now - it.latest_at[1] < FORGOTTEN_AFTER);
        self.consumers.retain(|_, it| now - it.delivered_at < FORGOTTEN_AFTER);
    }
}
