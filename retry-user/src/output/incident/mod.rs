//! An incident in words. The text, Markdown and HTML forms all say these, and each makes them safe in its own way.

pub mod html;
pub mod markdown;
pub mod text;

use std::collections::BTreeSet;

use retry_core::Span;
use retry_core::incidents::{Incident, Layer, Member, Outage, Root};
use retry_core::model::Evidence;
use retry_core::wording::{counted, number};

use super::style::{listed, place};
use crate::wall_time::WallTime;

/// `stock (127.0.0.1:8085)`
pub fn root_name(root: &Root) -> String {
    let place = place(&root.target, &root.hostname, &root.scope);
    root.service.as_ref().map_or(place.clone(), |service| format!("{service} ({place})"))
}

/// `stock (127.0.0.1:8085): HTTP 503 on GET /stock/*`
pub fn title(Incident { root, .. }: &Incident) -> String {
    let operation = root.operation.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
    format!(
        "{}{}",
        root_name(root),
        root.error.as_ref().map(|error| format!(": {error}{operation}")).unwrap_or_default()
    )
}

/// `18×`, `≥100×` or `?`
pub fn amplification(incident: &Incident) -> String {
    match incident.amplification() {
        (1, true) => "?".to_owned(),
        (times, at_least) => format!("{}{}×", if at_least { "≥" } else { "" }, number(times)),
    }
}

pub fn attempts(layer: &Layer) -> String {
    format!("×{}{}", layer.attempts.map_or("?".to_owned(), number), if layer.at_least { "+" } else { "" })
}

/// `nginx ×2 → checkout ×3 → stock (HTTP 503): 6×`
pub fn path(incident: &Incident) -> Option<String> {
    let layers: String =
        incident.path.iter().map(|layer| format!("{} {} → ", layer.service, attempts(layer))).collect();
    let error = incident.root.error.as_ref().filter(|_| !layers.is_empty())?;
    Some(format!("{layers}{} ({error}): {}", incident.root.name(), amplification(incident)))
}

/// Which layers should retry. None if at most one does.
pub fn advice(incident: &Incident) -> Option<String> {
    let keep = &incident.layer_to_keep()?.service;
    let mut others: Vec<_> = incident.retrying().map(|layer| layer.service.clone()).collect();
    others.pop();
    Some(format!(
        "Keep the retry in {keep}, which is nearest to the root, and have {} pass the failure on.",
        listed(&others)
    ))
}

/// `checkout ×3, at call (checkout.go:61)`
pub fn worst_layer(incident: &Incident) -> Option<String> {
    let layer = incident.worst_layer()?;
    let site =
        layer.call_site.as_ref().map_or(", whose line is not known".to_owned(), |it| format!(", at {}", it.short()));
    Some(format!("{} {}{site}", layer.service, attempts(layer)))
}

/// What to call that layer. One that retries alone is not to blame.
pub fn role_of_layer(incident: &Incident) -> &'static str {
    if incident.layer_to_keep().is_some() { "Worst layer" } else { "Only layer seen to retry" }
}

/// `2 findings: storm and outage.`
pub fn findings(incident: &Incident) -> String {
    let told = |members: &[&Member]| {
        let kinds: BTreeSet<_> = members.iter().map(|it| it.kind).collect();
        let kinds: Vec<_> = kinds.iter().map(ToString::to_string).collect();
        let all = if kinds.len() == 1 && members.len() > 1 { ", all" } else { ":" };
        (!members.is_empty()).then(|| format!("{}{all} {}.", counted(members.len() as u64, "finding"), listed(&kinds)))
    };
    let (latest, earlier): (Vec<_>, Vec<_>) = incident.findings.iter().partition(|it| incident.is_of_latest_outage(it));
    let parts = [told(&latest), told(&earlier).map(|it| format!("Before this outage it had {it}"))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub fn lasted(incident: &Incident) -> Span {
    between(incident.latest_start_ms(), incident.last_seen_ms)
}

fn between(start_ms: i64, end_ms: i64) -> Span {
    Span::seconds(end_ms.saturating_sub(start_ms).max(1000) as u64 / 1000)
}

/// `It had also failed at 2026-12-25T09:28:00Z for 20 s with HTTP 503.`
pub fn earlier(incident: &Incident) -> Option<String> {
    let told = |it: &Outage| {
        let error = it.error.as_ref().map(|error| format!(" with {error}")).unwrap_or_default();
        format!("at {} for {}{error}", WallTime(it.start_ms).text(), between(it.start_ms, it.last_seen_ms))
    };
    let all: Vec<_> = incident.earlier.iter().map(told).collect();
    (!all.is_empty()).then(|| format!("It had also failed {}.", listed(&all)))
}

/// None if each step of the path was followed.
pub fn doubt(incident: &Incident) -> Option<String> {
    let [_, server] = incident.path.array_windows().find(|[caller, _]| caller.assumed)?;
    Some(format!(
        "That {} passes these failures on is assumed from their timing, since requests into it cannot be followed.",
        server.service
    ))
}

/// `began 2026-12-25T09:30:00Z, and lasted 23 s`
pub fn when(incident: &Incident) -> String {
    let began = WallTime(incident.latest_start_ms()).text();
    if incident.open {
        format!("open since {began}")
    } else {
        format!("began {began}, and lasted {}", lasted(incident))
    }
}

/// The facts that head a report of it, each with its name.
pub fn facts(incident: &Incident) -> Vec<(&'static str, String)> {
    let affected = Some(listed(&incident.affected)).filter(|it| !it.is_empty());
    let all = [
        ("Severity", Some(incident.severity().to_string())),
        ("When", Some(when(incident))),
        ("Before", earlier(incident)),
        ("Path", path(incident)),
        ("Doubt", doubt(incident)),
        (role_of_layer(incident), worst_layer(incident)),
        ("Fix", advice(incident)),
        ("Affected", affected),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// `checkout → 127.0.0.1:8085`
pub fn subject(member: &Member) -> String {
    format!("{}{}", member.service.as_ref().map(|it| format!("{it} → ")).unwrap_or_default(), member.target)
}

/// What was measured, where, and what to change.
pub fn account(member: &Member) -> String {
    let site = member.call_site.as_ref().map(|site| format!(" At {site}.")).unwrap_or_default();
    let doubt = if member.evidence_level == Some(Evidence::Assumed) { " The evidence is only assumed." } else { "" };
    format!("{}{doubt}{site} {}", member.evidence, member.advice)
}

/// Its findings in the order in which they began.
pub fn timeline(incident: &Incident) -> Vec<&Member> {
    let mut all: Vec<_> = incident.findings.iter().collect();
    all.sort_by_key(|member| member.start_ms);
    all
}

/// The last line of its timeline.
pub fn ending(incident: &Incident) -> String {
    let more = if incident.omitted_findings > 0 { " It had more findings than are kept." } else { "" };
    format!("{}{more}", if incident.open { "It is still open." } else { "Nothing more of it was seen after this." })
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// Its root's service has a name that would be markup.
    pub fn sample() -> Incident {
        let site = json!({ "function": "call", "file": "/src/checkout.go", "line": 61, "own": true });
        let layer = |service, attempts| json!({ "service": service, "attempts": attempts, "call_site": site });
        let finding = json!({ "kind": "nested_retries", "severity": "warning", "target": "a|b", "evidence": "*One* call.",
            "advice": "Stop.", "start_ms": 2000, "last_seen_ms": 9000 });
        serde_json::from_value(json!({
            "id": "6b", "last_seen_ms": 9000, "findings": [finding], "affected": ["nginx", "checkout"],
            "root": { "target": "10.0.0.1:80", "service": "<b>stock</b>\u{1b}", "error": "HTTP 503", "operation": "GET /a/*" },
            "path": [layer("nginx", 2), layer("proxy", 1), layer("checkout", 3), layer("orders", 3)],
            "load": { "start_ms": 0, "step_ms": 1000, "first_attempts": [4, 4, 4], "retries": [0, 68, 0], "goodput": [4, 0, 4] },
        }))
        .unwrap()
    }

    #[test]
    fn an_incident_names_its_path_its_worst_layer_and_the_one_to_keep() {
        let incident = sample();
        assert!(path(&incident).unwrap().starts_with("nginx ×2 → proxy ×1 → checkout ×3 → orders ×3 → "));
        assert_eq!(amplification(&incident), "18×");
        assert_eq!(worst_layer(&incident).unwrap(), "checkout ×3, at call (checkout.go:61)");
        let advice = advice(&incident).unwrap();
        assert!(
            advice.starts_with("Keep the retry in orders") && advice.contains("have nginx and checkout pass"),
            "{advice}"
        );
    }

    #[test]
    fn after_a_fix_the_old_findings_are_told_apart_and_the_layer_that_was_kept_is_not_blamed() {
        let mut incident = sample();
        let mut outage = incident.findings[0].clone();
        (outage.kind, outage.last_seen_ms) = (retry_core::judge::Kind::Outage, 70_000);
        incident.findings.push(outage);
        assert_eq!(
            (&*findings(&incident), role_of_layer(&incident)),
            ("2 findings: nested_retries and outage.", "Worst layer")
        );
        incident.resumed_ms = Some(60_000);
        incident.path.drain(..3);
        assert_eq!(findings(&incident), "1 finding: outage. Before this outage it had 1 finding: nested_retries.");
        assert_eq!(role_of_layer(&incident), "Only layer seen to retry");
    }

    #[test]
    fn observed_text_stays_text_in_each_form() {
        let [html, markdown] = [html::render(&sample()), markdown::render(&sample())];
        assert!(
            html.contains(r"&lt;b&gt;stock&lt;/b&gt;\u{1b}") && !html.contains("<b>") && !html.contains("<script"),
            "{html}"
        );
        assert!(
            markdown.contains(r"\<b\>stock") && markdown.contains(r"a\|b") && markdown.contains(r"\*One\*"),
            "{markdown}"
        );
        assert!(html.matches("<polyline").count() == 3 && !markdown.contains('\u{1b}'));
    }
}
