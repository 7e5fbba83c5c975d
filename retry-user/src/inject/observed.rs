//! What the probes saw of one run, and what the engine makes of each of its windows.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use retry_core::engine::Engine;
use retry_core::inject::Reach;
use retry_core::judge::Settings;
use retry_core::model::{Event, Exception, Observation, Origin};
use retry_core::reporting::Report;
use retry_core::{Address, SiteId, Target, Time, Trace};

use super::fault::Fault;
use super::ledger::Ledger;
use super::windows::Window;
use crate::analysis::lines::ReachedLines;

const MOST_EVENTS: usize = 200_000;
const MOST_TARGETS: usize = 2048;
const MOST_SITES: usize = 16_384;

pub type Site = (Trace, Origin);

/// The probes tell of each site only once, in whichever run meets it first.
#[derive(Default)]
pub struct Sites {
    newer: HashMap<SiteId, Site>,
    older: HashMap<SiteId, Site>,
    pub reached: ReachedLines,
}

pub struct Observed {
    began: Time,
    events: Vec<Event>,
    /// Those that tell of processes and tests, which later windows need too.
    lasting: Vec<Event>,
    /// The peers and Unix sockets that have been tried, and those that have answered or accepted.
    pub tried: BTreeSet<Target>,
    pub reached: BTreeSet<Target>,
    pub lost_events: u64,
    pub is_cut: bool,
}

impl Sites {
    pub fn get(&self, id: SiteId) -> Option<&Site> {
        self.newer.get(&id).or_else(|| self.older.get(&id))
    }

    /// For the next run.
    pub fn make_room(&mut self) {
        if self.newer.len() > MOST_SITES / 2 {
            self.older = std::mem::take(&mut self.newer);
        }
    }
}

impl Observed {
    pub fn new(began: Time) -> Self {
        let (events, lasting, tried, reached) = Default::default();
        Self { began, events, lasting, tried, reached, lost_events: 0, is_cut: false }
    }

    pub fn take(&mut self, event: &Event, sites: &mut Sites) {
        log::trace!("{event:?}");
        let mut list = &mut self.events;
        let contact = match event {
            Event::Located { site, trace, origin, .. } => {
                sites.reached.add(trace);
                if sites.newer.len() < MOST_SITES {
                    sites.newer.insert(*site, (trace.clone(), origin.clone()));
                }
                return;
            }
            Event::Observed(Observation::Reached(reach)) => Some((&reach.target, reach.turn > 0)),
            Event::Observed(Observation::Served(served)) | Event::Served(served, _) => Some((&served.target, true)),
            Event::Attempt(attempt, _) => {
                Some((&attempt.target, attempt.failure.is_none() || attempt.request.is_some()))
            }
            Event::Observed(Observation::Lost { events, .. }) => {
                self.lost_events += events;
                None
            }
            Event::Observed(Observation::Shed(shed)) => {
                self.lost_events += shed.count;
                None
            }
            Event::Observed(
                Observation::Forked(_)
                | Observation::Executed(_)
                | Observation::Exited { .. }
                | Observation::Named { .. }
                | Observation::Scripted { .. },
            )
            | Event::Test { .. } => {
                list = &mut self.lasting;
                None
            }
            _ => None,
        };
        self.is_cut |= list.len() == MOST_EVENTS || self.tried.len() == MOST_TARGETS;
        if list.len() < MOST_EVENTS {
            list.push(event.clone());
        }
        let is_peer = |target: &Target| matches!(target.address, Address::Peer(_) | Address::Unix(_));
        if let Some((target, is_reached)) = contact.filter(|it| is_peer(it.0) && !it.0.is_optional_service())
            && self.tried.len() < MOST_TARGETS
        {
            self.tried.insert(target.clone());
            self.reached.extend(is_reached.then(|| target.clone()));
        }
    }

    /// Call this once all have been taken, since some come late.
    pub fn sort(&mut self) {
        [&mut self.events, &mut self.lasting].into_iter().for_each(|events| events.sort_by_key(Event::at));
    }

    fn during(&self, window: &Window) -> &[Event] {
        let until = |time| self.events.partition_point(|event| event.at() < time);
        self.events.get(until(window.began)..until(window.ended)).unwrap_or_default()
    }

    /// Each TCP connect, and each turn that a client took.
    pub fn reaches(&self, window: &Window) -> impl Iterator<Item = &Reach> {
        self.during(window).iter().filter_map(|event| match event {
            Event::Observed(Observation::Reached(reach)) => Some(reach),
            _ => None,
        })
    }

    pub fn connects_beside(&self, window: &Window, peer: &Address) -> u64 {
        self.reaches(window).filter(|reach| reach.turn == 0 && reach.target.address != *peer).count() as u64
    }

    pub fn has_failure(&self, window: &Window, peer: &Address) -> bool {
        let mut attempts = self.during(window).iter().filter_map(Event::attempt);
        attempts.any(|attempt| attempt.failure.is_some() && attempt.target.address == *peer)
    }

    /// How many descriptors were open at each connect that met the fault, and when that was.
    pub fn descriptors(&self, window: &Window, peer: &Address, fault: Fault) -> Vec<(Time, u32)> {
        let attempts = self.during(window).iter().filter_map(Event::attempt).filter(|it| it.target.address == *peer);
        let mut failed = attempts.filter(|it| it.failure.is_some_and(|it| fault.shows_as(&it.to_string()))).peekable();
        let pid = failed.peek().map(|first| first.pid);
        failed
            .filter(|it| Some(it.pid) == pid && it.descriptors.open > 0)
            .map(|it| (it.start, it.descriptors.open))
            .collect()
    }

    /// The name for which DNS has given this address.
    pub fn hostname(&self, window: &Window, peer: SocketAddr) -> Option<Arc<str>> {
        self.during(window).iter().find_map(|event| match event {
            Event::Observed(Observation::Resolved { name, addresses, .. }) => {
                addresses.contains(&peer.ip()).then(|| name.clone())
            }
            _ => None,
        })
    }

    /// The last that has ended something. A test's own comes after its threads'.
    pub fn exception(&self, window: &Window) -> Option<&Exception> {
        self.during(window).iter().rev().find_map(|event| match event {
            Event::Thrown(thrown) => Some(&thrown.exception),
            _ => None,
        })
    }

    /// The engine sees each wait as long as the program asked for it to be.
    pub fn report(&self, window: &Window, sites: &Sites, settings: Settings) -> Report {
        let (mut engine, mut told) = (Engine::new(settings, self.began), HashSet::default());
        let lasting = self.lasting.iter().take_while(|event| event.at() < window.ended);
        let mut events: Vec<_> = lasting.chain(self.during(window)).collect();
        events.sort_by_key(|event| event.at());
        for event in events.into_iter().filter_map(|event| unshortened(event, &window.ledger)) {
            if let Event::Attempt(attempt, caller) = &event {
                for site in [attempt.site, caller.wait_site].into_iter().filter(|&site| told.insert(site)) {
                    let located = |(trace, origin)| Event::Located { at: attempt.start, site, trace, origin };
                    sites.get(site).cloned().map(located).inspect(|located| engine.handle(located));
                }
            }
            engine.handle(&event);
        }
        engine.report()
    }
}

/// None for one that has no bearing on a loop whose waits were shortened.
fn unshortened(event: &Event, ledger: &Ledger) -> Option<Event> {
    let (mut event, shift) = (event.clone(), |time: &mut Time| *time = *time + ledger.skipped_before(*time));
    if ledger.skips.first().is_none_or(|&(first, _)| event.at() < first) {
        return Some(event);
    }
    match &mut event {
        Event::Attempt(attempt, caller) => {
            let (pauses, skipped) = (&mut attempt.pauses, ledger.skipped_before(attempt.start));
            (pauses.slept, pauses.rested) = (pauses.slept + skipped, pauses.rested + skipped);
            let timer = caller.thread.as_mut().map(|thread| &mut thread.timer_at);
            [&mut attempt.start, &mut attempt.end, &mut pauses.timer_at].into_iter().chain(timer).for_each(shift);
        }
        Event::Observed(Observation::Served(served)) | Event::Served(served, _) => {
            [&mut served.first, &mut served.last].into_iter().for_each(shift)
        }
        Event::Observed(Observation::Forked(process) | Observation::Executed(process)) => shift(&mut process.at),
        Event::Observed(Observation::Exited { at, .. } | Observation::Lost { since: at, .. }) => shift(at),
        Event::Thrown(thrown) => shift(&mut thrown.at),
        _ => return None,
    }
    Some(event)
}
