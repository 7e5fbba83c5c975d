//! Findings as they arise, one line each, among the command's own output.

use retry_core::judge::{Finding, Kind, Severity};
use retry_core::model::shares;

use super::finding;
use super::style::{self, DIM, GOOD};
use super::text;
use crate::printable::Escaped;

/// One program gets half.
const MOST_LINES: usize = 60;

/// Findings that have this in common are one fault, met many times.
#[derive(PartialEq)]
struct FoldKey(Kind, Severity, Option<String>, String, Option<String>);

#[derive(Default)]
pub struct Ticker {
    told: Vec<FoldKey>,
    is_cut: bool,
}

impl Ticker {
    /// The lines for those of `findings` that are news.
    pub fn lines(&mut self, findings: &[Finding]) -> String {
        let mut lines = String::new();
        for finding in text::worth_showing(findings) {
            let program = finding.process.as_ref().map(|process| process.name.clone());
            let is_on_target = program.is_none();
            let fault = FoldKey(finding.kind, finding.severity, program, finding.target.clone(), finding.scope.clone());
            if let Some(why) = &finding.withdrawn {
                if let Some(place) = self.told.iter().position(|told| *told == fault) {
                    // It keeps its place among the lines that are allowed, and may be told again.
                    self.told[place].3.clear();
                    lines += &format!(
                        "{DIM}retryscope: withdrawn{DIM:#}  {}  {}\n",
                        finding::headline(finding),
                        Escaped(why)
                    );
                }
                continue;
            }
            let held = self.told.iter().filter(|told| told.2 == fault.2).count();
            let has_room = shares::has_room(held, self.told.len(), MOST_LINES);
            if (!has_room && self.is_cut) || (self.told.contains(&fault) && !is_on_target) {
                continue;
            }
            self.is_cut |= !has_room;
            self.told.extend(has_room.then_some(fault));
            let line = match has_room {
                true if is_on_target && finding.cleared => {
                    let target = style::place(&Escaped(&finding.target).to_string(), &finding.hostname, &finding.scope);
                    format!("{GOOD}cleared{GOOD:#}  {}  {target}", finding.kind)
                }
                true => finding::headline(finding),
                false => "further findings will be in the final report".to_owned(),
            };
            lines += &format!("{DIM}retryscope:{DIM:#} {line}\n");
        }
        lines
    }
}
