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

plain! {
    /// Where a cgroup's connects go while a responder stands between it and all its peers. Zeros divert none. Each pair of
    /// ports on loopback is for IPv4 and for IPv6.
    pub struct Relay {
        /// The cookie of the network namespace that the responder is in.
        pub namespace: u64,
        /// The responder's.
        pub responder: [u32; 2],
        /// Where nothing listens.
        pub closed: [u32; 2],
        /// Where DNS queries go. Zeros leave them alone.
        pub resolver: [u32; 2],
        /// The lowest and the highest port that the kernel hands out. A listener on one of them on loopback needs no route.
        pub ports: [u32; 2],
        /// The address of the peer that is refused, as in `Aim`.
        pub refused_address: [u32; 4],
        /// Its port, or zero for the first listener that is dialled and has no route.
        pub refused_port: u32,
        /// No more than so many connects are refused. `Hits::diverted` counts them.
        pub most_refused: u32,
    }
}
