//! The few headers that matter, out of one direction's HPACK stream (RFC 7541).

use loona_hpack::Decoder;

use super::{Fingerprinter, headers, throttling};
use crate::model::{Attempt, Span};

const USUAL_TABLE: usize = 4096;
const LARGEST_TABLE: usize = 64 * 1024;
const ENTRY_OVERHEAD: usize = 32;
const LONGEST_VALUE: usize = 2048;
/// "Add an entry with no name and no value."
const BLANK_ENTRY: [u8; 3] = [0x40, 0, 0];

#[derive(Default)]
pub(super) struct Headers {
    pub method: Option<Vec<u8>>,
    pub authority: Option<Vec<u8>>,
    pub path: Option<Vec<u8>>,
    pub status: Option<u64>,
    pub length: Option<u64>,
    pub retry_after: Option<Vec<u8>>,
    pub date: Option<Vec<u8>>,
    pub is_grpc: bool,
    pub grpc_status: Option<u64>,
    pub grpc_pushback: Option<Span>,
    pub is_throttled: bool,
    /// Some field refers to an entry that was made unseen.
    pub has_unknown: bool,
    pub of_call: crate::model::Headers,
}

pub(super) struct Table {
    decoder: Decoder<'static>,
    /// Bytes of header blocks so far, which bound those of the entries.
    taken: usize,
}

impl Table {
    pub fn new() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(LARGEST_TABLE);
        Self { decoder, taken: 0 }
    }

    /// For a stream whose start was missed. Indexes count from the newest entry, so those made from now on are right,
    /// and blanks stand for all the older ones.
    pub fn unknown() -> Self {
        let mut table = Self::new();
        table.decode(&BLANK_ENTRY.repeat(USUAL_TABLE / ENTRY_OVERHEAD), &Fingerprinter::new([0; 16]));
        table
    }

    pub fn weight(&self) -> usize {
        (self.taken * ENTRY_OVERHEAD).min(2 * USUAL_TABLE).max(self.taken.min(LARGEST_TABLE))
    }

    /// None for a block that makes no sense, after which the table is unknown.
    pub fn decode(&mut self, block: &[u8], fingerprinter: &Fingerprinter) -> Option<Headers> {
        let mut headers = Headers::default();
        self.taken = self.taken.saturating_add(block.len()).min(LARGEST_TABLE);
        let decoded = self.decoder.decode_with_cb(block, |name, value| {
            let text = || Some(value[..value.len().min(LONGEST_VALUE)].to_vec());
            let number = || str::from_utf8(&value).ok()?.parse().ok();
            match &*name {
                b"" => headers.has_unknown = true,
                b":method" => headers.method = text(),
                b":authority" | b"host" => headers.authority = text(),
                b":path" => headers.path = text(),
                b":status" => headers.status = number(),
                b"content-length" => headers.length = number(),
                b"content-type" => headers.is_grpc = value.starts_with(b"application/grpc"),
                b"retry-after" => headers.retry_after = text(),
                b"date" => headers.date = text(),
                b"grpc-status" => headers.grpc_status = number(),
                // Anything but a number from zero up says not to retry at all.
                b"grpc-retry-pushback-ms" => {
                    headers.grpc_pushback =
                        Some(number().map_or(Attempt::NEVER, |ms: u64| Span::millis(ms.min(1 << 32))))
                }
                name if throttling::is_in_header(name, &value) => headers.is_throttled = true,
                name => headers::read(&mut headers.of_call, name, &value, fingerprinter),
            }
        });
        if decoded.is_err() {
            *self = Self::unknown();
        }
        decoded.ok().map(|()| headers)
    }
}
