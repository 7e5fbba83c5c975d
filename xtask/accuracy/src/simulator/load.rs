//! Starts calls: those of a server's users, or a client's own.

use std::rc::Rc;

use retry_core::Span;

use super::call::{Call, Order, perform, request};
use super::process::Process;
use super::{World, at_second};
use crate::scenario::Runtime;

const LONGEST_PATIENCE_MS: f64 = 3_600_000.0;

pub fn start(world: &Rc<World>) {
    let (load, first) = (&world.scenario.load, world.start_chain());
    if load.open > 0.0 {
        world.clock.spawn(arrivals(first.clone()));
    }
    for user in 0..load.closed * load.rise.unwrap_or(1) {
        let process = if load.processes && user > 0 { world.start_chain() } else { first.clone() };
        let joins = if user < load.closed { 0.0 } else { world.scenario.dependency.from * 1e3 };
        let delay = Span::from_millis(joins + 1.0 + load.stagger_ms * world.chance());
        world.clock.spawn(one_after_another(process, delay, load.calls.unwrap_or(u32::MAX), load.pause_ms));
    }
}

fn is_over(world: &World) -> bool {
    world.clock.now() >= at_second(world.scenario.seconds)
}

/// A Poisson process.
async fn arrivals(process: Rc<Process>) {
    let (world, scenario) = (&process.world, &process.world.scenario);
    loop {
        let has_risen = world.clock.now() >= at_second(scenario.dependency.from);
        let rate = scenario.load.open * scenario.load.rise.filter(|_| has_risen).map_or(1.0, f64::from);
        let gap = Span::from_millis(-(1.0 - world.chance()).ln() * 1e3 / rate);
        world.clock.pass(gap).await;
        if is_over(world) {
            return;
        }
        // A generator paces itself by a timer, whereas a pool is fed by a queue.
        if scenario.load.own && process.program.runtime != Runtime::Pool {
            process.event_loop.time_out(&process, gap);
        }
        world.clock.spawn(one_after_another(process.clone(), Span::ZERO, 1, 0.0));
    }
}

async fn one_after_another(process: Rc<Process>, delay: Span, calls: u32, pause_ms: f64) {
    let (world, load) = (&process.world, &process.world.scenario.load);
    world.clock.pass(delay).await;
    let user = world.new_id();
    let mut own_task = if load.own { Some(process.take_task().await) } else { None };
    for made in 0..calls {
        match &own_task {
            _ if made == 0 => {}
            Some(task) => task.sleep(&process, Span::from_millis(pause_ms)).await,
            None => world.clock.pass(world.about(pause_ms)).await,
        }
        if is_over(world) {
            break;
        }
        let order = new_order(&process, user);
        if let Some(task) = &mut own_task {
            perform(&process, task, &Call::new(&process, order)).await;
        } else {
            let patience = Span::from_millis(load.patience_ms.unwrap_or(LONGEST_PATIENCE_MS));
            request(&process, order, world.new_sequence(), patience).await;
        }
    }
    if let Some(task) = own_task {
        process.return_task(task);
    }
}

fn new_order(process: &Process, user: u64) -> Order {
    let world = &process.world;
    let route = (world.chance() * process.program.fan_outs.len() as f64) as usize;
    let name = format!("GET /route{route}{}", if world.scenario.per_id { "/*" } else { "" });
    Order { name: name.into(), route, root: world.new_id(), user, layers: 0 }
}
