//! Reads the kernel's counters of healthy traffic.

use aya::maps::{HashMap as KernelMap, MapData};
use foldhash::HashMap;
use retry_core::model::{Event, Observation, Pid, Served, Span, Time};
use retry_ebpf::wire::{Flow, FlowKey};
use zerocopy::transmute;

use super::records::Decoder;

type Key = [u8; size_of::<FlowKey>()];
type FlowMap = KernelMap<MapData, Key, [u8; size_of::<Flow>()]>;

const READ_EVERY: Span = Span::millis(500);
/// Each flow costs two system calls to read, so a full table is read less often.
const EACH_FLOW_ADDS: Span = Span::micros(250);
const KEPT_IDLE: Span = Span::seconds(60);
/// With more flows than this, idle ones make room at once.
const CROWDED: usize = 1024;

pub struct Flows {
    map: FlowMap,
    told: HashMap<Key, Flow>,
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
            let (flow, FlowKey { peer, pid }): (Flow, _) = (transmute!(flow), transmute!(key));
            let told = self.told.insert(key, flow);
            match flow.served.saturating_sub(told.map_or(0, |told| told.served)) {
                0 if told.is_some() && now - Time(flow.last_at) >= kept_idle && self.map.remove(&key).is_ok() => {
                    self.told.remove(&key);
                }
                0 => {}
                count => {
                    let (since, last) = (Time(told.map_or(flow.first_at, |told| told.last_at)), Time(flow.last_at));
                    // The kernel keeps no time for the first of these, so they are taken to be evenly spread.
                    let first = if told.is_some() { since + (last - since) / count } else { since };
                    out.push(
                        Observation::Served(Served {
                            pid: Pid(pid),
                            target: decoder.peer(&peer),
                            count,
                            first,
                            last,
                            lines: flow.lines,
                        })
                        .into(),
                    );
                }
            }
        }
    }
}
