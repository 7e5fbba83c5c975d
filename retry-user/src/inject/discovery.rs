//! Finds a suite's injection points. An untouched run shows its tests and its peers. A rehearsal through the responder then
//! shows each test's requests, and that being relayed does the test no harm.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use retry_core::inject::Unreached;
use retry_core::wording::counted;
use retry_core::{Address, Span, Target};
use retry_probes::Container;
use serde::Serialize;

use super::point::{self, Point};
use super::responder::unix;
use super::suite::Case;
use super::windows::{Orders, RelayMode, Script, Test, Window};
use super::{Conditions, Injector, Relaying, Run, Status, network};
use crate::output::style::DIM;
use crate::output::to_stderr;
use crate::printable::Escaped;
use crate::session::interrupt;

/// Of all tests, before those that run the same code are set aside.
const MOST_POINTS: usize = 100_000;
const MOST_LISTED: usize = 1000;
/// How long a request is delayed to see whether others come meanwhile. Tests have tighter time-outs, and are many.
const DELAY: Span = Span::millis(150);
const DELAY_IN_TEST: Span = Span::millis(50);
const PICKED_AT_RANDOM: &str =
    "the first run did not reach it. If the client picks among replicas at random, give it only one address";

pub struct Discovery {
    pub points: Vec<Point>,
    /// How long each command takes untouched.
    pub took: Vec<Span>,
    /// And how much of its rehearsal lay outside its windows.
    pub start_up: Vec<Span>,
    /// Of the first command, untouched. None if it was ended.
    pub exit_code: Option<u8>,
    pub relaying: Relaying,
    pub unreached: BTreeSet<Unreached>,
    pub left_out: Vec<LeftOut>,
    /// Those of the untouched runs.
    pub containers: Vec<Container>,
    /// Some points may be missing.
    pub is_cut: bool,
}

/// A test, or a line of the commands, that gets no fault.
#[derive(Serialize)]
pub struct LeftOut {
    pub test: Option<String>,
    pub line: Option<usize>,
    pub reason: &'static str,
}

/// What the untouched runs have shown.
#[derive(Default)]
struct Survey {
    /// For each command, the tests that are to be rehearsed. None stands for all of it.
    subjects: Vec<Vec<Option<Test>>>,
    took: Vec<Span>,
    exit_code: Option<u8>,
    tried: BTreeSet<Target>,
    reached: BTreeSet<Target>,
    left_out: Vec<LeftOut>,
    is_cut: bool,
}

/// `names` are those of the only tests to run, if there are any.
pub fn discover(injector: &mut Injector, cases: &[Case], names: &[String], is_by_request: bool) -> Result<Discovery> {
    to_stderr(&format!("{DIM}retryscope:{DIM:#} running {} untouched\n", counted(cases.len() as u64, "command")));
    let mut survey = Survey::default();
    for case in cases.iter().take_while(|_| interrupt::first().is_none()) {
        survey.add(injector, case, names, cases.len() == 1)?;
    }
    let is_any_left = survey.left_out.iter().filter(|it| it.test.is_none()).count() < cases.len();
    anyhow::ensure!(is_any_left, "every command fails untouched; make them pass, and see why not with --show-output");
    let containers = injector.session.containers();
    let (fixed, unreached) = survey.peers(injector)?;
    let Survey { subjects, took, tried, exit_code, left_out, is_cut, .. } = survey;
    let relaying = Relaying::new(fixed, injector.conditions.user.clone())?;
    let mut found = Discovery {
        points: Vec::new(),
        start_up: vec![Span::ZERO; took.len()],
        took,
        exit_code,
        relaying,
        unreached,
        left_out,
        containers,
        is_cut,
    };
    let ports = network::ephemeral_ports();
    let is_new = |target: &&Target| {
        matches!(target.address, Address::Peer(peer) if !ports.contains(&peer.port())) && !tried.contains(target)
    };
    for (place, subjects) in subjects.into_iter().enumerate() {
        let reached = found.rehearse(injector, (place, &cases[place]), subjects, is_by_request)?;
        let unreached = |target: &Target| Unreached { target: target.address.to_string(), reason: PICKED_AT_RANDOM };
        found.unreached.extend(reached.iter().filter(is_new).take(MOST_LISTED).map(unreached));
    }
    found.is_cut |= injector.lost_events > 0;
    found.left_out.truncate(MOST_LISTED);
    Ok(found)
}

impl Survey {
    fn add(&mut self, injector: &mut Injector, case: &Case, names: &[String], is_alone: bool) -> Result<()> {
        let Conditions { shows_output, time_limit, .. } = *injector.conditions;
        let status = Status::begin(case.name(), shows_output);
        let script = Script { others: Some(names.to_vec()), ..Script::whole() };
        let Run { exit_code, took, mut windows, observed } = injector.run(case, script, None, time_limit, &status)?;
        let tests = windows.iter().filter(|window| window.test.is_some()).count() as u64;
        match exit_code {
            _ if interrupt::first().is_some() => return Ok(()),
            None => bail!(
                "{} was still running after {time_limit}; give a command that ends, or raise --time-limit",
                case.name()
            ),
            Some(code @ 1..) if is_alone && windows.iter().all(|window| window.has_passed != Some(true)) => bail!(
                "{} fails untouched, with status {code}, so nothing was injected; make it pass, and see why not with --show-output",
                case.name()
            ),
            _ if tests == 0 && is_alone && !names.is_empty() => {
                bail!("--test names no test that {} runs; give a name as a report has it", case.name())
            }
            _ => windows.retain(|window| names.is_empty() || window.test.is_some()),
        }
        let (passed, failed): (Vec<_>, Vec<_>) = windows.iter().partition(|window| window.has_passed == Some(true));
        self.left_out.extend(failed.iter().map(|window| LeftOut::new(&window.test, case, "it fails untouched")));
        // The probes tell of Unix sockets only in sums, which do not say whose they are.
        let has_unix = observed.reached.iter().any(|target| matches!(target.address, Address::Unix(_)));
        let may_reach = |window: &&Window| has_unix || observed.is_cut || observed.reaches(window).next().is_some();
        self.subjects.push(passed.into_iter().filter(may_reach).map(|window| window.test.clone()).collect());
        let counts =
            [(tests > 0).then(|| counted(tests, "test")), Some(counted(observed.reached.len() as u64, "peer"))];
        status.end(&counts.into_iter().flatten().collect::<Vec<_>>().join(", "), took);
        self.took.push(took);
        self.exit_code = self.exit_code.or(exit_code);
        self.is_cut |= observed.is_cut;
        self.tried.extend(observed.tried.into_iter().take(MOST_LISTED.saturating_sub(self.tried.len())));
        self.reached.extend(observed.reached.into_iter().filter(|target| self.tried.contains(target)));
        Ok(())
    }

    /// Those that stay where they are, and those that cannot be made to fail. Unix sockets need a new injector.
    fn peers(&self, injector: &mut Injector) -> Result<(Vec<Address>, BTreeSet<Unreached>)> {
        let (listening, ephemeral_ports) = (network::listening_ports(), network::ephemeral_ports());
        let is_passing = |peer: &SocketAddr| {
            peer.ip().is_loopback() && ephemeral_ports.contains(&peer.port()) && !listening.contains(&peer.port())
        };
        let (mut fixed, mut unreached, mut has_own_mounts) = (Vec::new(), BTreeSet::new(), None);
        let daemons = injector.session.container_daemons();
        for target in &self.tried {
            let reason = match &target.address {
                _ if daemons.contains(target) => Some("it is a container daemon"),
                _ if target.scope.is_some() => Some("it is in another namespace"),
                Address::Peer(peer) if is_passing(peer) => continue,
                _ if !self.reached.contains(target) => Some("it fails by itself"),
                Address::Unix(path) if !path.starts_with('/') => Some("its socket has no path"),
                Address::Unix(path) if unix::connect(path, injector.conditions.user.as_ref()).is_err() => {
                    Some("it goes when the command ends")
                }
                Address::Unix(_) if !*has_own_mounts.get_or_insert_with(|| unix::enter_own_mounts().is_ok()) => {
                    Some("standing in for a Unix socket needs CAP_SYS_ADMIN")
                }
                _ => None,
            };
            match reason {
                Some(reason) => _ = unreached.insert(Unreached { target: target.address.to_string(), reason }),
                None => fixed.push(target.address.clone()),
            }
        }
        if has_own_mounts == Some(true) {
            *injector = Injector { lost_events: injector.lost_events, ..Injector::prepare(injector.conditions)? };
        }
        Ok((fixed, unreached))
    }
}

impl Discovery {
    /// What fails with its requests read is tried again with its bytes passed through. Gives the peers that were reached.
    fn rehearse(
        &mut self,
        injector: &mut Injector,
        (place, case): (usize, &Case),
        mut subjects: Vec<Option<Test>>,
        is_by_request: bool,
    ) -> Result<BTreeSet<Target>> {
        let mut reached = BTreeSet::new();
        for relay_mode in [RelayMode::Full, RelayMode::Plain] {
            if subjects.is_empty() || interrupt::first().is_some() {
                return Ok(reached);
            }
            let orders = |test: &Option<Test>| {
                let delay = if test.is_some() { DELAY_IN_TEST } else { DELAY };
                (
                    test.clone(),
                    Orders { aim: None, delay: if relay_mode == RelayMode::Full { delay } else { Span::ZERO } },
                )
            };
            let script = Script { relay_mode, orders: subjects.iter().map(orders).collect(), others: None };
            let status = Status::begin(format!("{}, rehearsal", case.name()), injector.conditions.shows_output);
            let limit = super::schedule::longest_run(self.took[place], Span::ZERO, subjects.len());
            let run = injector.run(case, script, Some(&self.relaying), limit, &status)?;
            let (before, mut left) = (self.points.len(), subjects.into_iter().collect::<BTreeSet<_>>());
            for window in &run.windows {
                // A whole command that cannot be repeated is tried all the same, and then is not blamed for failing.
                let is_sound =
                    window.has_passed == Some(true) || (window.test.is_none() && relay_mode == RelayMode::Plain);
                if is_sound && !window.ledger.has_tls_failed && left.remove(&window.test) {
                    let seen = (&run.observed, &injector.sites);
                    self.points.extend(point::find((place, &case.program()), window, seen, is_by_request));
                    self.is_cut |= window.ledger.is_cut || run.observed.is_cut || self.points.len() > MOST_POINTS;
                    self.points.truncate(MOST_POINTS);
                }
            }
            self.start_up[place] = run.windows.iter().fold(run.took, |rest, it| rest - (it.ended - it.began));
            status.end(&counted((self.points.len() - before) as u64, "injection point"), run.took);
            subjects = left.into_iter().collect();
            reached.extend(run.observed.reached);
        }
        let reason =
            "it does not pass when it is run again through the responder, without the tests that reach no peer";
        self.left_out
            .extend(subjects.iter().filter(|_| interrupt::first().is_none()).map(|it| LeftOut::new(it, case, reason)));
        Ok(reached)
    }
}

impl LeftOut {
    fn new(test: &Option<Test>, case: &Case, reason: &'static str) -> Self {
        Self { test: test.as_ref().map(|test| test.name.to_string()), line: case.line, reason }
    }

    pub fn name(&self) -> String {
        match &self.test {
            Some(test) => format!("the test {}", Escaped(test)),
            None => self.line.map_or("the command".to_owned(), |line| format!("the command on line {line}")),
        }
    }
}
