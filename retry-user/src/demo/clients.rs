//! The clients of `demo` and `doctor`. They know nothing of being observed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use nix::sys::signal::Signal;

pub use super::server::FAILURES_BEFORE_RECOVERY;
use crate::random::chance;

pub const SELF_TEST_ATTEMPTS: u64 = 3;
pub const SELF_TEST_LOCK: &str = "self-test.lock";

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    Billing,
    Inventory,
    Checkout,
    SelfTest,
    Secure,
    /// The two crowds of the storm demo.
    Eager,
    Budgeted,
}

impl Role {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

#[derive(clap::Args)]
pub struct Options {
    role: Role,
    server: SocketAddr,
    closed_port: SocketAddr,
}

pub fn run(Options { role, server, closed_port }: Options) -> Result<u8> {
    // Even the endless one ends with retryscope.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    match role {
        Role::Billing => {
            let began = Instant::now();
            while TcpStream::connect(closed_port).is_err() && began.elapsed() < Duration::from_millis(900) {}
        }
        Role::Inventory => {
            while !get(server, "/stock", None)? {
                sleep(Duration::from_millis(30));
            }
        }
        Role::Checkout => back_off(server, Duration::from_millis(100))?,
        Role::Eager => super::callers::call(server, None),
        Role::Budgeted => super::callers::call(server, Some(super::callers::BUDGET)),
        Role::Secure => return Ok(super::tls_client::retry().is_err().into()),
        Role::SelfTest => {
            back_off(server, Duration::from_millis(5))?;
            let (holder, contender) = (File::create(SELF_TEST_LOCK)?, File::open(SELF_TEST_LOCK)?);
            holder.lock()?;
            for _ in 0..SELF_TEST_ATTEMPTS {
                let _ = (TcpStream::connect(closed_port), contender.try_lock());
                sleep(Duration::from_millis(5));
            }
        }
    }
    Ok(0)
}

fn back_off(server: SocketAddr, first_wait: Duration) -> io::Result<()> {
    for retry in 0..6 {
        if get(server, "/orders", None)? {
            break;
        }
        sleep((first_wait * (1 << retry)).mul_f64(0.8 + 0.4 * chance()));
    }
    Ok(())
}

/// Whether the answer was 200.
pub(super) fn get(server: SocketAddr, path: &str, timeout: Option<Duration>) -> io::Result<bool> {
    let mut stream = TcpStream::connect(server)?;
    stream.set_read_timeout(timeout)?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: shop\r\n\r\n").as_bytes())?;
    let mut reply = [0; 256];
    let len = stream.read(&mut reply)?;
    Ok(reply[..len].starts_with(b"HTTP/1.1 200"))
}
