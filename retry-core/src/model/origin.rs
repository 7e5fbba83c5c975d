//! What a stack says beyond its frames: whose code each one is, which of them retries, and what was thrown.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Evidence, Frame, Pid, Task, TestId, Tid, Time};

/// Folders in which each entry is a package.
const PACKAGE_FOLDERS: [&str; 4] = ["/site-packages/", "/dist-packages/", "/_vendor/", "/node_modules/"];
const CRATE_FOLDER: &str = "/registry/src/";

/// An interpreter for which there is a hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Runtime {
    /// Python.
    Python,
    /// Node.js.
    Node,
    /// A Java virtual machine.
    Jvm,
}

/// What is known of a site beside its frames. Recordings store it: add to it only at the end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// What runs the program.
    pub runtime: Option<Runtime>,
    /// The name of the test whose function is on the stack.
    pub test: Option<Arc<str>>,
    /// The place in the stack of the innermost frame of the program's own whose source shows it to be in a loop.
    pub in_loop: Option<usize>,
}

/// The code that retries, where that is not the call site itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retrier {
    /// The library that retries, such as `tenacity`. None for the program's own loop.
    pub library: Option<String>,
    /// The line that makes each attempt.
    pub frame: Frame,
    /// The program's own line that called that code. None if there is none on the stack.
    pub called_from: Option<Frame>,
    /// `Shown` if that function was seen to sleep between attempts or to call itself again. `Likely` if it belongs to a
    /// library that is made to retry, or holds the innermost loop around the call.
    pub evidence: Evidence,
}

/// An exception, without its message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exception {
    /// Its class, such as `OverflowError`.
    #[serde(rename = "type")]
    pub class: Arc<str>,
    /// The runtime caught a mistake. A peer's error, a failed assertion and what a program throws on purpose are not that.
    pub is_fault: bool,
    /// The innermost line of the program's own that it passed through, or else where it was thrown.
    pub thrown_at: Option<Arc<Frame>>,
}

/// An exception has ended a thread, a task, a test or a process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Thrown {
    /// When.
    pub at: Time,
    /// In which process.
    pub pid: Pid,
    /// On which thread.
    pub tid: Tid,
    /// In which task.
    pub task: Task,
    /// In which test, if the hook has said.
    pub test: Option<TestId>,
    /// What was thrown.
    pub exception: Exception,
    /// The frames that it was thrown through, innermost first.
    pub frames: Arc<[Frame]>,
}

impl Exception {
    /// One of this class, from this line.
    pub fn new(class: Arc<str>, is_fault: bool, thrown_at: Option<Arc<Frame>>) -> Self {
        Self { class, is_fault, thrown_at }
    }
}

impl Thrown {
    /// One that is known only by its thread.
    pub fn new(at: Time, pid: Pid, tid: Tid, exception: Exception) -> Self {
        Self { at, pid, tid, task: Task::Thread, test: None, exception, frames: Arc::default() }
    }
}

impl Frame {
    /// The installed package, jar, crate or Go module that its code is from, going by its path.
    pub fn package(&self) -> Option<&str> {
        if let Some(jar) = self.binary.as_deref().and_then(|name| name.strip_suffix(".jar")) {
            return Some(without_version(jar));
        }
        let file = self.file.as_deref()?;
        let inside = PACKAGE_FOLDERS.iter().filter_map(|folder| Some(file.rsplit_once(folder)?.1));
        if let Some(path) = inside.min_by_key(|path| path.len()) {
            let end = path.match_indices('/').nth(path.starts_with('@').into()).map_or(path.len(), |(at, _)| at);
            return Some(path[..end].trim_end_matches(".py"));
        }
        if let Some((_, path)) = file.rsplit_once(CRATE_FOLDER) {
            return path.split('/').nth(1).map(without_version);
        }
        let is_major_version = |part: &&str| part.strip_prefix('v').is_some_and(|it| it.parse::<u32>().is_ok());
        file.split_once("@v").filter(|_| file.ends_with(".go"))?.0.rsplit('/').find(|part| !is_major_version(part))
    }
}

fn without_version(name: &str) -> &str {
    let mut ends = name.match_indices('-').map(|(at, _)| at);
    &name[..ends.find(|&at| name[at + 1..].starts_with(|it: char| it.is_ascii_digit())).unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frames_path_names_its_package() {
        for (file, package) in [
            ("/v/lib/python3.12/site-packages/urllib3/util/retry.py", Some("urllib3")),
            ("/usr/lib/python3/dist-packages/retrying.py", Some("retrying")),
            ("/v/site-packages/pip/_vendor/urllib3/connectionpool.py", Some("urllib3")),
            ("/app/node_modules/a/node_modules/@smithy/middleware-retry/index.js", Some("@smithy/middleware-retry")),
            ("/c/registry/src/index-1949/tokio-retry-0.3.0/src/future.rs", Some("tokio-retry")),
            ("/go/pkg/mod/github.com/cenkalti/backoff/v4@v4.3.0/retry.go", Some("backoff")),
            ("/home/a@vpn/packages/shop/orders.py", None),
        ] {
            assert_eq!(Frame::script(file).package(), package, "{file}");
        }
        let in_jar = Frame { binary: Some("resilience4j-retry-2.2.0.jar".into()), ..Frame::script("Retry.java") };
        assert_eq!(in_jar.package(), Some("resilience4j-retry"));
    }
}
