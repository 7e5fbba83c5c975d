//! Independent callers, each of which retries politely: a time-out, a jittered wait, and three attempts at most.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use retry_probes::threads::locked;

use super::clients::get;
use crate::random::chance;

pub const CALLS_PER_SECOND: f64 = 60.0;
pub const ATTEMPTS: u32 = 3;
/// The retries that each call earns.
pub const BUDGET: f64 = 0.1;
const MOST_SAVED: f64 = 3.0;
const TIMEOUT: Duration = Duration::from_millis(400);

/// Goes on until the process is ended.
pub fn call(server: SocketAddr, budget: Option<f64>) {
    let saved = Arc::new(Mutex::new(0.0));
    let draw = move |saved: &Mutex<f64>, change: f64| {
        let mut saved = locked(saved);
        let is_allowed = *saved + change >= 0.0;
        *saved = if is_allowed { (*saved + change).min(MOST_SAVED) } else { *saved };
        is_allowed || budget.is_none()
    };
    let mut next = Instant::now();
    for item in 0_u64.. {
        next += Duration::from_secs_f64(2.0 * chance() / CALLS_PER_SECOND);
        sleep(next.saturating_duration_since(Instant::now()));
        draw(&saved, budget.unwrap_or(0.0));
        let saved = saved.clone();
        std::thread::spawn(move || {
            let mut attempts = 1;
            while !get(server, &format!("/items/{item}"), Some(TIMEOUT)).unwrap_or(false)
                && attempts < ATTEMPTS
                && draw(&saved, -1.0)
            {
                sleep(Duration::from_millis(50).mul_f64(0.5 + chance()));
                attempts += 1;
            }
        });
    }
}
