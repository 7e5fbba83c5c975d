//! What retryscope itself takes: CPU, memory, and time to start and to replay.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::observers::Observer;
use super::table::median;
use super::{Bench, bpf, idle};
use crate::bench::{scrape, sum};

const SOCKET_STORAGE: u64 = 24;
const RING: u64 = 27;

const STAGES: [(&str, &str); 7] = [
    ("idle", "sleep 10"),
    ("healthy Redis", "redis-benchmark -t get -n 500000 --csv"),
    ("healthy nginx", "wrk -t1 -c16 -d5s -H 'Connection: close' http://127.0.0.1:8080/"),
    ("healthy gRPC", "for _ in 1 2 3 4; do /usr/bin/python3 \"$SOURCES/echo.py\" call; done"),
    ("a spin", "$XTASK bench --load flock --seconds 5"),
    ("20,000 distinct failures/s", "$XTASK bench --load flood --seconds 10"),
    ("refusals from all over", "$XTASK bench --load scatter --seconds 20"),
];

const REPLAYS: [(&str, &str); 5] = [
    ("100 loops", "flood --seconds 10 --distinct 100"),
    ("1,000 loops", "flood --seconds 10 --distinct 1000"),
    ("10,000 loops", "flood --seconds 10 --distinct 10000"),
    ("distinct failures", "flood --seconds 10"),
    ("refusals from all over", "scatter --seconds 2"),
];

fn cpu_time(pid: u32) -> Result<Duration> {
    let of_thread = |entry: fs::DirEntry| {
        fs::read_to_string(entry.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    Ok(Duration::from_nanos(fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter_map(of_thread).sum()))
}

/// In MB: what the process has resident now, and what its maps take in the kernel. The rings are in the first, twice over,
/// and what is kept with sockets is in neither.
fn memory(pid: u32) -> Result<[f64; 2]> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let resident =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok());
    let is_apart = |it: &BTreeMap<_, _>| matches!(it.get("map_type"), Some(&(SOCKET_STORAGE | RING)));
    let maps = bpf::descriptors(pid)?
        .into_iter()
        .filter(|it| !is_apart(it))
        .filter_map(|it| Some((*it.get("map_id")?, *it.get("memlock")?)));
    let maps: u64 = maps.collect::<BTreeMap<_, _>>().values().sum();
    Ok([resident.context("the daemon has gone")? * 1024.0 / 1e6, maps as f64 / 1e6])
}

fn seconds(command: &mut Command) -> Result<f64> {
    let began = Instant::now();
    ensure!(command.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success(), "{command:?} failed");
    Ok(began.elapsed().as_secs_f64())
}

/// In MB, of the whole machine.
fn kernel_memory() -> Result<f64> {
    let info = fs::read_to_string("/proc/meminfo")?;
    let kib =
        info.lines().find_map(|it| it.strip_prefix("SUnreclaim:")?.split_whitespace().next()?.parse::<f64>().ok());
    Ok(kib.context("/proc/meminfo has no SUnreclaim")? * 1024.0 / 1e6)
}

/// What is kept with each socket is taken from the growth of the kernel's slabs.
fn measure_idle_sockets(bench: &Bench) -> Result<()> {
    let unobserved = idle::with_sockets(bench, kernel_memory)?;
    let daemon = Observer::Default.start(bench)?;
    let (observed, [process, maps]) = idle::with_sockets(bench, || Ok((kernel_memory()?, memory(daemon.pid())?)))?;
    let (slabs, attempts) = (observed - unobserved, sum(&scrape()?, "attempts_total"));
    println!(
        "\n{} idle sockets, {attempts} attempts counted: {:.0} MB, as process {process:.0}, maps {maps:.0}, slabs {slabs:.0}",
        idle::SOCKETS,
        process + maps + slabs
    );
    Ok(())
}

pub fn measure_daemon(bench: &Bench) -> Result<()> {
    measure_idle_sockets(bench)?;
    let daemon = Observer::Default.start(bench)?;
    println!("\n{:30} % of a core  process MB  maps MB  attempts/s    shed    lost", "the daemon, in this order");
    for (name, script) in STAGES {
        let (before, attempts) = (cpu_time(daemon.pid())?, sum(&scrape()?, "attempts_total"));
        let took = seconds(&mut bench.observed(script))?;
        let (share, [process, maps]) =
            ((cpu_time(daemon.pid())? - before).as_secs_f64() / took * 100.0, memory(daemon.pid())?);
        std::thread::sleep(Duration::from_secs(1));
        let metrics = scrape()?;
        let (rate, lost) = ((sum(&metrics, "attempts_total") - attempts) / took, sum(&metrics, "lost_events"));
        let shed = sum(&metrics, "shed_attempts");
        println!("  {name:28} {share:11.2}  {process:10.1}  {maps:7.1}  {rate:10.0}  {shed:6}  {lost:6}");
    }
    Ok(())
}

pub fn measure_commands(bench: &Bench) -> Result<()> {
    let retryscope = |words: &[&str]| {
        let mut command = Command::new(bench.binary);
        command.args(words).current_dir(bench.folder);
        command
    };
    let median = |words: &[&str]| (0..5).map(|_| seconds(&mut retryscope(words))).collect::<Result<_>>().map(median);
    let names = (0..4000).map(|it| format!("\"10.{}.{}.0/24:80\" = \"peer-{it}\"\n", it / 256, it % 256));
    fs::write(bench.folder.join("names.toml"), format!("[names]\n{}", names.collect::<String>()))?;
    println!("\nrun -- true: {:.2} s", median(&["run", "--", "true"])?);
    for (name, load) in REPLAYS {
        let mut record = retryscope(&["run", "--record", "recording", "--json", "report.json", "--"]);
        seconds(record.arg(std::env::current_exe()?).args(["bench", "--load"]).args(load.split(' ')))?;
        let report: serde_json::Value = serde_json::from_slice(&fs::read(bench.folder.join("report.json"))?)?;
        let events: f64 =
            report["targets"].as_array().into_iter().flatten().filter_map(|it| it["attempts"].as_f64()).sum();
        let plain = events / median(&["replay", "recording"])?;
        let named = events / median(&["replay", "--config", "names.toml", "recording"])?;
        println!("replay of {events:6} failures of {name:24}: {plain:7.0}/s, and with 4,000 names {named:7.0}/s");
    }
    Ok(())
}
