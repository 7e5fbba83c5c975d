//! The lists: which rows they have, in what order, and which is selected.

use std::cmp::Ordering;

use retry_core::incidents::Incident;
use retry_core::judge::Severity;
use retry_core::overview::{EpisodeRow, Focus, TargetRow};
use retry_core::report::Outcome;

use crate::analysis::live::FindingRow;

/// A column's title, and the order that it puts rows in.
pub type Sort<R> = (&'static str, fn(&R, &R) -> Ordering);

/// What stays the same about a row while it moves.
#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    Incident(String),
    Finding(u64),
    Other(Focus),
}

pub trait Listed: Sized + 'static {
    /// The first is the default: worst first.
    const SORTS: &[Sort<Self>];
    fn identity(&self) -> Identity;
    /// What a filter looks in.
    fn words(&self) -> impl Iterator<Item = &str>;
}

impl Listed for Incident {
    const SORTS: &[Sort<Self>] = &[
        ("severity", |a, b| (b.open, b.severity(), b.start_ms).cmp(&(a.open, a.severity(), a.start_ms))),
        ("root", |a, b| a.root.name().cmp(b.root.name())),
        ("amplified", |a, b| b.amplification().cmp(&a.amplification())),
        ("age", |a, b| b.start_ms.cmp(&a.start_ms)),
    ];

    fn identity(&self) -> Identity {
        Identity::Incident(self.id.clone())
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let root = &self.root;
        let names = [&root.service, &root.hostname, &root.error].into_iter().flatten().chain([&root.target, &self.id]);
        names.chain(&self.affected).map(String::as_str).chain(self.findings.iter().map(|it| it.kind.name()))
    }
}

impl Listed for FindingRow {
    const SORTS: &[Sort<Self>] = &[
        ("severity", |a, b| {
            let rank = |it: &Self| (it.finding.cleared, std::cmp::Reverse(it.finding.severity), it.finding.kind);
            rank(a).cmp(&rank(b)).then(b.id.cmp(&a.id))
        }),
        ("service", |a, b| (&a.finding.service, a.id).cmp(&(&b.finding.service, b.id))),
        ("target", |a, b| (&a.finding.target, a.id).cmp(&(&b.finding.target, b.id))),
        ("age", |a, b| a.age_ms.total_cmp(&b.age_ms)),
    ];

    fn identity(&self) -> Identity {
        Identity::Finding(self.id)
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let finding = &self.finding;
        let names =
            finding.service.iter().chain(&finding.hostname).chain(finding.process.iter().map(|process| &process.name));
        names.map(String::as_str).chain([
            finding.kind.name(),
            finding.severity.name(),
            &finding.target,
            &finding.evidence,
        ])
    }
}

pub fn state_word(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ongoing => "live",
        Outcome::Recovered => "ok",
        Outcome::GaveUp => "gave up",
    }
}

impl Listed for EpisodeRow {
    const SORTS: &[Sort<Self>] = &[
        ("state", |a, b| {
            let rank = |it: &Self| {
                (it.severity > Some(Severity::Info), it.outcome == Outcome::Ongoing, it.severity, it.attempts, it.id)
            };
            rank(b).cmp(&rank(a))
        }),
        ("service", |a, b| (&a.process.service, a.id).cmp(&(&b.process.service, b.id))),
        ("target", |a, b| (&a.target, a.id).cmp(&(&b.target, b.id))),
        ("tries", |a, b| (b.attempts, b.id).cmp(&(a.attempts, a.id))),
        ("rate", |a, b| b.per_second.total_cmp(&a.per_second).then(b.id.cmp(&a.id))),
        ("age", |a, b| b.start_ms.total_cmp(&a.start_ms).then(b.id.cmp(&a.id))),
    ];

    fn identity(&self) -> Identity {
        Identity::Other(Focus::Episode(self.id))
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let state = state_word(self.outcome);
        [
            &*self.process.service,
            &self.process.name,
            &self.target,
            &self.operation,
            &self.error,
            state,
            self.severity.map_or("", Severity::name),
        ]
        .into_iter()
        .chain(self.hostname.as_deref())
    }
}

impl Listed for TargetRow {
    const SORTS: &[Sort<Self>] = &[
        ("retries", |a, b| {
            let alarm = |it: &Self| (it.severity, it.down_ms.is_some());
            let by_retries = alarm(b).cmp(&alarm(a)).then(b.load.retries_per_s.total_cmp(&a.load.retries_per_s));
            by_retries.then(b.load.first_attempts_per_s.total_cmp(&a.load.first_attempts_per_s))
        }),
        ("goodput", |a, b| b.load.goodput_per_s.total_cmp(&a.load.goodput_per_s)),
        ("failing", |a, b| b.load.faults_per_s.total_cmp(&a.load.faults_per_s)),
        ("amplified", |a, b| b.load.amplification.total_cmp(&a.load.amplification)),
        ("budget", |a, b| b.load.budget_used.total_cmp(&a.load.budget_used)),
        ("target", |a, b| a.target.cmp(&b.target)),
        ("calls", |a, b| b.load.first_attempts_per_s.total_cmp(&a.load.first_attempts_per_s)),
    ];

    fn identity(&self) -> Identity {
        Identity::Other(Focus::Target(self.target.clone(), self.scope.clone()))
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.load
            .top_retrier
            .iter()
            .chain(&self.load.fault)
            .chain([&self.target])
            .chain(&self.hostname)
            .map(String::as_str)
            .chain(self.severity.map(Severity::name))
    }
}

#[derive(Default)]
pub struct List {
    /// Indexes of the rows that pass the filter, in order.
    pub order: Vec<usize>,
    /// Places in `order`: the selected row, and the first on the screen.
    pub selected: usize,
    pub first: usize,
    /// The selected row. Until the user has chosen one, the selection is whichever is first.
    pub chosen: Option<Identity>,
    pub sort: usize,
    pub is_reversed: bool,
}

impl List {
    /// A row passes if it has every word of the filter, in any case.
    pub fn arrange<R: Listed>(&mut self, rows: &[R], filter: &str) {
        let wanted: Vec<_> = filter.split_whitespace().map(str::to_lowercase).collect();
        let passes = |row: &R| wanted.iter().all(|word| row.words().any(|text| text.to_lowercase().contains(word)));
        self.order = (0..rows.len()).filter(|&at| passes(&rows[at])).collect();
        let (_, compare) = self.sorted_by::<R>();
        self.order.sort_by(|&a, &b| compare(&rows[a], &rows[b]));
        if self.is_reversed {
            self.order.reverse();
        }
        let chosen =
            self.chosen.as_ref().map(|chosen| self.order.iter().position(|&at| rows[at].identity() == *chosen));
        match chosen {
            None => self.selected = 0,
            Some(Some(place)) => self.selected = place,
            Some(None) => self.step(rows, 0),
        }
    }

    pub fn sorted_by<R: Listed>(&self) -> Sort<R> {
        R::SORTS[self.sort % R::SORTS.len()]
    }

    pub fn step<R: Listed>(&mut self, rows: &[R], by: isize) {
        self.selected = self.selected.saturating_add_signed(by).min(self.order.len().saturating_sub(1));
        self.chosen = self.current(rows).map(R::identity);
    }

    pub fn current<'a, R>(&self, rows: &'a [R]) -> Option<&'a R> {
        rows.get(*self.order.get(self.selected)?)
    }

    /// Scrolls as little as keeps the selection among `height` rows.
    pub fn scroll(&mut self, height: usize) {
        let first = self.first.min(self.order.len().saturating_sub(height));
        self.first = first.clamp((self.selected + 1).saturating_sub(height.max(1)), self.selected);
    }
}
