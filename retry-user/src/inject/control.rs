//! Answers the hooks, which ask whether a test is to run, when it may begin, and whether a wait may be shortened.
//! `retry-hooks/README.md` gives the format.

use std::collections::VecDeque;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result};
use foldhash::HashMap;
use nix::sys::stat::Mode;
use procfs_core::FromRead;
use procfs_core::process::Stat;
use retry_core::Span;
use retry_core::model::Context;
use retry_probes::host;
use retry_probes::threads::locked;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

use super::windows::{Test, Windows};
use crate::invoker::Invoker;

/// A write of this many bytes to a pipe is not mixed with another.
const LONGEST_QUESTION: u64 = 4096;
/// Processes that are alive and have asked.
const MOST_ASKERS: usize = 256;
const MOST_ANCESTORS: usize = 64;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long a client is given to see that its idle connections have been closed.
const SETTLING: Duration = Duration::from_millis(10);

pub struct Control {
    folder: TempDir,
    owner: Option<Invoker>,
    questions: File,
    answers: HashMap<u32, File>,
    holder: Option<Holder>,
    /// Processes that wait for the turn, each with the test that is then to begin.
    waiting: VecDeque<(u32, Option<Test>)>,
}

/// The process that has the turn.
#[derive(Clone, Copy)]
struct Holder {
    pid: u32,
    /// It keeps the turn between its tests, for its fixtures.
    keeps_it: bool,
    is_in_test: bool,
}

impl Control {
    /// Only `owner` and root can ask.
    pub fn create(owner: Option<Invoker>) -> Result<Self> {
        let create = || {
            let folder = tempfile::Builder::new().prefix("retryscope-control-").tempdir_in("/tmp")?;
            fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
            symlink(format!("/proc/{}", std::process::id()), folder.path().join("alive"))?;
            let questions = open_pipe(&folder.path().join("questions"), owner.as_ref())?;
            let (answers, waiting) = Default::default();
            anyhow::Ok(Self { folder, owner, questions, answers, holder: None, waiting })
        };
        create().context("inject needs room in /tmp; make some")
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub async fn serve(mut self, windows: Arc<Mutex<Windows>>) -> Result<()> {
        let mut questions = BufReader::new(pipe::Receiver::from_file(self.questions.try_clone()?)?);
        let (mut line, mut looks) = (Vec::new(), tokio::time::interval(LOOK_EVERY));
        loop {
            let mut bounded = (&mut questions).take(LONGEST_QUESTION);
            tokio::select! {
                read = bounded.read_until(b'\n', &mut line) => {
                    read?;
                    self.take(String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end_matches('\n'), &windows);
                }
                _ = looks.tick() => {
                    self.answers.retain(|&pid, _| {
                        is_alive(pid) || fs::remove_file(self.folder.path().join(pid.to_string())).is_err()
                    });
                    if self.holder.take_if(|it| !self.answers.contains_key(&it.pid)).is_some_and(|it| it.is_in_test) {
                        locked(&windows).end(Some(false));
                    }
                }
            }
            let is_free = |(pid, _): &(u32, _)| self.holder.is_none_or(|it| it.pid == *pid && !it.is_in_test);
            if let Some((pid, test)) = self.waiting.iter().position(is_free).and_then(|it| self.waiting.remove(it)) {
                let keeps_it = test.is_none() || self.holder.is_some();
                self.holder = Some(Holder { pid, keeps_it, is_in_test: test.is_some() });
                if test.is_some() && locked(&windows).begin(test) {
                    tokio::time::sleep(SETTLING).await;
                }
                self.answer(pid, true);
            }
        }
    }

    /// None for a question that makes no sense.
    fn take(&mut self, question: &str, windows: &Mutex<Windows>) -> Option<()> {
        let [pid, verb, first, second] = question.splitn(4, '\t').collect::<Vec<_>>()[..] else { return None };
        let (pid, test) = (pid.parse().ok()?, || Test { scope: first.into(), name: Context::test_name(second) });
        if !self.answers.contains_key(&pid) && self.answers.len() < MOST_ASKERS {
            let pipe = open_pipe(&self.path().join(format!("{pid}")), self.owner.as_ref()).ok()?;
            self.answers.insert(pid, pipe);
        }
        // A test may run other tests, which are a part of it.
        let is_within = || self.holder.is_some_and(|holder| descends_from(pid, holder.pid));
        let own = self.holder.filter(|holder| holder.pid == pid);
        let is_inner = || is_within() && own.is_none_or(|own| own.is_in_test);
        let answer = match verb {
            "wants" => is_inner() || locked(windows).wants(&test()),
            "turn" | "begin"
                if is_inner() || (verb == "turn" && own.is_some()) || self.waiting.len() == MOST_ASKERS =>
            {
                false
            }
            "turn" | "begin" => {
                self.waiting.push_back((pid, (verb == "begin").then(test)));
                return Some(());
            }
            "over" => own.and_then(|_| locked(windows).with_open(|window| window.ledger.is_over = true)).is_some(),
            "end" | "release" if let Some(own) = own => {
                if own.is_in_test {
                    let mut windows = locked(windows);
                    windows.with_open(|window| window.ledger.has_fake_waits = second == "fake");
                    windows.end(Some(first == "passed"));
                }
                self.holder = (own.keeps_it && verb == "end").then_some(Holder { is_in_test: false, ..own });
                true
            }
            "wait" => {
                let asked = Span::from(Duration::from_micros(first.parse().ok()?));
                locked(windows).with_open(|it| it.ledger.shortens(second, asked, host::now())) == Some(true)
            }
            _ => false,
        };
        self.answer(pid, answer);
        Some(())
    }

    fn answer(&self, pid: u32, is_yes: bool) {
        let _ = self.answers.get(&pid).map(|mut pipe| pipe.write(if is_yes { b"y" } else { b"n" }));
    }
}

/// It gets its name last, so that a hook finds it ready. Both its ends stay open here, so no hook waits to open it.
fn open_pipe(path: &Path, owner: Option<&Invoker>) -> Result<File> {
    let draft = path.with_extension("new");
    nix::unistd::mkfifo(&draft, Mode::S_IRUSR | Mode::S_IWUSR)?;
    chown(&draft, owner.map(|it| it.uid.as_raw()), None)?;
    let pipe = File::options().read(true).write(true).open(&draft)?;
    rustix::fs::fcntl_setfl(&pipe, rustix::fs::OFlags::NONBLOCK)?;
    fs::rename(&draft, path)?;
    Ok(pipe)
}

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

fn is_alive(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.state != 'Z')
}

fn descends_from(pid: u32, ancestor: u32) -> bool {
    std::iter::successors(Some(pid), |&pid| Some(stat(pid)?.ppid as u32)).take(MOST_ANCESTORS).any(|it| it == ancestor)
}
