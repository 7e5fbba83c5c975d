//! When the probes follow a process, and so know its requests and its tasks.

use retry_core::{Span, Time};

const AFTER_FAILURE: Span = Span::seconds(60);
const SAMPLE_EVERY: Span = Span::seconds(30);
const REQUESTS_IN_SAMPLE: u32 = 50;
const ATTEMPTS_IN_SAMPLE: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Always.
    Run,
    /// After a failure, and for a sample of its healthy work.
    Daemon,
}

impl Mode {
    pub const ALL: [(Self, &str); 2] = [(Self::Run, "run"), (Self::Daemon, "daemon")];
}

pub struct Following {
    mode: Mode,
    /// The start of the latest window.
    began: Time,
    failing_until: Time,
    next_sample: Time,
    requests_left: u32,
    attempts_left: u32,
}

impl Following {
    pub fn new(mode: Mode) -> Self {
        Self { mode, began: Time(0), failing_until: Time(0), next_sample: Time(0), requests_left: 0, attempts_left: 0 }
    }

    /// The start of the window, if the process is followed now.
    pub fn since(&self, now: Time) -> Option<Time> {
        (self.mode == Mode::Run || now < self.failing_until || self.requests_left > 0).then_some(self.began)
    }

    pub fn fail(&mut self, now: Time) {
        self.began = self.since(now).unwrap_or(now);
        self.failing_until = now + AFTER_FAILURE;
    }

    pub fn read_request(&mut self, now: Time) -> Option<Time> {
        self.requests_left = self.requests_left.saturating_sub(1);
        self.since(now)
    }

    pub fn start_attempt(&mut self, now: Time, is_by_server: bool) -> Option<Time> {
        if now >= self.next_sample {
            self.began = self.since(now).unwrap_or(now);
            self.next_sample = now + SAMPLE_EVERY;
            (self.requests_left, self.attempts_left) = (REQUESTS_IN_SAMPLE, ATTEMPTS_IN_SAMPLE);
        }
        // A client reads no requests, so its attempts end its sample.
        if is_by_server { self.since(now) } else { self.read_request(now) }
    }

    pub fn take_sample(&mut self) -> bool {
        self.attempts_left.checked_sub(1).inspect(|&left| self.attempts_left = left).is_some()
    }
}
