//! A small HTTP server in trouble. `/stock` always answers 503, and anything else does so a few times.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

pub const FAILURES_BEFORE_RECOVERY: u64 = 4;
const LONGEST_REQUEST: u64 = 4096;

/// Serves until the process exits.
pub fn serve(listener: TcpListener) {
    let mut failures = 0;
    for stream in listener.incoming().flatten() {
        let Some(request) = request_line(&stream) else { continue };
        let is_broken = request.starts_with("GET /stock ");
        failures += u64::from(!is_broken);
        answer(&stream, if is_broken || failures <= FAILURES_BEFORE_RECOVERY { "503 Unavailable" } else { "200 OK" });
    }
}

pub(super) fn answer(mut stream: &TcpStream, status: &str) {
    // A client that has gone needs no answer.
    let _ = stream.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n").as_bytes());
}

pub(super) fn request_line(stream: &TcpStream) -> Option<String> {
    stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    let mut lines = BufReader::new(stream.take(LONGEST_REQUEST)).lines().map_while(Result::ok);
    let first = lines.next()?;
    lines.find(String::is_empty).map(|_| first)
}
