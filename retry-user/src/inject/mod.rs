//! Runs commands under faults. They run untouched, and then through the responder with no fault, which gives the injection
//! points. Each later run makes one point of each test fail, and is set against what that test did before.

pub mod campaign;
mod control;
pub mod discovery;
pub mod document;
pub mod fault;
mod findings;
mod ledger;
mod network;
mod observed;
mod patience;
pub mod plan;
mod point;
mod policies;
mod request;
mod responder;
pub mod results;
mod router;
mod schedule;
mod status;
pub mod suite;
pub mod summary;
pub mod text;
mod trial;
mod trust;
mod windows;

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use retry_core::judge::Settings;
use retry_core::{Address, Span};
use retry_hooks::go::Overlay;
use retry_probes::threads::locked;
use retry_probes::{Audience, Diverter, Probe, ProbeStatus, host};

use self::control::Control;
use self::observed::{Observed, Sites};
use self::responder::tls::Authority;
use self::responder::{Peers, Responder};
use self::status::Status;
use self::suite::Case;
use self::trust::Trust;
use self::windows::{Script, Window, Windows};
use crate::analysis::lines::ReachedLines;
use crate::invoker::Invoker;
use crate::session::{Session, interrupt};

pub struct Conditions {
    pub settings: Settings,
    pub probes: Option<Vec<Probe>>,
    /// Those to observe beside the command's own.
    pub cgroups: Vec<PathBuf>,
    pub user: Option<Invoker>,
    pub has_hooks: bool,
    /// The hook for Go, where a command runs `go`.
    pub overlay: Option<Overlay>,
    pub shows_output: bool,
    /// For an untouched run.
    pub time_limit: Span,
}

/// What a run through the responder needs.
pub struct Relaying {
    peers: Arc<Peers>,
    trust: Trust,
}

/// Makes one run at a time, in a cgroup of its own.
pub struct Injector<'a> {
    session: Session,
    diverter: Arc<Diverter>,
    conditions: &'a Conditions,
    sites: Sites,
    pub lost_events: u64,
}

struct Run {
    /// None if it was ended.
    exit_code: Option<u8>,
    took: Span,
    windows: Vec<Window>,
    observed: Observed,
}

impl Relaying {
    fn new(fixed: Vec<Address>, user: Option<Invoker>) -> Result<Self> {
        let authority = Authority::create(&trust::trusted())?;
        Ok(Self { trust: Trust::write(&authority.pem())?, peers: Arc::new(Peers { fixed, authority, user }) })
    }

    /// Only one run at a time can stand in for those.
    pub fn has_unix_sockets(&self) -> bool {
        self.peers.fixed.iter().any(|peer| matches!(peer, Address::Unix(_)))
    }
}

impl<'a> Injector<'a> {
    pub fn prepare(conditions: &'a Conditions) -> Result<Self> {
        let limits = &conditions.settings.limits;
        let mut session = Session::prepare(conditions.probes.as_deref(), Audience::Injector, limits)?;
        if conditions.has_hooks {
            session.add_hooks()?;
        }
        let sockets = session.statuses().iter().find(|status| status.name == Probe::Sockets);
        if let Some(problem) = sockets.and_then(|status| status.problem.as_ref()) {
            bail!("the sockets probe cannot load: {problem}");
        }
        let diverter = session.diverter()?.into();
        session.add_cgroups(&conditions.cgroups)?;
        Ok(Self { diverter, session, conditions, sites: Sites::default(), lost_events: 0 })
    }

    pub fn reached(&self) -> ReachedLines {
        let mut reached = self.sites.reached.clone();
        (reached.hooks, reached.cut) = (self.conditions.has_hooks, reached.cut || self.lost_events > 0);
        reached
    }

    pub fn probes(&self) -> &[ProbeStatus] {
        self.session.statuses()
    }

    /// Without `relaying` the command is left untouched. It is ended after `limit`.
    fn run(
        &mut self,
        case: &Case,
        script: Script,
        relaying: Option<&Relaying>,
        limit: Span,
        status: &Status,
    ) -> Result<Run> {
        let conditions = self.conditions;
        let (mut command, control) = (case.command(), Control::create(conditions.user.clone())?);
        let output = || if conditions.shows_output { std::io::stderr().into() } else { Stdio::null() };
        command.stdin(Stdio::null()).stdout(output()).stderr(output());
        if conditions.has_hooks {
            let shortens =
                script.orders.values().any(|orders| orders.aim.as_ref().is_some_and(|it| it.shortens_waits()));
            retry_hooks::give_control(&mut command, control.path(), shortens);
        }
        conditions.overlay.iter().for_each(|overlay| overlay.load_into(&mut command));
        relaying.iter().for_each(|relaying| relaying.trust.load_into(&mut command));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let bind =
            |relaying: &Relaying| runtime.block_on(Responder::bind(self.diverter.clone(), relaying.peers.clone()));
        let responder = relaying.map(bind).transpose()?;
        let (router, since) = (responder.as_ref().map(Responder::router).transpose()?, host::now());
        let windows = Arc::new(Mutex::new(Windows::new(script, router)));
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        std::thread::scope(|scope| {
            let windows = &windows;
            let serve = async move {
                responder.into_iter().for_each(|responder| responder.spawn(windows));
                tokio::select! {
                    failed = control.serve(windows.clone()) => failed,
                    _ = stopped => Ok(()),
                }
            };
            let serving = scope.spawn(move || runtime.block_on(serve));
            let (stop, mut observed) = (stop, Observed::new(since));
            self.sites.make_room();
            let child = self.session.launch(command, conditions.user.as_ref())?;
            let (began, mut cut) = (host::now(), None);
            let goes_on = || {
                let (now, mut windows) = (host::now(), locked(windows));
                status.show(now - began, &windows.describe());
                let goes_on = windows.goes_on(now) && now - began < limit && interrupt::first().is_none();
                // How it dies belongs to no window.
                cut = (!goes_on).then(|| windows.finish(None));
                goes_on
            };
            let (exit_code, ended) =
                self.session.oversee(child, |event| observed.take(event, &mut self.sites), goes_on)?;
            let windows = cut.unwrap_or_else(|| locked(windows).finish(exit_code));
            drop(stop);
            serving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            observed.sort();
            self.lost_events += observed.lost_events;
            Ok(Run { exit_code, took: ended - began, windows, observed })
        })
    }
}
