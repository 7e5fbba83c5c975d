//! Reads the kernel's counts of the events that found no room in the ring.

use aya::maps::{HashMap as KernelMap, MapData};
use foldhash::HashMap;
use retry_core::model::{Event, Observation, Pid, Shed, Span, Time};
use retry_ebpf::wire::Unsent;

use super::records::{Decoder, failure};

type UnsentMap = KernelMap<MapData, u64, [u8; size_of::<Unsent>()]>;

/// An entry that is removed while it is added to would lose that count.
const KEPT_IDLE: Span = Span::seconds(2);

pub struct UnsentTable {
    map: UnsentMap,
    told: HashMap<u64, Unsent>,
}

impl UnsentTable {
    pub fn new(map: UnsentMap) -> Self {
        Self { map, told: HashMap::default() }
    }

    pub fn read(&mut self, now: Time, decoder: &Decoder, out: &mut Vec<Event>) {
        for key in self.map.keys().map_while(Result::ok).collect::<Vec<_>>() {
            let Ok(unsent) = self.map.get(&key, 0) else { continue };
            let unsent: Unsent = zerocopy::transmute!(unsent);
            let told = self.told.insert(key, unsent).filter(|told| told.count > 0);
            let (since, until) = (Time(told.map_or(unsent.first_at, |told| told.last_at)), Time(unsent.last_at));
            let (pid, count) = (Pid(unsent.pid), unsent.count.saturating_sub(told.map_or(0, |told| told.count)));
            if count == 0 {
                if told.is_some() && now - until >= KEPT_IDLE && self.map.remove(&key).is_ok() {
                    self.told.remove(&key);
                }
                continue;
            }
            out.push(Event::from(match failure(unsent.outcome as u8, unsent.code, 0) {
                Some(failure) => {
                    Observation::Shed(Shed { pid, target: decoder.peer(&unsent.peer), failure, count, since, until })
                }
                None => Observation::Lost { since, until, events: count, pid: Some(pid) },
            }));
        }
    }
}
