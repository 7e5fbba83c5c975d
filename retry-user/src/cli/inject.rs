//! `retryscope inject`

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use retry_core::TargetPattern;
use retry_core::inject::MOST_TIMES;
use retry_core::wording::counted;
use retry_hooks::go::Overlay;
use retry_probes::{Probe, host};

use super::session_flags::{FINDINGS_MATCHED, SessionFlags};
use super::values;
use crate::gate::Entry;
use crate::inject::discovery;
use crate::inject::fault::Fault;
use crate::inject::plan::{self, Choices, Shard};
use crate::inject::suite::{self, Case};
use crate::inject::summary::Summary;
use crate::inject::{Conditions, Injector, campaign, document, results, text};
use crate::invoker::Invoker;
use crate::output::file::{OutputFile, ensure_apart};
use crate::output::style::{BOLD, DIM, paragraph};
use crate::output::{self, json, to_stderr};
use crate::scan::source::Source;
use crate::session::interrupt;

const INCONCLUSIVE: u8 = 4;

#[derive(clap::Args)]
#[command(
    after_help = "CMD runs many times: twice with no fault, and then about ten times for each dependency. Whatever it writes, sends \
                  or deletes, it does each time, so point it at nothing that matters.\n\n\
                  Exits with 0, or with 125 if retryscope failed or CMD fails untouched. With --fail-on, it exits with 3 if that \
                  matched, or else with 4 if a run was inconclusive or there was nothing to inject into."
)]
pub struct Options {
    /// Run each line of this file with sh, in place of CMD, and give each dependency to the quickest that reaches it
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    commands: Option<PathBuf>,
    /// Try every test, and every line of --commands, that reaches a point, and not only the quickest
    #[arg(long, visible_alias = "each-test")]
    each_command: bool,
    /// Run the commands with no fault, print the plan, and stop
    #[arg(long, conflicts_with_all = ["junit", "sarif", "write_baseline"])]
    plan: bool,
    /// Make each different HTTP request a point, and not only each call site
    #[arg(long)]
    each_request: bool,
    /// Run only the test of this name
    #[arg(long = "test", value_name = "NAME", conflicts_with = "no_hooks", allow_hyphen_values = true)]
    tests: Vec<String>,
    /// Try only this share of the points, such as 2/5, and leave the rest to other machines
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Make this many runs at once. They must not disturb each other, as through a fixed port or a shared database
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(1..=32))]
    jobs: u8,
    /// Only this peer, such as 127.0.0.1:5432, 10.0.0.0/8 or *:6379
    #[arg(long = "target", value_name = "PEER", value_parser = |text: &str| TargetPattern::try_from(text.to_owned()))]
    targets: Vec<TargetPattern>,
    /// Only points whose program, request or call site has this text, such as pay.c:41
    #[arg(long = "site", value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    sites: Vec<String>,
    /// Only these faults
    #[arg(long = "fault", value_name = "LIST", value_delimiter = ',', value_parser = values::one_of(&Fault::ALL))]
    faults: Vec<Fault>,
    /// How many attempts fail in each run [default: 1,100]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_TIMES)))]
    times: Vec<u32>,
    /// How much longer than usual a run with faults may take
    #[arg(long, value_name = "T", value_parser = values::duration, default_value = "40s")]
    patience: Duration,
    /// How long an untouched run may take
    #[arg(long, value_name = "T", value_parser = values::duration, default_value = "30m")]
    time_limit: Duration,
    /// Also write the report as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Pass what CMD prints on to stderr
    #[arg(long)]
    show_output: bool,
    /// Load no hook into Python, Node, the JVM and Go
    #[arg(long)]
    no_hooks: bool,
    #[command(flatten)]
    flags: SessionFlags,
    /// A command that succeeds, such as a test suite, with its arguments
    #[arg(value_name = "CMD", required_unless_present = "commands", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<u8> {
    let settings = options.flags.settings()?;
    ensure!(options.flags.has(Probe::Sockets), "inject needs the sockets probe; add it to --probes");
    ensure!(options.jobs == 1 || options.flags.cgroups.is_empty(), "runs cannot share a --cgroup; leave out --jobs");
    let cases = options.commands.as_deref().map_or_else(|| Ok(vec![Case::single(options.command)]), suite::read)?;
    let invoker = Invoker::find();
    let open = |path| OutputFile::open_any(path, invoker.as_ref());
    let mut json_file = open(&options.json)?;
    ensure_apart("--json", &json_file, "--commands", options.commands.as_deref())?;
    let mut gate =
        options.flags.gate(invoker.as_ref(), [("--json", &options.json), ("--commands", &options.commands)])?;

    json_file.iter_mut().try_for_each(OutputFile::clear)?;
    gate.clear_reports()?;

    let source = Source::read_any(&options.flags.source)?;
    let Options { targets, sites, faults, times, shard, .. } = options;
    let (patience, is_by_command) = (options.patience.into(), options.each_command);
    let choices = Choices { targets, sites, faults, times, patience, is_by_command, shard };
    let user = invoker.filter(|_| !options.flags.as_root);
    let has_hooks = !options.no_hooks && options.flags.has(Probe::Syscalls);
    let conditions = Conditions {
        settings,
        probes: options.flags.probes.clone(),
        cgroups: options.flags.cgroups.clone(),
        overlay: has_hooks.then(|| overlay(&cases, user.as_ref())).flatten(),
        user,
        has_hooks,
        shows_output: options.show_output,
        time_limit: options.time_limit.into(),
    };
    let (mut injector, began) = (Injector::prepare(&conditions)?, host::now());
    for status in injector.probes() {
        status.problem.iter().for_each(|problem| log::warn!("going on without the {} probe: {problem}", status.name));
    }
    let discovery = discovery::discover(&mut injector, &cases, &options.tests, options.each_request)?;
    let steps = if interrupt::first().is_none() { plan::plan(&cases, &discovery, &choices)? } else { Vec::new() };
    let (mut summary, mut runs) = (Summary::default(), 0);
    if !options.plan && !steps.is_empty() {
        ensure!(
            options.jobs == 1 || !discovery.relaying.has_unix_sockets(),
            "only one run at a time can stand in for a Unix socket; leave out --jobs, or use --shard"
        );
        to_stderr(&format!("{DIM}retryscope:{DIM:#} {}\n", plan::forecast(&steps, &discovery, &choices)));
        let trials;
        (trials, runs) = campaign::carry_out(&mut injector, (&steps, &discovery, &choices), options.jobs.into())?;
        steps.iter().zip(trials).filter(|it| !it.1.is_empty()).for_each(|(step, trials)| summary.add(step, trials));
    }
    for found in &mut summary.findings {
        gate.mark(&mut found.finding, summary.dependencies[found.dependency].point.operation);
        let episode = found.finding.episode.map(|id| &summary.episodes[id as usize - 1]);
        source.iter().for_each(|source| source.explain(&mut found.finding, episode));
    }
    let findings: Vec<_> = summary.findings.iter().map(|found| found.finding.clone()).collect();
    let mut report = if options.plan { plan::describe(&steps) } else { text::render(&summary) };

    let (took, is_complete) = (host::now() - began, interrupt::first().is_none());
    let is_idle = is_complete && discovery.points.is_empty();
    let verdict = match steps.len() {
        _ if is_idle && discovery.unreached.is_empty() => "nothing to inject into: no peer was reached.".to_owned(),
        _ if is_idle => "nothing to inject into: no peer could be made to fail.".to_owned(),
        0 if is_complete => "no injection point falls to this shard.".to_owned(),
        _ if options.plan => plan::forecast(&steps, &discovery, &choices),
        _ => format!("{}, in {} over {took}.", text::tally(&summary), counted(runs, "run")),
    };
    let _ = writeln!(report, "\n{BOLD}retryscope: {verdict}{BOLD:#}");
    let passed_over = plan::passed_over(&cases, &discovery, &choices);
    text::caveats(&mut report, &summary, &discovery, &passed_over, injector.lost_events);
    // A part of the suite cannot say what the rest would meet.
    let is_whole = !options.plan && shard.is_none() && options.tests.is_empty();
    for remark in gate.remarks(&findings, &conditions.settings, is_complete, is_whole) {
        paragraph(&mut report, "  ", &remark);
    }
    if let Some(source) = &source {
        report += &source.conclusion(&findings, &summary.episodes, Some(&injector.reached()));
    }
    output::beside(gate.on_stdout().or(json_file.as_ref()), &report)?;

    if let Some(file) = &mut json_file {
        let (program, steps, passed_over) = (&cases[0].program(), &steps, &passed_over);
        let facts = document::Facts { program, is_complete, took, steps, passed_over };
        let document = document::of(&facts, &injector, &discovery, &summary);
        json::write_value(&document, file)?;
    }
    let entries = summary.findings.iter().map(|found| Entry::new(&found.finding, &text::body(found, &summary)));
    gate.write(&entries.collect::<Vec<_>>(), results::suites(&summary, &discovery.left_out, is_idle), is_complete)?;

    Ok(match interrupt::first() {
        Some(signal) => 128 + signal,
        None if options.flags.fail_on.is_none() || options.plan => 0,
        None if gate.is_failed_by(&findings) => FINDINGS_MATCHED,
        None if summary.inconclusive_runs() > 0 || is_idle => INCONCLUSIVE,
        None => 0,
    })
}

/// With it Go compiles its standard library anew, so it is kept for commands that are likely to test Go.
fn overlay(cases: &[Case], user: Option<&Invoker>) -> Option<Overlay> {
    let is_module = Path::new("go.mod").exists();
    let mut go = Command::new("go");
    if let Some(user) = user {
        go.uid(user.uid.as_raw()).gid(user.gid.as_raw()).envs(user.account.iter().map(|it| ("HOME", &it.dir)));
    }
    let overlay = (is_module || cases.iter().any(Case::runs_go_tests)).then(|| Overlay::write(go))?;
    overlay.inspect_err(|error| log::warn!("going on without the hook for Go: {error:#}")).ok()
}
