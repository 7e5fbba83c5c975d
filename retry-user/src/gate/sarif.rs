//! The findings as SARIF 2.1.0, which code review shows beside the lines that they name.

use std::collections::BTreeMap;

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use retry_core::Frame;
use retry_core::judge::{Finding, Severity};
use serde_json::{Value, json};

use super::Entry;
use super::repository::Repository;
use crate::output::file::OutputFile;
use crate::output::json::write_value;

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn write(
    entries: &[Entry],
    repository: &Repository,
    has_baseline: bool,
    is_complete: bool,
    file: &mut OutputFile,
) -> Result<()> {
    let advice: BTreeMap<_, _> = entries.iter().rev().map(|it| (it.finding.kind, &it.finding.advice)).collect();
    let rules = advice.iter().map(|(kind, advice)| {
        let title = kind.name().replace('_', " ");
        json!({ "id": kind, "shortDescription": { "text": format!("Retries: {title}") }, "help": { "text": advice } })
    });
    let driver =
        json!({ "name": "retryscope", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Vec<_>>() });
    let results: Vec<_> = entries.iter().map(|entry| result(entry, repository, has_baseline)).collect();
    let invocation = json!({ "executionSuccessful": is_complete });
    let run = json!({ "tool": { "driver": driver }, "invocations": [invocation], "results": results });
    write_value(&json!({ "$schema": SCHEMA, "version": "2.1.0", "runs": [run] }), file)
}

fn result(Entry { finding, text }: &Entry, repository: &Repository, has_baseline: bool) -> Value {
    let level = match finding.severity {
        Severity::Critical => "error",
        Severity::Warning => "warning",
        Severity::Info => "note",
    };
    // Square brackets would make a link of an observed program's text, and braces a placeholder.
    let text = text.trim().replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    let mut places = locations(finding, repository);
    let related = places.split_off(places.len().min(1));
    let mut result = json!({
        "ruleId": finding.kind,
        "level": level,
        "message": { "text": text.replace('{', "{{").replace('}', "}}") },
        "locations": places,
        "relatedLocations": related,
        "partialFingerprints": { "retryscope/v1": finding.fingerprint },
    });
    if has_baseline {
        result["baselineState"] = json!(if finding.accepted { "unchanged" } else { "new" });
        result["suppressions"] = if finding.accepted { json!([{ "kind": "external" }]) } else { json!([]) };
    }
    result
}

/// Those in the repository, with the line to change first.
fn locations(finding: &Finding, repository: &Repository) -> Vec<Value> {
    let location = |frame: &Frame| {
        let uri = utf8_percent_encode(&repository.path_of(frame.file.as_deref()?)?, ESCAPED_IN_PATHS).to_string();
        let mut place = json!({ "artifactLocation": { "uri": uri, "uriBaseId": "%SRCROOT%" } });
        if let Some(line) = frame.line.filter(|&line| line > 0) {
            place["region"] = json!({ "startLine": line });
        }
        Some(json!({ "physicalLocation": place }))
    };
    let mut all = Vec::new();
    for place in finding.code().chain(finding.call_site.as_deref()).filter_map(location) {
        if !all.contains(&place) {
            all.push(place);
        }
    }
    all
}
