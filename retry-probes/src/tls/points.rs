//! Which places in a file to probe for its TLS plaintext.

use retry_ebpf::wire::tls_call::{COUNTS_APART, GO, READS, WRITES};
use retry_symbols::Binary;

const ENTRY: &str = "tls_entry";
/// BoringSSL and LibreSSL have the same functions.
const OPENSSL: [(&str, u64, Option<&str>); 6] = [
    ("SSL_connect", 0, None),
    ("SSL_do_handshake", 0, None),
    ("SSL_read", READS, Some("tls_read")),
    ("SSL_read_ex", READS | COUNTS_APART, Some("tls_read")),
    ("SSL_write", WRITES, Some("tls_wrote")),
    ("SSL_write_ex", WRITES | COUNTS_APART, Some("tls_wrote")),
];
const GO_READ: &str = "crypto/tls.(*Conn).Read";
const GO_WRITE: &str = "crypto/tls.(*Conn).writeRecordLocked";

pub struct Point {
    pub program: &'static str,
    pub offset: u64,
    pub kind: u64,
}

/// In an order in which a connection is tied to its socket only once its plaintext can be seen.
pub fn find(binary: &Binary) -> Vec<Point> {
    // A Go program gets no uretprobe, even for C code that is linked into it.
    if binary.is_go() { go(binary) } else { openssl(binary) }.unwrap_or_default()
}

fn openssl(binary: &Binary) -> Option<Vec<Point>> {
    let functions = binary.functions(|name| OPENSSL.iter().any(|(known, ..)| known.as_bytes() == name));
    let offset = |name: &str| binary.offset(functions.iter().find(|function| function.name == name)?.address);
    offset("SSL_read").and(offset("SSL_write"))?;
    let found = OPENSSL.iter().filter_map(|&(name, kind, at_return)| Some((offset(name)?, kind, at_return)));
    let (returns, mut entries): (Vec<_>, Vec<_>) = found
        .map(|(offset, kind, at_return)| {
            (at_return.map(|program| Point { program, offset, kind }), Point { program: ENTRY, offset, kind })
        })
        .unzip();
    entries.sort_by_key(|point| (point.kind & READS == 0, point.kind == 0));
    Some(returns.into_iter().flatten().chain(entries).collect())
}

fn go(binary: &Binary) -> Option<Vec<Point>> {
    let functions = binary.functions(|name| name == GO_READ.as_bytes() || name == GO_WRITE.as_bytes());
    let read = |name: &str| binary.instructions(functions.iter().find(|function| function.name == name)?);
    let (reader, writer) = (read(GO_READ).filter(|_| binary.is_recent_go())?, read(GO_WRITE)?);
    let point = |program, offset, kind| Point { program, offset, kind: kind | GO };
    let returns = reader.returns.iter().map(|&offset| point("go_read", offset, READS));
    Some(returns.chain([point(ENTRY, reader.body?, READS), point("go_writes", writer.body?, WRITES)]).collect())
}
