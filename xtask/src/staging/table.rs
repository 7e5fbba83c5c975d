//! Prints a row as each incident ends, and the totals after the last.

use anyhow::{Result, ensure};

use super::daemon::Cost;
use super::score::Score;

#[derive(Default)]
pub struct Table {
    played: usize,
    right: usize,
    /// Summed over the incidents, but for memory, which is the most.
    cost: Cost,
}

impl Table {
    pub fn start() -> Self {
        print_row(["incident", "result", "expected", "counting", "true", "reported", "CPU %", "MB", "lost", "got"]);
        Self::default()
    }

    pub fn add(&mut self, incident: &str, score: &Score, cost: Cost) {
        let result = match (&score.void, score.mistakes.is_empty()) {
            (Some(_), _) => "VOID",
            (None, false) => "WRONG",
            (None, true) => "right",
        };
        print_row([
            incident,
            result,
            score.expected,
            score.measure,
            &score.true_figure.to_string(),
            &score.reported_figure.map_or("-".into(), |figure| figure.to_string()),
            &format!("{:.1}", percent_of_a_core(cost)),
            &format!("{:.0}", cost.resident_bytes / 1e6),
            &cost.lost_events.to_string(),
            &if score.got.is_empty() { "no warning".into() } else { score.got.join(", ") },
        ]);
        for reason in score.void.iter().chain(&score.mistakes) {
            println!("    {reason}");
        }
        self.played += 1;
        self.right += usize::from(result == "right");
        self.cost.seconds += cost.seconds;
        self.cost.cpu_seconds += cost.cpu_seconds;
        self.cost.lost_events += cost.lost_events;
        self.cost.resident_bytes = self.cost.resident_bytes.max(cost.resident_bytes);
    }

    /// Fails unless every incident was right.
    pub fn finish(self) -> Result<()> {
        let Self { played, right, cost } = self;
        println!(
            "\n{right} of {played} right. The daemon took {:.1}% of a core and up to {:.0} MB, and lost {} events.",
            percent_of_a_core(cost),
            cost.resident_bytes / 1e6,
            cost.lost_events
        );
        ensure!(right == played, "{} of {played} incidents were not right", played - right);
        Ok(())
    }
}

fn percent_of_a_core(cost: Cost) -> f64 {
    cost.cpu_seconds / cost.seconds * 100.0
}

fn print_row([incident, result, expected, measure, truth, reported, cpu, memory, lost, got]: [&str; 10]) {
    println!(
        "{incident:18}  {result:6}  {expected:14}  {measure:15}  {truth:>4}  {reported:>8}  {cpu:>5}  {memory:>4}  \
         {lost:>4}  {got}"
    );
}
