//! `top` with 10,000 live episodes, in tmux.

use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::Shell;

use super::{scrape, sum};
use crate::tmux::Tmux;

const EPISODES: u32 = 10_000;
const ROUND: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(20);

pub fn workload() {
    let began = Instant::now();
    for number in 0..EPISODES * 60 {
        sleep((ROUND * number / EPISODES).saturating_sub(began.elapsed()));
        drop(TcpStream::connect((Ipv4Addr::from(0x7f01_0000 + number % EPISODES), 9)));
    }
}

pub fn measure(shell: &Shell, binary: &Path, socket: &Path, cgroup: &Path) -> Result<()> {
    let [binary, socket, cgroup] = [binary, socket, cgroup].map(Path::display);
    let tmux = Tmux::start(shell, (200, 60), &format!("exec {binary} top --socket {socket} --cgroup {cgroup}"))?;
    tmux.run(&["send-keys", "2"])?;
    tmux.wait_for("10,000 live")?;
    let pid = tmux.run(&["display", "-p", "#{pane_pid}"])?;
    let seconds = || -> Result<[f64; 2]> {
        let mut own = 0.0;
        for thread in shell.read_dir(format!("/proc/{pid}/task"))? {
            own +=
                shell.read_file(thread.join("schedstat"))?.split(' ').next().context("no run time")?.parse::<f64>()?
                    / 1e9;
        }
        Ok([own, sum(&scrape()?, "process_cpu")])
    };
    let before = seconds()?;
    sleep(IDLE);
    let [top, daemon] =
        seconds().map(|after| [0, 1].map(|at| (after[at] - before[at]) / IDLE.as_secs_f64() * 100.0))?;
    println!("CPU: top {top:.1}% of a core, and the daemon {daemon:.1}%");

    // Each sort reorders all rows, and each filter searches them.
    let sorts = ["service▾", "target▾", "tries▾", "rate▾", "age▾", "state▾"].map(|shown| (&["s"][..], shown));
    let others = [
        (&["/", "z"][..], "Nothing matches"),
        (&["BSpace", "Enter"], "state▾"),
        (&["?"], "Select a row"),
        (&["j"], "state▾"),
    ];
    let mut times = Vec::new();
    for (keys, shown) in sorts.iter().chain(&others).cycle().take(100) {
        sleep(Duration::from_millis(130));
        let pressed = Instant::now();
        tmux.run(&[&["send-keys"], *keys].concat())?;
        tmux.wait_for(shown)?;
        times.push(pressed.elapsed());
    }
    times.sort();
    println!("From a key to the screen, with tmux's own time: median {:.0?}, slowest {:.0?}", times[50], times[99]);
    Ok(())
}
