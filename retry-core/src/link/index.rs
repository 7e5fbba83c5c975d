//! Finds the few loops that an attempt might continue, however many are open.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{Loop, LoopId, likeness};
use crate::context::processes::Serial;
use crate::model::{Attempt, Body, CallId, Request, Target};

/// Loops of one call, or of one owner with one request. The oldest is closed to make room for more.
const MOST_ALIKE: usize = 512;
/// How far back an attempt that shows too little of its request looks.
const MOST_RECENT: usize = 64;
/// Among this many different failing requests, one that comes again stands out.
const MANY_REQUESTS: usize = 4;
const MOST_REQUESTS: usize = 6;
/// Tidyings, of which there are two a second.
const REQUESTS_KEPT_FOR: u8 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Process(Serial),
    /// Its process has exited, and a successor may take it up.
    Exited,
}

/// One owner's loops on one target. Each list is oldest first.
#[derive(Default)]
struct Bucket {
    by_request: HashMap<u64, Vec<LoopId>>,
    without_request: Vec<LoopId>,
    /// The latest of `by_request`.
    recent: Vec<LoopId>,
}

#[derive(Default)]
pub(super) struct Index {
    by_owner: HashMap<(Owner, Target), Bucket>,
    /// A loop that has a call is found only through that.
    by_call: HashMap<CallId, Vec<LoopId>>,
    /// The latest requests that have failed, by process and target, and the tidyings since the last of them.
    requests: HashMap<(Serial, Target), (VecDeque<u64>, u8)>,
}

impl Index {
    pub fn candidates(&self, owner: Owner, attempt: &Attempt) -> impl Iterator<Item = LoopId> {
        self.by_owner.get(&(owner, attempt.target.clone())).into_iter().flat_map(|bucket| {
            let with_key =
                |key: Option<u64>| key.and_then(|key| bucket.by_request.get(&key)).map_or(&[][..], Vec::as_slice);
            let (same, similar) = match &attempt.request {
                Some(request @ Request { body: Body::Read { .. } | Body::Hashed { .. }, .. }) => {
                    (with_key(Some(request.key())), with_key(likeness::key_unseen(request)))
                }
                request => (with_key(request.as_ref().map(Request::key)), bucket.recent.as_slice()),
            };
            let similar = similar.iter().filter(move |id| !same.contains(id));
            same.iter().chain(similar).chain(&bucket.without_request).copied()
        })
    }

    pub fn asking(&self, owner: Owner, target: &Target, request: &Request) -> &[LoopId] {
        self.by_owner
            .get(&(owner, target.clone()))
            .and_then(|bucket| bucket.by_request.get(&request.key()))
            .map_or(&[], Vec::as_slice)
    }

    /// The latest of an owner's loops there that have a request.
    pub fn recent(&self, owner: Owner, target: &Target) -> &[LoopId] {
        self.by_owner.get(&(owner, target.clone())).map_or(&[], |bucket| &bucket.recent)
    }

    pub fn of_call(&self, call: CallId) -> &[LoopId] {
        self.by_call.get(&call).map_or(&[], Vec::as_slice)
    }

    /// Whether the process's latest loops here began with many different requests.
    pub fn requests_vary(&self, process: Serial, target: &Target) -> bool {
        self.requests.get(&(process, target.clone())).is_some_and(|(keys, _)| {
            keys.iter().enumerate().filter(|&(place, key)| !keys.range(..place).any(|it| it == key)).count()
                >= MANY_REQUESTS
        })
    }

    /// Gives the loop that has to go to make room, if one has.
    pub fn add(&mut self, open: &Loop) -> Option<LoopId> {
        let (owner, target, request, id) = (open.owner, &open.target, open.request.as_ref(), open.id);
        if let Some(request) = request.filter(|_| open.episode.attempts == 1) {
            let (keys, age) = self.requests.entry((open.process, target.clone())).or_default();
            keys.truncate(MOST_REQUESTS - 1);
            keys.push_front(request.key());
            *age = 0;
        }
        if let Some(parent) = &open.parent {
            let own = self.by_call.entry(parent.call).or_default();
            own.push(id);
            return (own.len() > MOST_ALIKE).then(|| own[0]);
        }
        let bucket = self.by_owner.entry((owner, target.clone())).or_default();
        let alike = match request {
            Some(request) => {
                if bucket.recent.len() == MOST_RECENT {
                    bucket.recent.remove(0);
                }
                bucket.recent.push(id);
                bucket.by_request.entry(request.key()).or_default()
            }
            None => &mut bucket.without_request,
        };
        alike.push(id);
        (alike.len() > MOST_ALIKE).then(|| alike[0])
    }

    pub fn remove(&mut self, open: &Loop) {
        let (owner, target, request, id) = (open.owner, &open.target, open.request.as_ref(), open.id);
        if let Some(parent) = &open.parent {
            return self.by_call.get_mut(&parent.call).into_iter().for_each(|own| remove(own, id));
        }
        let Some(bucket) = self.by_owner.get_mut(&(owner, target.clone())) else { return };
        let Some(key) = request.map(Request::key) else { return remove(&mut bucket.without_request, id) };
        remove(&mut bucket.recent, id);
        if let Some(alike) = bucket.by_request.get_mut(&key) {
            remove(alike, id);
            if alike.is_empty() {
                bucket.by_request.remove(&key);
            }
        }
    }

    /// Frees empty buckets. That is not done at once, since a loop leaves its bucket and comes back with every attempt.
    pub fn tidy(&mut self) {
        self.by_owner.retain(|_, bucket| !bucket.by_request.is_empty() || !bucket.without_request.is_empty());
        self.by_call.retain(|_, own| !own.is_empty());
        self.requests.retain(|_, (_, age)| std::mem::replace(age, *age + 1) < REQUESTS_KEPT_FOR);
    }
}

fn remove(ids: &mut Vec<LoopId>, id: LoopId) {
    if let Some(place) = ids.iter().rposition(|&other| other == id) {
        ids.remove(place);
    }
}
