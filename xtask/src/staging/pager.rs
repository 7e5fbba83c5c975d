//! The real Prometheus and Alertmanager with the shipped rules, and a webhook that stands in for a pager.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::process::Process;
use super::stack::Stack;

pub const PROGRAMS: &[(&str, &str)] =
    &[("prometheus", "prometheus"), ("prometheus-alertmanager", "prometheus-alertmanager")];
/// The example waits a minute for a group's alerts, and five before it tells of more. This is stricter.
pub const GROUP_WAIT: Duration = Duration::from_secs(10);

pub struct Pager {
    _running: Vec<Process>,
    log: PathBuf,
}

impl Pager {
    pub fn start(stack: &Stack, incident: &str) -> Result<Self> {
        let folder = stack.folder.path().join(format!("{incident}.alerting"));
        fs::create_dir(&folder)?;
        for name in ["recording.rules.yml", "alerts.rules.yml", "prometheus.yml", "alertmanager.yml"] {
            let text = fs::read_to_string(format!("{}/../dashboards/{name}", env!("CARGO_MANIFEST_DIR")))?;
            let wait = format!("group_wait: {}s", GROUP_WAIT.as_secs());
            let text = text.replace("interval: 30s", "interval: 1s").replace("interval: 5m", "interval: 2s");
            // Kafka's controller has Alertmanager's usual port.
            fs::write(folder.join(name), text.replace("group_wait: 1m", &wait).replace(":9093", ":9095"))?;
        }
        let folder = folder.display();
        let programs = [
            ("pager", 5001, "python3 programs/pager.py".to_owned()),
            (
                "alertmanager",
                9095,
                format!(
                    "prometheus-alertmanager --config.file={folder}/alertmanager.yml --storage.path={folder}/am --cluster.listen-address= --web.listen-address=127.0.0.1:9095"
                ),
            ),
            (
                "prometheus",
                9090,
                format!(
                    "prometheus --config.file={folder}/prometheus.yml --storage.tsdb.path={folder}/tsdb --web.listen-address=127.0.0.1:9090"
                ),
            ),
        ];
        let mut running = Vec::new();
        for (name, port, line) in programs {
            let mut command = Command::new("setpriv");
            command.arg("--pdeathsig=INT").args(line.split_whitespace()).env("PORT", port.to_string());
            let mut process =
                Process::spawn(&format!("{incident}.{name}"), &command, stack.top.child(name)?, stack.folder)?;
            process.wait_until_ready(|| TcpStream::connect(("127.0.0.1", port)).is_ok())?;
            running.push(process);
        }
        Ok(Self { _running: running, log: stack.folder.logs().join(format!("{incident}.pager.log")) })
    }

    /// Those that tell of something firing.
    pub fn notifications(&self) -> Result<Vec<Value>> {
        let all = fs::read_to_string(&self.log)?;
        Ok(all
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|it| it["status"] == "firing")
            .collect())
    }
}
