//! AMQP's strings and tables, and the few properties of a message that matter here.

use bytes::Buf;

use crate::model::Past;
use crate::protocols::jobs::celery_retries;

/// RabbitMQ 4 sets a message of a quorum queue aside after this many redeliveries, unless it is told otherwise.
const DEFAULT_LIMIT: u32 = 20;

pub fn short_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = bytes.try_get_u8().ok()?;
    bytes.split_off(..len.into())
}

/// A long string, a table or an array, or as much of it as is there.
pub fn long_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = bytes.try_get_u32().ok()? as usize;
    bytes.split_off(..len.min(bytes.len()))
}

/// Its type and its bytes, with the types as RabbitMQ has them.
fn value<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let kind = bytes.try_get_u8().ok()?;
    let len = match kind {
        b'S' | b'x' | b'A' | b'F' => return Some((kind, long_string(bytes)?)),
        b'V' => 0,
        b't' | b'b' | b'B' => 1,
        b's' | b'u' => 2,
        b'I' | b'i' | b'f' => 4,
        b'D' => 5,
        b'l' | b'L' | b'd' | b'T' => 8,
        _ => return None,
    };
    Some((kind, bytes.split_off(..len)?))
}

fn find<'a>(mut table: &'a [u8], name: &str) -> Option<(u8, &'a [u8])> {
    let mut entries = std::iter::from_fn(|| short_string(&mut table).zip(value(&mut table)));
    entries.find(|(key, _)| *key == name.as_bytes()).map(|(_, value)| value)
}

/// A table's whole number, if it is not negative.
pub fn count(table: &[u8], name: &str) -> Option<u32> {
    let (_, mut bytes) = find(table, name).filter(|(kind, _)| b"bBsuIilL".contains(kind))?;
    bytes.try_get_int(bytes.len()).ok()?.try_into().ok()
}

/// What a content header says.
#[derive(Default)]
pub struct Properties<'a> {
    pub size: u64,
    /// Its correlation id and its message id.
    pub ids: [&'a [u8]; 2],
    headers: &'a [u8],
}

impl<'a> Properties<'a> {
    pub fn of(header: &'a [u8]) -> Self {
        let mut properties = Self::default();
        properties.read(header);
        properties
    }

    fn read(&mut self, header: &'a [u8]) -> Option<()> {
        let mut rest = header.get(4..)?;
        self.size = rest.try_get_u64().ok()?;
        let flags = rest.try_get_u16().ok()?;
        for place in (0..9).filter(|place| flags & 0x8000 >> place != 0) {
            match place {
                2 => self.headers = long_string(&mut rest)?,
                3 | 4 => _ = rest.try_get_u8().ok()?,
                5 => self.ids[0] = short_string(&mut rest)?,
                8 => self.ids[1] = short_string(&mut rest)?,
                _ => _ = short_string(&mut rest)?,
            }
        }
        Some(())
    }

    /// A quorum queue counts redeliveries, a dead-letter exchange the times that it has sent the message on, and Celery
    /// its retries.
    pub fn past(&self, is_redelivered: bool) -> Past {
        let by_quorum_queue = count(self.headers, "x-delivery-count");
        let deaths = find(self.headers, "x-death").and_then(|(_, mut list)| count(value(&mut list)?.1, "count"));
        let task = find(self.headers, "task").map(|(_, name)| name);
        let by_celery = celery_retries(task, count(self.headers, "retries"));
        Past {
            is_redelivered,
            count: by_quorum_queue.max(deaths).max(by_celery).unwrap_or(0),
            limit: by_quorum_queue.map(|_| DEFAULT_LIMIT),
            ..Past::default()
        }
    }
}
