//! A client that asks at a fixed rate whatever becomes of its requests, and a server that does some work for each.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

/// Some 100 µs of arithmetic.
const ROUNDS_OF_WORK: u64 = 12_000;

/// False at the end of the stream.
fn read_head(stream: &mut BufReader<TcpStream>, line: &mut Vec<u8>) -> bool {
    loop {
        line.clear();
        match stream.read_until(b'\n', line) {
            Ok(3..) => {}
            last => return matches!(last, Ok(2)),
        }
    }
}

/// Answers each request with `status`, on the first connection.
fn serve(listener: &TcpListener, status: u16) -> Result<()> {
    let (mut stream, mut line) = (BufReader::new(listener.accept()?.0), Vec::new());
    let reply = format!("HTTP/1.1 {status} Status\r\nContent-Length: 0\r\n\r\n");
    while read_head(&mut stream, &mut line) {
        black_box((0..ROUNDS_OF_WORK).fold(1, |sum: u64, round| black_box(sum ^ round).wrapping_mul(31)));
        stream.get_mut().write_all(reply.as_bytes())?;
    }
    Ok(())
}

/// Prints the 99th percentile of the latency, and the CPU time of both ends for one request, in microseconds.
pub fn run(per_second: u32, seconds: f64, status: u16) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (mut stream, mut line) = (BufReader::new(TcpStream::connect(listener.local_addr()?)?), Vec::new());
    std::thread::spawn(move || serve(&listener, status));
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let (began, cpu_before, mut latencies) = (Instant::now(), cpu_time()?, Vec::new());
    for number in 0..(seconds * f64::from(per_second)) as u32 {
        // Latency counts from when a request was due, so that a stall shows in all that it held up.
        let due = began + Duration::from_secs(number.into()) / per_second;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        stream.get_mut().write_all(format!("GET /items/{number} HTTP/1.1\r\nHost: bench\r\n\r\n").as_bytes())?;
        anyhow::ensure!(read_head(&mut stream, &mut line), "the server has gone");
        latencies.push(due.elapsed());
    }
    let cpu = (cpu_time()? - cpu_before) / latencies.len() as u32;
    latencies.sort();
    println!("p99 {} cpu {}", latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e6, cpu.as_secs_f64() * 1e6);
    Ok(())
}
