//! Stderr. Its reader may stall, and then neither observing nor storing may wait for it. So `run` and the daemon hand what
//! they write to a thread.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;

/// Past this many waiting bytes, lines of the log are dropped.
const MOST_WAITING: usize = 1 << 20;
/// A reader that takes nothing for this long is not waited for, where an end has been asked for.
const PATIENCE: Duration = Duration::from_secs(5);

static QUEUE: OnceLock<Sender<String>> = OnceLock::new();
static WAITING: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// For the `log` crate, which writes a line at a time.
pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        log_line(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Styles are dropped unless a terminal wants them. If nobody is reading any more, there is nobody to tell.
fn write(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// From now on no write waits. Call [`flush`] before the process ends.
pub fn stop_waiting() -> Result<()> {
    let (queue, texts) = mpsc::channel::<String>();
    retry_probes::threads::spawn("stderr", move || {
        for text in texts {
            for line in text.split_inclusive('\n') {
                write(line);
                WAITING.fetch_sub(line.len(), Relaxed);
            }
        }
    })?;
    QUEUE.get_or_init(|| queue);
    Ok(())
}

/// For reports and the like, which are bounded and are never dropped.
pub fn to_stderr(text: &str) {
    let Some(queue) = QUEUE.get() else { return write(text) };
    WAITING.fetch_add(text.len(), Relaxed);
    // The thread never ends.
    let _ = queue.send(text.to_owned());
}

/// False if it was dropped.
pub fn log_line(line: &str) -> bool {
    let has_room = WAITING.load(Relaxed) < MOST_WAITING;
    if has_room {
        to_stderr(line);
    }
    DROPPED.fetch_add((!has_room).into(), Relaxed);
    has_room
}

pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// Waits until all has been written. If it `may_give_up`, it does so on a reader that has stalled, now and from then on.
pub fn flush(may_give_up: bool) {
    static HAS_GIVEN_UP: OnceLock<()> = OnceLock::new();
    let mut progress = (usize::MAX, Instant::now());
    while let waiting @ 1.. = WAITING.load(Relaxed)
        && HAS_GIVEN_UP.get().is_none()
    {
        if waiting < progress.0 {
            progress = (waiting, Instant::now());
        } else if may_give_up && progress.1.elapsed() > PATIENCE {
            HAS_GIVEN_UP.get_or_init(|| ());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
