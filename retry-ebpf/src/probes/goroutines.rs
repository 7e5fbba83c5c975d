//! Go's stacks, which always have frame pointers.
//!
//! `net/http` dials and writes on goroutines of its own, while the caller waits on a channel. So the goroutine that waits
//! on a channel of the running one's argument is sampled too. Every pointer on the way is checked by one that leads back.

use retry_ebpf::samples::{CHAIN, Registers};

use crate::kernel::{Step, opaque, read_user, repeat};

/// Words at the root of a stack that may be its function's argument, and words of that which may be channels.
const ARGUMENTS: usize = 16;
const MEMBERS: usize = 32;
/// Go's heap, stacks included, lies within one such range.
const HEAP_BITS: u32 = 36;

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
        // Go 1.25 moved the saved frame pointer up by one word, into the place of one that is zero on a parked goroutine.
        let saved = |at| read_user::<u64>(chains.waiter.wrapping_add(at));
        let frame = if saved(96) != 0 && saved(96) >> HEAP_BITS == top >> HEAP_BITS { saved(96) } else { saved(104) };
        (chains.returns[1][0], chains.frame) = (saved(64), frame);
        repeat(CHAIN as u32 - 2, &mut Frames::<1>(chains));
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
