//! Names each process's service. That is looked up only once a process makes an attempt, so a build's thousands of
//! processes cost nothing.

mod cgroup_path;
mod containers;
pub mod listeners;

use std::collections::VecDeque;
use std::fs;
use std::sync::Arc;

use foldhash::HashMap;
use retry_core::model::{Delivery, Event, Incoming, QueueEvent, Unread};
use retry_core::{ANCESTOR_LEVELS, Exit, Observation, Pid, Process, Served, Span, Time};
use retry_symbols::command_line;

use self::cgroup_path::Owner;
use self::containers::Containers;

const MOST_PROCESSES: usize = 65_536;
/// Counts of a process's healthy traffic may come this long after its exit.
const KEPT_AFTER_EXIT: Span = Span::seconds(5);
/// A container may start before its runtime has written its name down.
const ASK_AGAIN_AFTER: Span = Span::seconds(2);
const LONGEST_NAME: usize = 120;
const LONGEST_SCRIPT: usize = 300;

struct Tracked {
    process: Process,
    has_exited: bool,
    /// When to name it, if it is not yet named for good.
    due: Option<Time>,
}

pub struct Namer {
    containers: Containers,
    /// The unit or container that a command shares with retryscope, which says nothing of its processes.
    shared_owner: Owner,
    tracked: HashMap<Pid, Tracked>,
    exited: VecDeque<(Time, Pid)>,
    /// retryscope's own process, which is left out.
    own: Option<Pid>,
}

impl Namer {
    pub fn for_a_command() -> Self {
        let shared_owner = cgroup_path::owner(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default());
        Self { shared_owner, ..Self::by_unit_or_container() }
    }

    pub fn by_unit_or_container() -> Self {
        let (containers, shared_owner) = (Containers::under("/".into()), Owner::Nobody);
        Self { containers, shared_owner, tracked: HashMap::default(), exited: VecDeque::new(), own: None }
    }

    /// Puts the name of each process's service before its first attempt.
    pub fn name(&mut self, events: Vec<Event>) -> Vec<Event> {
        let mut named = Vec::with_capacity(events.len());
        for event in events {
            let (at, mut actor) = (event.at(), None);
            match &event {
                Event::Observed(Observation::Forked(process) | Observation::Executed(process)) => {
                    if process.shown_pid == std::process::id() {
                        self.own = Some(process.pid);
                        continue;
                    }
                    self.track(process);
                }
                Event::Observed(Observation::Exited { pid, exit, .. }) => {
                    // It may be an attempt of its parent's.
                    actor = Some(*pid).filter(|_| *exit != Exit::Code(0) && self.own != Some(*pid));
                    self.tracked.entry(*pid).and_modify(|tracked| {
                        tracked.has_exited = true;
                        self.exited.push_back((at, *pid));
                    });
                }
                Event::Attempt(attempt, _) if !attempt.target.is_optional_service() => actor = Some(attempt.pid),
                Event::Observed(Observation::Served(Served { pid, .. }) | Observation::Resolved { pid, .. })
                | Event::Queue(QueueEvent::Delivered(Delivery { pid, .. }))
                | Event::Served(Served { pid, .. }, _)
                | Event::Unread(Unread { pid, .. })
                | Event::Incoming(Incoming { pid, .. })
                | Event::Sampled { pid, .. } => actor = Some(*pid),
                Event::Observed(Observation::Tick(now)) => self.forget_exited(*now),
                _ => {}
            }
            if actor.is_none() || actor != self.own {
                actor.inspect(|&pid| self.name_line(pid, at, &mut named));
                named.push(event);
            }
        }
        named
    }

    /// The service of a process that need not be in any event.
    pub fn service_of(&mut self, pid: u32, at: Time) -> Option<Arc<str>> {
        let read = |file: &str| fs::read(format!("/proc/{pid}/{file}")).ok();
        let (name, cgroups) = (read("comm")?, read("cgroup")?);
        let name = String::from_utf8_lossy(name.trim_ascii_end());
        Some(self.service(&name, &read("cmdline")?, || String::from_utf8_lossy(&cgroups).into(), at).0)
    }

    fn track(&mut self, process: &Process) {
        // Only lost exits can fill it. A process that is then forgotten goes by its plain name.
        if self.tracked.len() >= MOST_PROCESSES {
            self.tracked
                .retain(|_, tracked| tracked.due.is_some() && process.at - tracked.process.at < KEPT_AFTER_EXIT);
        }
        if self.tracked.len() < MOST_PROCESSES {
            self.tracked
                .insert(process.pid, Tracked { process: process.clone(), has_exited: false, due: Some(Time(0)) });
        }
    }

    fn forget_exited(&mut self, now: Time) {
        while let Some((_, pid)) = self.exited.pop_front_if(|(at, _)| now - *at > KEPT_AFTER_EXIT) {
            if self.tracked.get(&pid).is_some_and(|tracked| tracked.has_exited) {
                self.tracked.remove(&pid);
            }
        }
    }

    /// Names a process and its nearest ancestors.
    fn name_line(&mut self, pid: Pid, at: Time, out: &mut Vec<Event>) {
        if self.tracked.get(&pid).and_then(|tracked| tracked.due).is_none_or(|due| due > at) {
            return;
        }
        let line = std::iter::successors(self.tracked.get(&pid), |child| self.tracked.get(&child.process.parent));
        let line: Vec<_> =
            line.take(1 + ANCESTOR_LEVELS).map(|it| (it.process.clone(), it.has_exited, it.due)).collect();
        for (process, has_exited, due) in line {
            if due.is_some_and(|due| due <= at) {
                let read =
                    |file: &str| fs::read(format!("/proc/{}/{file}", process.shown_pid)).ok().filter(|_| !has_exited);
                let command_line = read("cmdline").unwrap_or_default();
                // Of a process that has gone, only the last part of the path is known.
                let cgroups = || {
                    read("cgroup")
                        .map_or_else(|| format!("0::/{}", process.cgroup), |it| String::from_utf8_lossy(&it).into())
                };
                let (service, is_known) = self.service(&process.name, &command_line, cgroups, at);
                let is_final = is_known || at - process.at > ASK_AGAIN_AFTER * 30;
                let script = command_line::script(&command_line).filter(|script| script.len() <= LONGEST_SCRIPT);
                out.extend(
                    script.map(|script| Observation::Scripted { at, pid: process.pid, script: script.into() }.into()),
                );
                self.tracked.entry(process.pid).and_modify(|it| it.due = (!is_final).then_some(at + ASK_AGAIN_AFTER));
                if service != process.name {
                    out.push(Observation::Named { at, pid: process.pid, service }.into());
                }
            }
        }
    }

    /// With whether that is all that will become known.
    fn service(
        &mut self,
        name: &str,
        command_line: &[u8],
        cgroups: impl FnOnce() -> String,
        at: Time,
    ) -> (Arc<str>, bool) {
        let mut is_final = true;
        let from_cgroup = match cgroup_path::owner(&cgroups()) {
            owner if owner == self.shared_owner => None,
            Owner::Unit(unit) => Some(unit),
            Owner::Container { id, pod } => {
                let name = self.containers.name(&id, pod.as_deref(), at);
                is_final = name.is_some();
                name
            }
            Owner::Nobody => None,
        };
        let name = from_cgroup.unwrap_or_else(|| command_line::program_name(name, command_line));
        (name.chars().take(LONGEST_NAME).collect::<String>().into(), is_final)
    }
}

#[cfg(test)]
mod tests {
    use retry_core::model::{Replies, Target};

    use super::*;

    #[test]
    fn a_process_is_named_before_its_first_unread_attempts() {
        let (pid, at) = (Pid(7), Time(1));
        // No process has this id, so only the event's own cgroup can name it.
        let (shown_pid, name, cgroup) = (u32::MAX, "python3".into(), "billing.service".into());
        let started = Observation::Executed(Process { at, pid, parent: Pid(1), shown_pid, name, cgroup });
        let target = Target { address: retry_core::Address::Peer("10.0.0.1:443".parse().unwrap()), scope: None };
        let unread = Event::Unread(Unread::new(pid, target, Replies::OpaqueTls, 4, [at, at]));
        let events = Namer::by_unit_or_container().name(vec![started.into(), unread]);
        let [_, Event::Observed(Observation::Named { service, .. }), Event::Unread(_)] = &events[..] else {
            panic!("{events:?}")
        };
        assert_eq!(&**service, "billing.service");
    }
}
