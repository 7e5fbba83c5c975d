//! Finds the descendants that have left the observed cgroup. The probes saw them start, and see nothing of them since.

use std::time::Duration;

use foldhash::HashMap;
use nix::unistd;
use retry_core::model::{Event, Observation, Pid};

const MOST_PROCESSES: usize = 1 << 20;
/// A process drops off its cgroup's list a moment before its exit is told.
const EXIT_TAKES: Duration = Duration::from_millis(300);

/// The processes that have started and not exited, each with its id in our own namespace.
#[derive(Default)]
pub struct Descendants {
    running: HashMap<Pid, u32>,
    /// An exit may have been among them.
    has_lost_events: bool,
}

impl Descendants {
    pub fn note(&mut self, events: Vec<Event>) -> Vec<Event> {
        for event in &events {
            match event {
                Event::Observed(Observation::Forked(it) | Observation::Executed(it))
                    if self.running.len() < MOST_PROCESSES =>
                {
                    self.running.insert(it.pid, it.shown_pid);
                }
                Event::Observed(Observation::Exited { pid, .. }) => _ = self.running.remove(pid),
                Event::Observed(Observation::Lost { events: 1.., pid: None, .. }) => self.has_lost_events = true,
                _ => {}
            }
        }
        events
    }

    /// How many are neither among the cgroup's `members` nor seen to exit. `poll` gives the events since the last note.
    pub fn missing_from(mut self, members: &[unistd::Pid], poll: impl FnOnce() -> Vec<Event>) -> u64 {
        self.running.retain(|_, shown| !members.contains(&unistd::Pid::from_raw(*shown as i32)));
        if self.running.is_empty() {
            return 0;
        }
        std::thread::sleep(EXIT_TAKES);
        let mut later = poll();
        later.retain(|event| matches!(event, Event::Observed(Observation::Exited { .. } | Observation::Lost { .. })));
        self.note(later);
        let is_running = |shown: &u32| std::path::Path::new(&format!("/proc/{shown}")).exists();
        self.running.values().filter(|shown| !self.has_lost_events || is_running(shown)).count() as u64
    }
}
