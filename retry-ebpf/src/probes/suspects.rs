//! The HTTP/1 requests whose 200 may hold an error: calls of JSON-RPC, and watches of Kubernetes.
//!
//! A false match only sends a reply to user space, which reads it properly.

use retry_ebpf::wire::LONG_RANGE;

use crate::connection::Connection;
use crate::global::global;
use crate::kernel::{Step, opaque, repeat};
use crate::request::LINE_LIMIT;

impl Connection {
    #[inline(always)]
    pub fn may_fail_in_body(&self) -> bool {
        match self.request {
            [b'P', b'O', ..] => self.names_json_rpc(),
            [b'G', _, _, _, b'/', b'a', b'p', b'i', b's' | b'/', b'/' | b'v', ..] => self.is_watch(),
            _ => false,
        }
    }
}

global! {
    impl Connection {
        fn names_json_rpc(&self) -> bool {
            let mut search = JsonRpc { connection: self, is_found: false };
            repeat(self.copied.div_ceil(8).min(LONG_RANGE as u32 / 8), &mut search);
            search.is_found
        }

        fn is_watch(&self) -> bool {
            let mut search = Watch { connection: self, is_found: false };
            repeat(self.copied.min(LINE_LIMIT), &mut search);
            search.is_found
        }
    }
}

struct JsonRpc<'a> {
    connection: &'a Connection,
    is_found: bool,
}

impl Step for JsonRpc<'_> {
    /// Wherever `"jsonrpc"` lies, one of these four pieces of it is aligned.
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let Some(&[a, b, c, d, e, f, g, h]) = self.connection.request.as_chunks().0.get(opaque(round)) else {
            return false;
        };
        let is_piece = |bytes| {
            let word = u32::from_ne_bytes(bytes);
            [b"sonr", b"onrp", b"nrpc", b"rpc\""].iter().any(|&&piece| word == u32::from_ne_bytes(piece))
        };
        self.is_found = is_piece([a, b, c, d]) || is_piece([e, f, g, h]);
        !self.is_found
    }
}

struct Watch<'a> {
    connection: &'a Connection,
    is_found: bool,
}

impl Step for Watch<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let rest = &self.connection.request[opaque(round) % LINE_LIMIT as usize..];
        self.is_found = matches!(rest, [b'w', b'a', b't', b'c', b'h', b'=' | b'/', ..]);
        !self.is_found && rest[0] != b'\r'
    }
}
