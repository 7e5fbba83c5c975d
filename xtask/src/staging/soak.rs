//! One history through incident after incident, beside a neighbour that floods. The daemon is restarted in the middle of
//! some of the first incidents, and then runs on, so that its memory can be followed.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::daemon::{Daemon, Finding};
use super::incidents::{Expected, Fault, Incident};
use super::process::Process;
use super::services::{self, Service};
use super::stack::Stack;
use super::{FAULT, RECOVERY, WARM_UP};

const NAME: &str = "soak";
const FLOODER: &str = "flood.service";
const CONFIG: &str = "daemon.log_format = 'json'";
const RESTART_EVERY: usize = 4;
/// By how much the last quarter's memory may exceed that of the one before. The daemon's tables fill for 15 minutes.
const MOST_GROWTH: f64 = 1.05;

/// The kinds that an incident must draw, and how their target ends.
fn required(incident: &Incident) -> (&'static [&'static str], &'static str) {
    let failing = incident.fault.and_then(Fault::service).map_or("", Service::address);
    match incident.expected {
        Expected::NestedRetries => (&["nested_retries"], failing),
        Expected::AbandonedCall => (&["abandoned_call"], ""),
        Expected::Line(_) => (&["no_delay"], ""),
        Expected::Outage => (&["outage"], failing),
        Expected::Warnings(kinds, target) => (kinds, target),
        Expected::NoWarning | Expected::RetriesOn(_) => (&[], ""),
    }
}

fn of_the_stack(daemon: &Daemon, stack: &Stack) -> Result<Vec<Value>> {
    // An outage that nobody retries is no service's.
    let mut all = daemon.list("findings", &["--limit", "10000", "--kind", "outage"])?;
    for service in stack.services() {
        all.extend(daemon.list("findings", &["--limit", "10000", "--service", &service])?);
    }
    Ok(all)
}

pub fn run(stack: &mut Stack, binary: &Path, incidents: &[&Incident], length: Duration) -> Result<()> {
    let mut flood =
        Process::spawn("flood", &services::flood(stack.folder), stack.watched.child(FLOODER)?, stack.folder)?;
    let (mut daemon, began) = (Daemon::start(binary, stack, NAME, CONFIG)?, Instant::now());
    let (mut memory, mut lost, mut restarts, mut required_count) = (Vec::new(), Vec::new(), 0, 0);
    let faults = incidents.iter().filter_map(|incident| Some((incident, incident.fault?)));
    for (number, (incident, fault)) in faults.cycle().enumerate().take_while(|_| began.elapsed() < length) {
        stack.set_policies(incident.policies)?;
        stack.run_for(WARM_UP)?;
        let fault_began = SystemTime::now();
        stack.begin(fault, incident.users)?;
        if number % RESTART_EVERY == 1 && began.elapsed() < length / 4 {
            stack.run_for(FAULT)?;
            restarts += 1;
            // Every other time it is killed.
            if restarts % 2 == 0 {
                daemon.stop()?
            } else {
                drop(daemon)
            }
            daemon = Daemon::start(binary, stack, NAME, CONFIG)?;
        }
        stack.run_for(FAULT)?;
        stack.end(fault)?;
        stack.run_for(RECOVERY)?;
        flood.check_running()?;

        let (kinds, target) = required(incident);
        let listed = of_the_stack(&daemon, stack)?.iter().map(Finding::parse).collect::<Result<Vec<_>>>()?;
        let (metrics, cost) = daemon.scrape()?;
        let is_listed = |kind: &str| {
            listed.iter().any(|it| {
                it.kind == kind && it.target.ends_with(target) && it.last_seen >= fault_began && metrics.names(it)
            })
        };
        let missed: Vec<_> = kinds.iter().filter(|kind| !is_listed(kind)).collect();
        lost.extend(missed.iter().map(|kind| format!("{kind} in {}", incident.name)));
        required_count += kinds.len();
        memory.push(cost.resident_bytes / 1e6);
        let (minute, megabytes, events) = (began.elapsed().as_secs() / 60, cost.resident_bytes / 1e6, cost.lost_events);
        let share = cost.cpu_seconds / cost.seconds * 100.0;
        println!(
            "{minute:3} min  {:20} {megabytes:4.0} MB  {share:4.1}% of a core  {events} events lost  missed {missed:?}",
            incident.name
        );
    }

    let stored: BTreeSet<_> = of_the_stack(&daemon, stack)?.iter().map(|it| it["id"].to_string()).collect();
    let log = daemon.log()?;
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let logged: BTreeSet<_> = lines
        .filter(|it| it["service"].as_str().is_some_and(|it| it != FLOODER))
        .map(|it| it["id"].to_string())
        .collect();
    lost.extend(logged.difference(&stored).map(|id| format!("{id}, which was logged")));
    daemon.stop()?;

    let quarter = memory.len() / 4;
    ensure!(quarter > 0, "that was too short to follow the memory; give --soak a longer time");
    let mean = |part: &[f64]| part.iter().sum::<f64>() / part.len() as f64;
    let [last, before] = [0, 1].map(|place| memory.rchunks(quarter).nth(place).map_or(0.0, mean));
    println!(
        "\n{} incidents and {restarts} restarts. {required_count} findings were required, and {} were logged. \
         Memory in the last two quarters: {before:.0} and {last:.0} MB.",
        memory.len(),
        logged.len()
    );
    ensure!(lost.is_empty(), "these findings were lost: {}", lost.join("; "));
    ensure!(last <= before * MOST_GROWTH, "the daemon's memory is still growing");
    Ok(())
}
