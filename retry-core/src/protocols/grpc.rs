//! gRPC over HTTP/2. A request is its method and first message. A failure is a `grpc-status` other than OK.

use crate::model::Class;

const STATUSES: [(&str, Class); 17] = [
    ("OK", Class::Rejected),
    ("CANCELLED", Class::Rejected),
    ("UNKNOWN", Class::Fault),
    ("INVALID_ARGUMENT", Class::Permanent),
    ("DEADLINE_EXCEEDED", Class::Late),
    ("NOT_FOUND", Class::Rejected),
    ("ALREADY_EXISTS", Class::Rejected),
    ("PERMISSION_DENIED", Class::Permanent),
    ("RESOURCE_EXHAUSTED", Class::Shed),
    ("FAILED_PRECONDITION", Class::Rejected),
    ("ABORTED", Class::Fault),
    ("OUT_OF_RANGE", Class::Rejected),
    ("UNIMPLEMENTED", Class::Permanent),
    ("INTERNAL", Class::Fault),
    ("UNAVAILABLE", Class::Shed),
    ("DATA_LOSS", Class::Fault),
    ("UNAUTHENTICATED", Class::Permanent),
];

pub(crate) fn name(status: u8) -> Option<&'static str> {
    STATUSES.get(usize::from(status)).map(|status| status.0)
}

pub(crate) fn class(status: u8) -> Class {
    STATUSES.get(usize::from(status)).map_or(Class::Fault, |status| status.1)
}

/// Whether the bytes hold a whole message, which follows a flag and its length.
pub(super) fn holds_message(bytes: &[u8]) -> bool {
    matches!(bytes, &[_, a, b, c, d, ref message @ ..] if message.len() >= u32::from_be_bytes([a, b, c, d]) as usize)
}
