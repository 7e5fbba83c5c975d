//! Probes in this process.

use std::time::{Duration, Instant};

use anyhow::Result;
use retry_core::judge::Settings;
use retry_core::model::Event;

use super::{Feed, Link, REFRESH_EVERY};
use crate::analysis::live::{LiveEngine, Subject};

/// `poll` waits for up to a tenth of a second, and may change the subject's `problem`.
pub fn feed(
    link: &Link,
    subject: Subject,
    settings: Settings,
    mut poll: impl FnMut(&mut Subject) -> Result<Vec<Event>>,
) -> Result<()> {
    let mut feed = Feed { live: LiveEngine::new(settings, retry_probes::host::now()), subject, focus: None };
    let mut due = Instant::now();
    while let Some(orders) = link.orders(Duration::ZERO) {
        orders.into_iter().for_each(|order| feed.obey(order, link));
        if Instant::now() >= due {
            due = Instant::now() + REFRESH_EVERY;
            feed.refresh(link);
        }
        poll(&mut feed.subject)?.iter().for_each(|event| feed.live.handle(event));
    }
    Ok(())
}
