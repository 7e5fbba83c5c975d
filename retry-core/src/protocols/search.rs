//! Search domains. A resolver that is told "no such name" and at once asks for the same name in another domain has not
//! failed yet. So each NXDOMAIN is kept back for a moment, and a whole search is one attempt. A search goes on past an
//! empty answer too, and has then not failed, however it ends.

use std::collections::VecDeque;
use std::sync::Arc;

use super::dns::NXDOMAIN;
use super::exchanges::{Answer, Exchange, Origin, Verdict};
use crate::model::{Address, Cache, Caller, Span, Time};

const GOES_ON_WITHIN: Span = Span::millis(50);
/// A resolver that asks for two types at once goes on only when it has both answers.
const OTHER_ANSWER_WITHIN: Span = Span::seconds(2);
const MOST_SEARCHES: usize = 256;
const MOST_DOMAINS: usize = 32;
const MOST_ALIASES: usize = 4096;

struct Search {
    /// Of its first question.
    origin: Origin,
    caller: Caller,
    names: Vec<Arc<str>>,
    /// The first of them that exists.
    existing: Option<Arc<str>>,
    /// When it is given up for ended.
    due: Time,
    /// For the other type's answer on its last name. It waits once, so that a loop's questions cannot hold it for ever.
    has_waited: bool,
}

#[derive(Default)]
pub(super) struct Searches {
    /// With their last answer, or their last question.
    withheld: VecDeque<(Search, Verdict)>,
    going_on: VecDeque<(Search, Exchange)>,
    unanswered: VecDeque<Exchange>,
    /// What a program asked for, by each name that was tried for it in vain.
    aliases: Cache<Arc<str>, Arc<str>, MOST_ALIASES>,
}

fn name_of(exchange: &Exchange) -> Option<&Arc<str>> {
    if let Address::Dns(name) = &exchange.origin.target.address { Some(name) } else { None }
}

fn is_same_asker(one: &Exchange, other: &Exchange) -> bool {
    one.origin.pid == other.origin.pid && one.request == other.request
}

/// Whether one process asks both of one name.
fn is_pair(one: &Exchange, other: &Exchange) -> bool {
    (one.origin.pid, &one.origin.target) == (other.origin.pid, &other.origin.target)
}

impl Search {
    fn may_go_on_with(&self, name: &Arc<str>) -> bool {
        self.names.len() < MOST_DOMAINS
            && !self.names.contains(name)
            && name.split('.').next() == self.names[0].split('.').next()
    }

    /// The labels that all of its names start with.
    fn asked_for(&self) -> Arc<str> {
        let shared =
            |name: &Arc<str>| name.split('.').zip(self.names[0].split('.')).take_while(|(a, b)| a == b).count();
        let labels = self.names.iter().map(shared).min().unwrap_or(0);
        self.names[0].split('.').take(labels).collect::<Vec<_>>().join(".").into()
    }
}

impl Searches {
    pub fn asked(&mut self, question: &Exchange) {
        let Some(name) = name_of(question) else { return };
        if self.unanswered.len() == MOST_SEARCHES {
            self.unanswered.pop_front();
        }
        self.unanswered.push_back(question.clone());
        // A near server may answer one type before the other has been asked.
        for (search, last) in &mut self.withheld {
            if !search.has_waited && is_pair(&last.exchange, question) && !is_same_asker(&last.exchange, question) {
                (search.due, search.has_waited) = (question.origin.at + OTHER_ANSWER_WITHIN, true);
            }
        }
        let fitting = self
            .withheld
            .iter()
            .enumerate()
            .filter(|(_, (search, last))| is_same_asker(&last.exchange, question) && search.may_go_on_with(name));
        let best = fitting.max_by_key(|(place, (_, last))| (last.origin().tid == question.origin.tid, *place));
        if let Some((search, _)) = best.map(|(place, _)| place).and_then(|place| self.withheld.remove(place)) {
            if self.going_on.len() == MOST_SEARCHES {
                self.going_on.pop_front();
            }
            self.going_on.push_back((search, question.clone()));
        }
    }

    pub fn judged(&mut self, verdict: Verdict, out: &mut Vec<Verdict>) {
        let Some(name) = name_of(&verdict.exchange).cloned() else { return out.push(verdict) };
        let is_it =
            |question: &Exchange| question.id == verdict.exchange.id && question.origin == verdict.exchange.origin;
        self.unanswered.retain(|question| !is_it(question));
        let is_awaited = self.unanswered.iter().any(|question| is_pair(question, &verdict.exchange));
        let due = verdict.end + if is_awaited { OTHER_ANSWER_WITHIN } else { GOES_ON_WITHIN };
        for (other, _) in
            self.withheld.iter_mut().filter(|(_, last)| !is_awaited && is_pair(&last.exchange, &verdict.exchange))
        {
            other.due = other.due.min(due);
        }
        let place = self.going_on.iter().position(|(_, question)| is_it(question));
        let search = place.and_then(|place| self.going_on.remove(place)).map(|(search, _)| search);
        let mut search = search.unwrap_or_else(|| Search {
            origin: verdict.origin().clone(),
            caller: verdict.exchange.caller,
            names: Vec::new(),
            existing: None,
            due,
            has_waited: false,
        });
        search.names.push(name.clone());
        (search.due, search.has_waited) = (due, is_awaited);
        if verdict.answer == Answer::Empty {
            search.existing.get_or_insert(name);
        } else if verdict.answer != Answer::of(Some(NXDOMAIN)) {
            let name = self.aliases.get(&name).cloned().unwrap_or(name);
            return out.push(as_one_attempt(search, verdict, name));
        }
        if self.withheld.len() == MOST_SEARCHES {
            self.release_at(0, out);
        }
        self.withheld.push_back((search, verdict));
    }

    /// Gives the searches that have not gone on.
    pub fn release(&mut self, now: Time, out: &mut Vec<Verdict>) {
        while let Some(place) = self.withheld.iter().position(|(search, _)| search.due <= now) {
            self.release_at(place, out);
        }
    }

    pub fn withheld_since(&self) -> Option<Time> {
        self.withheld.front().map(|(_, verdict)| verdict.end)
    }

    fn release_at(&mut self, place: usize, out: &mut Vec<Verdict>) {
        let Some((search, verdict)) = self.withheld.remove(place) else { return };
        if let Some(name) = &search.existing {
            let name = self.aliases.get(name).unwrap_or(name).clone();
            return out.push(as_one_attempt(search, Verdict { answer: Answer::Success, ..verdict }, name));
        }
        let asked_for = search.asked_for();
        for name in search.names.iter().filter(|&name| *name != asked_for) {
            self.aliases.insert(name.clone(), asked_for.clone());
        }
        out.push(as_one_attempt(search, verdict, asked_for));
    }
}

fn as_one_attempt(search: Search, mut last: Verdict, name: Arc<str>) -> Verdict {
    (last.exchange.origin, last.exchange.caller) = (search.origin, search.caller);
    last.exchange.origin.target.address = Address::Dns(name);
    last
}
