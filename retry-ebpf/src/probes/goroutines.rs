//! Go's stacks, which always have frame pointers.
//!
//! `net/http` dials and writes on goroutines of its own, while the caller waits on a channel. So the goroutine that waits
//! on a channel of the running one's argument is sampled too. Every pointer on the way is checked by one that leads back.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use retry_ebpf::hash::mix;
use retry_ebpf::samples::{CHAIN, Registers};

use crate::kernel::{Address, Step, current_task, offset, opaque, read_user, repeat};

/// Words at the root of a stack that may be its function's argument, and words of that which may be channels.
const ARGUMENTS: usize = 16;
const MEMBERS: usize = 32;
/// Go's heap, stacks included, lies within one such range.
const HEAP_BITS: u32 = 36;
pub const DEPTH_BITS: u32 = 7;

/// A program that interrupts a walk may spoil it, which costs one attempt its goroutine.
#[map]
static GO_WALK: PerCpuArray<Chains> = PerCpuArray::with_max_entries(1, 0);

/// A walk's place. It is kept in a map, where the verifier does not follow its values.
#[repr(C)]
pub struct Chains {
    pub returns: [[u64; CHAIN]; 2],
    frame: u64,
    top: u64,
    argument: u64,
    waiter: u64,
}

/// The top of the goroutine's stack, if this register holds the goroutine that is running.
#[inline(always)]
pub fn stack_top(goroutine: u64, stack: u64) -> Option<u64> {
    let top: u64 = read_user(goroutine.wrapping_add(8));
    (is_goroutine(goroutine) && read_user::<u64>(goroutine) <= stack && stack < top).then_some(top)
}

/// Its saved state names it.
#[inline(always)]
fn is_goroutine(address: u64) -> bool {
    address != 0 && read_user::<u64>(address.wrapping_add(72)) == address
}

/// `caller` is the return address of the innermost function, which has no frame.
#[inline(always)]
pub fn follow(chains: &mut Chains, registers: &Registers, caller: u64, top: u64) {
    // SAFETY: these are all integers.
    unsafe { crate::kernel::clear(chains) };
    (chains.returns[0][0], chains.frame, chains.top) = (caller, registers.frame, top);
    repeat(CHAIN as u32 - 2, &mut Frames::<0>(chains));
    repeat((ARGUMENTS * MEMBERS) as u32, &mut Waiters(chains));
    if chains.waiter != 0 {
        (chains.returns[1][0], chains.frame) = (read_user(chains.waiter.wrapping_add(64)), parked_frame(chains.waiter));
        repeat(CHAIN as u32 - 2, &mut Frames::<1>(chains));
    }
}

/// Go 1.25 moved the saved frame pointer up by one word, into the place of one that is zero on a parked goroutine.
#[inline(always)]
fn parked_frame(goroutine: u64) -> u64 {
    let saved = |at| read_user::<u64>(goroutine.wrapping_add(at));
    if saved(96) != 0 && saved(96) >> HEAP_BITS == saved(8) >> HEAP_BITS { saved(96) } else { saved(104) }
}

/// The current task's, as they were in user space.
#[inline(always)]
pub fn saved_registers() -> Address {
    // SAFETY: the helper is given a task.
    Address(unsafe { helper::bpf_task_pt_regs(current_task().0.cast_mut().cast()) } as u64)
}

/// The goroutine that the current thread runs, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn running() -> u64 {
    let saved = saved_registers();
    let goroutine = saved.get(offset!(go_routine));
    stack_top(goroutine, saved.get(offset!(regs_stack))).map_or(0, |_| goroutine)
}

/// Its number, which unlike its address is never used again. That follows its status, a small number that is never zero.
/// Go 1.23 and 1.24 have a pointer or zero in that place, and both one word later.
#[inline(always)]
pub fn id(goroutine: u64) -> u64 {
    let is_status = (1..0x2000).contains(&(read_user::<u64>(goroutine.wrapping_add(144)) & !(1 << 32)));
    read_user(goroutine.wrapping_add(if is_status { 152 } else { 160 }))
}

#[inline(always)]
fn walk() -> Option<&'static mut Chains> {
    // SAFETY: the value is this CPU's, and lives as long as the map.
    GO_WALK.get_ptr_mut(0).map(|chains| unsafe { &mut *chains })
}

/// The goroutine that waits for the running one, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn waiting_for(running: u64) -> u64 {
    let Some(chains) = walk() else { return 0 };
    (chains.top, chains.waiter) = (read_user(running.wrapping_add(8)), 0);
    repeat((ARGUMENTS * MEMBERS) as u32, &mut Waiters(chains));
    chains.waiter
}

/// A hash of a goroutine's return addresses, with their number in its low `DEPTH_BITS`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_stack(goroutine: u64, running: u64) -> u64 {
    let Some(chains) = walk() else { return 0 };
    let frame = if goroutine == running { saved_registers().get(offset!(regs_frame)) } else { parked_frame(goroutine) };
    (chains.frame, chains.argument) = (frame, 0);
    repeat((1 << DEPTH_BITS) - 1, &mut Hashing(chains));
    chains.argument
}

struct Hashing<'a>(&'a mut Chains);

impl Step for Hashing<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let [outer, caller] = read_user::<[u64; 2]>(self.0.frame);
        (self.0.argument, self.0.frame) = (mix(self.0.argument, caller) << DEPTH_BITS | round as u64, outer);
        outer != 0
    }
}

struct Frames<'a, const WHOSE: usize>(&'a mut Chains);

impl<const WHOSE: usize> Step for Frames<'_, WHOSE> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let [outer, caller] = read_user::<[u64; 2]>(self.0.frame);
        (self.0.returns[WHOSE][opaque(round + 1) % CHAIN], self.0.frame) = (caller, outer);
        outer != 0
    }
}

struct Waiters<'a>(&'a mut Chains);

impl Step for Waiters<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let chains = &mut *self.0;
        if round.is_multiple_of(MEMBERS) {
            chains.argument = read_user(chains.top.wrapping_sub(8 + 8 * (round / MEMBERS) as u64));
        }
        if chains.argument >> HEAP_BITS != chains.top >> HEAP_BITS {
            return true;
        }
        let member: u64 = read_user(chains.argument.wrapping_add(8 * (round % MEMBERS) as u64));
        if member >> HEAP_BITS == chains.top >> HEAP_BITS {
            chains.waiter = sole_receiver(member);
        }
        chains.waiter == 0
    }
}

/// The goroutine, if this is a channel on which exactly one waits to receive.
#[inline(always)]
fn sole_receiver(channel: u64) -> u64 {
    // The first and the last of its queue. Go 1.23 moved them down by one word.
    let [before, place, after] = read_user::<[u64; 3]>(channel.wrapping_add(56));
    if place == 0 || (place != before && place != after) {
        return 0;
    }
    // Go 1.26 moved the channel of a place in a queue down by two words.
    let [older, _, newer] = read_user::<[u64; 3]>(place.wrapping_add(80));
    let goroutine = read_user(place);
    if (older == channel || newer == channel) && is_goroutine(goroutine) { goroutine } else { 0 }
}
