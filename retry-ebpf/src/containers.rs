//! How `run` and `inject` come to observe more cgroups than their command's own.

use crate::wire::Peer;

/// How many further cgroups can be observed at once.
pub const MOST_ADDED_CGROUPS: u32 = 128;

plain! {
    /// A `POST` about containers that an observed process has sent over a Unix socket.
    pub struct ContainerRequest {
        /// In `CLOCK_MONOTONIC` nanoseconds.
        pub at: u64,
        /// The daemon's socket.
        pub peer: Peer,
        /// The start of the request.
        pub head: [u8; 128],
    }
}
