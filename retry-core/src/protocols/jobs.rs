//! The job queues on Redis, as far as a worker's commands show them: RQ, Celery and BullMQ. Each job that a worker takes
//! says in its own way how often it has been tried. Of a job only a hash of its id is kept.

use std::sync::Arc;

use super::exchanges::{Exchanges, Notice};
use super::operation::shown_name;
use super::{Fingerprinter, json};
use crate::model::{CallId, Delivery, Past, QueueEvent};

const POPS: [&str; 4] = ["BLPOP", "LPOP", "BLMOVE", "LMOVE"];
/// Celery puts this between a queue's name and a priority.
const PRIORITY_MARK: u8 = 0x06;

/// The task with which Celery polls for the parts of a chord. It asks to be retried until they are done, and nothing has failed.
const CELERY_POLL: &[u8] = b"celery.chord_unlock";

/// How often a Celery task has been retried after a failure, given its `task` and `retries` headers.
pub(super) fn celery_retries(task: Option<&[u8]>, retries: Option<u32>) -> Option<u32> {
    retries.filter(|_| task != Some(CELERY_POLL))
}

/// What a connection's next reply may be.
#[derive(Default)]
enum Awaited {
    #[default]
    Nothing,
    RqId,
    /// An RQ worker has popped this id, and will ask for the job.
    RqFetch(CallId),
    RqJob(CallId),
    CeleryTask,
}

#[derive(Default)]
pub(super) struct Jobs {
    awaited: Awaited,
    /// The job that an RQ worker is running, which takes one at a time.
    running: Option<CallId>,
    /// BullMQ's commands are pipelined, so its jobs are known by their shape.
    bull_queue: Option<Arc<str>>,
}

fn field<'a>(pairs: &[&'a [u8]], name: &str) -> Option<&'a [u8]> {
    pairs.chunks_exact(2).find(|pair| pair[0] == name.as_bytes()).map(|pair| pair[1])
}

fn count(text: Option<&[u8]>) -> Option<u32> {
    str::from_utf8(text?).ok()?.parse::<u64>().ok().map(|count| count.try_into().unwrap_or(u32::MAX))
}

fn member<'a>(json: &'a [u8], name: &str) -> Option<&'a [u8]> {
    json::members(json).find(|member| member.name == name.as_bytes()).map(|member| member.value)
}

impl Jobs {
    pub fn command(
        &mut self,
        verb: &str,
        arguments: &[&[u8]],
        fingerprinter: &Fingerprinter,
        exchanges: &mut Exchanges,
    ) {
        let key = arguments.first().copied().unwrap_or_default();
        match (verb, &self.awaited) {
            ("BRPOP", _) => self.awaited = Awaited::CeleryTask,
            ("HGETALL", &Awaited::RqFetch(job))
                if key.strip_prefix(b"rq:job:").is_some_and(|id| fingerprinter.hash([id]) == job.0) =>
            {
                self.awaited = Awaited::RqJob(job);
            }
            ("EVAL" | "EVALSHA", _) => {
                let queue = arguments.get(2).and_then(|key| key.strip_prefix(b"bull:")?.split(|&it| it == b':').next());
                self.bull_queue = queue.map(shown_name).or(self.bull_queue.take());
            }
            _ if POPS.contains(&verb) && key.starts_with(b"rq:queue:") => {
                let (at, pid) = (exchanges.origin.at, exchanges.origin.pid);
                let released =
                    self.running.take().map(|message| QueueEvent::Released { at, pid, message, is_done: false });
                exchanges.notices.extend(released.map(Notice::Queue));
                self.awaited = Awaited::RqId;
            }
            _ => {}
        }
    }

    pub fn is_listening(&self) -> bool {
        !matches!(self.awaited, Awaited::Nothing | Awaited::RqFetch(_)) || self.bull_queue.is_some()
    }

    /// `texts` are the strings of a reply, at any depth.
    pub fn reply(&mut self, texts: &[&[u8]], fingerprinter: &Fingerprinter, exchanges: &mut Exchanges) {
        let id = |text: &[u8]| CallId(fingerprinter.hash([text]));
        let (queue, message, past) = match (std::mem::take(&mut self.awaited), texts) {
            (Awaited::RqId, [.., job]) => return self.awaited = Awaited::RqFetch(id(job)),
            (fetch @ Awaited::RqFetch(_), _) => return self.awaited = fetch,
            (Awaited::RqJob(job), [_, ..]) => {
                self.running = Some(job);
                let retries_left = count(field(texts, "retries_left"));
                (shown_name(field(texts, "origin").unwrap_or(b"*")), job, Past { retries_left, ..Past::default() })
            }
            (Awaited::CeleryTask, [queue, task]) => {
                let Some(task_id) = member(task, "task").and(member(task, "id")) else { return };
                let (count, is_redelivered) = (
                    celery_retries(member(task, "task"), count(member(task, "retries"))),
                    member(task, "redelivered") == Some(b"true"),
                );
                let queue = queue.split(|&byte| byte == PRIORITY_MARK).next().unwrap_or_default();
                (shown_name(queue), id(task_id), Past { is_redelivered, count: count.unwrap_or(0), ..Past::default() })
            }
            _ => {
                let (Some(queue), Some(options)) = (&self.bull_queue, field(texts, "opts")) else { return };
                let [failed, stalled] = ["atm", "stc"].map(|name| count(field(texts, name)).unwrap_or(0));
                let limit = count(member(options, "attempts")).filter(|_| stalled <= 1);
                let past = Past { count: failed.saturating_add(stalled), limit, ..Past::default() };
                (queue.clone(), id(field(texts, "timestamp").unwrap_or_default()), past)
            }
        };
        let (origin, is_only) = (&exchanges.origin, self.running == Some(message));
        if is_only || past.is_again() {
            let delivery = Delivery::new(origin.at, origin.pid, origin.target.clone(), queue, message);
            let delivery = Delivery { tid: origin.tid, is_only, past, ..delivery };
            exchanges.notices.push(Notice::Queue(QueueEvent::Delivered(delivery)));
        }
    }
}
