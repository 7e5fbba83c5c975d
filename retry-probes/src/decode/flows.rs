//! Reads the kernel's counters of healthy traffic.

use aya::maps::{HashMap as KernelMap, MapData};
use foldhash::HashMap;
use retry_core::model::{Event, Pid, Served, Span, Time};
use retry_ebpf::busy::TimedFlow;
use retry_ebpf::wire::FlowKey;
use zerocopy::transmute;

use super::records::Decoder;

type Key = [u8; size_of::<FlowKey>()];
type FlowMap = KernelMap<MapData, Key, [u8; size_of::<TimedFlow>()]>;

const READ_EVERY: Span = Span::millis(500);
/// Each flow costs two system calls to read, so a full table is read less often.
const EACH_FLOW_ADDS: Span = Span::micros(250);
const KEPT_IDLE: Span = Span::seconds(60);
/// With more flows than this, idle ones make room at once.
const CROWDED: usize = 1024;

pub struct Flows {
    map: FlowMap,
    told: HashMap<Key, TimedFlow>,
    read_at: Time,
}

impl Flows {
    pub fn new(map: FlowMap) -> Self {
        Self { map, told: HashMap::default(), read_at: Time(0) }
    }

    /// The engine judges a failure by the healthy traffic before it, so one brings the next reading forward.
    pub fn is_due(&self, now: Time, has_failures: bool) -> bool {
        let usual = if has_failures { Span::ZERO } else { READ_EVERY };
        now - self.read_at >= usual.max(EACH_FLOW_ADDS * self.told.len() as u64)
    }

    pub fn read(&mut self, now: Time, decoder: &Decoder, out: &mut Vec<Event>) {
        let keys: Vec<Key> = self.map.keys().map_while(Result::ok).collect();
        self.read_at = now;
        let kept_idle = if keys.len() > CROWDED { Span::ZERO } else { KEPT_IDLE };
        for key in keys {
            let Ok(flow) = self.map.get(&key, 0) else { continue };
            let (timed @ TimedFlow { flow, busy }, FlowKey { peer, pid }) = (transmute!(flow), transmute!(key));
            // The probes are still filling it in.
            if flow.served == 0 {
                continue;
            }
            let told = self.told.insert(key, timed);
            let busy = Span(busy.total.saturating_sub(told.map_or(0, |told| told.busy.total)));
            let told = told.map(|told| told.flow);
            match flow.served.saturating_sub(told.map_or(0, |told| told.served)) {
                0 if told.is_some() && now - Time(flow.last_at) >= kept_idle && self.map.remove(&key).is_ok() => {
                    self.told.remove(&key);
                }
                0 => {}
                count => {
                    let (since, last) = (Time(told.map_or(flow.first_at, |told| told.last_at)), Time(flow.last_at));
                    // The kernel keeps no time for the first of these, so they are taken to be evenly spread.
                    let first = if told.is_some() { since + (last - since) / count } else { since };
                    let (pid, target) = (Pid(pid), decoder.peer(&peer));
                    out.push(Event::Served(Served { pid, target, count, first, last, lines: flow.lines }, busy));
                }
            }
        }
    }
}
