//! What `inject` tells its hooks, and what they count. Ports are in host byte order.

plain! {
    /// Which connects are diverted, and to where. Zeros divert none.
    pub struct Aim {
        /// Sets one run's counts apart from the last one's.
        pub run: u32,
        /// Zero for the `nth_port` different one that the program connects to within `ports`.
        pub port: u32,
        pub nth_port: u32,
        pub ports: [u32; 2],
        /// Of the connects that match, so many are left alone, and no more than so many after them are diverted.
        pub spared: u32,
        pub most: u32,
        /// Where they go instead, on loopback.
        pub responder: u32,
        /// The cookie of the network namespace that the responder is in.
        pub namespace: u64,
        /// The program's name, padded with zeros.
        pub program: [u64; 2],
        pub address: [u32; 4],
        /// The local address that a connection to `address` would have had.
        pub source: [u32; 4],
    }
}

plain! {
    pub struct Hits {
        pub connects: u64,
        pub diverted: u64,
        pub ports_seen: u32,
        /// The one that has been chosen, where `Aim::port` is zero.
        pub port: u32,
        /// When the first and the latest were diverted.
        pub first_at: u64,
        pub last_at: u64,
    }
}
