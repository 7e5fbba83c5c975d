//! What a scenario file can say. Times are in seconds unless their names end in `_ms`, and rates are per second.

use retry_core::{Failure, Span};
use serde::Deserialize;

/// Some load on a chain of programs, the last of which has a dependency that fails.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// For how long new calls are made.
    pub seconds: f64,
    /// Why no observer could tell this scenario's retries. Only its false warnings then count.
    pub undecidable: Option<String>,
    /// The longest that a thread stays in the run queue.
    #[serde(default)]
    pub run_queue_ms: f64,
    /// Each call has a trace id, which every program passes on.
    #[serde(default)]
    pub traced: bool,
    /// Each call asks for an item of its own. Otherwise all ask for the same URL.
    #[serde(default)]
    pub per_id: bool,
    pub load: Load,
    edge: Option<Program>,
    middle: Option<Program>,
    app: Program,
    pub dependency: Dependency,
}

impl Scenario {
    /// From the program that takes the load to the one that asks the dependency.
    pub fn chain(&self) -> impl Iterator<Item = &Program> {
        self.edge.iter().chain(&self.middle).chain([&self.app])
    }
}

/// Where calls come from: users of a server, or a client's own tasks.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    /// The first program makes the calls itself, and reads no requests.
    pub own: bool,
    /// Calls that come at random, whatever became of the others.
    pub open: f64,
    /// Users or tasks that each make one call after another.
    pub closed: u32,
    /// Each of those is a process of its own.
    pub processes: bool,
    /// How many calls each makes.
    pub calls: Option<u32>,
    /// Between one call and the next.
    pub pause_ms: f64,
    /// They start at random within this time.
    pub stagger_ms: f64,
    /// The load is multiplied by this when the fault begins.
    pub rise: Option<u32>,
    /// A user hangs up after this long.
    pub patience_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    /// A new thread for each call.
    #[default]
    Threads,
    /// A fixed pool, whose workers read their own requests.
    Pool,
    /// An event loop reads each request, and hands it to a pool.
    Handoff,
    Goroutines,
    EventLoop,
    /// An event loop that asks for what it was asked.
    Proxy,
    /// Two threads take turns at a call's attempts.
    Relay,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    pub runtime: Runtime,
    /// The size of its pool.
    pub workers: u32,
    /// For each route, how many different requests one call makes. It makes them all, even after a failure.
    pub fan_outs: Vec<u32>,
    pub policy: Policy,
    /// A second layer of retries, around the first.
    pub rounds: Policy,
    pub timeout_ms: f64,
    /// It waits on a futex, as the JVM does, and not in a sleep call.
    pub parks: bool,
    /// Work on the processor before each attempt.
    pub cpu_ms: f64,
    /// The period of a timer that has nothing to do with its calls.
    pub ticks_ms: Option<f64>,
    /// It stops retrying once its caller has hung up.
    pub cancels: bool,
    /// It answers once its first attempt has failed, and retries afterwards.
    pub answers_early: bool,
}

impl Default for Program {
    fn default() -> Self {
        Self {
            runtime: Runtime::default(),
            workers: 32,
            fan_outs: vec![1],
            policy: Policy::default(),
            rounds: Policy::default(),
            timeout_ms: 60_000.0,
            parks: false,
            cpu_ms: 0.1,
            ticks_ms: None,
            cancels: false,
            answers_early: false,
        }
    }
}

/// The default is not to retry.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// `inf` for no cap.
    pub attempts: f64,
    /// The first wait. Each later one is `growth` times the last, up to `longest_ms`.
    pub wait_ms: f64,
    pub growth: f64,
    pub longest_ms: f64,
    /// Each wait is drawn from between zero and its length.
    pub jitter: bool,
    pub honours_retry_after: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            attempts: 1.0,
            wait_ms: 0.0,
            growth: 1.0,
            longest_ms: 30_000.0,
            jitter: false,
            honours_retry_after: false,
        }
    }
}

impl Policy {
    /// The wait after so many failures. `chance` is from zero to one.
    pub fn wait(&self, failures: u32, retry_after: Option<Span>, chance: f64) -> Span {
        let full = (self.wait_ms * self.growth.powf(f64::from(failures - 1))).min(self.longest_ms);
        let asked = retry_after.filter(|_| self.honours_retry_after).unwrap_or_default();
        asked + Span::from_millis(if self.jitter { full * chance } else { full })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    pub fault: Fault,
    /// It is healthy before this, and from `until` on.
    #[serde(default)]
    pub from: f64,
    pub until: Option<f64>,
    /// The share of attempts that meet the fault, if not all do.
    pub share: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Refused,
    Unavailable,
    Unauthorized,
    /// HTTP 429, with a `Retry-After` of one second.
    Throttled,
    Silent,
}

impl Fault {
    pub fn failure(self) -> Failure {
        match self {
            Self::Refused => Failure::Errno(libc::ECONNREFUSED as u16),
            Self::Unavailable => Failure::Http(503),
            Self::Unauthorized => Failure::Http(401),
            Self::Throttled => Failure::Http(429),
            Self::Silent => Failure::Timeout,
        }
    }
}
