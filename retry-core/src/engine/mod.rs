//! Takes events through the stages, and gives findings as they arise and a report at any time.

use crate::classify;
use crate::context::calls::Calls;
use crate::context::coverage::Coverage;
use crate::context::hostnames::Hostnames;
use crate::context::messages::Messages;
use crate::context::pace::Paces;
use crate::context::processes::{Processes, Serial};
use crate::context::sites::Sites;
use crate::context::{restarts, retrier};
use crate::judge::{Fact, Judge, Progress, Scene, Settings};
use crate::link::failover::Failovers;
use crate::link::{Seen, Stitched, Stitcher};
use crate::model::{
    Address, Attempt, CallEnd, CallId, Caller, Event, Exit, Observation, Origin, Pid, QueueEvent, Served, Shed, SiteId,
    Span, Target, Thrown, Time, Trace, Unread,
};
use crate::reporting::{CallGraph, Policies, Publisher};
use crate::tally::Tally;

const SWEEP_EVERY: Span = Span::millis(500);
/// How long another replica may take to make a failure good.
const SLOWEST_REPLICA: Span = Span::seconds(30);

/// The whole of retryscope's judgement. It does no I/O and reads no clock, so the same events give the same report.
///
/// Events must come in the order of [`Event::at`], which an [`EventQueue`](crate::model::EventQueue) sees to. Every table
/// has a bound, and what is dropped to keep it is counted in the report.
pub struct Engine {
    settings: Settings,
    began: Time,
    now: Time,
    next_sweep: Time,
    processes: Processes,
    process_count: u64,
    /// The process whose exit comes next, if it has written nothing.
    silent: Option<Pid>,
    calls: Calls,
    coverage: Coverage,
    messages: Messages,
    paces: Paces,
    hostnames: Hostnames,
    sites: Sites,
    has_new_sites: bool,
    stitcher: Stitcher,
    failovers: Failovers,
    tally: Tally,
    judge: Judge,
    publisher: Publisher,
    policies: Policies,
    call_graph: CallGraph,
    lost_events: u64,
    shed_attempts: u64,
}

macro_rules! scene {
    ($engine:expr) => {
        &Scene {
            processes: &$engine.processes,
            hostnames: &$engine.hostnames,
            sites: &$engine.sites,
            messages: &$engine.messages,
            settings: &$engine.settings,
            began: $engine.began,
            now: $engine.now,
        }
    };
}

mod views;

impl Engine {
    /// Reports count their times from `began`.
    pub fn new(settings: Settings, began: Time) -> Self {
        let limits = &settings.limits;
        Self {
            began,
            now: began,
            next_sweep: began,
            processes: Processes::new(limits.processes),
            process_count: 0,
            silent: None,
            calls: Calls::default(),
            coverage: Coverage::default(),
            messages: Messages::default(),
            paces: Paces::new(limits.paces),
            hostnames: Hostnames::default(),
            sites: Sites::default(),
            has_new_sites: false,
            stitcher: Stitcher::new(settings.stitching.clone(), limits.loops),
            failovers: Failovers::default(),
            tally: Tally::new(limits),
            judge: Judge::new(began),
            publisher: Publisher::new(limits.episodes),
            policies: Policies::default(),
            call_graph: CallGraph::default(),
            lost_events: 0,
            shed_attempts: 0,
            settings,
        }
    }

    /// Takes new settings, but for their limits. Loops and findings that are open go on under them.
    pub fn configure(&mut self, settings: Settings) {
        self.stitcher.rules = settings.stitching.clone();
        self.settings = Settings { limits: self.settings.limits.clone(), ..settings };
    }

    /// Drops from the report all that had ended by this time, as a daemon must that runs for months.
    pub fn forget_before(&mut self, time: Time) {
        self.publisher.forget_before(time - self.began);
        self.tally.forget_before(time);
        self.call_graph.forget_before(time);
        self.judge.target_findings.forget_before(time);
        self.judge.observe(&Fact::Forget(time), scene!(self));
    }

    /// Names a peer that was seen to serve before this engine began, so that it can have an outage from the start.
    pub fn assume_served(&mut self, target: &str) {
        self.tally.loads.served_earlier.insert(target.to_owned());
    }

    /// Takes the next event.
    pub fn handle(&mut self, event: &Event) {
        self.at(event.at(), |engine| match event {
            Event::Observed(observation) => engine.observe(observation),
            Event::Attempt(attempt, caller) => engine.attempt(attempt, caller),
            Event::Served(served, busy) => engine.served(served, Some(*busy)),
            Event::Incoming(request) => {
                let process = engine.processes.resolve_at(request.pid, request.at);
                engine.calls.read(process, request);
                engine.processes.get(process).inspect(|server| engine.call_graph.read(request, &server.service));
                engine.judge.observe(&Fact::Read(request), scene!(engine));
            }
            &Event::CallEnded { at, call, how } => engine.call_ended(call, at, how),
            Event::Sampled { at, pid, target, call } => {
                engine.calls.sampled(engine.processes.resolve(*pid), target, *call, *at)
            }
            Event::Located { site, trace, origin, .. } => engine.located(*site, trace, origin),
            Event::Test { id, name, .. } => engine.calls.tests.named(*id, name),
            Event::Thrown(thrown) => engine.thrown(thrown),
            Event::Unread(unread) => engine.unread(unread),
            Event::Queue(event) => engine.queue(event),
            &Event::SystemCallsWatched { at, are_watched } => {
                engine.coverage.set(at, are_watched);
                engine.calls.interrupt();
            }
            Event::Silent { pid, .. } => engine.silent = Some(*pid),
            Event::Listening { at, target, service } => {
                engine.call_graph.listening(engine.settings.shown(target), service, *at)
            }
        });
    }

    pub(crate) fn handle_observation(&mut self, observation: &Observation) {
        self.at(observation.at(), |engine| engine.observe(observation));
    }

    /// Moves the clock, does something, and passes on what that has changed.
    fn at(&mut self, time: Time, act: impl FnOnce(&mut Self)) {
        self.now = self.now.max(time);
        self.tally.totals.now = self.now;
        let is_sweep_due = self.now >= self.next_sweep;
        if is_sweep_due {
            self.next_sweep = self.now + SWEEP_EVERY;
            self.judge.advance(&mut self.tally, false, &|it| self.call_graph.root_below(it), scene!(self));
        }
        act(self);
        if is_sweep_due {
            self.sweep();
        }
        self.pass_on_changes();
    }

    fn sweep(&mut self) {
        self.calls.sweep(self.now).into_iter().for_each(|call| self.stitcher.close_call(call));
        self.stitcher.sweep(self.now);
        self.messages.sweep(self.now);
        self.call_graph.sweep(self.now);
        self.processes.forget_dead(self.now, self.settings.stitching.quiet_at_most * 2);
        self.publisher.sweep(scene!(self));
        self.failovers.forget_before(self.now - SLOWEST_REPLICA);
        if std::mem::take(&mut self.has_new_sites) {
            self.publisher.locate(scene!(self));
            self.judge.observe(&Fact::Located, scene!(self));
        }
    }

    fn observe(&mut self, observation: &Observation) {
        match observation {
            Observation::Named { pid, service, .. } => self.processes.named(*pid, service),
            Observation::Scripted { pid, script, .. } => self.processes.scripted(*pid, script),
            Observation::Located { site, trace, .. } => self.located(*site, trace, &Origin::default()),
            Observation::Tick(_) | Observation::Reached(_) => {}
            Observation::Forked(process) => {
                self.process_count += 1;
                self.processes.forked(process);
            }
            Observation::Executed(process) => self.process_count += u64::from(self.processes.executed(process)),
            &Observation::Exited { at, pid, exit } => self.exited(pid, at, exit),
            Observation::Attempt(attempt) => self.attempt(attempt, &Caller::default()),
            Observation::Launched(launch) => self.processes.launched(launch),
            Observation::Served(served) => self.served(served, None),
            Observation::Resolved { at, pid, name, addresses } => {
                let asker = self.processes.resolve(*pid);
                self.processes
                    .get(asker)
                    .inspect(|asker| self.hostnames.resolved(name, addresses, &asker.service, *at));
            }
            Observation::Recounted { target, .. } => self.tally.recount(&self.settings.shown(target)),
            &Observation::Lost { until, events, pid, .. } => {
                self.lost_events = self.lost_events.saturating_add(events);
                self.processes.lost(pid, until);
            }
            Observation::Shed(shed) => self.shed(shed),
        }
    }

    fn located(&mut self, site: SiteId, trace: &Trace, origin: &Origin) {
        self.sites.located(site, trace, origin);
        self.has_new_sites = true;
        self.stitcher.locate(site, &self.sites);
    }

    /// An exception is held against the latest failure of its task, if it has passed through the code that
    /// retries that.
    fn thrown(&mut self, thrown: &Thrown) {
        let process = self.processes.resolve_at(thrown.pid, thrown.at);
        let own = self.stitcher.of_process(process).filter(|open| open.episode.last.may_precede(thrown));
        let latest = own.max_by_key(|open| open.turn).filter(|open| open.expects_retry_at(thrown.at));
        let latest = latest
            .filter(|open| retrier::is_among(&thrown.frames, &self.sites, &open.episode.sites, open.episode.wait_site));
        if let Some(open) = latest.filter(|open| open.episode.last.end >= self.processes.unseen(process).missed) {
            let progress = Progress::Thrown(thrown.at - open.episode.last.end, &thrown.exception);
            self.judge.track(open, &progress, scene!(self));
            self.publisher.update(open.id, classify::classify(&open.episode));
        }
    }

    fn call_ended(&mut self, id: CallId, at: Time, how: CallEnd) {
        self.calls.end(id, at, how, |process| self.processes.get(process).map(|known| known.service.clone()));
        if self.calls.get(id).is_some_and(|call| call.is_answered && !self.stitcher.answered(call, &self.calls)) {
            self.calls.forget(id);
        }
    }

    fn queue(&mut self, event: &QueueEvent) {
        match event {
            QueueEvent::Delivered(delivery) => {
                let process = self.processes.resolve_at(delivery.pid, delivery.at);
                let message = &self.messages.delivered(process, delivery).clone();
                if message.redeliveries == 0 {
                    // It may be like an earlier message, but it is another call.
                    self.stitcher.close_call(delivery.message);
                } else if let Some(consumer) = self.processes.get(process) {
                    let (service, target) = (&consumer.service, &self.settings.shown(&delivery.target));
                    self.judge.observe(&Fact::Redelivered { message, service, target }, scene!(self));
                }
            }
            &QueueEvent::Released { at, pid, message, is_done } => {
                self.messages.released(self.processes.resolve_at(pid, at), message, is_done)
            }
            QueueEvent::Limited { target, queue, limit, .. } => self.messages.limited(target, queue, *limit),
        }
    }

    fn exited(&mut self, pid: Pid, at: Time, exit: Exit) {
        let is_silent = self.silent.take() == Some(pid);
        let Some(process) = self.processes.exited(pid, at, exit).and_then(|serial| self.processes.get(serial)) else {
            return;
        };
        let serial = process.serial;
        // An exit is held against the process's latest episode, if that is known.
        if exit.fault().is_some() && !self.stitcher.has_forgotten_of(serial, at) {
            let missed_until = self.processes.unseen(serial).missed;
            let retried = self
                .stitcher
                .of_process(serial)
                .filter(|it| it.process_retried && classify::classify(&it.episode).is_retries());
            let open = retried.max_by_key(|open| open.turn).filter(|open| open.episode.last.end >= missed_until);
            let since = open.map_or(missed_until, |open| open.episode.last.end);
            if !self.publisher.exited(serial, at, exit, since, scene!(self))
                && let Some(open) = open
            {
                self.judge.track(open, &Progress::Exited(at - since, exit), scene!(self));
            }
        }
        self.stitcher.exited(process);
        self.calls.exited(serial);
        self.messages.exited(process);
        let parent = self.processes.living_parent(process);
        let run = parent
            .and_then(|parent| Some((parent.serial, restarts::attempt(process, parent, &self.settings.stitching)?)));
        if let Some((parent, run)) = &run {
            self.link(run, &Caller { is_silent, ..Caller::default() }, *parent, &[]);
        }
        self.processes.ran(serial, run.as_ref().map(|(_, run)| run));
    }

    fn served(&mut self, served: &Served, busy: Option<Span>) {
        let process = self.processes.resolve(served.pid);
        let Some(process) = self.processes.get(process).filter(|_| !served.target.is_optional_service()) else {
            return;
        };
        self.paces.succeeded(process, &served.target, served.count, [served.first, served.last], Some(served.lines));
        self.tally.served(served, busy, &process.service, &self.settings.shown(&served.target));
    }

    fn unread(&mut self, unread: &Unread) {
        let process = self.processes.resolve(unread.pid);
        let Some(process) = self.processes.get(process).filter(|_| !unread.target.is_optional_service()) else {
            return;
        };
        let target = &self.settings.shown(&unread.target);
        self.paces.unread(process, &unread.target, unread.last);
        self.tally.unread(unread, &process.service, target);
        self.judge.observe(&Fact::Unread { unread, service: &process.service, target }, scene!(self));
    }

    fn shed(&mut self, shed: &Shed) {
        if shed.target.is_optional_service() {
            return;
        }
        let Shed { pid, failure, count, since, until, .. } = *shed;
        self.shed_attempts = self.shed_attempts.saturating_add(count);
        let target = shed.target.clone();
        if failure.is_none() {
            self.processes.lost(Some(pid), until);
            return self.served(&Served { pid, target, count, first: since, last: until, lines: 0 }, None);
        }
        let run = Attempt { start: since, count, ..Attempt::bare(pid, target, until, failure) };
        let process = self.processes.resolve(pid);
        self.processes.missed(process, until);
        let Some(known) = self.processes.get(process) else { return };
        self.paces.failed(known, &run.target, count, until);
        self.tally.shed(&run, &known.service, &self.settings.shown(&run.target));
    }

    fn attempt(&mut self, attempt: &Attempt, caller: &Caller) {
        if attempt.count == 0 || attempt.target.is_optional_service() {
            return;
        }
        let process = self.processes.resolve_at(attempt.pid, attempt.start);
        // Runtimes try calls such as `pkey_alloc` as they start, and do without.
        let explains = attempt.failure.is_some() && !matches!(attempt.target.address, Address::Call(_));
        self.processes.remember(process, explains);
        if !attempt.target.is_peer() {
            self.link(attempt, caller, process, &[]);
            return;
        }
        let Some(service) = self.processes.get(process).map(|known| known.service.clone()) else { return };
        let replicas = self.hostnames.replicas(&attempt.target, &service);
        self.note_pace(attempt, caller, process, &replicas);
        let stitched = self.link(attempt, caller, process, &replicas);

        let open = stitched.and_then(|stitched| self.stitcher.get(stitched.id));
        let place = stitched.zip(open).map(|(stitched, open)| (stitched, open, classify::classify(&open.episode)));
        let target = &self.settings.shown(&attempt.target);
        let role = self.tally.attempted(attempt, &service, target, place);
        let call = open.and_then(|open| Some(open.parent.as_ref()?.call));
        self.call_graph.failed(attempt, &service, target, caller.sequence, call);
        if let Some((_, open, class)) = place.filter(|_| attempt.busy.is_none()) {
            self.judge.observe(&Fact::Attempted { attempt, caller, open, class, role, target }, scene!(self));
            if attempt.failure.is_some() {
                self.failovers.failed(process, open.id, attempt, open.episode.duration() / open.episode.attempts);
            }
        }
    }

    /// What must be known of an attempt on a peer before it is linked.
    fn note_pace(&mut self, attempt: &Attempt, caller: &Caller, process: Serial, replicas: &[Target]) {
        let (target, rules) = (&attempt.target, &self.settings.lookalikes);
        let Some(known) = self.processes.get(process) else { return };
        if attempt.failure.is_some() {
            self.calls.failed(process, attempt);
            self.messages.failed(known);
            if attempt.request.is_some() {
                self.paces.forget_unread(known, target);
            }
            return self.paces.failed(known, target, attempt.count, attempt.end);
        }
        let interval = self.paces.interval(known, target, rules);
        if !caller.reports_failure {
            for id in self.failovers.succeeded(process, attempt, replicas, interval, rules.failover_within) {
                self.stitcher.failed_over(id);
            }
        }
        self.paces.succeeded(known, target, attempt.count, [attempt.end; 2], None);
    }

    fn link(&mut self, attempt: &Attempt, caller: &Caller, serial: Serial, replicas: &[Target]) -> Option<Stitched> {
        let (processes, calls, paces, settings) = (&self.processes, &self.calls, &self.paces, &self.settings);
        let (process, lookalikes) = (processes.get(serial)?, &settings.lookalikes);
        let stitched = self.stitcher.attempt(&Seen {
            attempt,
            caller,
            process,
            message: self.messages.of(attempt, caller, process).as_ref(),
            consumer: self.messages.consumer(process),
            replicas,
            processes,
            calls,
            paces,
            coverage: &self.coverage,
            sites: &self.sites,
            lookalikes,
        });
        if let Some(parent) = stitched.and_then(|it| self.stitcher.get(it.id)?.parent.as_ref()) {
            self.calls.touch(parent.call, attempt.end);
        }
        if stitched.is_some_and(|it| it.is_surely_first) {
            self.calls.note_first_attempt(serial, caller.thread.is_some_and(|thread| thread.woke_on_timer));
        }
        if stitched.is_none_or(|it| it.previous.is_none()) {
            self.calls.began(serial, attempt, caller);
        }
        stitched
    }

    /// Takes the loops that have changed through the later stages.
    fn pass_on_changes(&mut self) {
        let (scene, changes) = (scene!(self), &self.stitcher.changes);
        self.tally.loads.evicted.drain(..).for_each(|target| self.judge.target_findings.evict(&target, scene.settings));
        changes.split.iter().for_each(|id| _ = self.judge.tracked.remove(id));
        for (open, step) in changes.steps.iter().filter_map(|(id, step)| Some((self.stitcher.get(*id)?, step))) {
            let is_in_storm =
                step.abandoned.is_some() && self.judge.target_findings.has_storm(&scene.settings.shown(&open.target));
            self.judge.track(open, &Progress::Retried { step, is_in_storm }, scene);
            if classify::classify(&open.episode).is_retries() {
                self.tally.meter.waits(step.gaps.waited / step.gaps.count, step.gaps.count);
            }
        }
        for open in self.stitcher.touched() {
            let class = classify::classify(&open.episode);
            self.tally.update(open, class, &scene.settings.shown(&open.target), false);
            self.publisher.update(open.id, class);
        }
        for open in self.stitcher.changes.clear() {
            let (class, target) = (classify::classify(&open.episode), &scene.settings.shown(&open.target));
            let outcome = classify::outcome(&open, scene.processes, None);
            self.tally.close(&open, class, outcome, target);
            self.policies.add(&open, class, outcome, target, scene);
            self.judge.observe(&Fact::Ended { open: &open, class, outcome, target }, scene);
            let tracked = self.judge.tracked.remove(&open.id);
            self.publisher.close(open, tracked, scene);
        }
    }
}
