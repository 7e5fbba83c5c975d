//! Containers that a command starts through a daemon, which is Podman's service here, and other cgroups beside its own.

use std::fs;

use crate::harness::{Lab, Run, SOURCES};
use crate::site::{Background, Site, eventually};

const PODMAN: &str = "env CONTAINERS_CONF=$PWD/containers.conf podman --root $PWD/root --runroot $PWD/run --tmpdir $PWD/tmp \
                      --storage-driver vfs --runtime runc";
const SETTINGS: &str = "[containers]\ndefault_ulimits = []\ncgroups = 'no-conmon'\n\
                        [engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\nlock_type = 'file'\n";

/// Its containers are in a cgroup below the test's own.
struct Engine<'a> {
    lab: &'a Lab,
    parent: String,
    _service: Background,
}

impl<'a> Engine<'a> {
    fn start(lab: &'a Lab) -> Self {
        let parent = format!("retryscope-test{}", lab.path("").file_name().unwrap().display());
        fs::write(lab.path("containers.conf"), SETTINGS).unwrap();
        fs::write(lab.path("engine"), format!("CGROUP_PARENT={parent} exec python3 {SOURCES}/engine.py \"$@\""))
            .unwrap();
        lab.prepare(&format!(
            "mkdir -p box/bin; cp /bin/busybox box/bin; tar -C box -c . | {PODMAN} import - localhost/box"
        ));
        let service =
            Background::shell(lab, "engine.log", &format!("{PODMAN} system service -t 0 unix://$PWD/engine.sock"));
        eventually("the engine", || lab.path("engine.sock").exists().then_some(()));
        Self { lab, parent, _service: service }
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        self.lab.shell(&format!("{PODMAN} rm --all --force --time 0"));
        self.lab.shell(&format!("find /sys/fs/cgroup -depth -type d -path '*/{}*' -delete", self.parent));
    }
}

fn retries(port: u16, times: u32) -> String {
    format!("sh -c 'for n in $(seq {times}); do wget -q http://127.0.0.1:{port}/ && exit; sleep 0.1; done; exit 1'")
}

fn problems(run: &Run) -> Vec<String> {
    let mut all = run.list("containers", &["problem"]);
    // Other tests start containers too.
    all.dedup_by(|one, other| one == other && one.contains("not seen to start"));
    all
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn run_follows_the_commands_container_and_leaves_anothers_alone() {
    let lab = Lab::new();
    let _engine = Engine::start(&lab);
    lab.prepare(&format!("sh engine run host {} >old", retries(7001, 1000)));
    let stranger =
        format!("until [ -e mine ]; do sleep 0.1; done; sh engine run host {}; touch theirs", retries(7002, 1000));
    let _stranger = Background::start(&lab, "stranger.log", lab.command("sh").args(["-c", &stranger]));
    let run = lab.observe(&format!(
        "sh engine start $(cat old); sh engine complete none {}; touch mine; until [ -e theirs ]; do sleep 0.1; done; sleep 1",
        retries(7003, 12)
    ));
    let on_ports: Vec<_> = run.episodes(&["target", "attempts"]).into_iter().filter(|it| it.contains(":700")).collect();
    assert_eq!(on_ports, ["127.0.0.1:7003 12"], "{}", run.stderr);
    assert_eq!(
        problems(&run),
        ["it was running before the command asked for it", "null", "the command was not seen to start it by its id"]
    );
    assert!(
        run.stderr.contains("Also watched 1 container") && run.stderr.contains("was not watched"),
        "{}",
        run.stderr
    );
    assert_eq!(run.report["left_cgroup"], 0);
    let replayed = lab.retryscope(&["replay", "recording", "--json", "report.json"]);
    assert_eq!(problems(&replayed), problems(&run));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn inject_faults_a_container_on_the_hosts_network_and_never_the_engine() {
    let lab = Lab::new();
    let _engine = Engine::start(&lab);
    let _server = lab.serve("python3 -m http.server --bind 127.0.0.1 8080");
    let run = lab.shell(&format!(
        "$RETRYSCOPE inject --json report.json --fault refused --times 2 -- sh engine complete host {}",
        retries(8080, 5).replace("wget -q", "wget -qO-")
    ));
    assert_eq!(run.episodes(&["target", "attempts", "outcome"]), ["127.0.0.1:8080 3 recovered"], "{}", run.stdout);
    assert_eq!(run.list("unreached", &["reason"]), ["it is a container daemon"]);
    assert_eq!(problems(&run)[0], "null");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cgroup_that_is_named_is_watched_too_and_only_once() {
    let lab = Lab::new();
    let site = Site::new(&lab, "billing", 10066);
    let (inner, outer) = (site.cgroup.display(), site.cgroup.parent().unwrap().display());
    let script = format!(
        "until [ -e begun ]; do sleep 0.1; done; echo $$ >{inner}/cgroup.procs; python3 $PROGRAMS retry 403; touch ended"
    );
    let _service = Background::start(&lab, "service.log", lab.command("sh").args(["-c", &script]));
    let run = lab.shell(&format!(
        "$RETRYSCOPE run --json report.json --cgroup {inner} --cgroup {outer} -- sh -c 'touch begun; until [ -e ended ]; do sleep 0.1; done'"
    ));
    assert_eq!(run.episodes(&["error", "attempts"]), ["HTTP 403 6"], "{}", run.stderr);
    lab.shell("$RETRYSCOPE run --cgroup / -- true").assert_refused("holds retryscope itself");
    lab.shell("$RETRYSCOPE run --cgroup /tmp -- true").assert_refused("is no cgroup v2 folder");
}
