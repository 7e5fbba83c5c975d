//! The daemon under churn: short processes, distinct targets and a spin.

use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{scrape, sum};

const PROCESSES: u32 = 100_000;
const TARGETS: u32 = 50_000;
const LENGTH: Duration = Duration::from_secs(600);

/// Scrapes each second, and prints a line each minute.
pub fn measure(load: &mut Child) -> Result<()> {
    println!("minute  memory MB  CPU %  most series  slowest scrape ms  attempts  lost");
    let (began, mut minute, mut most_series, mut slowest, mut cpu_before) = (Instant::now(), 1, 0, Duration::ZERO, 0.0);
    loop {
        thread::sleep(Duration::from_secs(1));
        let (has_ended, asked) = (load.try_wait()?, Instant::now());
        let text = scrape()?;
        slowest = slowest.max(asked.elapsed());
        most_series = most_series.max(text.lines().filter(|line| line.starts_with("retryscope_")).count());
        if began.elapsed().as_secs() >= minute * 60 {
            let sum = |name| sum(&text, name);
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

pub fn workload() {
    let began = Instant::now();
    let paced = |count: u32, act: &dyn Fn(u32)| {
        for number in (0..).take_while(|_| began.elapsed() < LENGTH) {
            thread::sleep((LENGTH * number / count).saturating_sub(began.elapsed()));
            act(number);
        }
    };
    let refused = |address: u32| drop(TcpStream::connect((Ipv4Addr::from(address), 9)));
    thread::scope(|scope| {
        scope.spawn(|| paced(PROCESSES, &|_| drop(Command::new("true").status())));
        // Every fourth target is retried, which makes an episode and a finding.
        scope.spawn(|| {
            paced(TARGETS, &|number| {
                for _ in 0..if number % 4 == 0 { 3 } else { 1 } {
                    refused(0x7f01_0000 + number);
                }
            });
        });
        while began.elapsed() < LENGTH {
            refused(Ipv4Addr::LOCALHOST.into());
        }
    });
}
