//! `inject` on virtual time: clients whose policy is known are put through a whole campaign.

use std::sync::Arc;

use retry_core::findings::{Finding, Severity};
use retry_core::inject::{
    self, Baseline, Census, End, Evidence, Fault, Point, Program, Progress, Reach, Summary, Trial,
};
use retry_core::{
    Attempt, Failure, Frame, Observation, Pauses, Pid, Scope, Settings, SiteId, Span, Target, Time, Trace,
};

use crate::scene::*;

#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub calls: u64,
    /// For each call.
    pub attempts: u64,
    /// The first so many calls make one attempt only.
    pub unretried: u64,
    pub wait_ms: u64,
    pub has_jitter: bool,
    pub stops_at_failure: bool,
    pub fails_over: bool,
    pub breaks_after_retry: bool,
    pub is_concurrent: bool,
    pub is_opaque: bool,
    /// It meets this many 404s of its own first, from the same peer.
    pub own_failures: u64,
    /// What it exits with when a call has failed.
    pub status: u8,
    /// Its peer is on a port of the kernel's choice.
    pub port: u16,
    /// Its run is ended after this many failures.
    pub cut_short: Option<(u32, End)>,
}

pub const POLITE: Client = Client {
    calls: 1,
    attempts: 4,
    unretried: 0,
    wait_ms: 50,
    has_jitter: false,
    stops_at_failure: false,
    fails_over: false,
    breaks_after_retry: false,
    is_concurrent: false,
    is_opaque: false,
    own_failures: 0,
    status: 1,
    port: 80,
    cut_short: None,
};

fn reach(name: &str, target: Target, connection: u64, turn: u32, operation: Option<&str>, site: u64) -> Observation {
    let program = Program { name: name.into(), exact: [0; 16] };
    let operation = operation.map(Arc::from);
    Observation::Reached(Reach { at: Time(0), program, target, connection, turn, operation, site: SiteId(site) })
}

fn located(site: u64) -> Observation {
    let frame = Frame { line: Some(site as u32), ..Frame::script("shop.c") };
    Observation::Located {
        at: Time(0),
        site: SiteId(site),
        trace: Trace { call_site: Some(frame.into()), ..Trace::default() },
    }
}

fn census(observations: &[Observation]) -> Census {
    let mut census = Census::default();
    observations.iter().for_each(|observation| census.handle(observation));
    census
}

pub fn points(census: &Census) -> Vec<Point> {
    census.points(&(40_000..=50_000), |peer| peer.port() % 2 == 0, false).0
}

impl Client {
    pub fn run(&self, fault: Fault, times: u32) -> Evidence {
        let (mut told, mut now, mut progress) = (vec![forked(Time(0), 1, 0, "shop")], millis(10), Progress::default());
        let (mut end, mut slept) = (End::Exited(0), Span::ZERO);
        let failure = match fault {
            Fault::Refused => REFUSED,
            Fault::Reset => Some(Failure::Errno(104)),
            Fault::Unavailable => UNAVAILABLE,
            Fault::Throttled => Some(Failure::Http(429)),
            Fault::Silence => Some(Failure::Timeout),
        };
        let own = |n| Attempt {
            target: peer(self.port),
            ..attempt(Time(n * 1_000_000), request(99), Some(Failure::Http(404)).filter(|_| n + 1 < self.own_failures))
        };
        told.extend((0..self.own_failures).map(|n| Observation::Attempt(own(n))));
        'calls: for call in 0..self.calls {
            for number in 1..=if call < self.unretried { 1 } else { self.attempts } {
                let (fails, connection) = (progress.failed < times, told.len() as u64);
                let target = peer(self.port + u16::from(self.fails_over && number > 1));
                let (fails, asks) = (fails && target == peer(self.port), !(fails && fault == Fault::Refused));
                let operation = (!self.is_opaque).then_some("GET /items/*");
                told.push(reach("shop", target.clone(), connection, 0, None, 1));
                told.extend(asks.then(|| reach("shop", target.clone(), connection, 1, operation, 1)));
                let made = attempt(now, request(call).filter(|_| asks && !self.is_opaque), failure.filter(|_| fails));
                let retry_after = (fails && fault == Fault::Throttled).then_some(Span::seconds(1));
                let pauses = Pauses { slept, ..Pauses::default() };
                told.push(Observation::Attempt(Attempt { target, retry_after, pauses, ..made }));
                now = now + Span::millis(1);
                if !fails {
                    end = if number > 1 && self.breaks_after_retry { End::Exited(2) } else { end };
                    continue 'calls;
                }
                progress.fail(1, now);
                if let Some((_, cause)) = self.cut_short.filter(|cut| cut.0 == progress.failed) {
                    end = cause;
                    break 'calls;
                }
                let jitter = if self.has_jitter { (fault as u64 * 7 + u64::from(times) + number) % 10 } else { 0 };
                let wait = Span::millis(self.wait_ms + self.wait_ms * jitter / 10);
                (now, slept) = (now + wait, slept + wait);
            }
            end = End::Exited(self.status);
            if self.stops_at_failure {
                break;
            }
        }
        told.push(located(1));
        let (took, lasted, peer) = (now - Time(0), now - progress.first_at, Some(([127, 0, 0, 1], self.port).into()));
        let (census, report) = (census(&told), report_with(Settings::default(), told));
        Evidence { fault, times, peer, progress, end, took, lasted, census, report }
    }

    fn campaign(&self, faults: &[Fault]) -> Summary {
        let point = Point::clone(&points(&self.run(Fault::Reset, 0).census)[0]);
        let (mut point, mut trials, mut summary) = (point, Vec::<Trial>::new(), Summary::default());
        point.is_concurrent = self.is_concurrent;
        for &fault in faults.iter().filter(|fault| fault.fits(&point)) {
            let first = trials.len();
            while let Some(times) = inject::next_times(&[], &point, trials[first..].last()) {
                trials.push(Trial::judge(&point, self.run(fault, times), &trials[first..], &Settings::default()));
            }
            assert!(trials.len() - first <= inject::most_runs(&[], &point));
        }
        summary.add(&point, None, "--target shop", trials);
        summary
    }
}

/// An earlier run, which has shown that the client retries.
pub fn a_retry() -> [Trial; 1] {
    let point = &points(&POLITE.run(Fault::Reset, 0).census)[0];
    [Trial::judge(point, POLITE.run(Fault::Reset, 1), &[], &Settings::default())]
}

fn describe(summary: &Summary) -> String {
    let it = &summary.dependencies[0];
    assert!((1..).zip(&summary.episodes).all(|(id, episode)| (episode.id, &episode.target) == (id, &it.target)));
    let (amplification, unsure) = (it.amplification, summary.inconclusive_runs());
    let mut lines = vec![format!(
        "load {amplification:?}, at least {}, jitter {:?}, {unsure} inconclusive",
        it.at_least, it.jitter
    )];
    lines.extend(it.runs.iter().map(|run| {
        let Trial { fault, times, failed, reaction, attempts, calls, .. } = &run.trial;
        format!(
            "{fault} {failed} of {times}: {reaction:?}, {attempts} attempts, calls {calls:?}, episode {:?}",
            run.episode
        )
    }));
    lines.extend(summary.targets.iter().map(|it| {
        format!("{}: {} attempts, {} failures, {} retries", it.target, it.attempts, it.failures, it.retries)
    }));
    lines.extend(summary.findings.iter().map(|it| {
        let Finding { episode, advice, .. } = &it.finding;
        let advice = advice.split(',').next().unwrap_or_default();
        format!(
            "{}\n    {advice}… Episode {episode:?}, under {:?}: {}",
            crate::examples::finding(&it.finding),
            it.faults,
            it.reproduce
        )
    }));
    lines.iter().map(|line| format!("  {line}\n")).collect()
}

#[test]
fn each_policy_gets_its_verdict() {
    let (one, two, all) = (&[Fault::Unavailable][..], &[Fault::Refused, Fault::Reset][..], &Fault::ALL[..]);
    let (endless, once) = (Client { attempts: u64::MAX, ..POLITE }, Client { attempts: 1, ..POLITE });
    let cases = [
        ("four attempts, 50 ms apart", POLITE, all),
        ("the same with jitter", Client { has_jitter: true, ..POLITE }, all),
        ("no cap", endless, two),
        ("no cap and no wait", Client { wait_ms: 0, ..endless }, two),
        ("no wait", Client { wait_ms: 0, ..POLITE }, one),
        ("ten attempts with no backoff", Client { attempts: 10, ..POLITE }, one),
        ("no retry", once, two),
        ("a failover", Client { fails_over: true, wait_ms: 0, ..POLITE }, one),
        ("a retry that leaves it broken", Client { breaks_after_retry: true, ..POLITE }, two),
        ("five calls that are not retried", Client { calls: 5, ..once }, two),
        ("five calls of four attempts", Client { calls: 5, ..POLITE }, two),
        ("the same, but it stops at the first that fails", Client { calls: 5, stops_at_failure: true, ..POLITE }, one),
        ("fifty calls of four attempts with no wait", Client { calls: 50, wait_ms: 0, ..POLITE }, two),
        ("fifty calls of two attempts with no wait", Client { calls: 50, wait_ms: 0, attempts: 2, ..POLITE }, two),
        ("five calls with no cap", Client { calls: 5, ..endless }, one),
        ("five concurrent calls of four attempts", Client { calls: 5, is_concurrent: true, ..POLITE }, two),
        ("five concurrent calls with no cap", Client { calls: 5, is_concurrent: true, ..endless }, one),
        ("ten calls in an unknown protocol", Client { calls: 10, is_opaque: true, ..POLITE }, all),
        ("no time-out", Client { cut_short: Some((1, End::Waiting)), ..POLITE }, &[Fault::Silence]),
        ("still retrying at the limit", Client { cut_short: Some((20, End::Limit)), ..endless }, one),
        ("hung after a failure", Client { cut_short: Some((1, End::Limit)), ..once }, one),
        ("quiet after three failures", Client { cut_short: Some((3, End::Quiet)), ..POLITE }, one),
        ("failures of its own beside the faults", Client { own_failures: 9, breaks_after_retry: true, ..POLITE }, all),
        ("a server of its own", Client { port: 40_000, ..endless }, two),
        ("three attempts with no wait", Client { calls: 50, attempts: 3, wait_ms: 0, ..POLITE }, one),
        (
            "ten attempts 2 ms apart, for each of many calls",
            Client { calls: 50, attempts: 10, wait_ms: 2, ..POLITE },
            one,
        ),
        ("nine attempts 50 ms apart, for each of many calls", Client { calls: 50, attempts: 9, ..POLITE }, two),
        (
            "the same in an unknown protocol, with no complaint",
            Client { calls: 20, status: 0, is_opaque: true, ..POLITE },
            two,
        ),
        ("unretried calls in an unknown protocol", Client { calls: 20, is_opaque: true, ..once }, two),
        ("five calls, left broken by a retry", Client { calls: 5, breaks_after_retry: true, ..POLITE }, two),
        (
            "five concurrent calls, left broken by a retry",
            Client { calls: 5, is_concurrent: true, breaks_after_retry: true, ..POLITE },
            two,
        ),
        ("fifty concurrent calls with no wait", Client { calls: 50, wait_ms: 0, is_concurrent: true, ..POLITE }, two),
        (
            "two concurrent calls of 30 attempts, 20 ms apart",
            Client { calls: 2, attempts: 30, wait_ms: 19, is_concurrent: true, ..POLITE },
            two,
        ),
        (
            "five calls, ended once one showed no cap",
            Client { calls: 5, cut_short: Some((100, End::Capless)), ..endless },
            one,
        ),
        (
            "five calls, still retrying at the limit",
            Client { calls: 5, cut_short: Some((20, End::Limit)), ..endless },
            one,
        ),
        ("no cap, at the limit", Client { cut_short: Some((100, End::Limit)), ..endless }, one),
        ("ended once it showed no cap", Client { cut_short: Some((100, End::Capless)), ..endless }, one),
        ("200 calls of four attempts in an unknown protocol", Client { calls: 200, is_opaque: true, ..POLITE }, two),
        ("five calls that are not retried, and one with no cap", Client { calls: 6, unretried: 5, ..endless }, two),
        ("the same, but the last is capped at 99", Client { calls: 6, unretried: 5, attempts: 99, ..POLITE }, two),
    ];
    let verdicts = cases.map(|(name, client, faults)| format!("{name}\n{}", describe(&client.campaign(faults))));
    assert_golden("verdicts", &verdicts.join("\n"));
}

#[test]
fn a_run_that_proves_nothing_says_so() {
    let (client, settings) = (Client { breaks_after_retry: true, ..POLITE }, Settings::default());
    let point = &points(&client.run(Fault::Reset, 0).census)[0];
    let judge = |times, has_lost_peer| {
        let evidence = client.run(Fault::Reset, times);
        let progress = Progress { has_lost_peer, ..evidence.progress };
        Trial::judge(point, Evidence { progress, ..evidence }, &[], &settings)
    };
    let mut blaming = judge(1, false);
    assert!(blaming.blames_retry() && !judge(9, false).blames_retry());
    blaming.discount();
    for trial in [judge(0, false), judge(1, true), blaming] {
        assert!(trial.reaction.is_inconclusive() && trial.findings.is_empty(), "{trial:?}");
    }
    let counts =
        [None, Some(&judge(2, false)), Some(&judge(5, false))].map(|last| inject::next_times(&[5, 2], point, last));
    assert_eq!((counts, inject::most_runs(&[5, 2], point)), ([Some(2), Some(5), None], 2));
}

#[test]
fn a_point_is_the_first_attempt_of_a_program_on_a_peer_from_a_site() {
    let (get, put, away) = (Some("GET /a"), Some("PUT /b"), Target { scope: Some(Scope::Net(7)), ..peer(80) });
    let mut told =
        vec![located(1), located(2), Observation::Attempt(Attempt::bare(Pid(1), peer(82), Time(0), REFUSED))];
    told.push(Observation::Resolved { at: Time(0), pid: Pid(1), name: "db".into(), addresses: Vec::new() });
    let turns = [
        (1, 0, None, 9),
        (1, 1, get, 1),
        (1, 2, get, 1),
        (2, 0, None, 1),
        (2, 1, put, 1),
        (2, 2, put, 2),
        (2, 3, get, 9),
    ];
    told.extend(
        turns.map(|(connection, turn, operation, site)| reach("a", peer(80), connection, turn, operation, site)),
    );
    let others = [("b", peer(80)), ("a", peer(82)), ("a", away), ("a", peer(40_001)), ("a", peer(40_002))];
    told.extend(others.into_iter().zip(3..).map(|((name, target), id)| reach(name, target, id, 0, None, 0)));
    let found = |is_by_request| {
        let (points, unreached) = census(&told).points(&(40_000..=50_000), |peer| peer.port() % 2 == 0, is_by_request);
        let line = |it: &Point| {
            let faults = Fault::ALL.iter().filter(|fault| fault.fits(it)).count();
            let (place, later) = ((it.connection, it.turn), it.has_later_calls());
            format!(
                "{} {:?} {:?} at {place:?}: {faults} faults, later {later}, {} others\n",
                it.program.name,
                it.peer,
                it.identity(),
                it.other_requests
            )
        };
        let unreached = unreached.iter().map(|it| format!("{}: {}\n", it.target, it.reason));
        points.iter().map(line).chain(unreached).collect::<String>()
    };
    assert_golden("points", &format!("By site\n{}\nBy request\n{}", found(false), found(true)));
}

#[test]
fn each_point_is_covered_by_the_quickest_command() {
    let command = |seconds, ports: &[u16]| {
        let told: Vec<_> = ports.iter().map(|&port| reach("a", peer(port), port.into(), 0, None, 0)).collect();
        Baseline { took: Span::seconds(seconds), is_cut: false, points: points(&census(&told)) }
    };
    let commands = [command(9, &[80, 81]), command(1, &[81, 82]), command(5, &[82])];
    let covered: Vec<_> =
        inject::cover(&commands, false).iter().map(|(place, it)| format!("{place} {}", it.peer)).collect();
    assert_eq!(covered, ["0 127.0.0.1:80", "1 127.0.0.1:81", "1 127.0.0.1:82"]);
}

#[test]
fn commands_that_share_only_a_script_are_passed_over_unless_each_is_tried() {
    let passed_over = |offset, is_by_command| {
        let call_site = Some(Frame { line: Some(7), offset, ..Frame::script("suite") }.into());
        let site =
            Observation::Located { at: Time(0), site: SiteId(1), trace: Trace { call_site, ..Trace::default() } };
        let commands = [(9, 80), (1, 80), (5, 80), (7, 81)].map(|(seconds, port)| Baseline {
            took: Span::seconds(seconds),
            is_cut: false,
            points: points(&census(&[reach("a", peer(port), 0, 0, None, 1), site.clone()])),
        });
        let covered = inject::cover(&commands, is_by_command);
        (covered.len(), inject::passed_over(&commands, &covered))
    };
    assert_eq!(passed_over(None, false), (2, vec![0, 2]));
    assert_eq!(passed_over(None, true), (4, vec![]));
    assert_eq!(passed_over(Some(7), false), (2, vec![]));
}

#[test]
fn only_the_run_that_looks_for_a_hidden_loop_gets_more_patience() {
    let point = points(&POLITE.run(Fault::Reset, 0).census).remove(0);
    assert_eq!([1, 100, 200].map(|times| inject::patience_for(&[], &point, times)), [1, 1, 2]);
    let mut concurrent = point.clone();
    concurrent.is_concurrent = true;
    assert_eq!([inject::patience_for(&[200], &point, 200), inject::patience_for(&[], &concurrent, 200)], [1, 1]);
}

#[test]
fn a_census_that_is_full_says_that_it_is_cut() {
    let of_ports = |count| census(&(0..count).map(|port| reach("a", peer(port), 0, 0, None, 0)).collect::<Vec<_>>());
    assert_eq!([of_ports(4096).is_cut, of_ports(4097).is_cut], [false, true]);
}

#[test]
fn one_line_of_code_is_one_finding_at_its_worst() {
    let client = Client { attempts: u64::MAX, ..POLITE };
    let point = &points(&client.run(Fault::Reset, 0).census)[0];
    let merged = |change: fn(&mut Finding)| {
        let mut summary = Summary::default();
        for fault in [Fault::Reset, Fault::Refused] {
            let mut trial = Trial::judge(point, client.run(fault, 100), &a_retry(), &Settings::default());
            trial.findings.truncate(1);
            trial.findings.iter_mut().filter(|_| fault == Fault::Refused).for_each(change);
            summary.add(point, None, "", vec![trial]);
        }
        summary.findings.iter().map(|it| it.dependency).collect::<Vec<_>>()
    };
    assert_eq!([merged(|_| {}), merged(|it| it.severity = Severity::Critical)], [[0], [1]]);
    let elsewhere: [fn(&mut Finding); 3] = [
        |it| it.call_site = Some(Frame { line: Some(2), ..Frame::script("shop.c") }.into()),
        |it| it.target = "127.0.0.1:81".into(),
        |it| it.service = None,
    ];
    assert_eq!(elsewhere.map(merged), [[0, 1]; 3]);
}

#[test]
fn jitter_is_told_only_where_it_is_plain() {
    let point = &points(&POLITE.run(Fault::Reset, 0).census)[0];
    let jitter = |longer_ms: f64, processes| {
        let trial = |wait: f64| {
            let mut trial = Trial::judge(point, POLITE.run(Fault::Reset, 9), &a_retry(), &Settings::default());
            trial
                .episode
                .iter_mut()
                .for_each(|it| (it.delay.first_ms, it.processes) = (vec![wait, 50.0, wait], processes));
            trial
        };
        let mut summary = Summary::default();
        summary.add(point, None, "", [100.0, 100.0, 100.0 + longer_ms, 900.0].map(trial).into());
        summary.dependencies[0].jitter
    };
    assert_eq!([3.0, 3.1, 13.0, 14.0].map(|longer| jitter(longer, 1)), [Some(false), None, None, Some(true)]);
    assert_eq!([7.0, 7.1, 51.0, 52.0].map(|longer| jitter(longer, 2)), [Some(false), None, None, Some(true)]);
}

#[test]
fn a_peer_is_unsteady_if_some_connects_fail_by_themselves() {
    let is_unsteady = |request, failure| {
        let told = [1, 2].map(|id| reach("a", peer(80), id, 0, None, 0));
        points(&census(&[&told[..], &[Observation::Attempt(attempt(Time(0), request, failure))]].concat()))[0]
            .is_unsteady
    };
    assert_eq!(
        [is_unsteady(None, REFUSED), is_unsteady(request(0), UNAVAILABLE), is_unsteady(None, None)],
        [true, false, false]
    );
}

#[test]
fn an_override_holds_for_a_trial_too() {
    let client = Client { attempts: 500, ..POLITE };
    let point = &points(&client.run(Fault::Reset, 0).census)[0];
    let judge = |service: &str| {
        let mut lenient = Settings::default();
        lenient.findings.unbounded.attempts = 1000;
        let selector = retry_core::Selector { service: Some(service.to_owned().into()), target: None };
        let settings = Settings { overrides: vec![(selector, lenient)], ..Settings::default() };
        let findings = Trial::judge(point, client.run(Fault::Reset, 100), &a_retry(), &settings).findings;
        (findings.iter().any(|it| it.kind == retry_core::findings::Kind::Unbounded), settings.unbounded_everywhere())
    };
    assert_eq!([judge("shop"), judge("billing")], [(false, 1000), (true, 1000)]);
}
