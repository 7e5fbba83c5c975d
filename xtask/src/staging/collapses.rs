//! Asks `advise` what a stall of `stock` would do, and then stalls it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::daemon::Daemon;
use super::incidents::{Policy, Users};
use super::services::Service::{Catalog, Orders, Stock};
use super::stack::Stack;

const USERS: Users = Users { visits_per_s: 40, ..Users::ORDINARY };
/// About what those users ask of `stock`. Its capacity is drawn from 1.3 to 10 times this.
const LOAD: f64 = 26.0;
/// The daemon sees healthy traffic, then time-outs, then errors, and then the recovery. No queue is left behind.
const REHEARSAL: [(&str, u64); 4] = [("healthy", 10), ("hanging", 2), ("unavailable", 7), ("healthy", 3)];
const WATCHED_FOR: Duration = Duration::from_secs(16);
/// The queue's course is taken from so many of its last readings, of which there are two a second.
const READINGS: usize = 16;

/// Run `number` is the same each time. The golden ratio's relatives spread the runs evenly.
fn draw(number: u32) -> ([Policy; 2], u64, u64) {
    let [a, b, c, d] =
        [0.856_674_9, 0.733_891_9, 0.628_706_7, 0.538_597_3].map(|step: f64| (step * f64::from(number)).fract());
    let policy = |service, share: f64| Policy { service, attempts: 1 + (share * 4.0) as usize, first_wait_ms: 100 };
    ([policy(Catalog, a), policy(Orders, b)], (LOAD * 1.3 * (10.0_f64 / 1.3).powf(c)) as u64, 2 + (d * 5.0) as u64)
}

/// Fails unless nine predictions in ten are right.
pub fn run(stack: &mut Stack, binary: &Path, numbers: std::ops::RangeInclusive<u32>) -> Result<()> {
    println!("run  attempts  capacity  stall  load  highest load  predicted   queue  its change a second  result");
    let (mut played, mut right) = (0, 0);
    for number in numbers {
        (played, right) = (played + 1, right + u32::from(play(stack, binary, number)?));
    }
    println!("\n{right} of {played} predictions were right.");
    ensure!(right * 10 >= played * 9, "fewer than 9 in 10 were right");
    Ok(())
}

fn play(stack: &mut Stack, binary: &Path, number: u32) -> Result<bool> {
    let (policies, capacity, stall) = draw(number);
    stack.set_policies(&policies)?;
    stack.set_users(USERS)?;
    let daemon = Daemon::start(binary, stack, &format!("collapse-{number}"), "")?;
    let mut pass = |mode: &str, length| stack.folder.set_control("stock", mode).and_then(|()| stack.run_for(length));
    REHEARSAL.into_iter().try_for_each(|(mode, seconds)| pass(mode, Duration::from_secs(seconds)))?;
    let advice = daemon
        .ask("advise", &["--capacity", &capacity.to_string(), "--outage", &format!("{stall}s"), Stock.address()])?;
    daemon.export()?;
    daemon.stop()?;
    pass("queue 0", Duration::from_secs(stall))?;
    pass(&format!("queue {capacity}"), WATCHED_FOR)?;
    let log = fs::read_to_string(stack.folder.logs().join("stock.err"))?;
    stack.folder.set_control("stock", "healthy")?;
    stack.run_for(Duration::from_secs(3))?;

    let lengths: Vec<f64> =
        log.lines().rev().filter_map(|it| it.strip_prefix("queue ")?.parse().ok()).take(READINGS + 1).collect();
    let (last, earlier) = lengths.first().zip(lengths.last()).context("stock has logged no queue")?;
    // Its callers wait for 1 s. A longer queue that is shrinking will get there, since the load on it no longer changes.
    let change = (last - earlier) / (READINGS as f64 / 2.0);
    let recovers = *last < capacity as f64 || change < 0.0;
    let is_right = advice["recovers"] == recovers;
    let figure = |pointer| advice.pointer(pointer).and_then(|it| it.as_f64()).unwrap_or_default();
    println!(
        "{number:3}  {} and {}   {capacity:8}  {stall:3} s  {:4.0}  {:12.0}  {:10}  {last:5}  {change:+19.1}  {}",
        policies[0].attempts,
        policies[1].attempts,
        figure("/inputs/load_per_s"),
        figure("/forecasts/0/at_capacity/0/highest_load_per_s"),
        if advice["recovers"] == true { "recovers" } else { "stays down" },
        if is_right { "right" } else { "WRONG" },
    );
    Ok(is_right)
}
