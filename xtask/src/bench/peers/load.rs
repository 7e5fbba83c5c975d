//! The workloads that are this program itself.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{idle, paced};

const FLOOD_PER_SECOND: u32 = 20_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Load {
    Succeeds,
    /// The same for long enough to take in the daemon's looks.
    SucceedsForLong,
    WouldBlock,
    Missing,
    Flock,
    Accept,
    Exec,
    Build,
    Paced,
    /// The same with 1,000 requests a second, which all fail.
    Failing,
    Idle,
    /// Requests that all fail, at a set pace: each of `distinct` in turn.
    Flood,
    /// A refusal from each of many addresses, and a retry.
    Scatter,
}

/// Repeats `act` in batches for a while, and prints its rate and its mean time.
fn repeat(seconds: f64, batch: u32, mut act: impl FnMut(u32) -> bool) -> Result<()> {
    let (began, mut done) = (Instant::now(), 0);
    while began.elapsed().as_secs_f64() < seconds {
        let end = done + batch;
        while done < end {
            ensure!(act(done), "the workload did not go as it should");
            done += 1;
        }
    }
    let rate = f64::from(done) / began.elapsed().as_secs_f64();
    println!("rate {rate} ns {}", 1e9 / rate);
    Ok(())
}

/// The same for a system call. What is printed is a batch's that nothing else got in the way of: the tenth fastest in 100.
fn time_calls(seconds: f64, mut call: impl FnMut(u32) -> bool) -> Result<()> {
    const BATCH: u32 = 1000;
    let (began, mut batches) = (Instant::now(), Vec::new());
    while began.elapsed().as_secs_f64() < seconds {
        let since = Instant::now();
        ensure!((0..BATCH).all(&mut call), "the workload did not go as it should");
        batches.push(since.elapsed());
    }
    batches.sort();
    println!("ns {}", batches[batches.len() / 10].as_secs_f64() * 1e9 / f64::from(BATCH));
    Ok(())
}

impl Load {
    pub fn run(self, seconds: Option<f64>, distinct: u32) -> Result<()> {
        let (brief, long) = (seconds.unwrap_or(0.1), seconds.unwrap_or(0.7));
        let succeeds = |command: &mut Command| command.status().is_ok_and(|status| status.success());
        match self {
            // SAFETY: it takes nothing.
            Self::Succeeds => time_calls(brief, |_| unsafe { libc::getpid() } > 0),
            // SAFETY: it takes nothing.
            Self::SucceedsForLong => repeat(seconds.unwrap_or(12.0), 1000, |_| unsafe { libc::getpid() } > 0),
            Self::Paced => paced::run(2000, seconds.unwrap_or(0.4), 200),
            Self::Failing => paced::run(1000, seconds.unwrap_or(10.0), 503),
            Self::Idle => idle::hold(),
            Self::WouldBlock => {
                // As an event loop does, it makes progress now and then, and so is no spin.
                let (mut near, far) = std::os::unix::net::UnixStream::pair()?;
                far.set_nonblocking(true)?;
                let mut byte = [0_u8];
                time_calls(brief, |done| {
                    let is_fed = done == 0 && near.write_all(b"x").is_ok();
                    // SAFETY: the length is the buffer's.
                    (unsafe { libc::read(far.as_raw_fd(), byte.as_mut_ptr().cast(), 1) } == 1) == is_fed
                })
            }
            Self::Missing => {
                // A search path: each name differs from the last.
                let names = [c"/missing-a", c"/missing-b", c"/missing-c", c"/missing-d"];
                // SAFETY: each name ends in a zero byte.
                time_calls(brief, |done| unsafe { libc::access(names[done as usize % 4].as_ptr(), 0) } < 0)
            }
            Self::Flock => {
                let (holder, contender) = (File::create("lock")?, File::open("lock")?);
                holder.lock()?;
                // SAFETY: the descriptor is open.
                repeat(
                    brief,
                    1000,
                    |_| unsafe { libc::flock(contender.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } < 0,
                )
            }
            Self::Accept => {
                let listener = TcpListener::bind("127.0.0.1:0")?;
                let _waiting = TcpStream::connect(listener.local_addr()?)?;
                let none = rustix::process::Rlimit { current: Some(3), maximum: Some(3) };
                rustix::process::setrlimit(rustix::process::Resource::Nofile, none)?;
                // SAFETY: no address is asked for.
                repeat(
                    brief,
                    1000,
                    |_| unsafe { libc::accept(listener.as_raw_fd(), std::ptr::null_mut(), std::ptr::null_mut()) } < 0,
                )
            }
            Self::Exec => repeat(seconds.unwrap_or(0.25), 1, |_| succeeds(&mut Command::new("/bin/true"))),
            Self::Build => {
                fs::write("main.c", "#include <stdio.h>\nint main(void) { return puts(\"built\"); }\n")?;
                repeat(long, 1, |_| succeeds(Command::new("cc").args(["-O2", "main.c"])))
            }
            Self::Flood => {
                let (mut peer, began) = (BufReader::new(TcpStream::connect("127.0.0.1:8080")?), Instant::now());
                let mut reply = Vec::new();
                repeat(long, 100, |done| {
                    if done % 100 == 0 {
                        std::thread::sleep(
                            (Duration::from_secs(done.into()) / FLOOD_PER_SECOND).saturating_sub(began.elapsed()),
                        );
                    }
                    reply.clear();
                    let request = format!("HEAD /down/{} HTTP/1.1\r\nHost: bench\r\n\r\n", done % distinct);
                    let is_sent = peer.get_mut().write_all(request.as_bytes()).is_ok();
                    while peer.read_until(b'\n', &mut reply).is_ok_and(|len| len > 2) {}
                    is_sent && reply.starts_with(b"HTTP/1.1 503")
                })
            }
            Self::Scatter => repeat(long, 100, |done| {
                TcpStream::connect((Ipv4Addr::from(0x7f01_0000 + done / 3 % (1 << 22)), 9)).is_err()
            }),
        }
    }
}
