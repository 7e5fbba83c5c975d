//! A list of incidents, for a terminal and as JSON.

use std::fmt::Write;

use retry_core::incidents::Incident;
use retry_core::wording::counted;
use serde_json::{Value, json};

use super::{advice, doubt, earlier, findings, path, role_of_layer, title, when, worst_layer};
use crate::control::Listing;
use crate::output::style::{BOLD, DIM, of_severity, paragraph};
use crate::output::{json, records};
use crate::printable::Escaped;
use crate::silence;
use crate::wall_time::WallTime;

pub fn render(found: &Listing<Incident>, is_cut: bool) -> String {
    let mut out = String::new();
    for incident in &found.records {
        let (severity, look) = (incident.severity(), of_severity(incident.severity()));
        let _ = writeln!(
            out,
            "\n{look}{severity}{look:#}  {}  {BOLD}{}{BOLD:#}",
            Escaped(&incident.id),
            Escaped(&title(incident))
        );
        let _ = writeln!(out, "  {DIM}{}{DIM:#}", when(incident));
        let lines = [
            earlier(incident),
            path(incident),
            doubt(incident),
            worst_layer(incident).map(|layer| format!("The {} is {layer}.", role_of_layer(incident).to_lowercase())),
            advice(incident),
            Some(findings(incident)),
            silence::effect_on(incident, &found.silences).filter(|_| incident.open),
        ];
        lines.into_iter().flatten().for_each(|line| paragraph(&mut out, "  ", &Escaped(&line).to_string()));
    }
    let open = found.records.iter().filter(|it| it.open).count();
    let _ = match found.records.len() as u64 {
        0 => writeln!(out, "\n{BOLD}retryscope: no incidents.{BOLD:#}"),
        all => writeln!(
            out,
            "\n{BOLD}retryscope: {}, {open} of them open.{BOLD:#}\n  `retryscope incidents ID` gives one's timeline.",
            counted(all, "incident")
        ),
    };
    records::remarks(&mut out, found, is_cut);
    out
}

pub fn document(found: &Listing<Incident>, is_cut: bool) -> Value {
    let described = |incident: &Incident| {
        let (mut value, (times, at_least)) = (json!(incident), incident.amplification());
        let more = json!({
            "severity": incident.severity(),
            "opened_at": WallTime(incident.start_ms).text(),
            "last_seen_at": WallTime(incident.last_seen_ms).text(),
            "amplification": times,
            "at_least": at_least,
            "worst_layer": incident.worst_layer().map(|layer| &layer.service),
            "keep_retry_in": incident.layer_to_keep().map(|layer| &layer.service),
            "call_site": incident.call_site(),
        });
        more.as_object().into_iter().flatten().for_each(|(name, field)| value[name] = field.clone());
        value
    };
    json!({
        "schema": json::SCHEMA,
        "watching": found.watching,
        "complete": !is_cut && found.problems.is_empty(),
        "problems": found.problems,
        "lost_events": found.lost_events,
        "incidents": found.records.iter().map(described).collect::<Vec<_>>(),
    })
}
