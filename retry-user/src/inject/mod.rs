//! Runs commands under faults: once untouched, and then once for each fault. `retry_core::inject` says what that shows.

pub mod campaign;
mod network;
pub mod origins;
mod responder;
pub mod results;
mod status;
pub mod suite;
pub mod text;

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Result, bail};
use retry_core::engine::Engine;
use retry_core::inject::{Baseline, Census, End, Evidence, Fault, Patience, Peer, Point, Progress, Unreached};
use retry_core::judge::Settings;
use retry_core::model::Event;
use retry_core::{Span, Time};
use retry_probes::Audience;
use retry_probes::host;
use retry_probes::{Diverter, Probe, ProbeStatus};

use self::origins::Origins;
use self::responder::{Orders, Responder};
use self::status::Status;
use self::suite::Case;
use crate::invoker::Invoker;
use crate::loopback::{ClosedPort, loopback};
use crate::session::Session;

const HELD_AT_LEAST: Span = Span::millis(300);
const HELD_AT_MOST: Span = Span::seconds(2);

pub struct Conditions {
    pub settings: Settings,
    pub user: Option<Invoker>,
    pub has_hooks: bool,
    pub shows_output: bool,
    pub is_by_request: bool,
    /// For an untouched run.
    pub time_limit: Span,
}

pub struct Injector {
    session: Session,
    diverter: Arc<Diverter>,
    pub conditions: Conditions,
    runs: u32,
    pub lost_events: u64,
    pub origins: Origins,
}

/// What is known of any run.
struct Watched {
    exit_code: Option<u8>,
    began: Time,
    ended: Time,
    census: Census,
    engine: Engine,
}

impl Injector {
    pub fn prepare(probes: Option<&[Probe]>, conditions: Conditions) -> Result<Self> {
        let mut session = Session::prepare(probes, Audience::Injector, &conditions.settings.limits)?;
        if conditions.has_hooks {
            session.add_hooks()?;
        }
        for ProbeStatus { name, problem } in session.statuses() {
            match problem {
                Some(problem) if *name == Probe::Sockets => bail!("the sockets probe cannot load: {problem}"),
                Some(problem) => log::warn!("going on without the {name} probe: {problem}"),
                None => {}
            }
        }
        Ok(Self {
            diverter: session.diverter()?.into(),
            session,
            conditions,
            runs: 0,
            lost_events: 0,
            origins: Origins::default(),
        })
    }

    pub fn probes(&self) -> &[ProbeStatus] {
        self.session.statuses()
    }

    /// The signal that has asked retryscope to stop.
    pub fn interruption(&self) -> Option<u8> {
        self.session.interruption.map(|signal| signal as u8)
    }

    /// `goes_on` is asked ten times a second, with the time at which the run began.
    fn run(&mut self, case: &Case, mut goes_on: impl FnMut(Time) -> bool) -> Result<Watched> {
        let mut command = case.command();
        let output = || if self.conditions.shows_output { std::io::stderr().into() } else { Stdio::null() };
        command.stdin(Stdio::null()).stdout(output()).stderr(output());
        let since = host::now();
        let (mut census, mut engine) = (Census::default(), Engine::new(self.conditions.settings.clone(), since));
        let child = self.session.launch(command, self.conditions.user.as_ref())?;
        let (began, mut take) = (host::now(), |event: &Event| {
            log::trace!("{event:?}");
            event.clone().into_observation().iter().for_each(|observation| census.handle(observation));
            engine.handle(event);
        });
        let (exit_code, ended) = self.session.oversee(child, &mut take, || goes_on(began))?;
        self.lost_events += engine.lost_events() + engine.shed_attempts();
        Ok(Watched { exit_code, began, ended, census, engine })
    }

    /// Its exit status, which is None if it was ended, and what it reached.
    fn leave_alone(&mut self, case: &Case, status: &Status) -> Result<(Option<u8>, Baseline, Vec<Unreached>)> {
        let limit = self.conditions.time_limit;
        let run = self.run(case, |began| {
            status.show(host::now() - began, "");
            host::now() - began < limit
        })?;
        let listening = network::listening_ports();
        let has_gone = |peer: SocketAddr| network::is_local(peer.ip()) && !listening.contains(&peer.port());
        let (points, unreached) = run.census.points(&network::chosen_ports(), has_gone, self.conditions.is_by_request);
        Ok((run.exit_code, Baseline { took: run.ended - run.began, is_cut: run.census.is_cut, points }, unreached))
    }

    /// Holds the point's attempt in silence for a moment, and says whether other calls went on.
    fn is_concurrent(&mut self, case: &Case, point: &Point, usual: Span, status: &Status) -> Result<bool> {
        let held = usual.clamp(HELD_AT_LEAST, HELD_AT_MOST);
        let mut patience = Patience { began: Time(0), usual, extra: held, times: 1, capless_from: u32::MAX.into() };
        let ends = |began, progress: &Progress| {
            patience.began = began;
            let is_known = progress.timeout.is_some() || progress.shows_concurrency();
            is_known.then_some(End::Quiet).or_else(|| patience.end(point, progress, host::now()))
        };
        Ok(self.fail(case, point, (Fault::Silence, 1), ends, status)?.progress.shows_concurrency())
    }

    /// `ends` is given the time at which the run began.
    fn fail(
        &mut self,
        case: &Case,
        point: &Point,
        (fault, times): (Fault, u32),
        mut ends: impl FnMut(Time, &Progress) -> Option<End>,
        status: &Status,
    ) -> Result<Evidence> {
        let diverter = self.diverter.clone();
        let peer = {
            let (diverter, peer) = (diverter.clone(), point.peer);
            move || match peer {
                Peer::Fixed(peer) => Some(peer),
                Peer::Passing { address, .. } => {
                    Some(SocketAddr::new(address, diverter.hits().port as u16)).filter(|peer| peer.port() != 0)
                }
            }
        };
        // Earlier connections go through the responder too, since a retry may use them. But it would make one that should
        // have been refused succeed.
        let spared = if fault == Fault::Refused || point.is_unsteady { point.connection } else { 0 };
        let loopback = loopback(point.peer.address());
        let orders =
            Orders { fault, times, from: (point.connection - spared, point.turn), is_http: point.operation.is_some() };
        let responder = (fault != Fault::Refused)
            .then(|| Responder::start(loopback, orders, diverter.clone(), peer.clone()))
            .transpose()?;
        let closed = ClosedPort::reserve(loopback)?;
        let (port, most) = responder.as_ref().map_or((closed.port, times), |responder| (responder.port, u32::MAX));
        self.runs += 1;
        diverter.aim(network::aim(point, self.runs, spared, most, port)?)?;

        let (mut refusals, mut end) = (Progress::default(), None);
        let mut progress = || {
            responder.as_ref().map(Responder::progress).unwrap_or_else(|| {
                let hits = diverter.hits();
                if let count @ 1.. = (hits.diverted as u32).saturating_sub(refusals.failed) {
                    refusals.fail(count, Time(hits.last_at));
                    refusals.first_at = Time(hits.first_at);
                }
                refusals
            })
        };
        let run = self.run(case, |began| {
            let (progress, now) = (progress(), host::now());
            if progress.failed >= times {
                let _ = diverter.cease();
            }
            status.show(now - began, &format!(", {} failed", progress.failed));
            end = ends(began, &progress);
            end.is_none()
        });
        diverter.cease()?;
        let (run, mut progress) = (run?, progress());
        // A client that was ended has left its connection, and that is no time-out.
        progress.timeout.take_if(|_| end == Some(End::Waiting));
        let report = run.engine.report();
        self.origins.add(&report);
        Ok(Evidence {
            fault,
            times,
            peer: peer(),
            progress,
            end: run.exit_code.map(End::Exited).or(end).unwrap_or(End::Limit),
            took: run.ended - run.began,
            lasted: run.ended - progress.first_at.max(run.began),
            census: run.census,
            report: report.into(),
        })
    }
}
