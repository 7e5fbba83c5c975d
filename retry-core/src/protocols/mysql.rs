//! MySQL and MariaDB (client/server protocol 4.1). A request is a login or a command. A failure is an ERR packet, which
//! may take the place of the greeting or come amid the rows, and only its number is kept.

use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchanges, Role};
use super::sql::{Session, Statement, until_zero};
use super::{Fingerprinter, Grammar, Message, Side};
use crate::model::Class;
use crate::model::{Failure, Request};

const QUIT: u8 = 0x01;
const QUERY: u8 = 0x03;
const PING: u8 = 0x0e;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const SEND_LONG_DATA: u8 = 0x18;
const CLOSE: u8 = 0x19;
/// The id that stands for the statement that was prepared last.
const LAST_PREPARED: u32 = u32::MAX;
const CLASSIC_EOF: usize = 5;
const FULL_PACKET: usize = 0xff_ffff;

pub(super) static DEFINITION: Definition = Definition {
    name: "mysql",
    number: 3,
    order: Order::InTurn,
    grammar: |fingerprinter| Box::new(Mysql::new(fingerprinter)),
    errors: &[],
};

pub(crate) fn class(number: u16) -> Class {
    match number {
        // Access denied to a database, user, host, table, column or privilege; syntax; a locked or expired account.
        1044 | 1045 | 1130 | 1142 | 1143 | 1227 | 1698 | 1064 | 1149 | 1820 | 1862 | 3118 | 4151 => Class::Permanent,
        // Too many connections, for the server or the user; out of memory or threads.
        1040 | 1203 | 1226 | 1037 | 1041 | 1135 => Class::Shed,
        // A lock wait or a statement timed out, or was killed.
        1205 | 1317 | 1969 | 3024 => Class::Late,
        // Deadlock, shutdown, read-only, a blocked host, a cluster that is not ready, a full disk.
        1213 | 1053 | 1290 | 1836 | 1129 | 1047 | 1021 | 1114 | 1927 => Class::Fault,
        _ => Class::Rejected,
    }
}

pub(super) struct Mysql {
    session: Session<u32>,
    /// It was prepared by the last command, and the answer with its id may not have been seen.
    just_prepared: Option<Statement>,
    has_login: bool,
    /// How far the answer has come.
    is_heard: bool,
    has_columns: bool,
}

fn payload_len(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|&[low, middle, high, _]| u32::from_le_bytes([low, middle, high, 0]) as usize)
}

impl Mysql {
    pub fn new(fingerprinter: Fingerprinter) -> Self {
        Self {
            session: Session::new(fingerprinter),
            just_prepared: None,
            has_login: false,
            is_heard: false,
            has_columns: false,
        }
    }

    /// The user and the database. Between them lies the proof of the password, which is new each time.
    fn login(&self, payload: &[u8]) -> Request {
        const WITH_DATABASE: u8 = 0x08;
        let (user, rest) = until_zero(payload.get(32..).unwrap_or_default());
        let after_proof = rest.first().and_then(|&len| rest.get(1 + usize::from(len)..));
        let database = after_proof.filter(|_| payload[0] & WITH_DATABASE != 0).unwrap_or_default();
        self.session.command("login", &[user, until_zero(database).0])
    }

    fn command(&mut self, payload: &[u8], is_whole: bool) -> Option<Request> {
        let just_prepared = self.just_prepared.take();
        Some(match *payload {
            [] | [QUIT | SEND_LONG_DATA | CLOSE, ..] => return None,
            // MySQL 8 starts with a count of attributes, and of sets of them.
            [QUERY, 0, 1, ref text @ ..] | [QUERY, ref text @ ..] => {
                self.session.run(self.session.statement(text, is_whole), Some(&[]))
            }
            [PREPARE, ref text @ ..] => {
                let statement = *self.just_prepared.insert(self.session.statement(text, is_whole));
                self.session.preparation(statement)
            }
            [EXECUTE, a, b, c, d, ref parameters @ ..] => {
                let id = u32::from_le_bytes([a, b, c, d]);
                just_prepared
                    .filter(|_| id == LAST_PREPARED || !self.session.knows(&id))
                    .inspect(|&it| self.session.prepare(id, it));
                self.session.run(self.session.prepared(&id, &[a, b, c, d]), is_whole.then_some(parameters))
            }
            [PING] => self.session.command("ping", &[]),
            // Of a change of user, the rest is new each time.
            [kind, ref rest @ ..] => self.session.command("command", &[&[kind], until_zero(rest).0]),
        })
    }

    fn answer(&mut self, payload: &[u8], len: usize, exchanges: &mut Exchanges) {
        let is_first = exchanges.origin.is_first;
        let is_login = exchanges.oldest().map(|exchange| exchange.role == Role::Greeting);
        let failure = match (payload, is_login) {
            // MariaDB reports progress in the form of an error.
            ([0xff, 0xff, 0xff, ..], _) => return,
            (&[0xff, low, high, ..], None) if is_first => {
                return exchanges.turn_away(Failure::Mysql(u16::from_le_bytes([low, high])));
            }
            (_, None) => return,
            (&[0xff, low, high, ..], _) => Some(Failure::Mysql(u16::from_le_bytes([low, high]))),
            // Later in an answer, that is a row.
            ([0, rest @ ..], _) if !self.is_heard => {
                let id = rest.first_chunk().map(|&id| u32::from_le_bytes(id));
                id.zip(self.just_prepared).inspect(|&(id, statement)| self.session.prepare(id, statement));
                None
            }
            (_, Some(true)) => return,
            // The classic form also ends the list of columns.
            ([0xfe, ..], _) if len < FULL_PACKET && (len != CLASSIC_EOF || self.has_columns) => None,
            _ => {
                self.has_columns |= payload.starts_with(&[0xfe]) && len == CLASSIC_EOF;
                return self.is_heard = true;
            }
        };
        (self.is_heard, self.has_columns) = (false, false);
        exchanges.close(0, Answer::of(failure));
    }
}

impl Grammar for Mysql {
    fn frame(&self, _: Side, bytes: &[u8]) -> Option<usize> {
        Some(payload_len(bytes)? + 4)
    }

    fn read(&mut self, Message { side, bytes, is_whole }: Message, exchanges: &mut Exchanges) {
        let Some((len, (&[.., number], payload))) = payload_len(bytes).zip(bytes.split_first_chunk::<4>()) else {
            return;
        };
        if side == Side::Peer {
            self.answer(payload, len, exchanges);
        } else if number == 0 {
            (self.has_login, self.is_heard, self.has_columns) = (true, false, false);
            self.command(payload, is_whole).into_iter().for_each(|request| exchanges.ask(Some(request), Role::Request));
        } else if exchanges.origin.is_first && len >= 32 && !std::mem::replace(&mut self.has_login, true) {
            exchanges.ask(Some(self.login(payload)), Role::Greeting);
        }
    }

    fn lose_track(&mut self) {
        self.session.forget();
        self.just_prepared = None;
    }

    fn weight(&self) -> usize {
        self.session.weight()
    }
}
