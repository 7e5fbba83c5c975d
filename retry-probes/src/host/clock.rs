//! The kernel's monotonic clock, which the probes use.

use std::fs;
use std::sync::LazyLock;

use nix::time::{ClockId, clock_gettime};
use procfs_core::FromRead;
use procfs_core::process::Stat;
use retry_core::Time;

/// The probes' clock.
pub fn now() -> Time {
    let since_boot = clock_gettime(ClockId::CLOCK_MONOTONIC).map(std::time::Duration::from).unwrap_or_default();
    Time((since_boot.as_nanos() as u64).wrapping_add_signed(-*CLOCK_OFFSET))
}

/// How far a time namespace has put this process's clock ahead of the kernel's, in nanoseconds.
static CLOCK_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let mut numbers = offsets.lines().filter_map(|line| line.strip_prefix("monotonic")).flat_map(str::split_whitespace);
    let [seconds, nanoseconds] = [(); 2].map(|()| numbers.next().and_then(|it| it.parse::<i64>().ok()).unwrap_or(0));
    seconds * 1_000_000_000 + nanoseconds
});

/// A moment by which a process had started, on the probes' clock. The kernel tells that only to a hundredth of a second.
pub(crate) fn started_by(pid: nix::unistd::Pid) -> Option<Time> {
    let ticks = Stat::from_file(format!("/proc/{pid}/stat")).ok()?.starttime + 1;
    let since_boot = std::time::Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).as_nanos() as u64;
    let started = ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second());
    Some(Time((now().0 + started).saturating_sub(since_boot)))
}
