//! What a program does for one call: it reads the request, retries by its policy, and answers.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures::channel::oneshot;
use futures::future::{Either, select};
use retry_core::model::{CallEnd, CallId, Incoming};
use retry_core::{Span, Time};

use super::attempt::{Outcome, attempt};
use super::process::Process;
use super::task::Task;
use crate::history::{Purpose, Step};
use crate::scenario::{Policy, Runtime};

/// How long a packet takes over loopback.
const TRANSIT_MS: f64 = 0.03;

/// What is asked of a program, and on whose behalf.
#[derive(Clone)]
pub struct Order {
    pub name: Arc<str>,
    pub route: usize,
    /// As in [`Purpose`].
    pub root: u64,
    pub user: u64,
    pub layers: u32,
}

pub struct Call {
    pub order: Order,
    id: CallId,
    is_read: Cell<bool>,
    abandoned_at: Cell<Option<Time>>,
    reply: Cell<Option<oneshot::Sender<bool>>>,
}

impl Call {
    pub fn new(process: &Process, order: Order) -> Self {
        let id = CallId(process.world.new_id());
        Self { order, id, is_read: Cell::new(false), abandoned_at: Cell::new(None), reply: Cell::new(None) }
    }

    fn end(&self, server: &Process, how: CallEnd) {
        self.abandoned_at.update(|at| at.or(Some(server.world.clock.now())));
        if self.is_read.get() {
            server.world.note(Step::CallEnded(server.pid, self.id, how));
        }
    }

    fn answer(&self, server: &Process, is_success: bool) {
        if let Some(reply) = self.reply.take() {
            self.end(server, CallEnd::Answered);
            // The caller may have hung up.
            let _ = reply.send(is_success);
        }
    }
}

/// Sends a server a request. Says whether it succeeded, or None if the caller hung up first.
pub async fn request(server: &Rc<Process>, order: Order, sequence: u32, patience: Span) -> Option<bool> {
    let (world, call) = (&server.world, Rc::new(Call::new(server, order)));
    let (reply, answer) = oneshot::channel();
    call.reply.set(Some(reply));
    world.clock.spawn(serve(server.clone(), call.clone(), sequence));
    if let Either::Left((answer, _)) = select(answer, pin!(world.clock.pass(patience))).await {
        world.clock.pass(world.about(TRANSIT_MS)).await;
        return answer.ok();
    }
    call.end(server, CallEnd::HungUp);
    None
}

async fn serve(server: Rc<Process>, call: Rc<Call>, sequence: u32) {
    let world = &server.world;
    world.clock.pass(world.about(TRANSIT_MS)).await;
    let hands_off = server.program.runtime == Runtime::Handoff;
    let reader = if hands_off { server.event_loop.clone() } else { server.take_task().await };
    reader.read(world, Some(call.id)).await;

    let mut incoming = Incoming::new(world.clock.now(), server.pid, call.id, Some(call.order.name.clone()));
    (incoming.sequence, incoming.trace) = (sequence, super::attempt::trace(world, &call.order));
    world.note(Step::Read(incoming));
    call.is_read.set(true);
    if call.abandoned_at.get().is_some() {
        call.end(&server, CallEnd::HungUp);
    }

    let mut task = if hands_off { server.take_task().await } else { reader };
    let is_success = perform(&server, &mut task, &call).await;
    task.work(world, 0.05).await;
    call.answer(&server, is_success);
    server.return_task(task);
}

/// Makes the requests that a call needs, and says whether all succeeded in the end.
pub async fn perform(process: &Process, task: &mut Rc<Task>, call: &Call) -> bool {
    let fan_outs = &process.program.fan_outs;
    let mut is_success = true;
    for part in 0..fan_outs[call.order.route % fan_outs.len()] {
        is_success &= retry(process, task, call, part).await;
    }
    is_success
}

async fn retry(process: &Process, task: &mut Rc<Task>, call: &Call, part: u32) -> bool {
    let (world, program, order) = (&process.world, &process.program, &call.order);
    let mut purpose = Purpose { episode: world.new_id(), root: order.root, user: order.user, ..Purpose::default() };
    let (mut round, mut number) = (1, 1);
    loop {
        task.work(world, program.cpu_ms).await;
        purpose.abandoned_at = call.abandoned_at.get();
        if purpose.is_retry && program.cancels && purpose.abandoned_at.is_some() {
            return false;
        }
        purpose.layers = order.layers + u32::from(round > 1) + u32::from(number > 1);
        let Outcome::Failed { retry_after } = attempt(process, task, order, part, purpose).await else { return true };
        if program.answers_early {
            call.answer(process, false);
        }

        let allows = |policy: &Policy, failures: u32| f64::from(failures) < policy.attempts;
        let (policy, failures) = if allows(&program.policy, number) {
            number += 1;
            (&program.policy, number - 1)
        } else if allows(&program.rounds, round) {
            (round, number) = (round + 1, 1);
            (&program.rounds, round - 1)
        } else {
            return false;
        };
        purpose.wait = policy.wait(failures, retry_after, world.chance());
        (purpose.is_retry, purpose.is_jittered) = (true, policy.jitter);
        if program.runtime == Runtime::Relay {
            process.return_task(task.clone());
            *task = process.take_task().await;
        }
        task.sleep(process, purpose.wait).await;
    }
}
