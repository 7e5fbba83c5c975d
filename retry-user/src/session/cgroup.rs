//! Observes processes that retryscope did not start: the host's, or a cgroup's. The daemon and `top` are built on this.

use std::os::fd::AsFd;
use std::sync::mpsc::Receiver;

use anyhow::Result;
use retry_core::Limits;
use retry_core::model::Event;
use retry_probes::cgroup::CgroupScope;
use retry_probes::{Audience, POLL_EVERY, Probe, Probes};

use crate::services::Namer;
use crate::services::listeners::{self, Listener};

pub struct CgroupSession {
    pub probes: Probes,
    pub scope: CgroupScope,
    namer: Namer,
    listeners: Receiver<Vec<Listener>>,
}

impl CgroupSession {
    pub fn attach(scope: CgroupScope, listed: Option<&[Probe]>, limits: &Limits) -> Result<Self> {
        let probes = Probes::attach(scope.as_fd(), scope.home()?, listed, Audience::Daemon, limits)?;
        probes.check_not_blind()?;
        Ok(Self { probes, listeners: listeners::start(&scope)?, scope, namer: Namer::by_unit_or_container() })
    }

    /// Waits a moment for more.
    pub fn poll(&mut self) -> Result<Vec<Event>> {
        self.probes.wait(POLL_EVERY)?;
        let mut events = self.namer.name(self.probes.poll());
        if let Some(at) = events.last().map(Event::at) {
            let mut names = foldhash::HashMap::default();
            for (target, pid) in self.listeners.try_iter().flatten() {
                let service = names.entry(pid).or_insert_with(|| self.namer.service_of(pid, at));
                events.extend(service.clone().map(|service| Event::Listening { at, target, service }));
            }
        }
        Ok(events)
    }

    /// The last poll, which leaves no counter unread.
    pub fn poll_everything(&mut self) -> Vec<Event> {
        self.namer.name(self.probes.poll_everything())
    }
}
