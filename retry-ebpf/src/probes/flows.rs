//! Counts the attempts that succeed, by process and peer, so that a healthy request costs no event.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use retry_ebpf::busy::TimedFlow;
use retry_ebpf::exchange::Ending;
use retry_ebpf::wire::{AttemptEvent, FlowKey, outcome};
use retry_ebpf::{MILLISECOND, add_shared};

use crate::connection::Connection;
use crate::global::global;
use crate::ring;

/// A busy flow has its request lines hashed for this many requests, and then at most once in a millisecond.
const ALWAYS_SAMPLED: u64 = 64;

#[map]
static FLOWS: HashMap<FlowKey, TimedFlow> = HashMap::with_max_entries(8192, 0);

global! {
    impl Connection {
        /// False if the table is full. The attempt is then sent instead, so that it is not lost.
        pub fn count_served(&self, count: u32, now: u64, has_request: bool) -> bool {
            let key = self.flow;
            let flow = FLOWS.get_ptr_mut(&key).or_else(|| {
                // Losing the race to insert is as good as winning it.
                let _ = FLOWS.insert(&key, TimedFlow::ZERO, BPF_NOEXIST.into());
                FLOWS.get_ptr_mut(&key)
            });
            // SAFETY: a preallocated map's memory outlives any program run, and the count is added atomically.
            let Some(TimedFlow { flow, busy }) = flow.map(|flow| unsafe { &mut *flow }) else { return false };
            if flow.first_at == 0 {
                flow.first_at = now;
            }
            busy.add(self.exchange.start, now, flow.last_at);
            if has_request && (flow.served < ALWAYS_SAMPLED || now.saturating_sub(flow.last_at) > MILLISECOND) {
                flow.lines |= 1 << (if self.exchange.http { self.line_hash() } else { self.lead_hash() } % 64);
            }
            flow.last_at = now;
            add_shared(&mut flow.served, count.into());
            true
        }

        /// For answers that there is no room to count.
        pub fn send_served(&self, count: u32, at: u64) {
            let event = AttemptEvent { held: count - 1, ..self.event(&Ending { at, code: 0, outcome: outcome::UNKNOWN }) };
            ring::send(&event, &self.caller);
        }
    }
}
