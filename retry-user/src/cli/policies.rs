//! `retryscope policies`

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use retry_core::reporting::{Policy, PolicyChange};
use retry_core::wording::counted;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::daemon_flags::DaemonFlags;
use super::session_flags::FINDINGS_MATCHED;
use super::values;
use crate::control::{Listing, Question};
use crate::output::file::ensure_apart;
use crate::output::style::{BOLD, paragraph};
use crate::output::{self, json, policies, records};
use crate::printable::Escaped;
use crate::silence::selector;
use crate::store::history::{History, PolicyRecord};
use crate::text_file;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0, with 3 if a policy is worse than in --against, or with 125 if retryscope failed."
)]
pub struct Options {
    #[command(flatten)]
    daemon: DaemonFlags,
    /// Say what has changed since this JSON of `policies`, `run` or `inject`, and fail if it has grown worse
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Only this service; `*` matches any text
    #[arg(long, value_name = "PATTERN")]
    service: Option<String>,
    /// Only this target; `*` matches any text
    #[arg(long, value_name = "PATTERN", value_parser = values::target_pattern)]
    target: Option<String>,
    /// Also write them as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Take them from this JSON report of `run` or `inject`, and not from the daemon
    report: Option<PathBuf>,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    policy: &'a Policy,
    /// Since `--against`, or else at the service's last restart that changed it.
    #[serde(flatten)]
    change: Option<PolicyChange>,
    changed_at: Option<String>,
}

fn read(path: &Path) -> Result<Vec<Policy>> {
    #[derive(Deserialize)]
    struct Document {
        policies: Vec<Policy>,
    }
    Ok(text_file::read_report::<Document>(
        path,
        "the --json of `policies`, `run` or `inject`, from a release that reports policies",
    )?
    .policies)
}

/// A test's server may have another port in each run, and `inject` has a policy for each place in the code.
fn counterpart<'a>(new: &Policy, all_new: &[&Policy], earlier: &'a [Policy]) -> Option<&'a Policy> {
    fn code(policy: &Policy) -> Option<(&str, Option<&str>)> {
        policy.call_site.as_ref().and_then(|it| Some((it.function.as_deref()?, it.file_name())))
    }
    let tests: [&dyn Fn(&Policy) -> bool; 3] = [
        &|it| it.target == new.target && code(it) == code(new) && it.operation == new.operation,
        &|it| it.target == new.target,
        &|it| code(it).is_some() && code(it) == code(new),
    ];
    tests.into_iter().enumerate().find_map(|(rank, fits)| {
        let fits = |it: &Policy| it.service == new.service && fits(it);
        let found: Vec<_> = earlier.iter().filter(|it| fits(it)).collect();
        let is_only = found.len() == 1 && all_new.iter().filter(|it| fits(it)).count() == 1;
        found.into_iter().max_by_key(|it| it.attempts).filter(|_| rank == 0 || is_only)
    })
}

pub fn run(options: Options) -> Result<u8> {
    ensure!(
        options.report.is_none() || !options.daemon.is_given(),
        "give a report, or --socket and --state-dir, but not both"
    );
    let earlier = options.against.as_deref().map(read).transpose()?;
    let mut json_file = options.daemon.output("--json", &options.json)?;
    ensure_apart("--json", &json_file, "the report", options.report.as_deref())?;
    let mut found = match &options.report {
        Some(path) => {
            let records = read(path)?.into_iter().map(|policy| PolicyRecord { policy, ..PolicyRecord::default() });
            Listing { records: records.collect(), ..Listing::default() }
        }
        None => {
            options.daemon.ask_or_read(&Question::Policies, |folder, _| History::query(folder, History::policies))?
        }
    };
    let fits = selector(&options.service, &options.target);
    found.records.retain(|it| fits(Some(&it.policy.service), &it.policy.target));
    found.records.sort_by(|a, b| (&a.policy.service, &a.policy.target).cmp(&(&b.policy.service, &b.policy.target)));

    let (all, mut matched): (Vec<_>, _) = (found.records.iter().map(|it| &it.policy).collect(), Vec::new());
    // The daemon still has the policies that it had before a deploy, until calls fail again.
    let mut stale = Vec::new();
    let listed = found.records.iter().map(|PolicyRecord { policy, before, .. }| {
        let (old, at) = match &earlier {
            Some(earlier) => (counterpart(policy, &all, earlier).inspect(|old| matched.push(*old)), None),
            None => before.as_ref().map(|(old, at)| (old, at.text())).unzip(),
        };
        stale
            .extend(old.filter(|old| options.report.is_none() && (old.last_call_ms - policy.last_call_ms).abs() < 1.0));
        let change = old.and_then(|old| policy.change_from(old));
        Listed { policy, changed_at: at.filter(|_| change.is_some()), change }
    });
    let listed: Vec<_> = listed.collect();
    let wanted = earlier.iter().flatten().filter(|it| fits(Some(&it.service), &it.target));
    let unseen: Vec<_> = wanted.filter(|it| !matched.contains(it) || stale.contains(it)).collect();

    let mut report = render(&listed, &unseen, earlier.is_some().then_some(listed.len() - matched.len()));
    records::remarks(&mut report, &found, false);
    output::beside(json_file.as_ref(), &report)?;
    let document = json!({
        "schema": json::SCHEMA,
        "complete": found.problems.is_empty(),
        "problems": found.problems,
        "policies": listed,
        "not_seen": unseen,
    });
    json_file.as_mut().map(|file| json::write_value(&document, file)).transpose()?;
    let is_worse = listed.iter().filter_map(|it| it.change.as_ref()).any(|change| change.worse);
    Ok(if earlier.is_some() && is_worse { FINDINGS_MATCHED } else { 0 })
}

/// `new` counts those that `--against` lacks.
fn render(listed: &[Listed], unseen: &[&Policy], new: Option<usize>) -> String {
    let mut out = String::new();
    listed.iter().for_each(|it| policies::describe(&mut out, it.policy));
    let changed: Vec<_> = listed.iter().filter_map(|it| Some((it, it.change.as_ref()?))).collect();
    let worse = changed.iter().filter(|(_, change)| change.worse).count();
    let changes = if changed.is_empty() {
        String::new()
    } else {
        format!(", of which {} changed, {worse} for the worse", changed.len())
    };
    let _ = writeln!(out, "\n{BOLD}retryscope: {}{changes}.{BOLD:#}", counted(listed.len() as u64, "policy"));
    for (it, PolicyChange { change, .. }) in changed {
        let when = it.changed_at.as_ref().map(|at| format!(", after its restart by {at}")).unwrap_or_default();
        paragraph(&mut out, "  ", &format!("{}: {}{when}.", policies::name(it.policy), Escaped(change)));
    }
    let names: Vec<_> = unseen.iter().take(10).map(|it| policies::name(it)).collect();
    let remarks = [
        listed
            .is_empty()
            .then(|| "A policy shows only once a call has met a failure. `inject` makes calls fail.".to_owned()),
        new.filter(|&new| new > 0)
            .map(|new| format!("--against has nothing to compare {} with.", counted(new as u64, "policy"))),
        (!unseen.is_empty()).then(|| {
            format!(
                "{} of --against could not be measured again, and may have changed: {}. That takes a failed call. A client that only repeats one request at a steady pace, as a load generator does, shows no policy even then.",
                counted(unseen.len() as u64, "policy"),
                names.join(", ")
            )
        }),
    ];
    remarks.into_iter().flatten().for_each(|remark| paragraph(&mut out, "  ", &remark));
    out
}
