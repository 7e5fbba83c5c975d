//! Each failure's name, and what it says about trying again.

use std::fmt;

use super::{dns, grpc, http2, mysql, postgres, redis, tls};
use crate::model::{Class, Exit, Failure};

const EACCES: u16 = 13;

impl Failure {
    /// Which HTTP statuses are permanent is a setting.
    pub(crate) fn class(self) -> Class {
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

    /// Whether the target is in trouble, as opposed to answering a bad request.
    pub(crate) fn is_fault(self) -> bool {
        !matches!(self.class(), Class::Permanent | Class::Rejected)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        ];
        for (failure, name, class) in cases {
            assert_eq!((&*failure.to_string(), failure.class()), (name, class));
        }
    }
}
