//! Retry policies, for a terminal.

use std::fmt::Write;

use retry_core::reporting::Policy;
use retry_core::wording::{counted, number};
use retry_core::{Shape, Span};

use super::style::{BOLD, DIM, paragraph};
use crate::printable::Escaped;

/// `exponential: 100 ms, 200 ms, with jitter`
fn backoff(policy: &Policy) -> Option<String> {
    let delay = policy.delay.as_ref()?;
    let waits: Vec<_> = delay.first_ms.iter().map(|&ms| Span::from_millis(ms).to_string()).collect();
    let more = if policy.at_least || policy.attempts > waits.len() as u64 + 1 { ", …" } else { "" };
    let jitter = policy.jitter.map_or("", |varies| if varies { ", with jitter" } else { ", with no jitter observed" });
    Some(match delay.shape {
        Shape::None => "no wait".to_owned(),
        Shape::Fixed if !waits.is_empty() && policy.jitter != Some(true) => format!("waits of {}{jitter}", waits[0]),
        _ => format!("waits of about {}{more}{jitter}", waits.join(", ")),
    })
}

/// `checkout → 127.0.0.1:8085`
pub fn name(policy: &Policy) -> String {
    let scope = policy.scope.as_ref().map(|scope| format!(" ({scope})")).unwrap_or_default();
    Escaped(&format!(
        "{} → {}{scope}",
        policy.service,
        policy.server.as_ref().map_or(policy.target.clone(), |it| format!("{it} ({})", policy.target))
    ))
    .to_string()
}

pub fn describe(out: &mut String, policy: &Policy) {
    let attempts = match (policy.attempts, policy.at_least) {
        (1, _) => "no retry".to_owned(),
        (count, true) => format!("at least {} attempts, and no cap observed", number(count)),
        (count, false) => {
            format!("{}{} attempts", if policy.steady || policy.calls < 3 { "" } else { "about " }, number(count))
        }
    };
    let timeout =
        policy.timeout_ms.map_or("no time-out observed".to_owned(), |ms| format!("time-out {}", Span::from_millis(ms)));
    let _ = writeln!(out, "\n{BOLD}{}{BOLD:#}  {DIM}from {}{DIM:#}", name(policy), counted(policy.calls, "call"));
    let errors = |what, errors: &[String]| (!errors.is_empty()).then(|| format!("{what}: {}", errors.join(", ")));
    let lines = [
        Some([Some(attempts), backoff(policy), Some(timeout)].into_iter().flatten().collect::<Vec<_>>().join("; ")),
        policy.shared.then(|| "This is one loop that reconnects for all of its calls.".to_owned()),
        errors("retried", &policy.retried),
        errors("not retried", &policy.not_retried),
        policy.call_site.as_ref().map(|site| format!("at {site}")),
    ];
    lines.into_iter().flatten().for_each(|line| paragraph(out, "  ", &Escaped(&line).to_string()));
}
