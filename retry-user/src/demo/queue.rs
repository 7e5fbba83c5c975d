//! A server with one worker and a queue. It stalls once, and works on abandoned requests like on any other.

use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::server::{answer, request_line};

pub const CAPACITY: u32 = 100;
pub const STALL_AT: Duration = Duration::from_secs(4);
pub const STALL: Duration = Duration::from_millis(1500);
/// More than a demo can fill.
const LONGEST_QUEUE: usize = 10_000;
/// A request that will wait longer than this has been abandoned by then. Its work is still done, but its socket is
/// closed after this long, to stay within the limit on descriptors.
const KEPT_OPEN: Duration = Duration::from_secs(1);

pub fn serve(listener: TcpListener) {
    let (queue, waiting) = mpsc::sync_channel::<(TcpStream, Instant, bool)>(LONGEST_QUEUE);
    std::thread::spawn(move || {
        for (stream, at, is_done) in waiting {
            sleep(at.saturating_duration_since(Instant::now()));
            if is_done {
                answer(&stream, "200 OK");
            }
        }
    });
    let (mut free_at, mut stall) = (Instant::now(), Some(Instant::now() + STALL_AT));
    for stream in listener.incoming().flatten().filter(|stream| request_line(stream).is_some()) {
        let now = Instant::now();
        let stalled = stall.take_if(|at| now >= *at).map_or(Duration::ZERO, |_| STALL);
        free_at = free_at.max(now) + stalled + Duration::from_secs(1) / CAPACITY;
        let _ = queue.try_send((stream, free_at.min(now + KEPT_OPEN), free_at <= now + KEPT_OPEN));
    }
}
