//! What is measured: each workload runs one batch, and prints its figure.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::observers::Observer::{self, Bpftrace, Default, Floor, Floors, Listed, PacketFloor, Sockets, Syscount, Tls};
use super::{Bench, reference};

pub struct Workload {
    pub name: &'static str,
    script: &'static str,
    /// What stands before its figure in its output.
    label: &'static str,
    pub unit: &'static str,
    /// Beside none at all.
    pub observers: &'static [Observer],
    /// Its batch takes seconds, so it is run in only some of the rounds.
    pub is_long: bool,
    /// It keeps the core busy moving packets, which is the worst case.
    is_saturated: bool,
}

pub struct Batch {
    pub figure: f64,
    /// That of the core meanwhile, if it was measured.
    pub speed: Option<f64>,
}

const fn call(name: &'static str, script: &'static str) -> Workload {
    let observers = &[Floor, Listed, Syscount, Bpftrace];
    Workload { name, script, label: "ns", unit: "ns", observers, is_long: false, is_saturated: false }
}

const fn service(name: &'static str, script: &'static str, label: &'static str) -> Workload {
    Workload { name, script, label, unit: "a second", observers: &[Default], is_long: false, is_saturated: false }
}

const fn saturated(name: &'static str, script: &'static str, label: &'static str) -> Workload {
    Workload {
        observers: &[Default, PacketFloor, Sockets, Floor, Listed],
        is_saturated: true,
        ..service(name, script, label)
    }
}

const fn long(name: &'static str, script: &'static str, label: &'static str) -> Workload {
    Workload { is_long: true, ..service(name, script, label) }
}

const WRK: &str = "Requests/sec:";

/// wrk counts only whole seconds, and reports when it is interrupted.
macro_rules! brief_wrk {
    ($arguments:literal) => {
        concat!("timeout --preserve-status -s INT 0.3 wrk -t1 -c16 ", $arguments)
    };
}

macro_rules! redis {
    () => {
        "redis-benchmark -t get -n 15000 --csv | tr -c 'A-Z0-9.\n' ' '"
    };
}

/// One with failures comes last, since the daemon looks closer for a while after them.
pub const WORKLOADS: &[Workload] = &[
    call("call succeeds", "$XTASK bench --load succeeds"),
    call("call fails: EAGAIN", "$XTASK bench --load would-block"),
    call("call fails: ENOENT", "$XTASK bench --load missing"),
    call("call spins on flock", "$XTASK bench --load flock"),
    call("call spins on accept", "$XTASK bench --load accept"),
    saturated("redis", redis!(), "GET"),
    saturated("nginx, keep-alive", brief_wrk!("http://127.0.0.1:8080/"), WRK),
    saturated("nginx, new connections", brief_wrk!("-H 'Connection: close' http://127.0.0.1:8080/"), WRK),
    Workload { observers: &[Sockets, Tls], ..saturated("HTTPS, briefly", brief_wrk!("https://127.0.0.1:8443/"), WRK) },
    Workload { unit: "µs", ..service("fixed rate: p99 latency", "$XTASK bench --load paced", "p99") },
    Workload { unit: "µs", ..service("fixed rate: CPU", "$XTASK bench --load paced", "cpu") },
    service("fork and exec", "$XTASK bench --load exec", "rate"),
    Workload { unit: "ns", ..long("cheapest call over time", "$XTASK bench --load succeeds-for-long", "ns") },
    Workload { is_saturated: true, ..long("HTTPS over time", "wrk -t1 -c16 -d10s https://127.0.0.1:8443/", WRK) },
    long("gRPC", "/usr/bin/python3 \"$SOURCES/echo.py\" call", "rate"),
    long("C build", "$XTASK bench --load build", "rate"),
    long("Kafka producer", "java -cp \"$KAFKA/*\" Traffic produce 127.0.0.1:9092 bench 1000000 2>/dev/null", "rate"),
    long("Kafka consumer", "java -cp \"$KAFKA/*\" Traffic consume 127.0.0.1:9092 bench 1000000 2>/dev/null", "rate"),
    Workload {
        observers: &[Default, Floors, Sockets],
        is_saturated: true,
        ..service(
            "beside failures",
            concat!("taskset -c 1 $XTASK bench --load failing & ", redis!(), "; kill $!"),
            "GET",
        )
    },
];

const NGINX: &str = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http { access_log off; keepalive_requests 10000000;
  server { listen 127.0.0.1:8080; listen 127.0.0.1:8443 ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    ssl_protocols TLSv1.3; location / { return 200 ok; } location /down { return 503; } } }";

impl Workload {
    pub fn needs_kafka(&self) -> bool {
        self.script.contains("$KAFKA")
    }

    pub fn measure(&self, bench: &Bench) -> Result<Batch> {
        if !self.is_saturated {
            return Ok(Batch { figure: self.run(bench)?, speed: None });
        }
        let (rate, reference) = reference::beside(|| self.run(bench))?;
        Ok(Batch { figure: rate? / (1.0 - reference.share), speed: Some(reference.speed) })
    }

    fn run(&self, bench: &Bench) -> Result<f64> {
        let output = bench.observed(self.script).stderr(Stdio::inherit()).output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let figure = text.split_whitespace().skip_while(|it| *it != self.label).nth(1).and_then(|it| it.parse().ok());
        figure.filter(|_| output.status.success()).with_context(|| format!("{} failed: {text}", self.name))
    }
}

/// They are observed too.
pub struct Servers(Vec<Child>);

impl Servers {
    pub fn start(bench: &Bench, with_kafka: bool) -> Result<Self> {
        fs::write(bench.folder.join("nginx.conf"), NGINX)?;
        let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=bench \
                       -keyout key.pem -out cert.pem 2>/dev/null";
        ensure!(bench.observed(certify).status()?.success(), "openssl failed");
        let (mut servers, began) = (Self(Vec::new()), Instant::now());
        let usual = [
            (6379, "exec redis-server --bind 127.0.0.1 --save ''"),
            (8080, "exec nginx -e stderr -p \"$PWD\" -c nginx.conf"),
            (8090, "exec /usr/bin/python3 \"$SOURCES/echo.py\" serve"),
        ];
        let kafka = with_kafka.then_some((9092, "exec \"$SOURCES/../../../kafka/broker.sh\" 9092 2>&1"));
        for (port, script) in usual.into_iter().chain(kafka) {
            servers.0.push(bench.observed(script).stdout(Stdio::null()).spawn()?);
            while TcpStream::connect(("127.0.0.1", port)).is_err() {
                ensure!(began.elapsed() < Duration::from_secs(90), "this did not start: {script}");
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        // This fills the topic for the consumer, and has the broker's JVM compile its code.
        WORKLOADS.iter().filter(|it| with_kafka && it.needs_kafka()).try_for_each(|it| it.measure(bench).map(drop))?;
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
