//! Tries port 8080 three times, on a thread.

fn is_up() -> bool {
    std::net::TcpStream::connect("127.0.0.1:8080").is_ok()
}

fn main() {
    let tries = std::thread::spawn(|| (0..3).any(|_| is_up()));
    assert!(!tries.join().unwrap());
}
