//! Takes observations, and gives findings as they arise and a report at any time.

use crate::findings::inconsistent_policy::Policies;
use crate::findings::nested_retries;
use crate::habits::{note_choice, note_policy};
use crate::hostnames::Hostnames;
use crate::load::{Loads, Role};
use crate::lookalike::Nature;
use crate::lookalike::failover::Failovers;
use crate::lookalike::pace::Paces;
use crate::meter::Meter;
use crate::processes::{Processes, Serial};
use crate::publisher::{Publisher, Scene};
use crate::sites::Sites;
use crate::stitch::{Stitched, Stitcher};
use crate::targets::{Counts, Targets};
use crate::{Address, Attempt, Exit, Observation, Pid, Served, Settings, Shed, Span, Target, Time, restarts};

const SWEEP_EVERY: Span = Span::millis(500);
/// How long another replica may take to make a failure good.
const SLOWEST_REPLICA: Span = Span::seconds(30);

pub struct Engine {
    settings: Settings,
    began: Time,
    now: Time,
    next_sweep: Time,
    processes: Processes,
    process_count: u64,
    stitcher: Stitcher,
    paces: Paces,
    hostnames: Hostnames,
    pub(crate) sites: Sites,
    has_new_sites: bool,
    failovers: Failovers,
    nesting: nested_retries::Tracker,
    policies: Policies,
    publisher: Publisher,
    targets: Targets,
    loads: Loads,
    meter: Meter,
    lost_events: u64,
    shed_attempts: u64,
}

macro_rules! scene {
    ($engine:expr) => {
        &Scene {
            processes: &$engine.processes,
            hostnames: &$engine.hostnames,
            sites: &$engine.sites,
            settings: &$engine.settings,
            began: $engine.began,
            now: $engine.now,
        }
    };
}

mod views;

impl Engine {
    pub fn new(settings: Settings, began: Time) -> Self {
        let limits = &settings.limits;
        Self {
            began,
            now: began,
            next_sweep: began,
            processes: Processes::new(limits.processes),
            process_count: 0,
            stitcher: Stitcher::default(),
            paces: Paces::new(limits.paces),
            hostnames: Hostnames::default(),
            sites: Sites::default(),
            has_new_sites: false,
            failovers: Failovers::default(),
            nesting: nested_retries::Tracker::default(),
            policies: Policies::default(),
            publisher: Publisher::new(limits.episodes),
            targets: Targets::new(limits.targets),
            loads: Loads::new(limits.loads, began),
            meter: Meter::default(),
            lost_events: 0,
            shed_attempts: 0,
            settings,
        }
    }

    /// Takes new settings, but for their limits. Loops and findings that are open go on under them.
    pub fn configure(&mut self, mut settings: Settings) {
        settings.overrides.iter_mut().for_each(|(_, own)| own.limits = self.settings.limits.clone());
        self.settings = Settings { limits: self.settings.limits.clone(), ..settings };
    }

    /// Drops from the report all that had ended by this time, as an observer must that runs for months.
    pub fn forget_before(&mut self, time: Time) {
        self.publisher.forget_before(time - self.began);
        self.targets.forget_before(time);
        self.loads.forget_before(time);
        self.policies.forget_before(time);
    }

    pub fn handle(&mut self, observation: &Observation) {
        self.now = self.now.max(observation.at());
        self.targets.now = self.now;
        match observation {
            Observation::Named { pid, service, .. } => self.processes.named(*pid, service),
            Observation::Scripted { pid, script, .. } => self.processes.scripted(*pid, script),
            Observation::Located { site, trace, .. } => {
                self.sites.located(*site, trace);
                self.has_new_sites = true;
            }
            Observation::Tick(_) | Observation::Reached(_) => {}
            Observation::Forked(process) => {
                self.process_count += 1;
                self.processes.forked(process);
            }
            Observation::Executed(process) => self.process_count += u64::from(self.processes.executed(process)),
            &Observation::Exited { at, pid, exit } => self.exited(pid, at, exit),
            Observation::Attempt(attempt) => self.attempt(attempt),
            Observation::Launched(launch) => self.processes.launched(launch),
            Observation::Served(served) => self.served(served),
            Observation::Resolved { at, pid, name, addresses } => {
                let asker = self.processes.resolve(*pid);
                self.processes
                    .get(asker)
                    .inspect(|asker| self.hostnames.resolved(name, addresses, &asker.service, *at));
            }
            Observation::Recounted { target, .. } => {
                self.targets
                    .of(&self.settings.shown(target))
                    .replace(Counts { attempts: 1, ..Counts::default() }, Counts::default());
            }
            &Observation::Lost { until, events, pid, .. } => {
                self.lost_events = self.lost_events.saturating_add(events);
                self.processes.lost(pid, until);
            }
            Observation::Shed(shed) => self.shed(shed),
        }
        if self.now >= self.next_sweep {
            self.next_sweep = self.now + SWEEP_EVERY;
            self.stitcher.sweep(self.now, &self.settings);
            self.processes.forget_dead(self.now, self.settings.stitching.quiet_at_most * 2);
            self.publisher.forget_recoveries(self.now, &self.settings);
            self.failovers.forget_before(self.now - SLOWEST_REPLICA);
            self.loads.advance(self.now, false, &self.settings);
            self.loads.meter(&mut self.meter);
            if std::mem::take(&mut self.has_new_sites) {
                self.publisher.locate(&self.sites);
                self.policies.place(&self.sites);
            }
        }
        self.publish_changes();
    }

    fn exited(&mut self, pid: Pid, at: Time, exit: Exit) {
        let Some(process) = self.processes.exited(pid, at, exit).and_then(|serial| self.processes.get(serial)) else {
            return;
        };
        if let Some(signal) = exit.fault().filter(|_| !self.stitcher.has_forgotten_of(process.serial, at)) {
            let missed_until = self.processes.unseen(process.serial).missed;
            let open = self.stitcher.latest_of(process.serial).filter(|open| open.episode.last.end >= missed_until);
            let since = open.as_ref().map_or(missed_until, |open| open.episode.last.end);
            if !self.publisher.crashed(process.serial, (at, signal), since, scene!(self))
                && let Some(open) = open
            {
                open.episode.crashed(at, signal);
            }
        }
        self.stitcher.exited(process, &self.settings);
        let (serial, parent) = (process.serial, self.processes.living_parent(process));
        let run = parent.and_then(|parent| restarts::attempt(process, parent, &self.settings));
        if let Some((parent, run)) = parent.zip(run.as_ref()) {
            let settings = self.settings.of(&parent.service, &run.target);
            self.stitcher.attempt(run, parent.serial, &[], &self.processes, &self.paces, settings);
        }
        self.processes.ran(serial, run.as_ref());
    }

    fn served(&mut self, served: &Served) {
        let shown = self.settings.shown(&served.target);
        self.targets.of(&shown).add(Counts { attempts: served.count, ..Counts::default() });
        let process = self.processes.resolve(served.pid);
        let Some(process) = self.processes.get(process) else { return };
        self.paces.succeeded(process, &served.target, served.count, [served.first, served.last], Some(served.lines));
        self.loads.of(&shown, served.first, self.now, &self.settings).served(served, &process.service);
        self.meter.traffic(&process.service, &shown, served.count, 0.0, None);
    }

    fn shed(&mut self, shed: &Shed) {
        let Shed { pid, failure, count, since, until, .. } = *shed;
        self.shed_attempts = self.shed_attempts.saturating_add(count);
        let target = shed.target.clone();
        if failure.is_none() {
            self.processes.lost(Some(pid), until);
            return self.served(&Served { pid, target, count, first: since, last: until, lines: 0 });
        }
        let run = Attempt { start: since, count, ..Attempt::bare(pid, target, until, failure) };
        let (process, shown) = (self.processes.resolve(pid), self.settings.shown(&run.target));
        self.processes.missed(process, until);
        self.count_exchange(&run, process, &[]);
        self.targets.of(&shown).add(Counts { unclear: count, ..Counts::default() });
        let Some(known) = self.processes.get(process) else { return };
        self.loads.of(&shown, since, self.now, &self.settings).attempted(&run, Role::Vague, &known.service);
        self.meter.traffic(&known.service, &shown, count, 0.0, failure.map(|it| (it, count)));
    }

    fn attempt(&mut self, attempt: &Attempt) {
        if attempt.count == 0 || attempt.target.is_optional_service() {
            return;
        }
        let process = self.processes.resolve_at(attempt.pid, attempt.start);
        // Runtimes try calls such as `pkey_alloc` as they start, and do without.
        let explains = attempt.failure.is_some() && !matches!(attempt.target.address, Address::Call(_));
        self.processes.remember(process, explains);
        let service = self.processes.get(process).map_or("", |known| &known.service);
        let replicas = self.hostnames.replicas(&attempt.target, service);
        if !attempt.target.is_local() {
            self.count_exchange(attempt, process, &replicas);
        }
        let Some(known) = self.processes.get(process) else { return };
        let settings = self.settings.of(&known.service, &attempt.target);
        let stitched = self.stitcher.attempt(attempt, process, &replicas, &self.processes, &self.paces, settings);
        if let Some(Stitched { id, previous: Some((end, _)), .. }) = stitched
            && self.stitcher.get(id).is_some_and(|open| open.episode.nature() == Nature::Retries)
        {
            let waited = attempt.busy.map_or(attempt.start - end, |busy| attempt.end - end - busy);
            self.meter.waits(waited / attempt.count, attempt.count);
        }
        if !attempt.target.is_local() {
            self.weigh_exchange(attempt, process, stitched);
        }
    }

    /// What must be known of an attempt on a peer before it is stitched.
    fn count_exchange(&mut self, attempt: &Attempt, process: Serial, replicas: &[Target]) {
        let (target, rules) = (&attempt.target, &self.settings.lookalikes);
        let failures = attempt.failure.map_or(0, |_| attempt.count);
        self.targets.of(&self.settings.shown(target)).add(Counts {
            attempts: attempt.count,
            failures,
            ..Counts::default()
        });
        let Some(known) = self.processes.get(process) else { return };
        if attempt.failure.is_some() {
            return self.paces.failed(known, target, attempt.count, attempt.end);
        }
        let interval = self.paces.interval(known, target, rules);
        for id in self.failovers.succeeded(process, attempt, replicas, interval, rules.failover_within) {
            self.stitcher.failed_over(id);
        }
        self.paces.succeeded(known, target, attempt.count, [attempt.end; 2], None);
    }

    /// Adds a stitched attempt to its peer's load.
    fn weigh_exchange(&mut self, attempt: &Attempt, process: Serial, stitched: Option<Stitched>) {
        let Some(known) = self.processes.get(process) else { return };
        let (rules, mut role, mut nesting) =
            (&self.settings.of(&known.service, &attempt.target).findings, Role::First, None);
        if let Some(Stitched { id, previous, is_overflow, is_across_loss }) = stitched
            && let Some(open) = self.stitcher.get_mut(id)
        {
            let nature = open.episode.nature();
            let is_alike = open.episode.is_like_usual_calls();
            let starts_call =
                open.episode.clues.attempts_per_call.is_some_and(|each| open.episode.attempts % each == 1);
            role = match (nature, previous) {
                _ if starts_call || open.episode.is_inferred() => Role::First,
                (Nature::Retries, _) if is_across_loss => Role::Vague,
                (Nature::Retries, Some((end, was_retry))) => {
                    Role::Retry { id, previous: was_retry.then_some(end), wait: attempt.start - end, is_alike }
                }
                (_, None) if is_overflow => Role::Vague,
                (Nature::Innocent, _) | (_, None) => Role::First,
                _ => Role::Vague,
            };
            if attempt.busy.is_none() {
                nesting =
                    self.nesting.attempted(open, attempt, &rules.nested_retries).filter(|_| nature == Nature::Retries);
                if attempt.failure.is_some() {
                    self.failovers.failed(process, id, attempt, open.episode.duration() / open.episode.attempts);
                }
            }
        }
        let shown = self.settings.shown(&attempt.target);
        self.loads.of(&shown, attempt.end, self.now, &self.settings).attempted(attempt, role, &known.service);
        let retries = if matches!(role, Role::Retry { .. }) { attempt.count as f64 } else { 0.0 };
        self.meter.traffic(
            &known.service,
            &shown,
            attempt.count,
            retries,
            attempt.failure.map(|it| (it, attempt.count)),
        );
        if let Some(nesting) = nesting {
            let target = self.settings.shown(&nesting.target);
            self.loads.nested(&target, nesting.attempts, nesting.reading, self.now, &self.settings);
        }
    }

    fn publish_changes(&mut self) {
        for (id, open) in self.stitcher.touched() {
            self.publisher.update(id, open, &mut self.targets, &mut self.meter, &self.settings);
        }
        self.stitcher.changes.touched.clear();
        for closed in self.stitcher.changes.closed.drain(..) {
            note_policy(&mut self.loads, &closed, false, scene!(self));
            note_choice(&mut self.policies, &closed, false, scene!(self));
            self.publisher.close(closed, &mut self.meter, scene!(self));
        }
    }
}
