//! Calls, and what is known of whoever makes an attempt. Recordings store these types: add to them only at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Pid, SiteId, Span, Time};

/// Names one incoming request or message among all that are observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallId(pub u64);

/// Names one run of a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TestId(pub u64);

/// What runs the code that makes an attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Task {
    /// The attempt's thread.
    #[default]
    Thread,
    /// The goroutine with this id, which waits for the result. Its thread says nothing.
    Goroutine(u64),
    /// A goroutine that could not be found.
    Unknown,
    /// A task that a hook has named: an async one, a virtual thread, or a thread for which another does the sending.
    Async(u64),
}

/// What is known of whoever makes an attempt, as it starts. The default is that nothing is.
///
/// The probes gather all but `headers` only while they follow a process, which they begin to do when it meets a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caller {
    /// Since when the process has been followed without a break. Every request that it has read since then is known.
    pub followed_since: Option<Time>,
    /// What makes the attempt.
    pub task: Task,
    /// The request that the task read last, answered or not.
    pub call: Option<CallId>,
    /// The task has been seen to work on several requests at once, or to poll for events while it held one. So `call`
    /// need not be the one that the attempt is for.
    pub is_event_loop: bool,
    /// A hash of the places in the code that lead to the attempt, where they are known exactly. Otherwise zero.
    pub stack: u64,
    /// How deep the stack is, in a unit that depends on the runtime. It grows under recursion.
    pub depth: u32,
    /// How the thread has spent its time. None for a goroutine.
    pub thread: Option<ThreadState>,
    /// How many attempts the process has started, on any peer, with this one. It wraps.
    pub exchanges: u32,
    /// The TCP sequence number of the request's first byte, by which its server knows it too. Zero if there is none.
    pub sequence: u32,
    /// What the request says of itself.
    pub headers: Headers,
    /// A hook has followed `call` to the attempt, so that holds even in an event loop.
    pub is_call_known: bool,
    /// The test that is running.
    pub test: Option<TestId>,
    /// Where the thread slept after its last failure.
    pub wait_site: SiteId,
    /// The request's body tells of the process's last failure, as a line for a log does.
    pub reports_failure: bool,
    /// Set where the attempt is the delivery of this message.
    pub message: Option<CallId>,
    /// How many bytes of content the request carries, at least. It is None where that cannot be told.
    pub content: Option<u64>,
    /// Carrying the request out twice may do harm, unless it has the same key in `headers` both times.
    pub is_write: bool,
    /// Its connection has been used before, and was opened before the peer's last failure.
    pub is_on_old_connection: bool,
    /// The attempt is a run of a command that wrote nothing at all.
    #[serde(skip)]
    pub(crate) is_silent: bool,
}

/// What the scheduler and the timers say of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThreadState {
    /// Its total time on a processor. This lags by up to one tick of the scheduler.
    pub on_cpu: Span,
    /// Its total time in the run queue.
    pub queued: Span,
    /// When a wait of its own last ran to its time-out: a sleep, a poll or a futex.
    pub timer_at: Time,
    /// It has blocked since it last read from a socket or started an attempt.
    pub has_blocked: bool,
    /// Its last timer ran out after its last read from a socket.
    pub woke_on_timer: bool,
}

/// The headers that tell calls apart or declare a retry. Values are keyed hashes, and zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Headers {
    /// The trace id of `traceparent`, or else `x-request-id`.
    pub trace: u64,
    /// An idempotency key or `amz-sdk-invocation-id`, which is the same for all attempts of one call.
    pub key: u64,
    /// A password, token or API key.
    pub credential: u64,
    /// The credential is a token, which a client may renew between attempts.
    pub is_token: bool,
    /// The client counts its attempts in a header, and this is not the first.
    pub is_retry: bool,
}

/// A process has read the start of a request from a connection that it accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incoming {
    /// When it was read.
    pub at: Time,
    /// Who read it.
    pub pid: Pid,
    /// What its attempts and its end will name it by.
    pub call: CallId,
    /// As in [`Caller`]. The ends of requests that were read before then may have gone unseen.
    pub followed_since: Time,
    /// Safe to show, such as `GET /orders/*`. None if it is not HTTP/1 in the clear: it is then only a turn on its
    /// connection, and may hold any number of requests.
    pub name: Option<Arc<str>>,
    /// As in [`Caller`].
    pub sequence: u32,
    /// As in [`Headers`].
    pub trace: u64,
}

impl Incoming {
    /// One of which only its name is known, in a process that has always been followed.
    pub fn new(at: Time, pid: Pid, call: CallId, name: Option<Arc<str>>) -> Self {
        Self { at, pid, call, followed_since: Time(0), name, sequence: 0, trace: 0 }
    }
}

/// How a server's caller stops waiting for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CallEnd {
    /// The server has begun its reply, or has closed the connection.
    Answered,
    /// The caller has closed the connection first.
    HungUp,
    /// The probes had no room to follow the request to its end.
    Unseen,
}

/// The call on whose behalf attempts were made.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Context {
    /// What sort of work it is.
    pub kind: ContextKind,
    /// Safe to show, such as `GET /orders/*`.
    pub name: Arc<str>,
}

impl Context {
    /// The test of this name.
    pub fn test(name: Arc<str>) -> Self {
        Self { kind: ContextKind::Test, name }
    }

    /// A runner's name for a test, made safe to show. It may hold parameters, and so a URL with a password or a query.
    pub fn test_name(name: &str) -> Arc<str> {
        const LONGEST: usize = 300;
        let cleaned = name.split_once("://").map(|(start, url)| {
            let (url, query) = url.split_once('?').map_or((url, ""), |(url, _)| (url, "?…"));
            let (user, url) = url.rsplit_once('@').map_or(("", url), |(_, url)| ("…@", url));
            format!("{start}://{user}{url}{query}")
        });
        let name = cleaned.as_deref().unwrap_or(name);
        name[..name.floor_char_boundary(LONGEST)].into()
    }
}

/// The sorts of call that can be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContextKind {
    /// An incoming request.
    Request,
    /// A test.
    Test,
    /// A message from a queue, which is named by that queue.
    Message,
}

/// Why attempts are held to be retries, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// Only the timing or the load says so.
    Assumed,
    /// The same request or task, with no other call between.
    Likely,
    /// One known call, the client's own attempt header, an injected fault, or the thread's own sleep.
    Shown,
}

impl Evidence {
    /// As in the JSON report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Assumed => "assumed",
            Self::Likely => "likely",
            Self::Shown => "shown",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tests_name_keeps_no_password_or_query() {
        assert_eq!(&*Context::test_name("test_dsn[postgres://app:p@ss@db/shop]"), "test_dsn[postgres://…@db/shop]");
        assert_eq!(&*Context::test_name("gets http://a/b?key=1 twice"), "gets http://a/b?…");
        assert_eq!(&*Context::test_name("is it up?"), "is it up?");
    }
}
