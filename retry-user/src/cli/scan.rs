//! `retryscope scan`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use retry_core::judge::{Finding, Severity};
use retry_core::wording::counted;
use retry_scan::{Piece, Scan};
use serde::Serialize;
use serde_json::json;

use super::session_flags::FINDINGS_MATCHED;
use super::values;
use crate::config::Config;
use crate::gate::junit::{Case, Suite};
use crate::gate::{Entry, Gate, GateFlags};
use crate::invoker::Invoker;
use crate::output::file::{OutputFile, ensure_apart};
use crate::output::style::paragraph;
use crate::output::{self, json};
use crate::printable::Escaped;
use crate::scan::reach::{Index, Reach, Report};
use crate::scan::{self, findings, text};

#[derive(clap::Args)]
#[command(after_help = "Exits with 0, with 3 if --fail-on matched, or with 125 if retryscope failed.")]
pub struct Options {
    /// Say which of the retry code this JSON report of `run --source`, `run --hooks` or `inject` has reached
    #[arg(long, value_name = "REPORT")]
    reached: Vec<PathBuf>,
    /// Also write the result as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Exit with 3 if there is a new finding of this severity or worse
    #[arg(long, value_name = "SEVERITY", value_parser = values::one_of(&Severity::ALL))]
    fail_on: Option<Severity>,
    #[command(flatten)]
    gate: GateFlags,
    /// Ignore rules
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Source files and folders
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
}

#[derive(Serialize)]
struct RetryCode<'a> {
    #[serde(flatten)]
    piece: &'a Piece,
    reached: Option<Reach>,
}

pub fn run(options: Options) -> Result<u8> {
    // `scan --json shop.py` has left out a file's name.
    if let Some(path) = options.json.iter().chain(options.gate.outputs()).find(|it| retry_scan::is_source(it)) {
        bail!(
            "a report would replace the source file {}; give the report a name of its own",
            Escaped(&path.to_string_lossy())
        );
    }
    let settings = Config::read_or_default(options.config.as_deref())?.settings;
    let reports = options.reached.iter().map(|path| Report::read(path)).collect::<Result<Vec<_>>>()?;
    let invoker = Invoker::find();
    let mut json_file = OutputFile::open_any(&options.json, invoker.as_ref())?;
    options.reached.iter().try_for_each(|report| ensure_apart("--json", &json_file, "--reached", Some(report)))?;
    let inputs: Vec<_> = options.reached.iter().cloned().map(Some).collect();
    let others = [("--json", &options.json), ("--config", &options.config)].into_iter();
    let others: Vec<_> = others.chain(inputs.iter().map(|report| ("--reached", report))).collect();
    let mut gate = Gate::open(&options.gate, options.fail_on, invoker.as_ref(), &others)?;

    let scan = scan::read(&options.paths)?;
    let reached = Index::new(&scan.pieces).reach_of_all(&reports);
    let mut findings = findings::find(&scan);
    let ignored = findings.extract_if(.., |finding| settings.ignores_finding(finding, None, None)).count() as u64;
    let by_comment: Vec<_> = findings.extract_if(.., |finding| finding.accepted).collect();
    findings.iter_mut().for_each(|finding| gate.mark(finding, None));

    let mut report = text::render(&scan, &findings, (!reports.is_empty()).then_some(&reached));
    let own = [(ignored, "The config ignores"), (by_comment.len() as u64, "Comments accept")];
    let own = own.into_iter().filter(|it| it.0 > 0).map(|(count, who)| format!("{who} {}.", counted(count, "finding")));
    own.chain(gate.remarks(&findings, &settings, true, true)).for_each(|remark| paragraph(&mut report, "  ", &remark));
    output::beside(gate.on_stdout().or(json_file.as_ref()), &report)?;

    findings.extend(by_comment.into_iter().map(|mut finding| {
        gate.mark(&mut finding, None);
        finding.accepted = true;
        finding
    }));
    if let Some(file) = &mut json_file {
        let code = scan.pieces.iter().zip(reached).map(|(piece, reached)| RetryCode { piece, reached });
        let passed_over = scan.passed_over.iter();
        let passed_over =
            passed_over.map(|(file, why)| json!({ "file": file.to_string_lossy(), "reason": why.to_string(), "in_part": why.is_partial() }));
        let document = json!({
            "schema": json::SCHEMA,
            "files": scan.files,
            "lines": scan.lines,
            "retry_code": code.collect::<Vec<_>>(),
            "findings": findings,
            "ignored_findings": ignored,
            "passed_over": passed_over.collect::<Vec<_>>(),
        });
        json::write_value(&document, file)?;
    }
    let entries: Vec<_> = findings.iter().map(|finding| Entry::new(finding, &text::body(finding))).collect();
    gate.write(&entries, vec![suite(&scan, &findings)], true)?;
    Ok(if gate.is_failed_by(&findings) { FINDINGS_MATCHED } else { 0 })
}

/// Each file that has retry code, or that was passed over, is a test case.
fn suite(scan: &Scan, findings: &[Finding]) -> Suite {
    let mut cases = BTreeMap::<_, Case>::new();
    for piece in &scan.pieces {
        cases.entry(piece.file.to_string_lossy()).or_default().output += &(text::place(piece) + "\n");
    }
    for (place, finding) in findings.iter().enumerate() {
        cases.entry(finding.target.as_str().into()).or_default().findings.push(place);
    }
    for (file, _) in &scan.passed_over {
        cases.entry(file.to_string_lossy()).or_default().skipped = Some("it could not be read in full");
    }
    let cases = cases.into_iter().map(|(name, case)| Case { name: Escaped(&name).to_string(), ..case });
    Suite { name: "scan".into(), cases: cases.collect() }
}
