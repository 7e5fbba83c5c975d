//! The answers that need the history. What is open or unsaved comes from memory, so that it is current, and is there even
//! if the disk is not.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use foldhash::HashSet;
use retry_core::Span;
use retry_core::incidents::Incident;

use super::shared::Shared;
use crate::analysis::{Beginning, Ending};
use crate::control::Listing;
use crate::silence::{Silence, SilenceOrder};
use crate::store::history::{self, Filter, History, Period, PolicyRecord, Record, State, Stored};
use crate::wall_time::WallTime;

/// Gives what was read, and a listing that says what may be missing.
fn listing<T>(shared: &Shared, read: Result<Stored<T>>) -> (Vec<T>, Listing<T>) {
    let (status, mut problems) = (shared.status(), Vec::from_iter(shared.health_problem()));
    match &read {
        Ok(_) if !status.history_is_up => problems.push("history cannot be written; see the daemon's log".into()),
        Ok(_) => {}
        Err(error) => problems.push(format!("history cannot be read: {error}")),
    }
    problems.extend(read.as_ref().ok().and_then(Stored::problem));
    let (watching, lost_events) = (Some(shared.watching.clone()), Some(status.lost_events));
    (
        read.map(|stored| stored.records).unwrap_or_default(),
        Listing { records: Vec::new(), watching, lost_events, problems, silences: shared.silences().clone() },
    )
}

pub fn findings(mut filter: Filter, state: &Path, shared: &Shared) -> Listing<Record> {
    filter.limit = filter.limit.min(Filter::LARGEST_LIMIT);
    let (mut listed, is_wanted) = (HashSet::default(), filter.test());
    let mut records: Vec<_> =
        shared.records().iter().filter(|it| listed.insert(it.id.clone()) && is_wanted(it)).cloned().collect();
    let (stored, listing) =
        listing(shared, History::read(state, &Filter { limit: filter.limit + listed.len(), ..filter.clone() }, true));
    records.extend(stored.into_iter().filter(|stored| !listed.contains(&stored.id)));
    records.sort_by_key(|record| (record.state != State::Open).then_some(Reverse(record.updated)));
    let mut records = history::open_in_turns(records);
    records.truncate(filter.limit + 1);
    Listing { records, ..listing }
}

pub fn incidents(mut period: Period, state: &Path, shared: &Shared) -> Listing<Incident> {
    period.limit = period.limit.min(Filter::LARGEST_LIMIT);
    let mut known = shared.records().all_incidents();
    let wider = Period { limit: period.limit + known.len(), ..period.clone() };
    let (stored, listing) = listing(shared, History::query(state, |history| history.incidents(&wider, false)));
    stored.into_iter().for_each(|incident| _ = known.entry(incident.id.clone()).or_insert(Some(incident)));
    let mut records: Vec<_> = known.into_values().flatten().filter(|incident| period.holds(incident)).collect();
    records.sort_by_key(|incident| Reverse((incident.open, incident.last_seen_ms)));
    records.truncate(period.limit + 1);
    Listing { records, ..listing }
}

pub fn policies(seen: Vec<PolicyRecord>, state: &Path, shared: &Shared) -> Listing<PolicyRecord> {
    let (stored, listing) = listing(shared, History::query(state, History::policies));
    let mut known: BTreeMap<_, _> = stored.into_iter().map(|record| (record.id(), record)).collect();
    for new in seen {
        known.entry(new.id()).and_modify(|old| *old = old.updated(new.clone())).or_insert(new);
    }
    Listing { records: known.into_values().collect(), ..listing }
}

pub fn silence(order: SilenceOrder, state: &Path, shared: &Shared) -> Result<Listing<Silence>> {
    // Two orders at once must leave the later list in force.
    let _turn = shared.silence_turn();
    let active = History::order_silence(state, order)?;
    shared.silences().clone_from(&active);
    Ok(Listing { records: active, ..Listing::default() })
}

pub fn export(since: WallTime, shared: &Shared) -> std::io::Result<Vec<u8>> {
    let (now, ago) = (retry_probes::host::now(), WallTime::now().0.saturating_sub(since.0).max(0));
    let beginning = Beginning::of_export(now - Span::from_millis(ago as f64), &shared.watching, &shared.probes);
    let ending = Ending::of_export(now, shared.status().skipped_hook_runs);
    shared.recent().export(beginning, &ending)
}
