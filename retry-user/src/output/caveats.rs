//! What a report of a command may have missed, and what would have told more.

use std::collections::BTreeMap;

use retry_core::model::Runtime;
use retry_core::reporting::Episode;
use retry_core::wording::counted;
use retry_probes::Container;

use crate::analysis::Summary;
use crate::printable::Escaped;

/// Each way in which the report may fall short of what happened.
pub fn all(summary: &Summary) -> impl Iterator<Item = String> {
    let (report, ending) = (&summary.report, summary.ending.as_ref());
    let containers = ending.map_or(&[][..], |ending| &ending.containers);
    let down = summary.beginning.probes.iter().filter_map(|probe| {
        let problem = Escaped(probe.problem.as_ref()?);
        Some(format!("The {} probe did not load, so {} went unseen: {problem}.", probe.name, probe.name.sees()))
    });
    let counts = [
        (report.lost_events, "Lost ", "event", ", so counts may be low."),
        (report.shed_attempts, "To keep up, retryscope only counted ", "attempt", ", which no episode holds."),
        (
            report.evictions,
            "To stay within its bounds, retryscope forgot ",
            "thing",
            " early: loops, processes or findings.",
        ),
        (report.ignored_findings, "The config ignores ", "finding", "."),
        (report.omitted_episodes, "Left out ", "lesser episode", ". The targets' totals still count them."),
        (ending.map_or(0, |ending| ending.left_running), "Left ", "process", " running, and no longer watched."),
        (
            ending.map_or(0, |ending| ending.left_cgroup),
            "Lost sight of ",
            "process",
            " that moved to another cgroup, which fails --fail-on. Run it without systemd-run or the like, or watch that cgroup with `retryscope daemon --cgroup`.",
        ),
    ];
    let counts = counts.into_iter().filter(|count| count.0 > 0);
    let remarks = [
        (ending.is_none(), "The recording is cut off or damaged: this is the report of the part that is whole."),
        (
            report.syscalls_unwatched_ms > 0.0,
            "System calls were sampled while nothing failed, so slow or brief loops on files and Unix sockets may be missing.",
        ),
        (ending.is_some_and(|ending| ending.stopped_at_duration), "It was ended by --duration."),
        (
            report.episodes.is_empty() && containers.is_empty(),
            "Descendants are watched, and the containers that they start. To watch others too, pass --cgroup.",
        ),
    ];
    down.chain(counts.map(|(count, before, noun, after)| format!("{before}{}{after}", counted(count, noun))))
        .chain(of_containers(containers))
        .chain(remarks.into_iter().filter(|remark| remark.0).map(|remark| remark.1.to_owned()))
        .chain(of_interpreters(summary).map(str::to_owned))
}

/// How many were watched, and why the others were not.
pub fn of_containers(containers: &[Container]) -> Vec<String> {
    let mut unwatched = BTreeMap::<_, Vec<_>>::new();
    for (problem, id) in containers.iter().filter_map(|it| Some((it.problem.as_ref()?, &it.id))) {
        unwatched.entry(problem).or_default().push(Escaped(id).to_string());
    }
    let remark = |(problem, ids): (&String, Vec<String>)| {
        let more = if ids.len() > 1 { format!(" The same goes for {}.", ids[1..].join(", ")) } else { String::new() };
        format!(
            "The container {} was not watched, since {}.{more} To watch a running one, pass --cgroup.",
            ids[0],
            Escaped(problem)
        )
    };
    let watched = containers.iter().filter(|it| it.problem.is_none()).count() as u64;
    let watched = (watched > 0).then(|| format!("Also watched {} that it started.", counted(watched, "container")));
    watched.into_iter().chain(unwatched.into_iter().map(remark)).collect()
}

fn of_interpreters(summary: &Summary) -> impl Iterator<Item = &'static str> {
    let any = |runtime, is_so: &dyn Fn(&Episode) -> bool| {
        summary.report.episodes.iter().any(|episode| episode.runtime == Some(runtime) && is_so(episode))
    };
    let has_no_frames = |episode: &Episode| episode.stack.is_empty();
    let is_async = |episode: &Episode| {
        episode.stack.iter().filter_map(|frame| frame.file.as_deref()).any(|file| file.contains("/asyncio/"))
    };
    let is_bare = !summary.beginning.has_hooks;
    let has_failed = summary.ending.as_ref().is_some_and(|ending| ending.exit_code != 0);
    let remarks = [
        (
            is_bare && (any(Runtime::Node, &|_| true) || any(Runtime::Jvm, &|_| true)),
            "With --hooks, retries in Node and the JVM would have their lines, tasks, tests and exceptions.",
        ),
        (
            is_bare && any(Runtime::Python, &|episode| has_failed || (episode.context.is_none() && is_async(episode))),
            "With --hooks, retries in Python would have their asyncio tasks, and the exception that ended them.",
        ),
        (
            any(Runtime::Python, &has_no_frames),
            "Python's frames could not be read for some retries. `retryscope doctor` lists the versions that can be.",
        ),
    ];
    remarks.into_iter().filter(|remark| remark.0).map(|remark| remark.1)
}
