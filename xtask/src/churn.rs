//! The daemon under churn: short processes, distinct targets and a spin, in a cgroup and a network namespace of its own.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::host;

const PROCESSES: u32 = 100_000;
const TARGETS: u32 = 50_000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 10)]
    minutes: u32,
    /// The binary to measure. It is given once this has started itself again, as root in a new namespace.
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
    #[arg(long, hide = true)]
    workload: Option<PathBuf>,
}

pub fn run(shell: &Shell, options: Options) -> Result<()> {
    let (this, minutes) = (std::env::current_exe()?, options.minutes.to_string());
    let length = Duration::from_secs(60) * options.minutes;
    if let Some(cgroup) = options.workload {
        fs::write(cgroup.join("cgroup.procs"), "0")?;
        return workload(length);
    }
    let Some(binary) = options.inside else {
        let (binary, sudo) = (host::build_release(shell)?, host::sudo());
        return Ok(cmd!(shell, "env {sudo...} unshare --net {this} churn --minutes {minutes} --inside {binary}").run()?);
    };
    cmd!(shell, "ip link set lo up").quiet().run()?;
    let (state, mount) = (shell.create_temp_dir()?, cmd!(shell, "findmnt -nfo TARGET -t cgroup2").quiet().read()?);
    let cgroup = Path::new(&mount).join(format!("retryscope-churn-{}", std::process::id()));
    fs::create_dir(&cgroup)?;
    let mut daemon = Command::new(binary);
    daemon.args(["daemon", "--config", "/dev/null", "--socket", "socket", "--state-dir", ".", "--cgroup"]).arg(&cgroup);
    let mut daemon = daemon.current_dir(state.path()).stderr(Stdio::null()).spawn()?;
    thread::sleep(Duration::from_secs(2));
    let mut load = Command::new(this).args(["churn", "--minutes", &minutes, "--workload"]).arg(&cgroup).spawn()?;
    let result = measure(&mut load);
    for child in [&mut load, &mut daemon] {
        child.kill()?;
        child.wait()?;
    }
    fs::remove_dir(cgroup)?;
    result
}

/// Scrapes each second, and prints a line each minute.
fn measure(load: &mut Child) -> Result<()> {
    println!("minute  memory MB  CPU %  most series  slowest scrape ms  attempts  lost");
    let (began, mut minute, mut most_series, mut slowest, mut cpu_before) = (Instant::now(), 1, 0, Duration::ZERO, 0.0);
    loop {
        thread::sleep(Duration::from_secs(1));
        let (has_ended, asked) = (load.try_wait()?, Instant::now());
        let (mut stream, mut text) =
            (TcpStream::connect("127.0.0.1:10066").context("the daemon is not running")?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut text)?;
        slowest = slowest.max(asked.elapsed());
        most_series = most_series.max(text.lines().filter(|line| line.starts_with("retryscope_")).count());
        if began.elapsed().as_secs() >= minute * 60 {
            let sum = |name: &str| -> f64 {
                let values = text.lines().filter(|line| line.starts_with(&format!("retryscope_{name}")));
                values.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
            };
            let (memory, cpu) = (sum("process_resident") / 1e6, sum("process_cpu"));
            let (share, scrape) = ((cpu - cpu_before) / 0.6, slowest.as_secs_f64() * 1e3);
            println!(
                "{minute:6}  {memory:9.1}  {share:5.1}  {most_series:11}  {scrape:17.1}  {:8}  {:4}",
                sum("attempts_total"),
                sum("lost_events")
            );
            (minute, most_series, slowest, cpu_before) = (minute + 1, 0, Duration::ZERO, cpu);
        }
        if let Some(status) = has_ended {
            ensure!(status.success(), "the workload failed");
            return Ok(());
        }
    }
}

/// Ten minutes make the full counts.
fn workload(length: Duration) -> Result<()> {
    let began = Instant::now();
    let paced = |count: u32, act: fn(u32)| {
        for number in (0..).take_while(|_| began.elapsed() < length) {
            thread::sleep((Duration::from_secs(600) * number / count).saturating_sub(began.elapsed()));
            act(number);
        }
    };
    let refused = |address: u32| drop(TcpStream::connect((Ipv4Addr::from(address), 9)));
    thread::scope(|scope| {
        scope.spawn(|| paced(PROCESSES, |_| drop(Command::new("true").status())));
        // Every fourth target is retried, which makes an episode and a finding.
        scope.spawn(|| {
            paced(TARGETS, |number| {
                for _ in 0..if number % 4 == 0 { 3 } else { 1 } {
                    drop(TcpStream::connect((Ipv4Addr::from(0x7f01_0000 + number), 9)));
                }
            });
        });
        while began.elapsed() < length {
            refused(Ipv4Addr::LOCALHOST.into());
        }
    });
    Ok(())
}
