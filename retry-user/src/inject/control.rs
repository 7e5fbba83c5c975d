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
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

use super::windows::{Test, Windows};
use crate::invoker::Invoker;
use crate::threads::locked;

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
    /// The process whose test has the turn, and those whose tests wait for it.
    holder: Option<u32>,
    waiting: VecDeque<(u32, Test)>,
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
                    if self.holder.take_if(|pid| !self.answers.contains_key(pid)).is_some() {
                        locked(&windows).end(Some(false));
                    }
                }
            }
            if self.holder.is_none()
                && let Some((pid, test)) = self.waiting.pop_front()
            {
                self.holder = Some(pid);
                if locked(&windows).begin(Some(test)) {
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
        let is_inner = || self.holder.is_some_and(|holder| descends_from(pid, holder));
        let answer = match verb {
            "wants" => is_inner() || locked(windows).wants(&test()),
            "begin" if is_inner() || self.waiting.len() == MOST_ASKERS => false,
            "begin" => {
                self.waiting.push_back((pid, test()));
                return Some(());
            }
            "end" => {
                self.holder.take_if(|it| *it == pid).map(|_| locked(windows).end(Some(first == "passed"))).is_some()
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
