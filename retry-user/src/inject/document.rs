//! The JSON report.

use retry_core::Span;
use serde_json::{Value, json};

use super::discovery::Discovery;
use super::plan::Step;
use super::summary::Summary;
use super::{Injector, policies};
use crate::output::json;

/// What only the command knows.
pub struct Facts<'a> {
    pub program: &'a str,
    pub is_complete: bool,
    pub took: Span,
    pub steps: &'a [Step<'a>],
    pub passed_over: &'a [usize],
}

pub fn of(facts: &Facts, injector: &Injector, discovery: &Discovery, summary: &Summary) -> Value {
    let Facts { program, is_complete, took, steps, passed_over } = *facts;
    json!({
        "schema": json::SCHEMA,
        "command": { "program": program, "exit_code": discovery.exit_code },
        "complete": is_complete,
        "duration_ms": took.as_millis(),
        "probes": injector.probes(),
        "lost_events": injector.lost_events,
        "plan": steps.iter().map(Step::planned).collect::<Vec<_>>(),
        "unreached": discovery.unreached,
        "left_out": discovery.left_out,
        "containers": discovery.containers,
        "reached": injector.reached(),
        "policies": policies::of(summary),
        "passed_over": passed_over,
        "dependencies": summary.dependencies,
        "episodes": summary.episodes,
        "targets": summary.targets,
        "findings": summary.findings,
    })
}
