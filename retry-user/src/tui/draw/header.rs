//! The top three lines: the verdict and the rates, what is being watched, and the tabs.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use retry_core::judge::{Kind, Severity};
use retry_core::overview::TargetRow;
use retry_core::report::Outcome;
use retry_core::wording::{counted, number, rate_of, times};
use retry_probes::Probe;

use super::theme::{self, BAD, BOLD, DIM, GOOD, WARM, inert};
use crate::tui::state::{State, Tab};

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let rates = format!(
        "{}  {} ",
        rate_of(state.snapshot.attempts_per_s, "attempts"),
        rate_of(state.snapshot.retries_per_s, "retries")
    );
    let rates = if state.has_heard && state.gone.is_none() { rates.into() } else { Line::default() };
    let halves = [(verdict(state), rates), (subject(state), Line::default()), (tabs(state), clock(state))];
    for (row, (left, right)) in area.rows().zip(halves) {
        // Where there is not room for both, the left one matters more.
        if left.width() + right.width() < usize::from(row.width) {
            frame.render_widget(right.right_aligned(), row);
        }
        frame.render_widget(left, row);
    }
}

fn verdict(state: &State) -> Line<'static> {
    let mut line = Line::from(Span::styled(" retryscope ", BOLD));
    if let Some((why, wait)) = &state.gone {
        let wait = theme::time(wait.as_secs_f64() * 1e3);
        return line
            + Span::styled(" DAEMON GONE ", BAD.bold().reversed())
            + Span::raw(format!(" trying again in {wait}: {}", inert(why)));
    }
    // An outage is no retry bug, and is named after the counts.
    let bugs = state.snapshot.findings.iter().map(|it| &it.finding).filter(|it| !it.cleared && it.kind != Kind::Outage);
    let open = |severity| bugs.clone().filter(|it| it.severity == severity).count() as u64;
    let counts = [
        (Severity::Critical, format!("{} CRITICAL", number(open(Severity::Critical)))),
        (Severity::Warning, counted(open(Severity::Warning), "warning")),
        (Severity::Info, counted(open(Severity::Info), "note")),
    ];
    for (severity, text) in counts.into_iter().filter(|(severity, _)| open(*severity) > 0) {
        let style = if severity == Severity::Info { theme::of(severity) } else { theme::of(severity).reversed() };
        line.extend([Span::styled(format!(" {text} "), style), Span::raw(" ")]);
    }
    let is_calm = open(Severity::Critical) == 0;
    if line.spans.len() == 1 && state.has_heard && state.snapshot.subject.problem.is_none() {
        line.push_span(Span::styled(" no retry bugs ", GOOD.bold()));
    }
    let down: Vec<_> = state.snapshot.overview.targets.iter().filter_map(|row| Some((row.down_ms?, row))).collect();
    let is_root = |row: &TargetRow| state.snapshot.incidents.iter().any(|it| it.open && it.root.target == row.target);
    if let Some((lasted, first)) =
        down.iter().max_by_key(|(lasted, row)| (is_root(row), *lasted as u64)).filter(|_| is_calm)
    {
        let others = if down.len() > 1 { format!(", and {} more", down.len() - 1) } else { String::new() };
        let place = theme::place(&first.target, &first.hostname, &first.scope);
        line.push_span(Span::styled(format!(" {place} failing for {}{others}", theme::time(*lasted)), WARM));
    }
    line
}

fn subject(state: &State) -> Line<'static> {
    let (subject, lost) = (&state.snapshot.subject, state.snapshot.lost_events);
    let mut line = Line::from(" ");
    if state.gone.is_some() && state.has_heard {
        return line + Span::styled("What is shown is the last that it said.", WARM);
    }
    if lost > 0 {
        line.push_span(Span::styled(format!("{} LOST  ", counted(lost, "event")), BAD.bold()));
    }
    if let shed @ 1.. = state.snapshot.shed_attempts {
        line.push_span(Span::styled(format!("{} only counted  ", counted(shed, "attempt")), WARM));
    }
    if let Some(problem) = &subject.problem {
        line.push_span(Span::styled(format!("{}  ", inert(problem)), BAD.bold()));
    }
    line.push_span(format!("{}  ", inert(&subject.host)));
    line.extend(subject.probes.iter().map(|probe| match probe.problem {
        None if probe.name == Probe::Syscalls && state.snapshot.samples_syscalls => {
            Span::styled(format!("✓ {} (sampled)  ", probe.name), DIM)
        }
        None => Span::styled(format!("✓ {}  ", probe.name), DIM),
        Some(_) => Span::styled(format!("✗ {} DOWN  ", probe.name), BAD.bold()),
    }));
    line + Span::styled(inert(&subject.watching), DIM)
}

fn tabs(state: &State) -> Line<'static> {
    let live = state.snapshot.overview.episodes.iter().filter(|episode| episode.outcome == Outcome::Ongoing).count();
    let tab = |tab: Tab| {
        let count = number(state.lists[tab as usize].order.len() as u64);
        let live = if tab == Tab::Episodes && live > 0 && state.filter.is_empty() {
            format!(", {} live", number(live as u64))
        } else {
            String::new()
        };
        let style = if tab == state.tab { BOLD.reversed() } else { DIM };
        [Span::raw(" "), Span::styled(format!(" {tab:?} ({count}{live}) "), style)]
    };
    [Tab::Incidents, Tab::Findings, Tab::Episodes, Tab::Targets].into_iter().flat_map(tab).collect()
}

fn clock(state: &State) -> Line<'static> {
    let Some(position) = state.position else {
        return if state.is_frozen { Span::styled("PAUSED ", WARM.bold()).into() } else { Line::default() };
    };
    let [at, length] = [position.at, position.length]
        .map(|span| span.as_seconds() as u64)
        .map(|it| format!("{}:{:02}", it / 60, it % 60));
    let motion = match (position.at == position.length, position.is_paused) {
        (true, _) => "END".to_owned(),
        (_, true) => "PAUSED".to_owned(),
        _ if position.speed < 1.0 => format!("{}×", position.speed),
        _ => times(position.speed),
    };
    Span::styled(format!("{motion} {at}/{length} "), WARM.bold()).into()
}
