//! Events that found no room in the ring. An attempt on a peer keeps its count and loses only its detail. Any other event
//! is lost, and held against its process, so that it casts no doubt on the others.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray};
use retry_ebpf::add_shared;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{AttemptEvent, Unsent, counter, flag, kind, object};

use crate::kernel::now;
use crate::newcomers;
use crate::trouble::hash_of;

/// By process, peer and result.
#[map]
static SHED: HashMap<u64, Unsent> = HashMap::with_max_entries(2048, 0);
/// By process.
#[map]
static DROPPED: HashMap<u64, Unsent> = HashMap::with_max_entries(512, 0);
#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::COUNT, 0);

static NOTHING_YET: Unsent = Unsent::ZERO;

#[inline(always)]
pub fn count_lost(events: u64) {
    count_in(counter::LOST, events);
}

#[inline(always)]
fn count_in(counter: u32, events: u64) {
    if let Some(lost) = COUNTERS.get_ptr_mut(counter) {
        // SAFETY: the map's value lives as long as the map.
        add_shared(unsafe { &mut *lost }, events);
    }
}

#[inline(always)]
pub fn count_attempt(event: &AttemptEvent) {
    let count = 1 + u64::from(event.held);
    if event.kind == kind::ATTEMPT && event.object == object::PEER && event.flags & flag::COUNTED == 0 {
        let result = u64::from(event.outcome) << 48 | u64::from(event.code) << 32 | u64::from(event.pid);
        if let Some(shed) = entry(&SHED, mix(hash_of(&event.peer), result)) {
            (shed.peer, shed.outcome, shed.code) = (event.peer, event.outcome.into(), event.code);
            return add(shed, event.pid, count, event.end);
        }
    }
    count_dropped(event.pid, count);
}

/// A `pid` of zero is nobody's.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_dropped(pid: u32, events: u64) -> u32 {
    if newcomers::is_crowded(pid) {
        count_in(counter::LOST_BY_NEWCOMERS, events);
        return 0;
    }
    match (pid != 0).then(|| entry(&DROPPED, pid.into())).flatten() {
        Some(dropped) => add(dropped, pid, events, now()),
        None => count_lost(events),
    }
    0
}

#[inline(always)]
fn add(unsent: &mut Unsent, pid: u32, count: u64, at: u64) {
    if unsent.first_at == 0 {
        unsent.first_at = at;
    }
    (unsent.pid, unsent.last_at) = (pid, at);
    add_shared(&mut unsent.count, count);
}

#[inline(always)]
fn entry(table: &HashMap<u64, Unsent>, key: u64) -> Option<&'static mut Unsent> {
    let found = table.get_ptr_mut(&key).or_else(|| {
        // Losing the race to insert is as good as winning it.
        let _ = table.insert(&key, &NOTHING_YET, BPF_NOEXIST.into());
        table.get_ptr_mut(&key)
    });
    // SAFETY: a preallocated map's memory outlives any program run, and the count is added atomically.
    found.map(|unsent| unsafe { &mut *unsent })
}
