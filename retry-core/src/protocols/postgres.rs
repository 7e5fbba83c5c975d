//! PostgreSQL (frontend/backend protocol 3). A request is a login, a simple query, or all that comes before a Sync, and
//! ReadyForQuery ends its answer. A failure is an ErrorResponse anywhere in that, and only its SQLSTATE is kept.

use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchanges, Role};
use super::sql::{Session, Statement, until_zero};
use super::{Fingerprinter, Grammar, Message, Side};
use crate::model::Class;
use crate::model::{Body, Failure, Request};

pub(super) static DEFINITION: Definition = Definition {
    name: "postgres",
    number: 2,
    order: Order::InTurn,
    grammar: |fingerprinter| Box::new(Postgres::new(fingerprinter)),
    errors: &[],
};

pub(crate) fn class(state: &[u8; 5]) -> Class {
    match state {
        // What is missing may yet be created, and what exists already may be dropped.
        b"42P01" | b"42703" | b"42883" | b"42704" => Class::Rejected,
        b"42701" | b"42710" | b"42723" | b"42P03" | b"42P04" | b"42P05" | b"42P06" | b"42P07" => Class::Rejected,
        // Authorization, syntax and access rules, bad data, and unsupported features.
        [b'2', b'8' | b'2', ..] | [b'4', b'2', ..] | [b'0', b'A', ..] | b"25P02" => Class::Permanent,
        [b'5', b'3', ..] => Class::Shed,
        b"57014" | b"55P03" => Class::Late,
        [b'0', b'8', ..] | [b'4', b'0', ..] | [b'5', b'7' | b'8', ..] | [b'X', b'X', ..] | b"25006" => Class::Fault,
        _ => Class::Rejected,
    }
}

pub(super) struct Postgres {
    session: Session<u64>,
    /// What has come since the last Sync.
    parsed: Option<Statement>,
    bound: Option<Request>,
    /// It has been answered before its Sync, which then asks nothing.
    is_asked: bool,
    /// A single byte answers a request for encryption.
    is_negotiating: bool,
}

impl Postgres {
    pub fn new(fingerprinter: Fingerprinter) -> Self {
        Self { session: Session::new(fingerprinter), parsed: None, bound: None, is_asked: false, is_negotiating: false }
    }

    fn request(&mut self, Message { bytes, is_whole, .. }: Message, exchanges: &mut Exchanges) {
        let content = bytes.get(5..).unwrap_or_default();
        match bytes[0] {
            0 => {
                self.is_negotiating = bytes.len() == 8;
                let login = self.session.command("login", &[bytes.get(8..).unwrap_or_default()]);
                exchanges.ask(Some(login).filter(|_| !self.is_negotiating), Role::Greeting);
            }
            b'Q' => {
                let statement = self.session.statement(content, is_whole);
                exchanges.ask(Some(self.session.run(statement, Some(&[]))), Role::Request);
            }
            b'F' => exchanges.ask(Some(self.session.command("call", &[content])), Role::Request),
            b'P' => {
                let (name, rest) = until_zero(content);
                let statement = self.session.statement(until_zero(rest).0, is_whole);
                self.session.prepare(self.session.fingerprinter.hash([name]), statement);
                self.parsed = Some(statement);
            }
            b'B' => {
                let (name, parameters) = until_zero(until_zero(content).1);
                let statement = self.session.prepared(&self.session.fingerprinter.hash([name]), name);
                let request = self.session.run(statement, is_whole.then_some(parameters));
                self.bound = Some(match self.bound.take() {
                    // Some drivers send their BEGIN along.
                    Some(earlier) if &*earlier.operation != "BEGIN" => joined(earlier, &request),
                    _ => request,
                });
            }
            b'S' => {
                self.ask_batch(exchanges);
                (self.parsed, self.bound, self.is_asked) = (None, None, false);
            }
            _ => {}
        }
    }

    fn ask_batch(&mut self, exchanges: &mut Exchanges) {
        if !std::mem::replace(&mut self.is_asked, true) {
            let request = self.bound.take().or_else(|| self.parsed.take().map(|it| self.session.preparation(it)));
            exchanges.ask(Some(request.unwrap_or_else(|| self.session.command("sync", &[]))), Role::Request);
        }
    }

    fn answer(&mut self, bytes: &[u8], exchanges: &mut Exchanges) {
        if std::mem::take(&mut self.is_negotiating) && bytes[0] != b'E' {
            exchanges.open.pop_front();
        } else if bytes[0] == b'E' {
            if exchanges.open.is_empty() {
                self.cut_off(exchanges);
            }
            exchanges.oldest();
            exchanges.judge(0, Answer::of(Some(Failure::Postgres(state(bytes.get(5..).unwrap_or_default())))));
        } else if bytes[0] == b'Z' {
            exchanges.oldest();
            exchanges.close(0, Answer::Success);
        }
    }
}

fn joined(first: Request, next: &Request) -> Request {
    let body = match (first.body, next.body) {
        (Body::Hashed { hash, .. }, Body::Hashed { .. }) => {
            Body::Hashed { length: 0, hash: hash.rotate_left(7) ^ next.key() }
        }
        _ => Body::Unseen { length: 0 },
    };
    Request { body, ..first }
}

/// A server that cannot even start a session writes plain text, which has no code.
fn state(fields: &[u8]) -> [u8; 5] {
    let code = fields.split(|&byte| byte == 0).find_map(|field| <[u8; 5]>::try_from(field.strip_prefix(b"C")?).ok());
    code.filter(|code| code.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())).unwrap_or(*b"XX000")
}

impl Grammar for Postgres {
    fn frame(&self, side: Side, bytes: &[u8]) -> Option<usize> {
        let length = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
        match (side, *bytes.first()?) {
            (Side::Peer, kind) if self.is_negotiating && kind != b'E' => Some(1),
            // Only the start-up messages have no type.
            (Side::Client, 0) => Some(length(0)?.max(8)),
            _ => Some(length(1)?.max(4) + 1),
        }
    }

    fn read(&mut self, message: Message, exchanges: &mut Exchanges) {
        match message.side {
            Side::Client => self.request(message, exchanges),
            Side::Peer => self.answer(message.bytes, exchanges),
        }
    }

    fn begin_turn(&mut self) {
        (self.parsed, self.bound, self.is_asked, self.is_negotiating) = (None, None, false, false);
    }

    fn cut_off(&mut self, exchanges: &mut Exchanges) {
        if self.parsed.is_some() || self.bound.is_some() {
            self.ask_batch(exchanges);
        }
    }

    fn lose_track(&mut self) {
        self.session.forget();
    }

    fn weight(&self) -> usize {
        self.session.weight()
    }
}
