//! What `inject` tells its hooks, and what they count. Ports are in host byte order.

plain! {
    /// Which connects are diverted, and to where. Zeros divert none.
    pub struct Aim {
        /// Sets one run's counts apart from the last one's.
        pub run: u32,
        /// Zero for the `nth_port` different one that the program connects to within `ports`.
        pub port: u32,
        /// Counts from zero. It is used only where `port` is zero.
        pub nth_port: u32,
        /// The lowest and the highest port that the kernel hands out.
        pub ports: [u32; 2],
        /// Of the connects that match, so many are left alone first.
        pub spared: u32,
        /// No more than so many connects are diverted.
        pub most: u32,
        /// Where they go instead, on loopback.
        pub responder: u32,
        /// The cookie of the network namespace that the responder is in.
        pub namespace: u64,
        /// The program's name, padded with zeros.
        pub program: [u64; 2],
        /// The peer's address: IPv6, with IPv4 mapped, in network byte order.
        pub address: [u32; 4],
        /// The local address that a connection to `address` would have had.
        pub source: [u32; 4],
    }
}

plain! {
    /// What the hooks have counted in one run.
    pub struct Hits {
        /// Connects that matched the aim, whether they were diverted or not.
        pub connects: u64,
        /// Those that went to the responder.
        pub diverted: u64,
        /// Different ports within `Aim::ports` that were connected to, up to the chosen one.
        pub ports_seen: u32,
        /// The one that has been chosen, where `Aim::port` is zero.
        pub port: u32,
        /// When the first was diverted, in `CLOCK_MONOTONIC` nanoseconds. Zero if none has been.
        pub first_at: u64,
        /// When the latest was diverted, on the same clock.
        pub last_at: u64,
    }
}
