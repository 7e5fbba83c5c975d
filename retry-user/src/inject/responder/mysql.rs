//! MySQL and MariaDB, in which each statement that is run is an attempt. The client waits for each answer.

use bytes::BytesMut;
use retry_core::model::Cache;

use super::messages::{Dialect, Next, statement};
use super::relayed::hash;
use crate::inject::request::{Protocol, Request};

const QUERY: u8 = 0x03;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
/// The capabilities after which packets cannot be read: two kinds of compression, and TLS.
const UNREADABLE: u32 = 0x20 | 1 << 26 | 0x800;
const QUERY_ATTRIBUTES: u32 = 1 << 27;
/// What stands before a query that has no attributes, where it could have some.
const NO_ATTRIBUTES: &[u8] = &[0, 1];
const ERROR: &[u8] = b"\xff\xbd\x04#40001Deadlock found when trying to get lock; try restarting transaction";
const MOST_PREPARED: usize = 4096;

#[derive(Default)]
pub struct Mysql {
    /// The server's, and then those that both have.
    offered: Option<u32>,
    agreed: Option<u32>,
    prepared: Cache<[u8; 4], Option<Request>, MOST_PREPARED>,
    awaited: Option<Awaited>,
}

/// What the server's next packet answers.
enum Awaited {
    Prepare(Option<Request>),
    Rollback,
}

fn packet(sequence: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 | u32::from(sequence) << 24).to_le_bytes()[..], body].concat()
}

fn body_of(bytes: &[u8]) -> Option<&[u8]> {
    let (&[a, b, c, _], rest) = bytes.split_first_chunk()?;
    rest.get(..u32::from_le_bytes([a, b, c, 0]) as usize)
}

/// They lie in two halves, after the server's version.
fn capabilities(greeting: &[u8]) -> Option<u32> {
    let rest = &greeting[greeting.iter().position(|&byte| byte == 0)?..];
    Some(u32::from_le_bytes([*rest.get(14)?, *rest.get(15)?, *rest.get(19)?, *rest.get(20)?]))
}

impl Mysql {
    fn attributes(&self) -> &'static [u8] {
        if self.agreed.unwrap_or(0) & QUERY_ATTRIBUTES == 0 { &[] } else { NO_ATTRIBUTES }
    }
}

impl Dialect for Mysql {
    fn next(&mut self, bytes: &[u8]) -> Next {
        let Some(body) = body_of(bytes) else { return Next::Incomplete };
        let asked = || body.first_chunk().map_or(UNREADABLE, |&word| u32::from_le_bytes(word));
        if *self.agreed.get_or_insert_with(|| asked() & self.offered.unwrap_or(u32::MAX)) & UNREADABLE != 0 {
            return Next::Unknown;
        }
        let request = match (bytes[3], body) {
            (0, [QUERY, sql @ ..]) => {
                sql.strip_prefix(self.attributes()).and_then(|sql| statement(Protocol::Mysql, sql))
            }
            (0, [PREPARE, sql @ ..]) => {
                self.awaited = Some(Awaited::Prepare(statement(Protocol::Mysql, sql)));
                None
            }
            (0, [EXECUTE, a, b, c, d, values @ ..]) => {
                let prepared = self.prepared.get(&[*a, *b, *c, *d]).cloned().flatten();
                prepared.map(|it| Request { identity: it.identity ^ hash(values), ..it })
            }
            _ => None,
        };
        Next::Message(4 + body.len(), request)
    }

    /// A deadlock rolls the whole transaction back.
    fn substitute(&mut self, _: &[u8]) -> Vec<u8> {
        self.awaited = Some(Awaited::Rollback);
        packet(0, &[&[QUERY], self.attributes(), b"ROLLBACK"].concat())
    }

    fn pass_back(&mut self, bytes: &mut BytesMut) -> Vec<u8> {
        if self.agreed.is_none() {
            self.offered = self.offered.or_else(|| capabilities(body_of(bytes)?));
        }
        let Some(body) = self.awaited.as_ref().map(|_| body_of(bytes)) else { return bytes.split().to_vec() };
        let Some(body) = body else { return Vec::new() };
        match (self.awaited.take(), body) {
            (Some(Awaited::Prepare(request)), &[0, a, b, c, d, ..]) => {
                self.prepared.insert([a, b, c, d], request);
            }
            (Some(Awaited::Rollback), _) => {
                let len = 4 + body.len();
                return [&packet(1, ERROR), &bytes.split()[len..]].concat();
            }
            _ => {}
        }
        bytes.split().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::super::messages::tests::operations;
    use super::*;

    #[test]
    fn a_prepared_statement_counts_as_it_is_run_and_a_deadlock_takes_the_place_of_a_rollback() {
        let mut mysql = Mysql::default();
        let login = packet(1, &QUERY_ATTRIBUTES.to_le_bytes());
        let sent = [login, packet(0, b"\x03\0\x01select 1"), packet(0, b"\x16update t")].concat();
        assert_eq!(operations(&mut mysql, &sent), ["SELECT"]);
        mysql.pass_back(&mut packet(1, b"\0\x07\0\0\0")[..].into());
        assert_eq!(operations(&mut mysql, &packet(0, b"\x17\x07\0\0\0")), ["UPDATE"]);
        assert_eq!(mysql.substitute(&[]), packet(0, b"\x03\0\x01ROLLBACK"));
        assert_eq!(mysql.pass_back(&mut packet(1, &[0; 7])[..].into()), packet(1, ERROR));
        assert_eq!(Mysql::default().next(&packet(1, &0x800_u32.to_le_bytes())), Next::Unknown);
    }
}
