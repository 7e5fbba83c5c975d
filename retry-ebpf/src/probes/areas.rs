//! Finds the memory area at an address, in the kernel's tree of a process's areas. The kernel's own helper for this is
//! not open to packet hooks. No lock is held, so the answer may be wrong while another thread maps memory; user space
//! checks every file that it opens.

use aya_ebpf::helpers::generated as helper;

use crate::kernel::{Address, Step, offset, opaque, repeat};

const MOST_PIVOTS: usize = 15;
const MOST_LEVELS: u32 = 8;
/// A node's kind is in the low bits of its address.
const NODE_TAGS: u64 = 0xff;
const LEAF: u64 = 1;
const WITH_GAPS: u64 = 3;

#[repr(C)]
pub struct Search {
    root: Address,
    pub address: u64,
    /// Once the search has ended, the area, or zero in a gap.
    pub node: Address,
    /// Where what `node` covers begins.
    pub lowest: u64,
    /// The last address of each of a node's children.
    pivots: [u64; MOST_PIVOTS + 1],
    child: u64,
}

impl Search {
    #[inline(always)]
    pub fn begin(&mut self, memory: Address, address: u64) {
        self.root = memory.follow(offset!(mm_areas));
        self.restart(address);
    }

    #[inline(always)]
    pub fn restart(&mut self, address: u64) {
        (self.address, self.node, self.lowest) = (address, self.root, 0);
    }
}

/// Goes down one level, and says whether that was the last.
#[inline(always)]
pub fn descend(search: &mut Search) -> bool {
    let (node, kind) = (Address(search.node.0 & !NODE_TAGS), search.node.0 >> 3 & 0xf);
    let pivots = node.at(offset!(node_pivots));
    let children = if kind == WITH_GAPS { offset!(gap_node_children) } else { offset!(node_children) };
    // SAFETY: the length is within the buffer's.
    unsafe {
        helper::bpf_probe_read_kernel(search.pivots.as_mut_ptr().cast(), 8 * MOST_PIVOTS as u32, pivots.pointer())
    };
    search.child = 0;
    repeat((children.wrapping_sub(offset!(node_pivots)) / 8) as u32, &mut Pivots(search));
    search.node = node.follow(children.wrapping_add(8 * search.child as usize));
    kind <= LEAF
}

struct Pivots<'a>(&'a mut Search);
struct Levels<'a>(&'a mut Search);

impl Step for Pivots<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let search = &mut *self.0;
        let pivot = search.pivots[opaque(round) % search.pivots.len()];
        let is_beyond = pivot < search.address && (pivot != 0 || round == 0);
        if is_beyond {
            (search.lowest, search.child) = (pivot + 1, round as u64 + 1);
        }
        is_beyond
    }
}

impl Step for Levels<'_> {
    #[inline(always)]
    fn step(&mut self, _: usize) -> bool {
        !descend(self.0)
    }
}

/// Where the area that holds an address ends. Zero if there is none.
#[inline(always)]
pub fn end_of(search: &mut Search, memory: Address, address: u64) -> u64 {
    search.begin(memory, address);
    repeat(MOST_LEVELS, &mut Levels(search));
    search.node.get(offset!(area_end))
}
