//! What taking a branch says of the last operation.

use crate::Language;
use crate::syntax::{Choice, File};
use crate::words::{self, has_part, identifiers, is_in};

/// What C calls a result.
const RESULTS: &str = "rc ret res rv r result status retval";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    #[default]
    Nothing,
    Failed,
    /// It has failed in a way that calls for no retry policy.
    Benign,
}

/// What a condition says if it holds, and if it does not.
pub fn of(text: &str, language: Language) -> [Sign; 2] {
    let split = |text: &'_ str, [symbol, word]: [&str; 2]| -> Vec<String> {
        text.split(symbol).flat_map(|it| it.split(word)).map(str::to_owned).collect()
    };
    let text = text.replace('\n', " ");
    let alternatives = split(&text, ["||", " or "]).into_iter().map(|alternative| {
        let clauses = split(&alternative, ["&&", " and "]).into_iter().map(|clause| of_clause(&clause, language));
        clauses.fold([Sign::Nothing; 2], |[a, b], [c, d]| [a.max(c), b.max(d)])
    });
    // One real failure among the alternatives is enough.
    let either = |a: Sign, b: Sign| if a == Sign::Failed || b == Sign::Failed { Sign::Failed } else { a.max(b) };
    alternatives.fold([Sign::Nothing; 2], |[a, b], [c, d]| [either(a, c), b.max(d)])
}

/// What a failure is compared with to say that there is none.
fn is_nothing(word: &str) -> bool {
    is_in(word, "nil none null undefined 0 false") || word.to_ascii_lowercase().replace('_', "").contains("noerr")
}

fn of_clause(text: &str, language: Language) -> [Sign; 2] {
    let negations = text.matches('!').count() + identifiers(text).filter(|it| *it == "not").count();
    let signs = |sign, holds: bool| {
        if holds == negations.is_multiple_of(2) { [sign, Sign::Nothing] } else { [Sign::Nothing, sign] }
    };
    let compact: String = text.replace("->", ".").replace("::<", "").split_whitespace().collect();
    let (is_ordered, last) = (compact.contains(['<', '>']), identifiers(text).next_back().unwrap_or_default());
    let is_equation = compact.contains("==") || compact.contains("!=") || identifiers(text).any(|it| it == "is");
    let is_against_nothing = is_equation && (is_nothing(last) || identifiers(text).next().is_some_and(is_nothing));
    let status = identifiers(text).find_map(|it| it.parse::<u16>().ok().filter(|it| (200..600).contains(it)));
    let is_result = |it: &str| is_in(it, RESULTS) || words::tells_of_failure(it);
    let has_result =
        language == Language::C && (identifiers(text).any(is_result) || compact.trim_matches('(').contains('('));
    let is_success = |it: &str| {
        has_part(it, "success succeeded successful connected")
            || ["Ok", "OK", "is_ok", "StatusOK"].contains(&it)
            || it.ends_with("_OK")
    };
    match status {
        _ if words::is_benign(text) => signs(Sign::Benign, true),
        Some(status) if has_part(text, "status code") => signs(Sign::Failed, status >= 300 && !compact.contains('<')),
        _ if has_result && (compact.contains("<0") || compact.contains("=-1")) => signs(Sign::Failed, true),
        _ if has_result && compact.contains(">=0") => signs(Sign::Failed, false),
        _ if is_ordered => [Sign::Nothing; 2],
        _ if identifiers(text).any(is_success) || compact.contains(".ok") => signs(Sign::Failed, is_against_nothing),
        _ if words::tells_of_failure(text) => {
            signs(Sign::Failed, !is_against_nothing && !compact.ends_with("is_none()"))
        }
        _ if has_part(text, "retry retriable retryable") && !is_equation => signs(Sign::Failed, true),
        _ if language == Language::C
            && identifiers(text).next().is_some_and(|it| is_in(it, RESULTS))
            && (!is_equation || is_against_nothing) =>
        {
            signs(Sign::Failed, !is_against_nothing)
        }
        _ => [Sign::Nothing; 2],
    }
}

/// What each arm says.
pub fn of_arms(file: &File, choice: &Choice) -> Vec<Sign> {
    let subject = choice.subject.as_ref().map(|it| file.at(it)).unwrap_or_default();
    let is_error = words::tells_of_failure(subject) || has_part(subject, "retry");
    let (mut passed, mut signs) = (Sign::Nothing, Vec::new());
    for (condition, _) in &choice.arms {
        let text = file.at(condition);
        let is_fine = identifiers(text).next_back().is_some_and(|it| is_nothing(it) || has_part(it, "ok success"));
        let [then, otherwise] = match of(text, file.language) {
            _ if choice.subject.is_none() || text.is_empty() => of(text, file.language),
            _ if is_error && is_fine => [Sign::Nothing, Sign::Failed],
            [Sign::Nothing, Sign::Nothing] if is_error => [Sign::Failed, Sign::Nothing],
            // `Ok(None)` says nothing of `Ok(Some(_))`.
            [then, _] if file.language == Language::Rust && choice.arms.len() > 2 => [then, Sign::Nothing],
            signs => signs,
        };
        signs.push(then.max(passed));
        passed = passed.max(otherwise);
    }
    signs
}

/// What catching these types says.
pub fn of_handler(types: &str) -> Sign {
    let types = types.split(" as ").next().unwrap_or_default();
    if types.split([',', '|']).filter(|it| identifiers(it).next().is_some()).all(words::is_benign) {
        Sign::Benign
    } else {
        Sign::Failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_says_which_branch_follows_a_failure() {
        let branch = |text| of(text, Language::C).iter().position(|sign| *sign == Sign::Failed);
        for text in [
            "err != nil",
            "!reply.ok",
            "connect(fd) < 0",
            "r.status >= 500",
            "let Err(e) = sent",
            "error is not None",
            "(rc)",
        ] {
            assert_eq!(branch(text), Some(0), "{text}");
        }
        for text in
            ["err == nil", "future.succeeded()", "status_code == 200", "rc == 0", "not e.retriable()", "err != ErrBusy"]
        {
            assert_eq!(branch(text), Some(1), "{text}");
        }
        for text in ["errors > 5", "retries < limit", "n < 0 && errno == EINTR", "job.is_ready()"] {
            assert_eq!(branch(text), None, "{text}");
        }
    }
}
