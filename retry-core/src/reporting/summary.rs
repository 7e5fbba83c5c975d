//! Turns a loop into an episode with its findings, and a load into its part of a report.

use std::sync::Arc;

use super::Episode;
use super::archive::Judged;
use super::overview::TargetRow;
use crate::classify::{self, Classification};
use crate::context::retrier;
use crate::context::sites::Sites;
use crate::judge::{Finding, Judge, Scene, Tracked};
use crate::link::Loop;
use crate::model::report::{DelayReport, EpisodeReport, ErrorCount, LoadReport, Outcome, ProcessReport, TargetReport};
use crate::model::{Context, ContextKind, Frame, Target};
use crate::tally::Load;

const WAITS_SHOWN: usize = 10;
const SAMPLED: &str = " It was found by sampling, and may have begun earlier.";

/// `may_go_on` is false for a loop that has closed.
pub(super) fn judge(open: &Loop, tracked: &Tracked, id: u64, may_go_on: bool, scene: &Scene) -> Judged {
    let (class, shown) = (classify::classify(&open.episode), scene.settings.shown(&open.target));
    let outcome = classify::outcome(open, scene.processes, may_go_on.then_some(scene.now));
    let summary = summarise(open, id, class, outcome, &shown, scene);
    let mut episode = Episode {
        context: open.context().cloned(),
        evidence: Some(class.evidence()),
        exception: tracked.exception().cloned(),
        sampled: open.episode.is_sampled(),
        wait_site: open.episode.wait_site,
        ..summary.into()
    };
    fill_site(scene.sites, &mut episode, &mut []);

    let verdicts = tracked.verdicts(open, class, outcome, scene.rules_of(open));
    let finding = |(kind, verdict)| Finding {
        hostname: episode.hostname.clone(),
        episode: Some(id),
        process: Some(episode.process.clone()),
        service: Some(episode.process.service.clone()),
        episodes: 1,
        inferred: episode.inferred,
        start_ms: episode.start_ms,
        duration_ms: episode.duration_ms,
        cleared: outcome != Outcome::Ongoing,
        call_site: episode.call_site.clone(),
        context: episode.context.clone(),
        retried_by: episode.retried_by.clone(),
        exception: episode.exception.clone(),
        ..Finding::new(kind, verdict, &shown, class.evidence())
    };
    let mut findings: Vec<_> = verdicts.into_iter().map(finding).collect();
    findings.iter_mut().filter(|_| episode.sampled).for_each(|finding| finding.evidence.push_str(SAMPLED));
    let mut judged = Judged { findings, ignored: 0, episode, beats: open.episode.beats.iter().copied().collect() };
    judged.drop_ignored(scene.settings);
    judged
}

fn summarise(
    open: &Loop,
    id: u64,
    class: Classification,
    outcome: Outcome,
    shown: &Target,
    scene: &Scene,
) -> EpisodeReport {
    let (episode, delays, actor) = (&open.episode, &open.episode.delays, &open.actor);
    EpisodeReport {
        id,
        process: ProcessReport {
            name: actor.name.to_string(),
            pid: actor.shown_pid,
            service: actor.service.to_string(),
        },
        target: shown.address.to_string(),
        address: (*shown != open.target).then(|| open.target.address.to_string()),
        hostname: scene.hostnames.of(&open.target, Some(&open.service)).map(|name| name.to_string()),
        scope: open.target.scope.map(|scope| scope.to_string()),
        operation: episode.operation.as_deref().unwrap_or("connect").to_owned(),
        error: episode.error().to_string(),
        errors: episode.errors.iter().map(|&(error, count)| ErrorCount { error: error.to_string(), count }).collect(),
        attempts: episode.attempts,
        outcome,
        start_ms: (episode.start - scene.began).as_millis(),
        duration_ms: episode.duration().as_millis(),
        delay: DelayReport {
            shape: delays.shape(),
            total_ms: delays.waited.as_millis(),
            sleep_ms: delays.slept.as_millis(),
            median_ms: delays.typical().as_millis(),
            longest_ms: delays.longest_wait.as_millis(),
            first_ms: delays.first_waits().iter().take(WAITS_SHOWN).map(|wait| wait.as_millis()).collect(),
        },
        threads: episode.threads.iter().map(|tid| tid.0).collect(),
        processes: episode.processes,
        doubt: class.objection().map(str::to_owned),
        inferred: episode.is_inferred(),
        // What a loop of many processes retries is in the script that starts them.
        call_site: actor.script.as_deref().filter(|_| episode.processes > 1).map(|script| Frame::script(script).into()),
        stack: Arc::default(),
        sites: episode.sites.clone(),
    }
}

/// Gives an episode and its findings what their stacks show, if more of those have become known.
pub(super) fn fill_site(sites: &Sites, episode: &mut Episode, findings: &mut [Finding]) {
    let (ids, wait) = (&episode.summary.sites, sites.trace(&[episode.wait_site]));
    let told = sites.known(ids).count() + usize::from(wait.is_some());
    let is_of_script = episode.processes > 1 && episode.sites_told == 0 && episode.call_site.is_some();
    if let Some((trace, origin)) = sites.best(ids).filter(|_| told > episode.sites_told && !is_of_script) {
        let test = origin.test.clone().map(|name| Context { kind: ContextKind::Test, name });
        (episode.context, episode.runtime) = (episode.context.take().or(test), origin.runtime);
        episode.retried_by = retrier::find(sites.known(ids), wait).filter(|_| episode.processes == 1).map(Arc::new);
        (episode.summary.call_site, episode.summary.stack) = (trace.call_site.clone(), trace.stack.clone());
        episode.sites_told = told;
    }
    for finding in findings {
        finding.call_site.clone_from(&episode.call_site);
        (finding.context, finding.retried_by) = (episode.context.clone(), episode.retried_by.clone());
    }
}

fn rates(target: &Target, load: &Load, scene: &Scene) -> LoadReport {
    load.rates(|second| scene.rules_at(target, load).storm.budget(second))
}

/// Adds what is known of a target beyond its totals.
pub(crate) fn describe(report: &mut TargetReport, target: &Target, load: Option<&Load>, judge: &Judge, scene: &Scene) {
    report.hostname = scene.hostnames.of(target, None).map(|name| name.to_string());
    if let Some(load) = load {
        (report.callers, report.load) = (load.callers.report(), Some(rates(target, load, scene)));
        report.forecast = load.forecast(judge.finders.nested_retries.attempts_on(target));
    }
}

pub(crate) fn target_row(target: &Target, load: &Load, judge: &Judge, scene: &Scene) -> TargetRow {
    let outage = scene.rules_at(target, load).outage.span(&load.timeline).filter(|_| load.is_failing());
    let standing = judge.target_findings.of(target).filter(|standing| !standing.is_ignored(target, scene.settings));
    TargetRow {
        target: target.address.to_string(),
        hostname: scene.hostnames.of(target, None).map(|name| name.to_string()),
        scope: target.scope.map(|scope| scope.to_string()),
        load: rates(target, load, scene),
        down_ms: outage.map(|spell| spell.lasted().as_millis()),
        severity: standing.map(|standing| standing.severity()).max(),
    }
}
