//! Which successes user space needs to hear of. Each failure buys the right to report a few successes of the same
//! thing, so a healthy host sends nothing, and a failing one sends events in proportion to its failures.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use retry_ebpf::hash::mix;

use crate::kernel::Slots;

#[derive(Clone, Copy)]
#[repr(C)]
struct Credit {
    successes: u64,
    since: u64,
}

#[map]
static OUTSTANDING: LruHashMap<u64, Credit> = LruHashMap::with_max_entries(2 * MOST_FOR_FLOODS as u32, 0);

/// By process: the period in which it last took a new entry, and how many it has taken in it.
static TAKEN: Slots<(u32, u32), 4096> = Slots::new((0, 0));
/// The latest entries of floods, each of which makes way for a later one, so that they never push out another's.
static OF_FLOODS: Slots<u64, MOST_FOR_FLOODS> = Slots::new(0);
#[unsafe(no_mangle)]
static FLOOD_TURN: Slots<u64, 1> = Slots::new(0);

const MOST_FOR_FLOODS: usize = 16384;
/// A process that takes more new entries than this in a period of 17 s is a flood.
const FLOOD: u32 = 512;
const PERIOD_BITS: u32 = 34;

const MOST_PER_PROCESS: u64 = 1024;
/// For processes that do not exist yet: a shell loop's next attempt.
const MOST_FOR_SUCCESSORS: u64 = 64;
const SUCCESSORS: u32 = 0;

#[inline(always)]
pub fn grant(pid: u32, what: u64, successes: u64, now: u64) {
    add_credit(pid, mix(what, pid.into()), successes, MOST_PER_PROCESS, now);
    add_credit(pid, mix(what, SUCCESSORS.into()), successes, MOST_FOR_SUCCESSORS, now);
}

/// For one success of the process itself.
#[inline(always)]
pub fn grant_own(pid: u32, what: u64, now: u64) {
    add_credit(pid, mix(what, pid.into()), 1, MOST_PER_PROCESS, now);
}

/// For one success, however many failures there have been.
#[inline(always)]
pub fn grant_once(pid: u32, what: u64, now: u64) {
    add_credit(pid, mix(what, pid.into()), 1, 1, now);
}

/// Whether a process born at `born` may be retrying `what`. With `spend`, this uses up one success.
#[inline(always)]
pub fn is_owed(pid: u32, born: u64, what: u64, spend: bool) -> bool {
    draw_credit(pid, born, what, spend.into()) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn draw_credit(pid: u32, born: u64, what: u64, spend: u64) -> u32 {
    let own = credit(mix(what, pid.into()));
    let inherited = credit(mix(what, SUCCESSORS.into()));
    let mut owed = false;
    if let Some(own) = own
        && own.successes > 0
    {
        own.successes = own.successes.saturating_sub(spend);
        owed = true;
    }
    // A process that pays its own debt also clears what it left for successors.
    if let Some(inherited) = inherited
        && inherited.successes > 0
        && (owed || born > inherited.since)
    {
        inherited.successes = inherited.successes.saturating_sub(spend);
        owed = true;
    }
    owed.into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_credit(pid: u32, key: u64, successes: u64, most: u64, now: u64) -> u32 {
    match credit(key) {
        Some(credit) if credit.successes > 0 => credit.successes = (credit.successes + successes).min(most),
        Some(credit) => *credit = Credit { successes, since: now },
        None => {
            let (period, taken) = ((now >> PERIOD_BITS) as u32, TAKEN.slot(pid.into()));
            *taken = (period, if taken.0 == period { taken.1 + 1 } else { 1 });
            if taken.1 > FLOOD {
                let turn = FLOOD_TURN.slot(0);
                *turn += 1;
                let _ = OUTSTANDING.remove(core::mem::replace(OF_FLOODS.slot(*turn), key));
            }
            // An LRU map makes room, so this does not fail.
            let _ = OUTSTANDING.insert(key, Credit { successes, since: now }, 0);
        }
    }
    0
}

#[inline(always)]
fn credit(key: u64) -> Option<&'static mut Credit> {
    // SAFETY: a preallocated map's memory outlives any program run. A race costs one event more or less.
    OUTSTANDING.get_ptr_mut(key).map(|credit| unsafe { &mut *credit })
}
