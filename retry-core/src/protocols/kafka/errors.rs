//! Kafka's error codes. None that its protocol guide calls retriable is permanent here, nor is one that a client heals by
//! joining its group again or by resetting its offset.

use super::schema::{API_VERSIONS, Api};
use crate::model::Class::{Fault, Late, Permanent, Rejected, Shed};
use crate::protocols::definition::Errors;

const REBALANCE_IN_PROGRESS: i16 = 27;
const MEMBER_ID_REQUIRED: i16 = 79;

/// Some codes only tell a client what to send next.
pub fn is_failure(code: i16, api: &Api) -> bool {
    let is_call_to_rejoin = code == REBALANCE_IN_PROGRESS && api.name != "OffsetCommit";
    code != 0 && code != MEMBER_ID_REQUIRED && api.key != API_VERSIONS && !is_call_to_rejoin
}

pub const ALL: Errors = &[
    (-1, "UNKNOWN_SERVER_ERROR", Fault),
    (1, "OFFSET_OUT_OF_RANGE", Rejected),
    (2, "CORRUPT_MESSAGE", Fault),
    (3, "UNKNOWN_TOPIC_OR_PARTITION", Rejected),
    (4, "INVALID_FETCH_SIZE", Permanent),
    (5, "LEADER_NOT_AVAILABLE", Fault),
    (6, "NOT_LEADER_OR_FOLLOWER", Fault),
    (7, "REQUEST_TIMED_OUT", Late),
    (8, "BROKER_NOT_AVAILABLE", Fault),
    (9, "REPLICA_NOT_AVAILABLE", Fault),
    (10, "MESSAGE_TOO_LARGE", Permanent),
    (12, "OFFSET_METADATA_TOO_LARGE", Permanent),
    (13, "NETWORK_EXCEPTION", Fault),
    (14, "COORDINATOR_LOAD_IN_PROGRESS", Fault),
    (15, "COORDINATOR_NOT_AVAILABLE", Fault),
    (16, "NOT_COORDINATOR", Fault),
    (17, "INVALID_TOPIC_EXCEPTION", Permanent),
    (18, "RECORD_LIST_TOO_LARGE", Permanent),
    (19, "NOT_ENOUGH_REPLICAS", Fault),
    (20, "NOT_ENOUGH_REPLICAS_AFTER_APPEND", Fault),
    (21, "INVALID_REQUIRED_ACKS", Permanent),
    (22, "ILLEGAL_GENERATION", Rejected),
    (23, "INCONSISTENT_GROUP_PROTOCOL", Permanent),
    (24, "INVALID_GROUP_ID", Permanent),
    (25, "UNKNOWN_MEMBER_ID", Rejected),
    (26, "INVALID_SESSION_TIMEOUT", Permanent),
    (27, "REBALANCE_IN_PROGRESS", Rejected),
    (28, "INVALID_COMMIT_OFFSET_SIZE", Permanent),
    (29, "TOPIC_AUTHORIZATION_FAILED", Permanent),
    (30, "GROUP_AUTHORIZATION_FAILED", Permanent),
    (31, "CLUSTER_AUTHORIZATION_FAILED", Permanent),
    (32, "INVALID_TIMESTAMP", Permanent),
    (33, "UNSUPPORTED_SASL_MECHANISM", Permanent),
    (34, "ILLEGAL_SASL_STATE", Permanent),
    (35, "UNSUPPORTED_VERSION", Permanent),
    (41, "NOT_CONTROLLER", Fault),
    (42, "INVALID_REQUEST", Permanent),
    (43, "UNSUPPORTED_FOR_MESSAGE_FORMAT", Permanent),
    (44, "POLICY_VIOLATION", Permanent),
    (45, "OUT_OF_ORDER_SEQUENCE_NUMBER", Rejected),
    (46, "DUPLICATE_SEQUENCE_NUMBER", Rejected),
    (47, "INVALID_PRODUCER_EPOCH", Rejected),
    (48, "INVALID_TXN_STATE", Permanent),
    (49, "INVALID_PRODUCER_ID_MAPPING", Rejected),
    (50, "INVALID_TRANSACTION_TIMEOUT", Permanent),
    (51, "CONCURRENT_TRANSACTIONS", Rejected),
    (53, "TRANSACTIONAL_ID_AUTHORIZATION_FAILED", Permanent),
    (56, "KAFKA_STORAGE_ERROR", Fault),
    (58, "SASL_AUTHENTICATION_FAILED", Permanent),
    (59, "UNKNOWN_PRODUCER_ID", Rejected),
    (69, "GROUP_ID_NOT_FOUND", Rejected),
    (70, "FETCH_SESSION_ID_NOT_FOUND", Rejected),
    (71, "INVALID_FETCH_SESSION_EPOCH", Rejected),
    (72, "LISTENER_NOT_FOUND", Fault),
    (74, "FENCED_LEADER_EPOCH", Fault),
    (75, "UNKNOWN_LEADER_EPOCH", Fault),
    (76, "UNSUPPORTED_COMPRESSION_TYPE", Permanent),
    (78, "OFFSET_NOT_AVAILABLE", Fault),
    (81, "GROUP_MAX_SIZE_REACHED", Rejected),
    (82, "FENCED_INSTANCE_ID", Permanent),
    (87, "INVALID_RECORD", Permanent),
    (88, "UNSTABLE_OFFSET_COMMIT", Rejected),
    (89, "THROTTLING_QUOTA_EXCEEDED", Shed),
    (90, "PRODUCER_FENCED", Permanent),
    (100, "UNKNOWN_TOPIC_ID", Rejected),
    (103, "INCONSISTENT_TOPIC_ID", Rejected),
    (106, "FETCH_SESSION_TOPIC_ID_ERROR", Rejected),
    (110, "FENCED_MEMBER_EPOCH", Rejected),
    (111, "UNRELEASED_INSTANCE_ID", Permanent),
    (112, "UNSUPPORTED_ASSIGNOR", Permanent),
    (113, "STALE_MEMBER_EPOCH", Rejected),
    (120, "TRANSACTION_ABORTABLE", Rejected),
];
