//! A tight loop, an uncapped loop and a proper backoff.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use retry_core::judge::Kind;
use retry_core::report::Outcome;
use retry_core::reporting::Report;

use crate::demo::clients::Role;
use crate::demo::{Testbed, server};
use crate::output::live::Ticker;
use crate::output::{text, to_stdout};

const LASTS: Duration = Duration::from_secs(6);
const INTRODUCTION: &str = "\
Three real programs meet an outage on loopback, and the probes watch them for a few seconds.

  billing    reconnects to a database that is down, as fast as it can
  inventory  asks again every 30 ms, and will never give up
  checkout   backs off with jitter, as it should

";

pub fn run() -> Result<u8> {
    let began = Instant::now();
    let testbed = Testbed::new(server::serve)?;
    // A machine that is this slow to load the probes needs longer to make a hundred attempts too.
    let lasts = LASTS.max(began.elapsed() * 3 / 2);
    testbed.session.check_not_blind()?;
    to_stdout(INTRODUCTION);
    let others = [testbed.start(Role::Billing)?, testbed.start(Role::Checkout)?];
    let (endless, mut ticker) = (testbed.start(Role::Inventory)?, Ticker::default());
    let summary = testbed.observe("the demo", endless, lasts, |findings| to_stdout(&ticker.lines(findings)))?;
    for mut other in others {
        other.wait()?;
    }
    to_stdout(&text::render(&summary));
    let exit_code = summary.ending.map_or(0, |ending| ending.exit_code);
    ensure!(exit_code != 0 || went_as_told(&summary.report), super::NOT_AS_TOLD);
    to_stdout(
        "\nNow see a storm with `retryscope demo storm`, or try your own: sudo retryscope run -- ./integration-tests\n",
    );
    Ok(exit_code)
}

fn went_as_told(report: &Report) -> bool {
    let kinds_of = |role: Role| {
        let own = report
            .findings
            .iter()
            .filter(move |finding| finding.process.as_ref().is_some_and(|process| process.name == role.name()));
        own.map(|finding| finding.kind)
    };
    let recovered = report.episodes.iter().filter(|episode| episode.outcome == Outcome::Recovered);
    kinds_of(Role::Billing).any(|kind| kind == Kind::TightLoop)
        && kinds_of(Role::Inventory).any(|kind| kind == Kind::Unbounded)
        && kinds_of(Role::Checkout).count() == 0
        && recovered.map(|episode| &*episode.process.name).eq([&*Role::Checkout.name()])
}
