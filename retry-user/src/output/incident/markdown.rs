//! One incident as Markdown, to paste into a ticket or a postmortem.

use std::fmt::Write;

use retry_core::incidents::Incident;

use super::{account, ending, facts, subject, timeline, title};
use crate::printable::Escaped;
use crate::wall_time::WallTime;

/// `@` would call on someone in a ticket.
fn escape(text: &str) -> String {
    let escaped = |it: char| "\\`*_[]<>|#~&@!".contains(it).then_some('\\').into_iter().chain([it]);
    Escaped(text).to_string().chars().flat_map(escaped).collect()
}

pub fn render(incident: &Incident) -> String {
    let mut out = format!("# Incident {}: {}\n\n", escape(&incident.id), escape(&title(incident)));
    facts(incident).iter().for_each(|(name, value)| _ = writeln!(out, "- **{name}:** {}", escape(value)));
    out += "\n## Timeline\n\n| time | finding | where | what was seen |\n|---|---|---|---|\n";
    for member in timeline(incident) {
        let (at, place, account) =
            (WallTime(member.start_ms).text(), escape(&subject(member)), escape(&account(member)));
        let _ = writeln!(out, "| {at} | {} `{}` | {place} | {account} |", member.severity, member.kind);
    }
    let _ = writeln!(out, "| {} | | | {} |", WallTime(incident.last_seen_ms).text(), ending(incident));
    out
}
