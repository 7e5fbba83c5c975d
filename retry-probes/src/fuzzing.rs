//! Entry points that give any bytes to this crate's parsers, with no kernel.

use retry_core::model::{Event, Time};
use retry_symbols::Binary;

use crate::decode::EventDecoder;
use crate::host::Namespaces;
pub use crate::load::btf::sample as sample_btf;
use crate::load::{btf, layout};
use crate::tls;

/// What these records from the ring come to.
pub fn decode(records: impl IntoIterator<Item = Vec<u8>>) -> Vec<Event> {
    let mut events = EventDecoder::new(Namespaces { pid: 0, net: 0, mount: 0 }, [1; 16]);
    records.into_iter().for_each(|record| events.push(&record));
    events.flush(Time(u64::MAX));
    events.queue.release(Time(u64::MAX))
}

/// Looks for the places where TLS would be probed.
pub fn tls_points(binary: &Binary) {
    tls::points::find(binary);
}

/// Looks for the kernel members that the probes read.
pub fn btf(input: &[u8]) {
    if let Ok(types) = btf::Types::parse(input) {
        layout::find(&types);
        types.offset("out.c.b");
    }
}
