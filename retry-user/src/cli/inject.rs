//! `retryscope inject`

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use retry_core::TargetPattern;
use retry_core::inject::{Fault, MOST_TIMES, Summary};
use retry_core::model::Evidence;
use retry_core::wording::counted;
use retry_probes::Probe;
use retry_probes::host;
use serde_json::json;

use super::session_flags::{FINDINGS_MATCHED, SessionFlags};
use super::values;
use crate::gate::Entry;
use crate::inject::campaign::{self, Choices, Discovery, Step};
use crate::inject::suite::{self, Case};
use crate::inject::{Conditions, Injector, results, text};
use crate::invoker::Invoker;
use crate::output::file::OutputFile;
use crate::output::text::{BOLD, DIM, paragraph};
use crate::output::{self, json, to_stderr};

const INCONCLUSIVE: u8 = 4;

#[derive(clap::Args)]
#[command(
    after_help = "CMD runs many times: once untouched, and then about ten times for each dependency. Whatever it writes, sends \
                  or deletes, it does each time, so point it at nothing that matters.\n\n\
                  Exits with 0, or with 125 if retryscope failed or CMD fails untouched. With --fail-on, it exits with 3 if that \
                  matched, or else with 4 if a run was inconclusive or there was nothing to inject into."
)]
pub struct Options {
    /// Run each line of this file with sh, in place of CMD, and give each dependency to the quickest that reaches it
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    commands: Option<PathBuf>,
    /// Try every line of --commands that reaches a dependency, since in a script each may run other code
    #[arg(long, conflicts_with = "command")]
    each_command: bool,
    /// Run the commands untouched, print the plan, and stop
    #[arg(long, conflicts_with_all = ["junit", "sarif", "write_baseline"])]
    plan: bool,
    /// Make each different HTTP request a point, and not only each call site
    #[arg(long)]
    each_request: bool,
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
    /// Load no hook into Python, Node and the JVM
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
    let cases = options.commands.as_deref().map_or_else(|| Ok(vec![Case::single(options.command)]), suite::read)?;
    let invoker = Invoker::find();
    let open = |path| OutputFile::open_any(path, invoker.as_ref());
    let mut json_file = open(&options.json)?;
    let is_shared = json_file.as_ref().zip(options.commands.as_ref()).is_some_and(|(json, other)| json.is_at(other));
    ensure!(!is_shared, "--json and --commands name the same file; give each its own");
    let mut gate =
        options.flags.gate(invoker.as_ref(), [("--json", &options.json), ("--commands", &options.commands)])?;

    let Options { targets, sites, faults, times, .. } = options;
    let choices = Choices {
        targets,
        sites,
        faults,
        times,
        patience: options.patience.into(),
        is_by_command: options.each_command,
    };
    let user = invoker.filter(|_| !options.flags.as_root);
    let conditions = Conditions {
        settings,
        user,
        has_hooks: !options.no_hooks && options.flags.has(Probe::Syscalls),
        shows_output: options.show_output,
        is_by_request: options.each_request,
        time_limit: options.time_limit.into(),
    };
    let (mut injector, began) = (Injector::prepare(options.flags.probes.as_deref(), conditions)?, host::now());
    let discovery = campaign::discover(&mut injector, &cases)?;
    let steps =
        if injector.interruption().is_none() { campaign::plan(&cases, &discovery, &choices)? } else { Vec::new() };
    let summary = if options.plan || steps.is_empty() {
        Summary::default()
    } else {
        to_stderr(&format!("{DIM}retryscope:{DIM:#} {}\n", campaign::forecast(&steps, &choices)));
        campaign::carry_out(&mut injector, &steps, &choices)?
    };
    let findings = results::findings(&summary, &injector.origins, &gate);
    let mut report = if options.plan { campaign::describe(&steps) } else { text::render(&summary, &findings) };

    let (took, is_complete) = (host::now() - began, injector.interruption().is_none());
    let runs = summary.runs().count() as u64;
    let verdict = match steps.len() {
        0 if is_complete => "nothing to inject into: no TCP peer was reached.".to_owned(),
        _ if options.plan => campaign::forecast(&steps, &choices),
        _ => format!("{}, in {} over {took}.", text::tally(&summary, &findings), counted(runs, "run")),
    };
    let _ = writeln!(report, "\n{BOLD}retryscope: {verdict}{BOLD:#}");
    let passed_over = campaign::passed_over(&cases, &discovery, &steps);
    caveats(&mut report, &summary, &discovery, &passed_over, &injector);
    for remark in gate.remarks(&findings, &injector.conditions.settings, is_complete && !options.plan) {
        paragraph(&mut report, "  ", &remark);
    }
    output::beside(gate.on_stdout().or(json_file.as_ref()), &report)?;

    if let Some(file) = &mut json_file {
        let mut document = json!({
            "schema": json::SCHEMA,
            "command": { "program": cases[0].program(), "exit_code": (is_complete || !steps.is_empty()).then_some(0) },
            "complete": is_complete,
            "duration_ms": took.as_millis(),
            "probes": injector.probes(),
            "lost_events": injector.lost_events,
            "plan": steps.iter().map(Step::planned).collect::<Vec<_>>(),
            "unreached": discovery.unreached,
            "passed_over": passed_over,
        });
        document
            .as_object_mut()
            .zip(json!(summary).as_object_mut())
            .into_iter()
            .for_each(|(all, more)| all.append(more));
        // Each rests on an injected fault. A finding's `evidence` is its sentence.
        for (item, episode) in document["episodes"].as_array_mut().into_iter().flatten().zip(&summary.episodes) {
            let origin = injector.origins.of(episode);
            item["evidence"] = json!(Evidence::Shown);
            item["context"] = json!(origin.map(|it| &it.context));
            item["retried_by"] = json!(origin.map(|it| &it.retried_by));
            item["exception"] = json!(origin.map(|it| &it.exception));
        }
        for (item, finding) in document["findings"].as_array_mut().into_iter().flatten().zip(&findings) {
            let whole = json!(finding);
            item["evidence_level"] = json!(Evidence::Shown);
            for field in ["context", "retried_by", "exception", "fingerprint", "accepted"] {
                whole.get(field).into_iter().for_each(|value| item[field] = value.clone());
            }
        }
        json::write_value(&document, file)?;
    }
    let entries = summary.findings.iter().zip(&findings);
    let entries: Vec<_> = entries.map(|(it, whole)| Entry::new(whole, &text::body(it, whole, &summary))).collect();
    gate.write(&entries, results::suites(&summary, is_complete), is_complete)?;

    Ok(match injector.interruption() {
        Some(signal) => 128 + signal,
        None if options.flags.fail_on.is_none() || options.plan => 0,
        None if gate.is_failed_by(&findings) => FINDINGS_MATCHED,
        None if summary.inconclusive_runs() > 0 || steps.is_empty() => INCONCLUSIVE,
        None => 0,
    })
}

fn caveats(out: &mut String, summary: &Summary, discovery: &Discovery, passed_over: &[usize], injector: &Injector) {
    text::unreached(out, &discovery.unreached.iter().cloned().collect::<Vec<_>>());
    let silenced = summary.runs().filter(|run| run.trial.ignored_findings > 0).count() as u64;
    let remarks = [
        (silenced > 0).then(|| format!("The config ignores findings in {}.", counted(silenced, "run"))),
        (!passed_over.is_empty()).then(|| {
            let commands = counted(passed_over.len() as u64, "command");
            format!("Passed over {commands}, since a quicker one reaches the same peer from the same place in a script. If it runs other code there, add --each-command.")
        }),
        injector.interruption().map(|_| "It was stopped early, and this is only what had been tried.".to_owned()),
        (injector.lost_events > 0)
            .then(|| format!("Lost {}, so counts may be low.", counted(injector.lost_events, "event"))),
        discovery
            .is_cut
            .then(|| "Not every attempt could be followed, so some injection points may be missing.".to_owned()),
    ];
    remarks.into_iter().flatten().for_each(|remark| paragraph(out, "  ", &remark));
}
