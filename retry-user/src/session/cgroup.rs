//! Observes processes that retryscope did not start: the host's, or a cgroup's. The daemon and `top` are built on this.

use std::os::fd::AsFd;

use anyhow::Result;
use retry_core::Limits;
use retry_core::model::Event;
use retry_probes::cgroup::CgroupScope;
use retry_probes::{Audience, POLL_EVERY, Probe, Probes};

use crate::services::Namer;

pub struct CgroupSession {
    pub probes: Probes,
    pub scope: CgroupScope,
    namer: Namer,
}

impl CgroupSession {
    pub fn attach(scope: CgroupScope, listed: Option<&[Probe]>, limits: &Limits) -> Result<Self> {
        let probes = Probes::attach(scope.as_fd(), scope.home()?, listed, Audience::Daemon, limits)?;
        probes.check_not_blind()?;
        Ok(Self { probes, scope, namer: Namer::by_unit_or_container() })
    }

    /// Waits a moment for more.
    pub fn poll(&mut self) -> Result<Vec<Event>> {
        self.probes.wait(POLL_EVERY)?;
        Ok(self.namer.name(self.probes.poll()))
    }

    /// The last poll, which leaves no counter unread.
    pub fn poll_everything(&mut self) -> Vec<Event> {
        self.namer.name(self.probes.poll_everything())
    }
}
