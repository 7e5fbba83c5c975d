//! The one place that drives the engine. All else reads its answers as JSON, as a user's script would.

use retry_core::engine::Engine;
use retry_core::judge::Settings;
use retry_core::model::{Event, Observation, Span, Time};
use serde_json::{Value, json};

const POLL_EVERY: Span = Span::millis(500);

/// The final report, with all the findings that were announced on the way as `announced`.
pub fn report(events: Vec<Event>) -> Value {
    let (mut engine, mut announced) = (Engine::new(Settings::default(), Time(0)), Vec::new());
    for event in events {
        let is_poll = matches!(event, Event::Observed(Observation::Tick(at)) if at.0 % POLL_EVERY.0 == 0);
        engine.handle(&event);
        if is_poll {
            announced.extend(engine.poll_findings());
        }
    }
    let mut report = json!(engine.report());
    report["announced"] = json!(announced);
    report
}
