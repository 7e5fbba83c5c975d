//! Findings as they arise, one line each, among the command's own output.

use retry_core::findings::Finding;

use super::text::{self, DIM, Likeness};

const MOST_LINES: usize = 20;

#[derive(Default)]
pub struct Ticker {
    told: Vec<Likeness>,
}

impl Ticker {
    /// The lines for those of `findings` that are news.
    pub fn lines(&mut self, findings: &[Finding]) -> String {
        let mut lines = String::new();
        for finding in text::worth_showing(findings) {
            let likeness = Likeness::of(finding);
            if self.told.len() > MOST_LINES || self.told.contains(&likeness) {
                continue;
            }
            self.told.push(likeness);
            let line = match self.told.len() {
                ..=MOST_LINES => text::headline(finding),
                _ => "further findings will be in the final report".to_owned(),
            };
            lines += &format!("{DIM}retryscope:{DIM:#} {line}\n");
        }
        lines
    }
}
