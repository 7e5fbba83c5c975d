//! One finding as text, as every command shows it.

use std::fmt::Write;

use retry_core::judge::Finding;
use retry_core::report::ProcessReport;
use retry_core::reporting::Episode;
use retry_core::wording::counted;

use super::code::{self, call_site, grounds};
use super::load;
use super::style::{self, BOLD, DIM, paragraph, place};
use crate::printable::Escaped;

/// `critical  tight_loop  billing[4711] → 127.0.0.1:5432`
pub fn headline(finding: &Finding) -> String {
    let style = style::of_severity(finding.severity);
    let who = finding.process.as_ref().map(|process| format!("{} → ", actor(process))).unwrap_or_default();
    let target = match finding.targets {
        Some(count) => counted(count, "target"),
        None => place(&Escaped(&finding.target).to_string(), &finding.hostname, &finding.scope),
    };
    format!("{style}{}{style:#}  {BOLD}{}{BOLD:#}  {who}{target}", finding.severity, finding.kind)
}

pub fn actor(process: &ProcessReport) -> String {
    format!("{}[{}]", Escaped(&process.name), process.pid)
}

/// `with_times` tells when a storm began, counting from the start of observation.
pub fn body(out: &mut String, finding: &Finding, episode: Option<&Episode>, with_times: bool) {
    let operation = episode.map(|episode| format!("{}: ", Escaped(&episode.operation))).unwrap_or_default();
    paragraph(out, "  ", &format!("{operation}{}", Escaped(&finding.evidence)));
    if let Some(site) = &finding.call_site {
        let _ = writeln!(out, "  at {}", call_site(site));
        if let Some((line, source)) = site.line.zip(site.source.as_ref()) {
            let _ = writeln!(out, "    {DIM}{line} |{DIM:#} {}", Escaped(source));
        }
    }
    if let Some(retrier) = &finding.retried_by {
        let _ = writeln!(out, "  {}", code::retrier(retrier));
    }
    if let Some(grounds) = grounds(finding.context.as_ref(), finding.evidence_level) {
        let _ = writeln!(out, "  {DIM}{grounds}{DIM:#}");
    }
    if let Some(why) = &finding.withdrawn {
        return paragraph(out, "  ", &format!("Withdrawn. {}", Escaped(why)));
    }
    if finding.episodes > 1 {
        paragraph(out, "  ", &format!("The same in {}.", counted(finding.episodes - 1, "more episode")));
    }
    if let Some(series) = &finding.series {
        load::storm(out, finding, series, with_times);
    }
    paragraph(out, "  ", &Escaped(&finding.advice).to_string());
}

/// The worst episode that has it.
pub fn episode_of<'a>(finding: &Finding, episodes: &'a [Episode]) -> Option<&'a Episode> {
    episodes.iter().find(|episode| Some(episode.id) == finding.episode)
}
