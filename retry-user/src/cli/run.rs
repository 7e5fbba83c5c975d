//! `retryscope run`

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use retry_probes::{Audience, Probe};
use retry_symbols::functions::{self, Wanted};

use super::session_flags::{FINDINGS_MATCHED, SessionFlags};
use super::values;
use crate::analysis::{Analysis, Beginning, Summary};
use crate::gate::junit::{Case, Suite};
use crate::gate::{Entry, Gate};
use crate::invoker::Invoker;
use crate::output::file::ensure_apart;
use crate::output::file::{self, OutputFile};
use crate::output::finding;
use crate::output::live::Ticker;
use crate::output::style;
use crate::output::{json, stderr, text, to_stderr};
use crate::printable::Escaped;
use crate::scan::source::Source;
use crate::session::{Session, interrupt};
use crate::store::recording::Recorder;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with CMD's status, 3 if CMD succeeded and --fail-on matched, or 125 if retryscope failed."
)]
pub struct Options {
    /// Also write the report as JSON; `-` is stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// End CMD after this long, such as 30s or 5m, and count that as success
    #[arg(long, value_name = "T", value_parser = values::duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// Keep what was observed, for `retryscope replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Watch a function's result; FAILURE is negative (the default), nonzero, zero, null, false, or error (Go's default)
    #[arg(long = "function", value_name = "BINARY:SYMBOL[=FAILURE]")]
    functions: Vec<Wanted>,
    /// Load a hook into Python, Node and the JVM through their environment, to learn lines, tasks, tests and exceptions
    #[arg(long)]
    hooks: bool,
    #[command(flatten)]
    flags: SessionFlags,
    /// The command to observe, with its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<u8> {
    let settings = options.flags.settings()?;
    let has_syscalls = options.flags.has(Probe::Syscalls);
    ensure!(has_syscalls || !options.hooks, "--hooks needs the syscalls probe; add it to --probes");
    let functions = functions::find_all(&options.functions)?;
    let invoker = Invoker::find();
    let open = |path| OutputFile::open_any(path, invoker.as_ref());
    ensure!(options.record.as_deref() != Some(Path::new("-")), "CMD keeps stdout, so give --record a file");
    let (mut json_file, record_file) = (open(&options.json)?, open(&options.record)?);
    ensure_apart("--json", &json_file, "--record", options.record.as_deref())?;
    let mut gate = options.flags.gate(invoker.as_ref(), [("--json", &options.json), ("--record", &options.record)])?;

    let source = Source::read_any(&options.flags.source)?;
    let has_every_site = options.hooks || source.is_some();
    let audience = if has_every_site { Audience::Injector } else { Audience::Invoker };
    let mut session = Session::prepare(options.flags.probes.as_deref(), audience, &settings.limits)?;
    session.check_not_blind()?;
    session.add_functions(&functions)?;
    session.add_cgroups(&options.flags.cgroups)?;
    if options.hooks {
        session.add_hooks()?;
    }
    for (probe, problem) in session.statuses().iter().filter_map(|probe| Some((probe.name, probe.problem.as_ref()?))) {
        log::warn!("going on without the {probe} probe: {problem}");
    }
    let program = Path::new(&options.command[0]);
    let beginning = Beginning {
        at: session.began,
        program: program.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        probes: session.statuses().to_vec(),
        has_hooks: options.hooks,
        has_every_site,
    };
    let mut command = Command::new(program);
    command.args(&options.command[1..]);
    stderr::stop_waiting()?;
    let child = session.launch(command, invoker.as_ref().filter(|_| !options.flags.as_root))?;

    // From here on the command is running, so a recording that fails must not end the session.
    let mut recorder = record_file.map(|file| Recorder::begin(file, &beginning));
    let (mut analysis, mut ticker) = (Analysis::new(beginning, settings.clone()), Ticker::default());
    let ending = session.follow(child, options.duration, |events, is_last| {
        if let Some(Ok(writing)) = &mut recorder
            && let Err(error) = writing.record(events)
        {
            recorder = Some(Err(error));
        }
        events.iter().for_each(|event| analysis.handle(event));
        // Until its code is known, it cannot be told whether a finding is new.
        if !is_last && !gate.has_baseline() {
            to_stderr(&ticker.lines(&analysis.poll_findings()));
        }
    })?;
    let is_complete = session.interruption.is_none();
    drop(session);

    let recorded = recorder.map(|recorder| recorder?.end(&ending)).transpose();
    let exit_code = ending.exit_code;
    // What was not watched must not pass a gate.
    let is_unwatched = ending.left_cgroup > 0 && options.flags.fail_on.is_some();
    let mut summary = analysis.finish(Some(ending));
    gate.mark_all(&mut summary.report);
    if let Some(source) = &source {
        let report = &mut summary.report;
        for finding in &mut report.findings {
            let episode = finding::episode_of(finding, &report.episodes);
            source.explain(finding, episode);
        }
    }
    let mut report = text::render(&summary);
    if let Some(source) = &source {
        report += &source.conclusion(&summary.report.findings, &summary.report.episodes, summary.reached.as_ref());
    }
    for remark in gate.remarks(&summary.report.findings, &settings, is_complete, true) {
        style::paragraph(&mut report, "  ", &remark);
    }
    to_stderr(&report);
    // A pager may take its time, unless the run was to end by a deadline or a signal. Only stdout has to come after it.
    let may_give_up = options.duration.is_some() || !is_complete;
    if gate.on_stdout().or(json_file.as_ref()).is_some_and(OutputFile::is_stdout) {
        stderr::flush(may_give_up);
    }
    json_file.as_mut().map(|file| json::write(&summary, file)).transpose()?;
    write_for_ci(&mut gate, &summary, is_complete)?;
    if !may_give_up {
        interrupt::allow();
    }
    stderr::flush(may_give_up);
    recorded.map_err(|error| file::failure(&options.record.unwrap_or_default(), &error))?;

    let matched = is_unwatched || gate.is_failed_by(&summary.report.findings);
    Ok(if exit_code == 0 && matched { FINDINGS_MATCHED } else { exit_code })
}

/// Each target is a test case.
fn write_for_ci(gate: &mut Gate, summary: &Summary, is_complete: bool) -> Result<()> {
    let (report, mut cases) = (&summary.report, BTreeMap::<_, Case>::new());
    let mut entries = Vec::new();
    for target in report.targets.iter().filter(|target| target.retries > 0) {
        let output = format!("{} attempts, of which {} were retries\n", target.attempts, target.retries);
        cases.entry(style::place(&Escaped(&target.target).to_string(), &None, &target.scope)).or_default().output =
            output;
    }
    for (place, finding) in report.findings.iter().enumerate() {
        let mut body = String::new();
        finding::body(&mut body, finding, finding::episode_of(finding, &report.episodes), false);
        entries.push(Entry::new(finding, &body));
        let name = style::place(&Escaped(&finding.target).to_string(), &None, &finding.scope);
        cases.entry(name).or_default().findings.push(place);
    }
    let has_left = summary.ending.as_ref().is_some_and(|ending| ending.left_cgroup > 0);
    let inconclusive = has_left.then(|| "a process moved to another cgroup, and went unwatched".to_owned());
    let whole = Case { name: "all processes were watched".into(), inconclusive, ..Case::default() };
    let cases = [whole].into_iter().chain(cases.into_iter().map(|(name, case)| Case { name, ..case })).collect();
    gate.write(&entries, vec![Suite { name: Escaped(&summary.beginning.program).to_string(), cases }], is_complete)
}
