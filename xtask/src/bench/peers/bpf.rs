//! The floor, and the kernel's own account of each probe.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::Bench;
use super::observers::Observer;
use super::workloads::Workload;

const PROG_LOAD: i32 = 5;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const LINK_CREATE: i32 = 28;
const CGROUP_SKB: u64 = 8;
const ENABLE_STATS: i32 = 32;
const RAW_TRACEPOINT: u64 = 17;

/// For commands that give a descriptor. The kernel checks any pointer in `attributes`, and only reads through it.
fn call(command: i32, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the length is the attributes', and the kernel only reads them.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
    }
}

pub fn attach_floor() -> Result<OwnedFd> {
    // `r0 = 0; exit`
    let code: [u64; 2] = [0xb7, 0x95];
    let program = call(PROG_LOAD, &[RAW_TRACEPOINT | 2 << 32, code.as_ptr() as u64, c"GPL".as_ptr() as u64])?;
    call(RAW_TRACEPOINT_OPEN, &[c"sys_exit".as_ptr() as u64, program.as_raw_fd() as u64])
        .context("cannot attach the floor")
}

pub fn attach_packet_floor(cgroup: &Path) -> Result<Vec<OwnedFd>> {
    // `r0 = 1; exit`, which lets the packet pass.
    let (code, cgroup): ([u64; 2], _) = ([1 << 32 | 0xb7, 0x95], fs::File::open(cgroup)?);
    let program = call(PROG_LOAD, &[CGROUP_SKB | 2 << 32, code.as_ptr() as u64, c"GPL".as_ptr() as u64])?;
    let link =
        |direction| call(LINK_CREATE, &[program.as_raw_fd() as u64 | (cgroup.as_raw_fd() as u64) << 32, direction]);
    (0..2).map(link).collect::<Result<_, _>>().context("cannot attach the floor for packets")
}

/// The fields of each of a process's descriptors.
pub fn descriptors(pid: u32) -> Result<Vec<BTreeMap<String, u64>>> {
    let field =
        |line: &str| line.split_once(':').and_then(|(name, value)| Some((name.into(), value.trim().parse().ok()?)));
    let texts =
        fs::read_dir(format!("/proc/{pid}/fdinfo"))?.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    Ok(texts.map(|text| text.lines().filter_map(field).collect()).collect())
}

/// Counting adds two clock readings to each run, so this is a pass of its own.
pub fn print_shares(shell: &Shell, bench: &Bench, workloads: &[&Workload]) -> Result<()> {
    let (daemon, _counting) = (Observer::Listed.start(bench)?, call(ENABLE_STATS, &[0])?);
    let read = || -> Result<BTreeMap<u64, [u64; 2]>> {
        let program = |it: BTreeMap<_, _>| Some((*it.get("prog_id")?, [*it.get("run_cnt")?, *it.get("run_time_ns")?]));
        Ok(descriptors(daemon.pid())?.into_iter().filter_map(program).collect())
    };
    println!("\nEach probe's share of the time in probes, and its time for one run:");
    for workload in workloads {
        let (before, _, after) = (read()?, workload.measure(bench)?, read()?);
        let spent = after.iter().map(|(id, [runs, time])| (time - before[id][1], runs - before[id][0], id.to_string()));
        let mut spent: Vec<_> = spent.collect();
        spent.sort_by(|a, b| b.cmp(a));
        let (all, mut parts) = (spent.iter().map(|it| it.0).sum::<u64>().max(1), Vec::new());
        for (time, runs, id) in spent.into_iter().filter(|it| it.0 * 20 > all) {
            let shown: serde_json::Value =
                serde_json::from_str(&cmd!(shell, "bpftool -j prog show id {id}").quiet().read()?)?;
            parts.push(format!(
                "{} {}% {} ns",
                shown["name"].as_str().unwrap_or("?"),
                time * 100 / all,
                time / runs.max(1)
            ));
        }
        println!("  {:24} {}", workload.name, parts.join(", "));
    }
    Ok(())
}
