//! Turns the kernel's records of callers and of incoming requests into the engine's. A request's bytes go no further.

use retry_core::model::{CallEnd, CallId, Caller, Event, Incoming, Pid, SiteId, Span, Task, TestId, ThreadState, Time};
use retry_core::protocols::http1;
use retry_ebpf::context::{CallEvent, CallerEvent, caller};
use retry_ebpf::wire::kind;
use zerocopy::FromBytes;

use super::records::Decoder;

/// The caller that a record starts with, if it does, and the rest.
pub fn split_caller(record: &[u8]) -> (Caller, &[u8]) {
    let mut found = Caller::default();
    let Some((event, rest)) = CallerEvent::read_from_prefix(record).ok().filter(|it| it.0.kind == kind::CALLER) else {
        return (found, record);
    };
    found.sequence = event.sequence;
    let has = |flag| event.flags & flag != 0;
    if has(caller::ONLY_GOROUTINE) {
        found.task = Task::Goroutine(event.task);
    }
    if event.followed_since == 0 {
        return (found, rest);
    }
    (found.followed_since, found.call) = (Some(Time(event.followed_since)), call(event.call));
    (found.is_event_loop, found.exchanges) = (has(caller::EVENT_LOOP), event.exchanges);
    (found.stack, found.depth) = (event.stack, event.depth);
    (found.is_call_known, found.wait_site) = (has(caller::CALL_IS_KNOWN), SiteId(event.wait_site));
    found.test = (event.test != 0).then_some(TestId(event.test));
    if has(caller::GO) {
        found.task = if event.task == 0 { Task::Unknown } else { Task::Goroutine(event.task) };
    } else {
        found.task = if event.task == 0 { Task::Thread } else { Task::Async(event.task) };
        let thread: &mut ThreadState = found.thread.insert(ThreadState::default());
        (thread.on_cpu, thread.queued, thread.timer_at) =
            (Span(event.on_cpu), Span(event.queued), Time(event.timer_at));
        (thread.has_blocked, thread.woke_on_timer) = (has(caller::HAS_BLOCKED), has(caller::WOKE_ON_TIMER));
    }
    (found, rest)
}

fn call(id: u64) -> Option<CallId> {
    (id != 0).then_some(CallId(id))
}

/// None for a record that makes no sense.
pub fn decode(record: &[u8], decoder: &Decoder) -> Option<Event> {
    let (event, head) = CallEvent::read_from_prefix(record).ok()?;
    let (at, pid, head) = (Time(event.at), Pid(event.pid), head.get(..event.len.into())?);
    Some(match event.kind {
        kind::INCOMING => {
            let mut request = Incoming::new(at, pid, call(event.call)?, http1::operation(head));
            (request.followed_since, request.sequence) = (Time(event.followed_since), event.sequence as u32);
            request.trace = http1::headers(head, &decoder.fingerprinter).trace;
            Event::Incoming(request)
        }
        kind::ANSWERED => Event::CallEnded { at, call: call(event.call)?, how: CallEnd::Answered },
        kind::HUNG_UP => Event::CallEnded { at, call: call(event.call)?, how: CallEnd::HungUp },
        kind::DISPLACED => Event::CallEnded { at, call: call(event.call)?, how: CallEnd::Unseen },
        kind::SAMPLED => Event::Sampled { at, pid, target: decoder.peer(&event.peer), call: call(event.call) },
        _ => return None,
    })
}
