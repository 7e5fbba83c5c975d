//! What the probes and user space share: the wire format, the description of the running kernel, and the probes'
//! decisions, written as plain `no_std` code so that the host can test them.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]
#![warn(missing_docs)]

/// Declares a struct that crosses the kernel boundary as bytes. The derives refuse one with padding.
macro_rules! plain {
    ($(#[$meta:meta])* pub struct $name:ident $body:tt) => {
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(not(target_arch = "bpf"), derive(Debug, PartialEq, Eq))]
        #[cfg_attr(
            feature = "user",
            derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)
        )]
        pub struct $name $body

        impl $name {
            /// All bytes zero, as in a fresh map entry.
            // SAFETY: every field is an integer, or an array or struct of integers.
            pub const ZERO: Self = unsafe { core::mem::zeroed() };
        }
    };
}

pub mod aim;
pub mod busy;
pub mod calls;
pub mod containers;
pub mod context;
pub mod dialogue;
pub mod errno;
pub mod exchange;
pub mod hash;
pub mod heads;
pub mod hook;
pub mod layout;
pub mod notes;
pub mod proxies;
pub mod python;
pub mod ration;
pub mod returns;
pub mod samples;
pub mod streak;
pub mod suspect;
pub mod unread;
pub mod wire;

/// In nanoseconds, the unit of all the probes' times.
pub const MICROSECOND: u64 = 1_000;
/// In nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;
/// In nanoseconds.
pub const SECOND: u64 = 1_000_000_000;

/// Adds to a counter that other CPUs may be adding to.
#[inline(always)]
pub fn add_shared(counter: &mut u64, amount: u64) {
    #[cfg(target_arch = "bpf")]
    // SAFETY: a reference is valid and aligned.
    unsafe {
        core::intrinsics::atomic_xadd::<u64, u64, { core::intrinsics::AtomicOrdering::Relaxed }>(counter, amount);
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        *counter = counter.wrapping_add(amount);
    }
}
