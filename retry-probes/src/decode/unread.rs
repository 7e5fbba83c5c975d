//! Reads the kernel's counters of the exchanges whose replies were opaque.

use aya::maps::{HashMap as KernelMap, MapData};
use foldhash::HashMap;
use retry_core::model::{Event, Pid, Replies, Span, Time, Unread};
use retry_ebpf::unread::Unread as Counters;
use retry_ebpf::wire::FlowKey;
use zerocopy::transmute;

use super::records::Decoder;
use crate::tls::sampler::Opaque;

type Key = [u8; size_of::<FlowKey>()];
type UnreadMap = KernelMap<MapData, Key, [u8; size_of::<Counters>()]>;

const KEPT_IDLE: Span = Span::seconds(60);
/// With more flows than this, idle ones make room at once.
const CROWDED: usize = 1024;

pub struct UnreadFlows {
    map: UnreadMap,
    told: HashMap<Key, Counters>,
}

impl UnreadFlows {
    pub fn new(map: UnreadMap) -> Self {
        Self { map, told: HashMap::default() }
    }

    /// Gives what is new inside TLS a second time, for the choice of whom to probe.
    pub fn read(&mut self, now: Time, decoder: &Decoder, out: &mut Vec<Event>) -> Vec<Opaque> {
        let keys: Vec<Key> = self.map.keys().map_while(Result::ok).collect();
        let kept_idle = if keys.len() > CROWDED { Span::ZERO } else { KEPT_IDLE };
        let (earlier, mut opaque) = (std::mem::take(&mut self.told), Vec::new());
        for key in keys {
            let Ok(counters) = self.map.get(&key, 0) else { continue };
            let (counters, FlowKey { peer, pid }): (Counters, _) = (transmute!(counters), transmute!(key));
            // The kernel may have dropped a flow and begun it anew.
            let told = earlier.get(&key).filter(|told| told.first_at == counters.first_at);
            let new = |of: fn(&Counters) -> u64| of(&counters).saturating_sub(told.map_or(0, of));
            let (pid, target, last) = (Pid(pid), decoder.peer(&peer), Time(counters.last_at));
            let counts = [(Replies::OpaqueTls, new(|it| it.tls)), (Replies::UnknownProtocol, new(|it| it.protocol))];
            for (replies, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
                // As for the flows that are served, they are taken to be evenly spread.
                let first = told
                    .map_or(Time(counters.first_at), |told| Time(told.last_at) + (last - Time(told.last_at)) / count);
                let mut unread = Unread::new(pid, target.clone(), replies, count, [first, last]);
                unread.repeats = new(|it| it.repeats).min(count);
                out.push(Event::Unread(unread));
            }
            if let count @ 1.. = counts[0].1 {
                let (alike, connects, sizes) = (new(|it| it.alike), new(|it| it.connects), counters.sizes);
                opaque.push(Opaque { pid, target, count, alike, connects, sizes });
            }
            let is_idle = told == Some(&counters) && now - last >= kept_idle;
            if !(is_idle && self.map.remove(&key).is_ok()) {
                self.told.insert(key, counters);
            }
        }
        opaque
    }
}
