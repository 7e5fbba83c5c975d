//! The running stack, and what an incident can do to it.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::cgroup::Cgroup;
use super::folder::Folder;
use super::incidents::{Fault, Policy, Users};
use super::interrupt;
use super::process::Process;
use super::services::{self, Service};

/// For the runtimes to load their code, so that the first incident does not begin with slow replies.
const SETTLING: Duration = Duration::from_secs(15);

/// The fields are dropped in this order, which empties each cgroup before its parent.
pub struct Stack<'a> {
    /// The users and the jobs.
    clients: Vec<Process>,
    running: BTreeMap<Service, Process>,
    /// Holds the services, and nothing else.
    pub watched: Cgroup,
    /// Holds `watched`, the users and the daemon.
    pub top: Cgroup,
    pub folder: &'a Folder,
}

impl<'a> Stack<'a> {
    pub fn start(folder: &'a Folder, longest: Duration) -> Result<Self> {
        let top = Cgroup::top(&folder.name())?;
        let mut stack =
            Self { clients: Vec::new(), running: BTreeMap::new(), watched: top.child("watched")?, top, folder };
        stack.set_policies(&[])?;
        stack.set_users(Users::ORDINARY)?;
        folder.set_control("stock", "healthy")?;
        for service in Service::ALL {
            stack.start_service(service)?;
        }
        let users = services::users(folder, longest);
        stack.clients.push(Process::spawn("users", &users, stack.top.child("users")?, folder)?);
        folder.set_control("jobs", "healthy")?;
        for (name, command) in services::jobs(folder) {
            let cgroup = stack.watched.child(&format!("{name}.service"))?;
            stack.clients.push(Process::spawn(name, &command, cgroup, folder)?);
        }
        stack.run_for(SETTLING)?;
        Ok(stack)
    }

    fn start_service(&mut self, service: Service) -> Result<()> {
        // The daemon names a process after its cgroup if that looks like a systemd unit's.
        let cgroup = self.watched.child(&format!("{}.service", service.name()))?;
        let mut process = Process::spawn(&service.name(), &service.command(self.folder)?, cgroup, self.folder)?;
        process.wait_until_ready(|| service.is_listening(self.folder))?;
        self.running.insert(service, process);
        Ok(())
    }

    /// As the daemon names them.
    pub fn services(&self) -> impl Iterator<Item = String> {
        let jobs = services::jobs(self.folder).map(|(name, _)| name.to_owned());
        Service::ALL.into_iter().map(Service::name).chain(jobs).map(|name| format!("{name}.service"))
    }

    /// Fails as soon as a service or the users have ended.
    pub fn run_for(&mut self, duration: Duration) -> Result<()> {
        interrupt::wait_until(duration, || {
            self.running.values_mut().chain(&mut self.clients).try_for_each(Process::check_running).map(|()| false)
        })?;
        Ok(())
    }

    /// A service that is not listed does not retry.
    pub fn set_policies(&mut self, policies: &[Policy]) -> Result<()> {
        for service in Service::ALL.into_iter().filter(|service| service.upstream().is_some()) {
            let policy = policies.iter().find(|policy| policy.service == service);
            let (attempts, first_wait_ms) = policy.map_or((1, 0), |policy| (policy.attempts, policy.first_wait_ms));
            if service == Service::Edge {
                self.set_edge_attempts(attempts)?;
            } else {
                self.folder.set_control(&service.name(), &format!("{attempts} {first_wait_ms}"))?;
            }
        }
        Ok(())
    }

    /// nginx tries each server of an upstream once, and learns of a change only by reloading.
    fn set_edge_attempts(&mut self, attempts: usize) -> Result<()> {
        let servers = format!("server {} max_fails=0; ", Service::Gateway.address()).repeat(attempts);
        let upstream = format!("upstream gateway {{ {servers}keepalive 8; }}");
        if fs::read_to_string(self.folder.control("edge")).is_ok_and(|old| old == upstream) {
            return Ok(());
        }
        self.folder.set_control("edge", &upstream)?;
        self.running.get_mut(&Service::Edge).map_or(Ok(()), |edge| edge.signal(Signal::HUP))
    }

    pub fn set_users(&self, users: Users) -> Result<()> {
        self.folder.set_control("users", &format!("{} {}", users.visits_per_s, users.patience_ms))
    }

    pub fn begin(&mut self, fault: Fault, users: Users) -> Result<()> {
        self.set_users(users)?;
        match fault {
            Fault::Unavailable => self.folder.set_control("stock", "unavailable"),
            Fault::Hanging => self.folder.set_control("stock", "hanging"),
            Fault::Job(what) => self.folder.set_control("jobs", what),
            Fault::Down(service) => self.running.remove(&service).context("the service is already down")?.stop(),
        }
    }

    pub fn end(&mut self, fault: Fault) -> Result<()> {
        self.set_users(Users::ORDINARY)?;
        match fault {
            Fault::Unavailable | Fault::Hanging => self.folder.set_control("stock", "healthy"),
            Fault::Job(_) => self.folder.set_control("jobs", "healthy"),
            Fault::Down(service) => self.start_service(service),
        }
    }
}
