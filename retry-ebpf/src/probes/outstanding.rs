//! Which successes user space needs to hear of. Each failure buys the right to report a few successes of the same
//! thing, so a healthy host sends nothing, and a failing one sends events in proportion to its failures.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use retry_ebpf::hash::mix;

#[derive(Clone, Copy)]
#[repr(C)]
struct Credit {
    successes: u64,
    since: u64,
}

#[map]
static OUTSTANDING: LruHashMap<u64, Credit> = LruHashMap::with_max_entries(16384, 0);

const MOST_PER_PROCESS: u64 = 1024;
/// For processes that do not exist yet: a shell loop's next attempt.
const MOST_FOR_SUCCESSORS: u64 = 64;
const SUCCESSORS: u32 = 0;

#[inline(never)]
pub fn grant(pid: u32, what: u64, successes: u64, now: u64) {
    add(mix(what, pid.into()), successes, MOST_PER_PROCESS, now);
    add(mix(what, SUCCESSORS.into()), successes, MOST_FOR_SUCCESSORS, now);
}

/// For one success, however many failures there have been.
#[inline(always)]
pub fn grant_once(pid: u32, what: u64, now: u64) {
    add(mix(what, pid.into()), 1, 1, now);
}

/// Whether a process born at `born` may be retrying `what`. With `spend`, this uses up one success.
#[inline(never)]
pub fn is_owed(pid: u32, born: u64, what: u64, spend: bool) -> bool {
    let own = credit(mix(what, pid.into()));
    let inherited = credit(mix(what, SUCCESSORS.into()));
    let mut owed = false;
    if let Some(own) = own
        && own.successes > 0
    {
        own.successes = own.successes.saturating_sub(spend.into());
        owed = true;
    }
    // A process that pays its own debt also clears what it left for successors.
    if let Some(inherited) = inherited
        && inherited.successes > 0
        && (owed || born > inherited.since)
    {
        inherited.successes = inherited.successes.saturating_sub(spend.into());
        owed = true;
    }
    owed
}

#[inline(always)]
fn add(key: u64, successes: u64, most: u64, now: u64) {
    match credit(key) {
        Some(credit) if credit.successes > 0 => credit.successes = (credit.successes + successes).min(most),
        Some(credit) => *credit = Credit { successes, since: now },
        // An LRU map makes room, so this does not fail.
        None => _ = OUTSTANDING.insert(key, Credit { successes, since: now }, 0),
    }
}

#[inline(always)]
fn credit(key: u64) -> Option<&'static mut Credit> {
    // SAFETY: a preallocated map's memory outlives any program run. A race costs one event more or less.
    OUTSTANDING.get_ptr_mut(key).map(|credit| unsafe { &mut *credit })
}
