//! TLS alerts (RFC 8446, section 6). The probes judge the record layer by themselves, and say which alert they saw.

use crate::model::Class;

const ALERTS: [(u8, &str, Class); 21] = [
    (10, "unexpected_message", Class::Fault),
    (20, "bad_record_mac", Class::Fault),
    (40, "handshake_failure", Class::Permanent),
    (42, "bad_certificate", Class::Permanent),
    (43, "unsupported_certificate", Class::Permanent),
    (44, "certificate_revoked", Class::Permanent),
    (45, "certificate_expired", Class::Permanent),
    (46, "certificate_unknown", Class::Permanent),
    (47, "illegal_parameter", Class::Permanent),
    (48, "unknown_ca", Class::Permanent),
    (49, "access_denied", Class::Permanent),
    (50, "decode_error", Class::Fault),
    (51, "decrypt_error", Class::Fault),
    (70, "protocol_version", Class::Permanent),
    (71, "insufficient_security", Class::Permanent),
    (80, "internal_error", Class::Fault),
    (112, "unrecognized_name", Class::Permanent),
    (116, "certificate_required", Class::Permanent),
    (120, "no_application_protocol", Class::Permanent),
    // The peer answered in another protocol.
    (254, "not_spoken", Class::Permanent),
    // An encrypted alert in place of the client's Finished, or in answer to its certificate. By then all else is agreed,
    // so one side has rejected the other's certificate.
    (255, "alert", Class::Permanent),
];

pub(crate) fn name(description: u8) -> Option<&'static str> {
    ALERTS.iter().find(|alert| alert.0 == description).map(|alert| alert.1)
}

pub(crate) fn class(description: u8) -> Class {
    ALERTS.iter().find(|alert| alert.0 == description).map_or(Class::Fault, |alert| alert.2)
}
