//! What is measured: each workload prints how many operations it did in a second.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::observers::Observer::{self, Default, Floor, Nothing, Sockets, Tls};

pub struct Workload {
    pub name: &'static str,
    script: &'static str,
    /// What stands before its rate in its output.
    label: &'static str,
    pub observers: &'static [Observer],
    /// Whether it is judged by the time for one operation.
    pub is_call: bool,
}

const fn call(name: &'static str, script: &'static str) -> Workload {
    Workload { name, script, label: "rate", observers: &Observer::ALL, is_call: true }
}

const fn service(name: &'static str, script: &'static str, label: &'static str) -> Workload {
    Workload { name, script, label, observers: &[Nothing, Floor, Default, Sockets], is_call: false }
}

const fn kafka(name: &'static str, script: &'static str) -> Workload {
    Workload { observers: &[Nothing, Default], ..service(name, script, "rate") }
}

pub const WORKLOADS: &[Workload] = &[
    call("call succeeds", "$XTASK bench --load succeeds"),
    call("call fails: EAGAIN", "$XTASK bench --load would-block"),
    call("call fails: ENOENT", "$XTASK bench --load missing"),
    call("spin on flock", "$XTASK bench --load flock"),
    call("spin on accept", "$XTASK bench --load accept"),
    service("redis", "redis-benchmark -t get -n 100000 --csv | tr -c 'A-Z0-9.\n' ' '", "GET"),
    service("nginx, keep-alive", "wrk -t1 -c16 -d1s http://127.0.0.1:8080/", "Requests/sec:"),
    service(
        "nginx, new connections",
        "wrk -t1 -c16 -d1s -H 'Connection: close' http://127.0.0.1:8080/",
        "Requests/sec:",
    ),
    service("gRPC", "/usr/bin/python3 \"$SOURCES/echo.py\" call", "rate"),
    Workload {
        observers: &[Nothing, Floor, Default, Tls],
        ..service("HTTPS", "wrk -t1 -c16 -d1s https://127.0.0.1:8443/", "Requests/sec:")
    },
    kafka("Kafka producer", "java -cp \"$KAFKA/*\" Traffic produce 127.0.0.1:9092 bench 1000000 2>/dev/null"),
    kafka("Kafka consumer", "java -cp \"$KAFKA/*\" Traffic consume 127.0.0.1:9092 bench 1000000 2>/dev/null"),
    service("fork and exec", "$XTASK bench --load exec", "rate"),
    service("C build", "$XTASK bench --load build", "rate"),
];

const NGINX: &str = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log off; keepalive_requests 10000000;
  server { listen 127.0.0.1:8080; listen 127.0.0.1:8443 ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    ssl_protocols TLSv1.3; location / { return 200 ok; } location /down { return 503; } } }";

impl Workload {
    pub fn rate(&self, bench: &Bench) -> Result<f64> {
        let output = bench.observed(self.script).stderr(Stdio::inherit()).output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let rate = text.split_whitespace().skip_while(|word| *word != self.label).nth(1).and_then(|it| it.parse().ok());
        rate.filter(|_| output.status.success()).with_context(|| format!("{} failed: {text}", self.name))
    }
}

/// They are observed too.
pub struct Servers(Vec<Child>);

impl Servers {
    pub fn start(bench: &Bench) -> Result<Self> {
        fs::write(bench.folder.join("nginx.conf"), NGINX)?;
        let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=bench \
                       -keyout key.pem -out cert.pem 2>/dev/null";
        ensure!(bench.observed(certify).status()?.success(), "openssl failed");
        let (mut servers, began) = (Self(Vec::new()), Instant::now());
        for (port, script) in [
            (6379, "exec redis-server --bind 127.0.0.1 --save ''"),
            (8080, "exec nginx -e stderr -p \"$PWD\" -c nginx.conf"),
            (8090, "exec /usr/bin/python3 \"$SOURCES/echo.py\" serve"),
            (9092, "exec \"$SOURCES/../../../kafka/broker.sh\" 9092 2>&1"),
        ] {
            servers.0.push(bench.observed(script).stdout(Stdio::null()).spawn()?);
            while TcpStream::connect(("127.0.0.1", port)).is_err() {
                ensure!(began.elapsed() < Duration::from_secs(90), "this did not start: {script}");
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        // This fills the topic for the consumer, and has the broker's JVM compile its code.
        WORKLOADS.iter().filter(|it| it.name.starts_with("Kafka")).try_for_each(|it| it.rate(bench).map(drop))?;
        Ok(servers)
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for server in &mut self.0 {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}
