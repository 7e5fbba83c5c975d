//! The real `top` in tmux.

use crate::harness::Lab;
use crate::site::{Site, eventually};

const INCIDENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/incident.recording");

/// A tmux server of the test's own, in which a shell runs retryscope and then says how the terminal was left.
struct Terminal<'a>(&'a Lab);

impl<'a> Terminal<'a> {
    fn start(lab: &'a Lab, arguments: &str) -> Self {
        let script = format!(
            "before=$(stty -g); sh -c 'echo $$ >pid; exec $RETRYSCOPE {arguments}'; status=$?
             [ $before = $(stty -g) ] && echo restored after $status; sleep 300"
        );
        std::fs::write(lab.path("script"), script).unwrap();
        let terminal = Self(lab);
        terminal.tmux("-f /dev/null new-session -d -x 120 -y 40 'sh script'");
        terminal
    }

    fn tmux(&self, arguments: &str) -> String {
        let run = self.0.shell(&format!("tmux -u -S tmux {arguments}"));
        assert_eq!(run.status, Some(0), "{}", run.stderr);
        run.stdout
    }

    /// Presses keys, and waits for the screen to show `words`.
    #[track_caller]
    fn see(&self, keys: &str, words: &str) {
        self.tmux(&format!("send-keys {keys}"));
        eventually(words, || self.tmux("capture-pane -p").contains(words).then_some(()));
    }

    #[track_caller]
    fn see_restored(&self, keys: &str, status: u8) {
        self.see(keys, &format!("restored after {status}"));
        assert_eq!(self.tmux("display -p '#{alternate_on} #{cursor_flag}'"), "0 1\n");
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let last = self.0.shell("tmux -u -S tmux capture-pane -p; tmux -S tmux kill-server").stdout;
        eprintln!("the last screen:\n{last}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_shows_a_daemons_loop_saves_it_and_outlives_the_daemon() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let daemon = site.start_daemon("");
    let terminal = Terminal::start(&lab, "top --socket web/socket");
    terminal.see("", "All quiet");
    let _loop = site.start("retry_for_ever");
    terminal.see("", "Only layer seen to retry: web.service ×");
    terminal.see("m k n o w n Enter", "Silenced");
    assert_eq!(site.metric(&["findings_active", "unbounded"]), None);
    terminal.see("Tab", "unbounded  web.service → 127.0.0.1:8080");
    terminal.see("Tab Enter", "the wait before it");
    terminal.see("w", "Saved retryscope-");
    assert_eq!(lab.shell("mv retryscope-*.json report.json").warnings(), ["unbounded"]);
    terminal.see("3", "From web.service");
    drop(daemon);
    terminal.see("", "DAEMON GONE");
    let _daemon = site.start_daemon("");
    terminal.see("", "✓ sockets");
    terminal.see_restored("C-c", 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_observes_by_itself_and_a_signal_restores_the_terminal() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let terminal = Terminal::start(&lab, &format!("top --cgroup {}", site.cgroup.display()));
    terminal.see("", "All quiet");
    site.run("retry 403");
    terminal.see("1", "permanent_error  web.service");
    lab.shell("kill $(cat pid)");
    terminal.see_restored("", 143);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_shows_the_demo() {
    let lab = Lab::new();
    let terminal = Terminal::start(&lab, "demo --top");
    terminal.see("1", "tight_loop  billing");
    terminal.see_restored("q", 0);
}

#[test]
#[ignore = "needs tmux: run `cargo xtask test`"]
fn a_recording_can_be_paused_sped_up_and_sought() {
    let lab = Lab::unprivileged();
    let terminal = Terminal::start(&lab, &format!("top --replay {INCIDENT}"));
    terminal.see("", "/0:21");
    terminal.see("Space '{'", "PAUSED 0:00/0:21");
    terminal.see("1 ] ] ] ]", "metastable_risk");
    terminal.see("[ [ [", "All quiet");
    terminal.see("+ + + Space", "END 0:21/0:21");
    terminal.see_restored("q", 0);
}

#[test]
fn without_a_terminal_it_says_what_to_use() {
    Lab::unprivileged().retryscope(&["top", "--replay", INCIDENT]).assert_refused("use `retryscope findings`");
}

#[test]
#[ignore = "needs Python: run `cargo xtask test`"]
fn a_terminal_that_is_closed_is_no_crash() {
    let run =
        Lab::unprivileged().shell(&format!("python3 \"$PROGRAMS\" hang_up_on $RETRYSCOPE top --replay {INCIDENT}"));
    assert!(["129\n", "125\n"].contains(&&*run.stdout), "{}{}", run.stdout, run.stderr);
}
