//! Which places in a file to probe for its TLS plaintext.

use retry_ebpf::wire::tls_call::{COUNTS_APART, DEPTH_SHIFT, GO, READS, RUSTLS, VERIFIES, WRITES};
use retry_symbols::{Binary, Function, demangled};

const ENTRY: &str = "tls_entry";
/// OpenSSL's, which BoringSSL and LibreSSL have too, and those of GnuTLS. Each takes its session and then its buffer. Those
/// that come first are probed first, so that a connection is tied to its socket only once its plaintext can be seen.
const C_FUNCTIONS: [(&str, u64); 10] = [
    ("SSL_get_verify_result", VERIFIES),
    ("SSL_read", READS),
    ("SSL_read_ex", READS | COUNTS_APART),
    ("gnutls_record_recv", READS),
    ("SSL_write", WRITES),
    ("SSL_write_ex", WRITES | COUNTS_APART),
    ("gnutls_record_send2", WRITES),
    ("SSL_connect", 0),
    ("SSL_do_handshake", 0),
    ("gnutls_handshake", 0),
];
const RUSTLS_METHODS: [(&str, &str, u64); 3] = [
    ("take_received_plaintext", "tls_read", READS),
    ("send_appdata_encrypt", "tls_wrote", WRITES),
    ("send_msg", ENTRY, 0),
];
const GO_READ: &str = "crypto/tls.(*Conn).Read";
const GO_WRITE: &str = "crypto/tls.(*Conn).writeRecordLocked";

pub struct Point {
    pub program: &'static str,
    pub offset: u64,
    pub kind: u64,
}

pub fn find(binary: &Binary) -> Vec<Point> {
    let of_go = if binary.is_go() { go(binary) } else { None };
    of_go.unwrap_or_else(|| [c_library(binary), rustls(binary)].into_iter().flatten().flatten().collect())
}

fn rustls(binary: &Binary) -> Option<Vec<Point>> {
    let functions = binary.functions(|name| {
        name.starts_with(b"_ZN6rustls12common_state")
            || (name.starts_with(b"_R") && name.windows(8).any(|it| it == b"6rustls1"))
    });
    let points = RUSTLS_METHODS.map(|(method, program, kind)| {
        let is_it = |it: &&Function| {
            let name = demangled(it.name.as_bytes()).replace(['<', '>'], "");
            name.strip_prefix("rustls::common_state::CommonState::") == Some(method)
        };
        let offsets = functions.iter().filter(is_it).filter_map(|function| binary.offset(function.address));
        offsets.map(|offset| Point { program, offset, kind: kind | RUSTLS }).collect::<Vec<_>>()
    });
    // Two versions in one program would not agree on what their arguments are.
    points.iter().all(|found| found.len() == 1).then(|| points.into_iter().flatten().collect())
}

fn c_library(binary: &Binary) -> Option<Vec<Point>> {
    let functions = binary.functions(|name| C_FUNCTIONS.iter().any(|(known, _)| known.as_bytes() == name));
    let (mut points, mut kinds) = (Vec::new(), 0);
    for (name, kind) in C_FUNCTIONS {
        let Some(function) = functions.iter().find(|function| function.name == name) else { continue };
        let ends = binary.ends(function)?;
        let at_return = match kind & !COUNTS_APART {
            READS => Some("tls_read"),
            WRITES => Some("tls_wrote"),
            VERIFIES => Some("tls_verified"),
            _ => None,
        };
        let point = |program, (offset, depth): (u64, u16)| Point {
            program,
            offset,
            kind: kind | u64::from(depth) << DEPTH_SHIFT,
        };
        points.extend(at_return.iter().flat_map(|program| ends.returns.iter().map(|&place| point(program, place))));
        points.push(point(ENTRY, (ends.entry, ends.depth)));
        kinds |= if ends.returns.is_empty() { 0 } else { kind };
    }
    (kinds & (READS | WRITES) == READS | WRITES).then_some(points)
}

fn go(binary: &Binary) -> Option<Vec<Point>> {
    let functions = binary.functions(|name| name == GO_READ.as_bytes() || name == GO_WRITE.as_bytes());
    let read = |name: &str| binary.instructions(functions.iter().find(|function| function.name == name)?);
    let (reader, writer) = (read(GO_READ).filter(|_| binary.is_recent_go())?, read(GO_WRITE)?);
    let point = |program, offset, kind| Point { program, offset, kind: kind | GO };
    let returns = reader.returns.iter().map(|&offset| point("tls_read", offset, READS));
    Some(returns.chain([point(ENTRY, reader.body?, READS), point("tls_wrote", writer.body?, WRITES)]).collect())
}
