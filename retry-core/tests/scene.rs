//! Builds observations for tests, on virtual time.

use proptest::test_runner::{Config, RngSeed};
use retry_core::report::Report;
use retry_core::{
    Address, Attempt, Body, Engine, Failure, Observation, Pid, Process, Request, Settings, Span, Target, Time,
};

pub const REFUSED: Option<Failure> = Some(Failure::Errno(111));
pub const UNAVAILABLE: Option<Failure> = Some(Failure::Http(503));

/// The same cases on every run. `PROPTEST_RNG_SEED` picks others, and `PROPTEST_CASES` says how many.
pub fn seeded(cases: u32) -> Config {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 50_000, ..Config::default() };
    if config.rng_seed == RngSeed::Random { Config { rng_seed: RngSeed::Fixed(1), ..config } } else { config }
}

pub fn millis(millis: u64) -> Time {
    Time(0) + Span::millis(millis)
}

pub fn peer(port: u16) -> Target {
    Target { address: Address::Peer(([127, 0, 0, 1], port).into()), scope: None }
}

pub fn request(number: u64) -> Option<Request> {
    Some(Request { operation: "GET /items/*".into(), head: number, body: Body::Read { length: 0, hash: 0 } })
}

/// By thread 1 of process 1, on port 80, taking 0.1 ms.
pub fn attempt(start: Time, request: Option<Request>, failure: Option<Failure>) -> Attempt {
    Attempt { request, start, ..Attempt::bare(Pid(1), peer(80), start + Span::micros(100), failure) }
}

pub fn forked(at: Time, pid: u32, parent: u32, name: &str) -> Observation {
    Observation::Forked(Process {
        at,
        pid: Pid(pid),
        parent: Pid(parent),
        shown_pid: pid,
        name: name.into(),
        cgroup: "".into(),
    })
}

pub fn report_with(settings: Settings, observations: impl IntoIterator<Item = Observation>) -> Report {
    let mut observations: Vec<_> = observations.into_iter().collect();
    observations.sort_by_key(Observation::at);
    let mut engine = Engine::new(settings, Time(0));
    observations.iter().for_each(|observation| engine.handle(observation));
    engine.report()
}

pub fn report(attempts: impl IntoIterator<Item = Attempt>) -> Report {
    report_with(Settings::default(), attempts.into_iter().map(Observation::Attempt))
}

/// The attempts in each episode, the most first.
pub fn sizes(report: &Report) -> Vec<u64> {
    let mut sizes: Vec<_> = report.episodes.iter().map(|episode| episode.attempts).collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    sizes
}

pub fn assert_golden(name: &str, text: &str) {
    insta::with_settings!({ snapshot_path => "golden", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}
