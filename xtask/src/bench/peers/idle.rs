//! Many client sockets that have each made one request, and then lie idle.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Bench;

pub const SOCKETS: usize = 100_000;
/// Each takes two descriptors, and a process may be allowed few.
const IN_ONE_PROCESS: usize = 5000;

/// Opens one process's share, says so, and holds them until its input ends.
pub fn hold() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let (listener, mut bytes) = (TcpListener::bind("127.0.0.1:0")?, [0; 64]);
    let pair = |_| {
        let (mut client, (mut server, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
        // Sockets that were left in TIME_WAIT would count towards the next measurement.
        set_socket_linger(&client, Some(Duration::ZERO))?;
        client.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
        _ = server.read(&mut bytes)?;
        server.write_all(b"HTTP/1.1 204 OK\r\n\r\n")?;
        _ = client.read(&mut bytes)?;
        Ok((client, server))
    };
    let _sockets = (0..IN_ONE_PROCESS).map(pair).collect::<Result<Vec<_>>>()?;
    println!("open");
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

/// Calls `measure` while they are all open.
pub fn with_sockets<T>(bench: &Bench, measure: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = |_| {
        let mut command = bench.observed("exec $XTASK bench --load idle");
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = holder.stdout.take().context("it has no output")?;
        BufReader::new(output).lines().next().context("the sockets could not be opened")??;
        Ok(holder)
    };
    let holders = (0..SOCKETS / IN_ONE_PROCESS).map(start).collect::<Result<Vec<_>>>()?;
    // The kernel frees memory only after a grace period.
    std::thread::sleep(Duration::from_secs(2));
    let measured = measure();
    holders.into_iter().try_for_each(|mut holder| holder.wait().map(drop))?;
    std::thread::sleep(Duration::from_secs(2));
    measured
}
