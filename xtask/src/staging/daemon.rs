//! The daemon under test, seen only through its command line, `/healthz` and `/metrics`.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::process::Process;
use super::stack::Stack;

const LISTEN: &str = "127.0.0.1:10066";

pub struct Daemon<'a> {
    binary: &'a Path,
    process: Process,
    state: PathBuf,
    /// Its findings and metrics are saved under this name.
    saved_as: PathBuf,
    /// When it was ready, and the CPU seconds that loading had taken.
    ready: (Instant, f64),
}

pub struct Report {
    pub findings: Vec<Finding>,
    pub metrics: Metrics,
    pub cost: Cost,
}

pub struct Finding {
    pub kind: String,
    pub severity: String,
    pub target: String,
    /// Rounded down to a second.
    pub opened: SystemTime,
    pub last_seen: SystemTime,
    /// The N of a sentence that starts "One call became N attempts".
    pub attempts_per_call: Option<usize>,
    /// The text at its call site. Empty if it names no line.
    pub line: String,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub resident_bytes: f64,
    pub lost_events: f64,
}

pub struct Metrics(pub String);

impl<'a> Daemon<'a> {
    pub fn start(binary: &'a Path, stack: &Stack, incident: &str, config: &str) -> Result<Self> {
        let state = stack.folder.path().join(incident);
        fs::create_dir_all(&state)?;
        // Even an empty file keeps this machine's settings out of the score.
        fs::write(state.join("config.toml"), config)?;
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=INT").arg(binary).args(["daemon", "--listen", LISTEN]);
        command.arg("--cgroup").arg(stack.watched.path()).arg("--config").arg(state.join("config.toml"));
        command.arg("--socket").arg(state.join("socket")).arg("--state-dir").arg(&state);
        let name = format!("{incident}.daemon");
        let mut process = Process::spawn(&name, &command, stack.top.child("daemon")?, stack.folder)?;
        process.wait_until_ready(|| get("/healthz").is_ok())?;
        let ready = (Instant::now(), Metrics(get("/metrics")?).total("process_cpu_seconds_total")?);
        Ok(Self { binary, process, state, saved_as: stack.folder.logs().join(incident), ready })
    }

    pub fn report(&mut self) -> Result<Report> {
        let (metrics, cost) = self.scrape()?;
        Ok(Report { findings: self.findings()?, metrics, cost })
    }

    /// With those of earlier daemons of this name.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.saved_as.with_extension("daemon.err"))?)
    }

    pub fn scrape(&mut self) -> Result<(Metrics, Cost)> {
        self.process.check_running()?;
        get("/healthz")?;
        let metrics = Metrics(get("/metrics")?);
        fs::write(self.saved_as.with_extension("metrics"), &metrics.0)?;
        let cost = Cost {
            seconds: self.ready.0.elapsed().as_secs_f64(),
            cpu_seconds: metrics.total("process_cpu_seconds_total")? - self.ready.1,
            resident_bytes: metrics.total("process_resident_memory_bytes")?,
            lost_events: metrics.total("lost_events_total")?,
        };
        Ok((metrics, cost))
    }

    fn findings(&self) -> Result<Vec<Finding>> {
        self.list("findings", &["--limit", "10000"])?.iter().map(Finding::parse).collect()
    }

    fn run(&self, command: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Vec<u8>> {
        let mut run = Command::new(self.binary);
        run.arg(command)
            .args(arguments)
            .arg("--socket")
            .arg(self.state.join("socket"))
            .arg("--state-dir")
            .arg(&self.state);
        let output = run.output()?;
        ensure!(output.status.success(), "`{command}` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    /// Gives a command's JSON, and saves that and its text.
    pub fn ask(&self, command: &str, arguments: &[&str]) -> Result<Value> {
        let json = self.saved_as.with_extension(format!("{command}.json"));
        let text = self
            .run(command, ["--json".as_ref(), json.as_os_str()].into_iter().chain(arguments.iter().map(OsStr::new)))?;
        fs::write(self.saved_as.with_extension(format!("{command}.txt")), text)?;
        Ok(serde_json::from_slice(&fs::read(json)?)?)
    }

    pub fn list(&self, command: &str, arguments: &[&str]) -> Result<Vec<Value>> {
        self.ask(command, arguments)?[command]
            .as_array()
            .cloned()
            .with_context(|| format!("the report has no {command}"))
    }

    pub fn export(&self) -> Result<()> {
        self.run("export", [self.saved_as.with_extension("recording")]).map(drop)
    }

    pub fn stop(self) -> Result<()> {
        self.process.stop()
    }
}

fn text_at(site: &Value) -> Option<String> {
    let source = fs::read_to_string(site["file"].as_str()?).ok()?;
    source.lines().nth((site["line"].as_u64()? as usize).checked_sub(1)?).map(str::to_owned)
}

impl Finding {
    pub fn parse(finding: &Value) -> Result<Self> {
        let text = |field| finding[field].as_str().with_context(|| format!("a finding has no `{field}`"));
        // The interface promises the sentence, and not the field that holds it.
        let mut texts = finding.as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
        let count = texts.find_map(|text| Some(text.strip_prefix("One call became ")?.split_once(" attempts")?.0));
        Ok(Self {
            line: text_at(&finding["call_site"]).unwrap_or_default(),
            kind: text("kind")?.into(),
            severity: text("severity")?.into(),
            target: text("target").unwrap_or_default().into(),
            opened: humantime::parse_rfc3339(text("opened_at")?)?,
            last_seen: humantime::parse_rfc3339(text("last_seen_at")?)?,
            attempts_per_call: count.and_then(|count| count.replace(',', "").parse().ok()),
        })
    }

    pub fn is_warning_or_worse(&self) -> bool {
        self.severity != "info"
    }
}

impl Metrics {
    /// By all services together.
    pub fn retries_on(&self, target: &str) -> f64 {
        let label = format!("target=\"{target}\"");
        self.series("retries_total").filter(|(labels, _)| labels.contains(&label)).fold(0.0, |sum, it| sum + it.1)
    }

    /// Whether the finding has labels of its own. An id in a path is not among them.
    pub fn names(&self, finding: &Finding) -> bool {
        let own = [
            format!("kind=\"{}\"", finding.kind),
            format!("target=\"{}", finding.target.split('/').next().unwrap_or_default()),
        ];
        self.series("findings_active").any(|(labels, count)| count > 0.0 && own.iter().all(|it| labels.contains(it)))
    }

    pub fn retries(&self) -> f64 {
        self.series("retries_total").fold(0.0, |sum, (_, value)| sum + value)
    }

    fn total(&self, name: &str) -> Result<f64> {
        let values = self.series(name).map(|(_, value)| value);
        values.reduce(|sum, value| sum + value).with_context(|| format!("the metrics have no `retryscope_{name}`"))
    }

    /// The labels and the value of each.
    fn series(&self, name: &str) -> impl Iterator<Item = (&str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix("retryscope_")?.strip_prefix(name)?.rsplit_once(' ')?;
            (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
        })
    }
}

fn get(path: &str) -> Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(LISTEN).context("the daemon does not listen")?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the daemon's reply was cut off")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "the daemon's {path} says: {body}");
    Ok(body.to_owned())
}
