//! Each failure's name, and what it says about trying again.

use std::fmt;

use super::{Definition, amqp, dns, grpc, http2, in_body, mysql, postgres, redis, tls};
use crate::model::{Class, Exit, Failure};

const EACCES: u16 = 13;
const ECONNRESET: u16 = 104;

type Listed = (&'static str, Class);

impl Failure {
    /// Which HTTP statuses are permanent is a setting.
    pub(crate) fn class(self) -> Class {
        if let Some((.., listed)) = self.look_up() {
            return listed.map_or(Class::Rejected, |(_, class)| class);
        }
        match self {
            Self::Errno(EACCES) => Class::Permanent,
            Self::Timeout | Self::Http(408 | 504) => Class::Late,
            Self::Http(429 | 503) => Class::Shed,
            Self::Http(400..500) | Self::Dropped | Self::Exited(_) | Self::Killed(_) => Class::Rejected,
            Self::Errno(_) | Self::Closed | Self::EndOfFile | Self::Http(_) => Class::Fault,
            Self::Returned(_) | Self::ReturnedError => Class::Fault,
            Self::Redis(code) => redis::class(code),
            Self::Postgres(state) => postgres::class(&state),
            Self::Mysql(number) => mysql::class(number),
            Self::Dns(code) => dns::class(code),
            Self::Grpc(status) => grpc::class(status),
            Self::Http2(code) => http2::class(code),
            Self::Tls(description) => tls::class(description),
        }
    }

    /// For a coded error: its protocol, its code, and its name and class if it is listed.
    fn look_up(self) -> Option<(&'static str, i32, Option<Listed>)> {
        let (number, code) = self.code()?;
        let tapped = Definition::ALL.iter().map(|it| (it.number, it.name, it.errors));
        let (_, protocol, errors) = tapped.chain(in_body::PROTOCOLS).find(|it| it.0 == number)?;
        Some((protocol, code, errors.iter().find(|it| it.0 == code).map(|&(_, name, class)| (name, class))))
    }

    /// Whether it is a database's or a broker's, whose client may make other requests around each attempt.
    pub(crate) fn has_requests_between(self) -> bool {
        match self.code() {
            Some((protocol, _)) => Definition::numbered(protocol).is_some(),
            None => matches!(self, Self::Postgres(_) | Self::Mysql(_) | Self::Redis(_)),
        }
    }

    /// Whether a consumer has handed a message back.
    pub(crate) fn is_handed_back(self) -> bool {
        [amqp::REQUEUE, amqp::REJECT].map(|code| amqp::DEFINITION.failure(code)).contains(&self)
    }

    /// Whether the peer may have carried the request out all the same.
    pub(crate) fn is_lost_reply(self) -> bool {
        matches!(self, Self::Closed | Self::Timeout | Self::Errno(ECONNRESET) | Self::Http(504))
    }

    /// Whether it is a refused password or certificate, or another refusal that waiting does not heal.
    pub(crate) fn is_denial(self) -> bool {
        self.class() == Class::Permanent || matches!(self, Self::Http(401 | 403 | 407))
    }

    /// Whether the target is in trouble, as opposed to answering a bad request.
    pub fn is_fault(self) -> bool {
        !matches!(self.class(), Class::Permanent | Class::Rejected)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.look_up() {
            Some((protocol, _, Some((name, _)))) if !name.is_empty() => return write!(out, "{protocol} {name}"),
            Some((protocol, code, _)) => return write!(out, "{protocol} {code}"),
            None => {}
        }
        let mut coded = |protocol, name: fn(u8) -> Option<&'static str>, code| match name(code) {
            Some(name) => write!(out, "{protocol} {name}"),
            None => write!(out, "{protocol} {code}"),
        };
        match *self {
            Self::Redis(code) => coded("redis", redis::name, code),
            Self::Dns(code) => coded("dns", dns::name, code),
            Self::Grpc(status) => coded("grpc", grpc::name, status),
            Self::Http2(code) => coded("http2", http2::name, code),
            Self::Tls(description) => coded("tls", tls::name, description),
            Self::Errno(number) => match syscalls::Errno::new(number.into()).name() {
                Some(name) => out.write_str(name),
                None => write!(out, "errno {number}"),
            },
            Self::Closed | Self::Dropped => out.write_str("closed"),
            Self::Timeout => out.write_str("timeout"),
            Self::EndOfFile => out.write_str("EOF"),
            Self::Http(status) => write!(out, "HTTP {status}"),
            Self::Postgres(state) => write!(out, "postgres {}", state.escape_ascii()),
            Self::Exited(code) => write!(out, "exit {code}"),
            Self::Killed(signal) => out.write_str(Exit::Signal(signal).fault().unwrap_or("killed")),
            Self::Returned(value) => write!(out, "returned {value}"),
            Self::ReturnedError => out.write_str("returned an error"),
            Self::Mysql(number) => write!(out, "mysql {number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Class::*;
    use super::Failure::*;

    #[test]
    fn each_protocol_names_and_classes_its_errors() {
        let postgres = |state: &[u8; 5]| Postgres(*state);
        let cases = [
            (Http(504), "HTTP 504", Late),
            (Errno(4000), "errno 4000", Fault),
            (Redis(14), "redis WRONGPASS", Permanent),
            (postgres(b"42P01"), "postgres 42P01", Rejected),
            (postgres(b"42P04"), "postgres 42P04", Rejected),
            (postgres(b"42P06"), "postgres 42P06", Rejected),
            (postgres(b"42701"), "postgres 42701", Rejected),
            (Mysql(4151), "mysql 4151", Permanent),
            (postgres(b"28P01"), "postgres 28P01", Permanent),
            (postgres(b"53300"), "postgres 53300", Shed),
            (postgres(b"57014"), "postgres 57014", Late),
            (postgres(b"40001"), "postgres 40001", Fault),
            (Mysql(1045), "mysql 1045", Permanent),
            (Mysql(1040), "mysql 1040", Shed),
            (Mysql(1205), "mysql 1205", Late),
            (Mysql(1213), "mysql 1213", Fault),
            (Dns(2), "dns SERVFAIL", Fault),
            (Dns(3), "dns NXDOMAIN", Rejected),
            (Grpc(16), "grpc UNAUTHENTICATED", Permanent),
            (Http2(7), "http2 REFUSED_STREAM", Shed),
            (Http2(13), "http2 HTTP_1_1_REQUIRED", Permanent),
            (Tls(48), "tls unknown_ca", Permanent),
            (Tls(1), "tls 1", Fault),
            // Recordings store these numbers.
            (super::Failure::coded(9, 403), "amqp ACCESS_REFUSED", Permanent),
            (super::Failure::coded(10, 0x97), "mqtt quota_exceeded", Shed),
            (super::Failure::coded(11, 112), "mongodb WriteConflict", Fault),
            (super::Failure::coded(11, 4711), "mongodb 4711", Rejected),
            (super::Failure::coded(12, 7), "kafka REQUEST_TIMED_OUT", Late),
            (super::Failure::coded(64, -32601), "jsonrpc -32601", Permanent),
            (super::Failure::coded(65, 410), "kubernetes 410", Rejected),
        ];
        for (failure, name, class) in cases {
            assert_eq!((&*failure.to_string(), failure.class()), (name, class));
        }
    }
}
