//! Counts the exchanges whose replies were opaque. They are among the served ones too, from which user space takes them.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use retry_ebpf::unread::{Sample, Unread};
use retry_ebpf::wire::FlowKey;

use crate::connection::Connection;

#[map]
static UNREAD: LruHashMap<FlowKey, Unread> = LruHashMap::with_max_entries(8192, 0);

static NONE_UNREAD: Unread = Unread::ZERO;

impl Connection {
    #[inline(never)]
    pub fn count_unread(&self, end: u64) {
        let key = self.flow;
        let unread = UNREAD.get_ptr_mut(&key).or_else(|| {
            // Losing the race to insert is as good as winning it.
            let _ = UNREAD.insert(&key, &NONE_UNREAD, BPF_NOEXIST.into());
            UNREAD.get_ptr_mut(&key)
        });
        // SAFETY: a preallocated map's memory outlives any program run, and the counts that matter are added atomically.
        if let Some(unread) = unread.map(|unread| unsafe { &mut *unread }) {
            unread.add(Sample {
                start: self.exchange.start,
                end,
                sizes: u64::from(self.sizes[0]) << 32 | u64::from(self.sizes[1]),
                rested: self.pauses.rested,
                cause: self.unread,
                is_first: self.exchange.first,
            });
        }
    }
}
