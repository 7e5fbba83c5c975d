//! Errors that a standard puts inside a 200: JSON-RPC's `error`, and a Kubernetes watch's `ERROR` event. Only the code is
//! kept.

use memchr::memmem;

use super::definition::Errors;
use super::json::members;
use crate::model::Class::{Fault, Late, Permanent, Shed};
use crate::model::Failure;

const JSON_RPC: u8 = 64;
const KUBERNETES: u8 = 65;
/// Each one's number, name and errors, which are known by their codes alone.
pub(super) const PROTOCOLS: [(u8, &str, Errors); 2] = [
    (
        JSON_RPC,
        "jsonrpc",
        &[
            (-32700, "", Permanent),
            (-32600, "", Permanent),
            (-32601, "", Permanent),
            (-32602, "", Permanent),
            (-32603, "", Fault),
            // EIP-1474's "resource unavailable" and "limit exceeded".
            (-32002, "", Fault),
            (-32005, "", Shed),
        ],
    ),
    (
        KUBERNETES,
        "kubernetes",
        &[
            (401, "", Permanent),
            (403, "", Permanent),
            (429, "", Shed),
            (500, "", Fault),
            (503, "", Shed),
            (504, "", Late),
        ],
    ),
];

pub(super) fn is_json_rpc(request_body: &[u8]) -> bool {
    memmem::find(request_body, b"\"jsonrpc\"").is_some()
}

pub(super) fn is_watch(url: &[u8]) -> bool {
    url.starts_with(b"/api") && [&b"watch="[..], b"/watch/"].iter().any(|word| memmem::find(url, word).is_some())
}

/// The error in the first object of a reply's body. What comes before that, such as a chunk's length, is passed over.
pub(super) fn error(body: &[u8]) -> Option<Failure> {
    let mut protocol = None;
    for member in members(&body[memchr::memchr(b'{', body)?..]) {
        match (member.depth, member.name, member.value) {
            (1, b"error", b"{") => protocol = Some(JSON_RPC),
            (1, b"type", b"ERROR") => protocol = Some(KUBERNETES),
            (1, b"result" | b"type", value) if value != b"null" => return None,
            (2, b"code", _) if protocol.is_some() => return Some(Failure::coded(protocol?, member.number()?)),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_outermost_error_counts() {
        let error = |body: &str| super::error(body.as_bytes()).map(|it| it.to_string());
        let gone = r#"{"type":"ERROR","object":{"kind":"Status","metadata":{},"message":"too old","code":410}}"#;
        assert_eq!(error(&format!("58\r\n{gone}")).unwrap(), "kubernetes 410");
        assert_eq!(
            error(r#"{"id":1,"result":null,"error":{"data":{"code":1},"code":-32005}}"#).unwrap(),
            "jsonrpc -32005"
        );
        for healthy in [
            r#"{"jsonrpc":"2.0","result":{"error":{"code":3}},"id":1}"#,
            r#"{"jsonrpc":"2.0","error":null,"meta":{"code":3}}"#,
            r#"[{"result":1,"id":1},{"error":{"code":3},"id":2}]"#,
            r#"{"type":"ADDED","object":{"type":"ERROR","code":410}}"#,
        ] {
            assert_eq!(error(healthy), None, "{healthy}");
        }
    }
}
