//! One incident as a page that needs no other file and no script.

use std::fmt::Write;

use retry_core::incidents::Incident;
use retry_core::report::Series;
use retry_core::wording::rate;

use super::{account, attempts, ending, facts, root_name, subject, timeline, title};
use crate::printable::Escaped;
use crate::wall_time::WallTime;

const STYLE: &str = include_str!("page.css");
/// Of the chart's plot, and of the margin around it that holds its labels.
const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 200.0;
const MARGIN: f64 = 70.0;

fn escape(text: &str) -> String {
    quick_xml::escape::escape(Escaped(text).to_string()).into_owned()
}

pub fn render(incident: &Incident) -> String {
    let (id, title) = (escape(&incident.id), escape(&title(incident)));
    let mut out = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>Incident {id}: {title}</title>\n<style>\n{STYLE}</style>\n<h1>Incident {id}: {title}</h1>\n<dl>\n"
    );
    facts(incident).iter().for_each(|(name, value)| _ = writeln!(out, "<dt>{name}</dt><dd>{}</dd>", escape(value)));
    out += "</dl>\n";
    layers(&mut out, incident);
    if let Some(load) = incident.load.as_ref().filter(|it| it.goodput.len() > 1) {
        let _ = writeln!(out, "<h2>Load on {}</h2>", escape(&root_name(&incident.root)));
        chart(&mut out, load, incident);
    }
    out += "<h2>Timeline</h2>\n<table>\n<tr><th>time<th>finding<th>where<th>what was seen\n";
    for member in timeline(incident) {
        let (at, place, account) =
            (WallTime(member.start_ms).text(), escape(&subject(member)), escape(&account(member)));
        let _ = writeln!(
            out,
            "<tr><td>{at}<td class=\"{0}\">{0} {1}<td>{place}<td>{account}",
            member.severity, member.kind
        );
    }
    let _ = writeln!(
        out,
        "<tr><td>{}<td><td><td>{}\n</table>\n</html>",
        WallTime(incident.last_seen_ms).text(),
        ending(incident)
    );
    out
}

/// How many attempts one call has become after each layer.
fn layers(out: &mut String, incident: &Incident) {
    if incident.retrying().next().is_none() {
        return;
    }
    *out += "<h2>Attempts for one call</h2>\n<table>\n<tr><th>service<th>attempts<th>on<th>in all<th>line\n";
    let (mut product, most) = (1_u64, incident.amplification().0);
    for layer in &incident.path {
        product = product.saturating_mul(layer.attempts.unwrap_or(1));
        let line = layer.call_site.as_ref().map(ToString::to_string).unwrap_or_default();
        let [service, target, line] = [&layer.service, &layer.target, &line].map(|it| escape(it));
        let bar = format!("<meter value=\"{product}\" max=\"{most}\"></meter> {product}");
        let _ = writeln!(out, "<tr><td>{service}<td>{}<td>{target}<td>{bar}<td>{line}", attempts(layer));
    }
    *out += "</table>\n";
}

fn chart(out: &mut String, load: &Series, incident: &Incident) {
    let lines = [("calls", &load.first_attempts), ("retries", &load.retries), ("goodput", &load.goodput)];
    let peak = lines.iter().flat_map(|(_, values)| *values).fold(1.0, |peak: f64, value| peak.max(*value));
    let length = load.step_ms * (load.goodput.len() - 1) as f64;
    let x = |ms: f64| MARGIN + WIDTH * ((ms - load.start_ms) / length).clamp(0.0, 1.0);
    let y = |value: f64| 10.0 + HEIGHT * (1.0 - value / peak);
    let [from, to] = [incident.start_ms, incident.last_seen_ms].map(|ms| x(ms as f64));
    let (width, height) = (WIDTH + MARGIN + 10.0, HEIGHT + 35.0);
    let _ = writeln!(
        out,
        "<svg viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"Calls, retries and goodput a second\">"
    );
    let _ = writeln!(out, "<rect x=\"{from:.1}\" y=\"10\" width=\"{:.1}\" height=\"{HEIGHT}\"/>", (to - from).max(0.0));
    for value in [0.0, peak / 2.0, peak] {
        let _ = writeln!(out, "<path d=\"M{MARGIN} {:.1}h{WIDTH}\"/>", y(value));
        let _ = writeln!(
            out,
            "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{}</text>",
            MARGIN - 6.0,
            y(value) + 4.0,
            rate(value)
        );
    }
    for (ms, anchor) in [(load.start_ms, "start"), (load.start_ms + length, "end")] {
        let time = WallTime(ms as i64).text();
        let _ = writeln!(out, "<text x=\"{}\" y=\"{}\" text-anchor=\"{anchor}\">{time}</text>", x(ms), HEIGHT + 28.0);
    }
    for (name, values) in lines {
        let point = |(at, value): (usize, &f64)| {
            format!("{:.1},{:.1} ", x(load.start_ms + load.step_ms * at as f64), y(*value))
        };
        let _ = writeln!(
            out,
            "<polyline class=\"{name}\" points=\"{}\"/>",
            values.iter().enumerate().map(point).collect::<String>()
        );
    }
    *out += "</svg>\n<p><span class=\"calls\">- - first attempts</span> <span class=\"retries\">━ retries</span> \
        <span class=\"goodput\">─ goodput</span> The shaded time is the incident.</p>\n";
}
