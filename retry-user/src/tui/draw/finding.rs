//! The selected finding: who, the evidence, and the fix.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use retry_core::wording::counted;

use super::stack;
use super::theme::{self, BOLD, DIM, GOOD, inert};
use crate::analysis::live::FindingRow;
use crate::silence::{self, Silence};

pub fn lines(
    FindingRow { finding, quiet_ms, .. }: &FindingRow,
    silences: &[Silence],
    width: u16,
) -> Vec<Line<'static>> {
    let who = finding.service.as_deref().map(|service| format!("{} → ", inert(service))).unwrap_or_default();
    let episodes =
        if finding.episodes > 1 { format!("  in {}", counted(finding.episodes, "episode")) } else { String::new() };
    let quiet = if *quiet_ms >= 5000.0 { format!("  last seen {} ago", theme::age(*quiet_ms)) } else { String::new() };
    let title = Line::from(vec![
        Span::styled(format!("{}  ", finding.kind), theme::of(finding.severity)),
        Span::styled(format!("{who}{}", theme::place(&finding.target, &finding.hostname, &finding.scope)), BOLD),
        Span::styled(episodes + &quiet, DIM),
    ]);
    let (evidence, fix) = (
        theme::wrapped(&finding.evidence, Style::new(), width),
        theme::wrapped(
            &finding.withdrawn.as_ref().map_or(format!("Fix: {}", finding.advice), |why| format!("Withdrawn. {why}")),
            GOOD,
            width,
        ),
    );
    // An episode is drawn below, with its own.
    let site =
        finding.call_site.iter().filter(|_| finding.episode.is_none()).flat_map(|site| stack::call_site(site, width));
    let silence = silence::covering(silences)(finding.kind, finding.service.as_deref(), &finding.target);
    let silence =
        silence.map(|it| theme::wrapped(&format!("Silenced until {}: {}", it.until.text(), it.reason), DIM, width));
    [title]
        .into_iter()
        .chain(evidence)
        .chain(site)
        .chain(fix)
        .chain(silence.into_iter().flatten())
        .chain([Line::default()])
        .collect()
}
