//! One attempt, on the next program of the chain or on the dependency.

use std::sync::Arc;

use retry_core::{Attempt, Body, Failure, Request, Span};

use super::call::{Order, request};
use super::process::Process;
use super::task::Task;
use super::{World, at_second, hash};
use crate::history::{Purpose, Step, TrueAttempt, peer};
use crate::scenario::{Fault, Runtime};

const REFUSAL: Span = Span::micros(15);
const RETRY_AFTER: Span = Span::seconds(1);
/// An error is quicker to serve than an answer.
const SUCCESS_MS: f64 = 5.0;
const ERROR_MS: f64 = 1.5;

pub enum Outcome {
    Succeeded,
    Failed { retry_after: Option<Span> },
}

pub fn trace(world: &World, order: &Order) -> u64 {
    if world.scenario.traced { hash([order.root, 0, 0]) } else { 0 }
}

pub async fn attempt(process: &Process, task: &Task, order: &Order, part: u32, purpose: Purpose) -> Outcome {
    let world = &process.world;
    let fault = if process.next.is_none() { fault_now(world) } else { None };
    let is_refused = fault == Some(Fault::Refused);
    let asked = request_for(process, order, part);
    let onward = Order { name: asked.operation.clone(), layers: purpose.layers, ..order.clone() };

    let mut reading = task.start_attempt(process, hash([order.route as u64, part.into(), 1]));
    process.exchanges.update(|count| count + 1);
    reading.caller.exchanges = process.exchanges.get();
    if !is_refused {
        (reading.caller.sequence, reading.caller.headers.trace) = (world.new_sequence(), trace(world, order));
    }
    let place = world.history.borrow().attempts.len();
    world.history.borrow_mut().attempts.push(TrueAttempt {
        attempt: Attempt {
            tid: reading.tid,
            request: (!is_refused).then_some(asked),
            pauses: reading.pauses,
            overlaps: process.unread_refusal.get().is_some(),
            ..Attempt::bare(process.pid, peer(process.port), world.clock.now(), None)
        },
        caller: reading.caller,
        read_at: reading.read_at,
        is_by_server: process.serves,
        has_ended: false,
        purpose,
    });
    world.note(Step::Started(place));

    let timeout = Span::from_millis(process.program.timeout_ms);
    let failure = if let Some(server) = &process.next {
        match request(server, onward, reading.caller.sequence, timeout).await {
            Some(is_success) => (!is_success).then_some(Failure::Http(503)),
            None => Some(Failure::Timeout),
        }
    } else {
        match fault {
            Some(Fault::Refused) => task.enter_kernel(world, REFUSAL).await,
            Some(Fault::Silent) => world.clock.pass(timeout).await,
            Some(_) => world.clock.pass(world.about(ERROR_MS)).await,
            None => world.clock.pass(world.about(SUCCESS_MS)).await,
        }
        fault.map(Fault::failure)
    };
    let retry_after = (fault == Some(Fault::Throttled)).then_some(RETRY_AFTER);
    {
        let ended = &mut world.history.borrow_mut().attempts[place];
        ended.has_ended = true;
        (ended.attempt.end, ended.attempt.failure) = (world.clock.now(), failure);
        ended.attempt.retry_after = retry_after;
    }
    world.note(Step::Ended(place));

    if is_refused {
        process.unread_refusal.set(Some(place));
        task.work(world, 0.01).await;
        process.unread_refusal.update(|unread| unread.filter(|&last| last != place));
    } else if failure == Some(Failure::Timeout) {
        task.time_out(process, timeout);
    } else {
        task.read(world, None).await;
    }
    if failure.is_some() { Outcome::Failed { retry_after } } else { Outcome::Succeeded }
}

fn fault_now(world: &World) -> Option<Fault> {
    let (dependency, now) = (&world.scenario.dependency, world.clock.now());
    let is_faulty = now >= at_second(dependency.from) && dependency.until.is_none_or(|until| now < at_second(until));
    (is_faulty && dependency.share.is_none_or(|share| world.chance() < share)).then_some(dependency.fault)
}

fn request_for(process: &Process, order: &Order, part: u32) -> Request {
    let per_id = process.world.scenario.per_id;
    let (operation, path): (Arc<str>, _) = match process.program.runtime {
        Runtime::Proxy => (order.name.clone(), order.route as u64),
        _ => (format!("GET /part{part}{}", if per_id { "/*" } else { "" }).into(), part.into()),
    };
    let head = hash([process.port.into(), path, if per_id { order.root } else { 0 }]);
    Request { operation, head, body: Body::Read { length: 0, hash: 0 } }
}
