//! Processes that have only just started. Each process has a ration of a ring that is filling, so a stream of short ones
//! would take it all. Those therefore also share one ration, and what that costs them casts no doubt on older ones.

use retry_ebpf::ration::{Fill, NEWCOMER_FOR, Ration};

use crate::kernel::{Slots, now};

#[derive(Clone, Copy)]
#[repr(C)]
struct Birth {
    at: u64,
    pid: u32,
    /// Not zero once the shared ration has refused it.
    is_crowded: u32,
}

/// By process.
static BIRTHS: Slots<Birth, 8192> = Slots::new(Birth { at: 0, pid: 0, is_crowded: 0 });
/// The compiler would otherwise split it into variables that older kernels refuse.
#[unsafe(no_mangle)]
static SHARED_RATION: Slots<Ration, 1> = Slots::new(Ration::ZERO);

#[inline(always)]
pub fn forked(pid: u32, at: u64) {
    *BIRTHS.slot(pid.into()) = Birth { at, pid, is_crowded: 0 };
}

#[inline(always)]
fn birth(pid: u32) -> Option<&'static mut Birth> {
    Some(BIRTHS.slot(pid.into())).filter(|birth| birth.pid == pid && now() - birth.at < NEWCOMER_FOR)
}

/// True for any older process.
#[inline(always)]
pub fn take(pid: u32, bytes: u64, fill: Fill) -> bool {
    let Some(birth) = birth(pid) else { return true };
    let fits = SHARED_RATION.slot(0).take_shared(bytes, fill);
    birth.is_crowded |= u32::from(!fits);
    fits
}

#[inline(always)]
pub fn is_crowded(pid: u32) -> bool {
    birth(pid).is_some_and(|birth| birth.is_crowded != 0)
}
