//! Tells how fast the core is while a batch runs. On a virtual machine that changes by a tenth from moment to moment.
//!
//! A thread takes turns with the workload on its core, and sends datagrams to itself. It is outside the observed cgroup
//! and makes one system call for many packets, so observers cost it next to nothing.

use std::io::IoSlice;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rustix::net::{MMsgHdr, SendAncillaryBuffer, SendFlags, sendmmsg};
use rustix::process::setpriority_process;
use rustix::thread::{CpuSet, gettid, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

const BATCH: usize = 64;
/// This leaves the workload most of the core.
const NICENESS: i32 = 3;

pub struct Reference {
    /// Datagrams for each second of its CPU time.
    pub speed: f64,
    /// How much of the core it took.
    pub share: f64,
}

fn send_until(is_done: &AtomicBool) -> Result<Reference> {
    let (mut core, socket) = (CpuSet::new(), UdpSocket::bind("127.0.0.1:0")?);
    core.set(0);
    sched_setaffinity(None, &core)?;
    setpriority_process(Some(gettid()), NICENESS)?;
    socket.connect(socket.local_addr()?)?;
    let (bytes, mut controls) = ([IoSlice::new(&[0; 64])], [(); BATCH].map(|()| SendAncillaryBuffer::default()));
    let mut messages = controls.each_mut().map(|control| MMsgHdr::new(&bytes, control));
    let (began, mut sent) = (Instant::now(), 0);
    while !is_done.load(Ordering::Relaxed) {
        sent += sendmmsg(&socket, &mut messages, SendFlags::empty())?;
    }
    let cpu = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?;
    Ok(Reference { speed: sent as f64 / cpu.as_secs_f64(), share: cpu.div_duration_f64(began.elapsed()) })
}

pub fn beside<T>(batch: impl FnOnce() -> T) -> Result<(T, Reference)> {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| send_until(&is_done));
        let result = batch();
        is_done.store(true, Ordering::Relaxed);
        Ok((result, thread.join().map_err(|_| anyhow!("the reference panicked"))??))
    })
}
