//! The targets whose replies were not read, in the text report.

use std::fmt::Write;

use retry_core::model::TargetSummary;
use retry_core::wording::{counted, number};

use super::style::{BOLD, paragraph, place};
use crate::printable::Escaped;

const MOST_TARGETS: usize = 5;

pub fn section(out: &mut String, targets: &[TargetSummary]) {
    let mut unread: Vec<_> = targets.iter().filter(|target| target.unread_attempts > 0).collect();
    unread.sort_by_key(|target| (target.replies, std::cmp::Reverse(target.unread_attempts)));
    if !unread.is_empty() {
        let _ = writeln!(out, "\n{BOLD}Not read{BOLD:#}");
    }
    for alike in unread.chunk_by(|one, other| one.replies == other.replies) {
        for target in alike.iter().take(MOST_TARGETS) {
            let name = place(&Escaped(&target.target).to_string(), &target.hostname, &target.scope);
            paragraph(out, "  ", &format!("{name}: {}", sentence(target)));
        }
        if alike.len() > MOST_TARGETS {
            let _ = writeln!(
                out,
                "  And {}, which --json lists.",
                counted((alike.len() - MOST_TARGETS) as u64, "more target")
            );
        }
        paragraph(out, "  ", alike[0].replies.remedy());
    }
}

pub fn sentence(target: &TargetSummary) -> String {
    let (unread, all) = (number(target.unread_attempts), counted(target.attempts, "attempt"));
    format!("The replies to {unread} of {all} were not read, since {}.", target.replies.reason())
}
