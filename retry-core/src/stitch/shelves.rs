//! Finds the few loops that an attempt might continue, however many are open.

use foldhash::HashMap;

use super::{LoopId, likeness};
use crate::processes::Serial;
use crate::{Attempt, Body, Request, Target};

/// Loops of one owner with one request. The oldest is closed to make room for more.
const MOST_ALIKE: usize = 512;
/// How far back an attempt that shows too little of its request looks.
const MOST_RECENT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Process(Serial),
    /// Its process has exited, and a successor may take it up.
    Exited,
}

/// One owner's loops on one target. Each list is oldest first.
#[derive(Default)]
struct Shelf {
    by_request: HashMap<u64, Vec<LoopId>>,
    without_request: Vec<LoopId>,
    /// The latest of `by_request`.
    recent: Vec<LoopId>,
}

#[derive(Default)]
pub(super) struct Shelves(HashMap<(Owner, Target), Shelf>);

impl Shelves {
    pub fn candidates(&self, owner: Owner, attempt: &Attempt) -> impl Iterator<Item = LoopId> {
        self.0.get(&(owner, attempt.target.clone())).into_iter().flat_map(|shelf| {
            let with_key =
                |key: Option<u64>| key.and_then(|key| shelf.by_request.get(&key)).map_or(&[][..], Vec::as_slice);
            let (same, similar) = match &attempt.request {
                Some(request @ Request { body: Body::Read { .. } | Body::Hashed { .. }, .. }) => {
                    (with_key(Some(request.key())), with_key(likeness::key_unseen(request)))
                }
                request => (with_key(request.as_ref().map(Request::key)), shelf.recent.as_slice()),
            };
            let similar = similar.iter().filter(move |id| !same.contains(id));
            same.iter().chain(similar).chain(&shelf.without_request).copied()
        })
    }

    pub fn asking(&self, owner: Owner, target: &Target, request: &Request) -> &[LoopId] {
        self.0
            .get(&(owner, target.clone()))
            .and_then(|shelf| shelf.by_request.get(&request.key()))
            .map_or(&[], Vec::as_slice)
    }

    /// Gives the loop that has to go to make room, if one has.
    pub fn add(&mut self, owner: Owner, target: &Target, request: Option<&Request>, id: LoopId) -> Option<LoopId> {
        let shelf = self.0.entry((owner, target.clone())).or_default();
        let alike = match request {
            Some(request) => {
                if shelf.recent.len() == MOST_RECENT {
                    shelf.recent.remove(0);
                }
                shelf.recent.push(id);
                shelf.by_request.entry(request.key()).or_default()
            }
            None => &mut shelf.without_request,
        };
        alike.push(id);
        (alike.len() > MOST_ALIKE).then(|| alike[0])
    }

    pub fn remove(&mut self, owner: Owner, target: &Target, request: Option<&Request>, id: LoopId) {
        let Some(shelf) = self.0.get_mut(&(owner, target.clone())) else { return };
        let Some(key) = request.map(Request::key) else { return remove(&mut shelf.without_request, id) };
        remove(&mut shelf.recent, id);
        if let Some(alike) = shelf.by_request.get_mut(&key) {
            remove(alike, id);
            if alike.is_empty() {
                shelf.by_request.remove(&key);
            }
        }
    }

    /// Frees empty shelves. That is not done at once, since a loop leaves its shelf and comes back with every attempt.
    pub fn tidy(&mut self) {
        self.0.retain(|_, shelf| !shelf.by_request.is_empty() || !shelf.without_request.is_empty());
    }
}

fn remove(ids: &mut Vec<LoopId>, id: LoopId) {
    if let Some(place) = ids.iter().rposition(|&other| other == id) {
        ids.remove(place);
    }
}
