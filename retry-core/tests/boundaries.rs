//! Where one verdict turns into another, as maps in `golden/`. A cell is the engine's verdict on a row and a column.

use std::fmt::{Debug, Write};

use retry_core::report::Report;
use retry_core::{Attempt, Failure, Observation, Pauses, Pid, Served, Settings, Span, Time};

use crate::load::{arrivals, at, distinct, refused, waiting};
use crate::scene::*;
use crate::simulator::Random;

fn map<R: Copy + Debug, C: Copy + Debug>(
    title: &str,
    rows: &[R],
    columns: &[C],
    cell: impl Fn(R, C) -> String,
) -> String {
    let line = |head: String, cells: Vec<String>| {
        cells.iter().fold(format!("{head:>14}"), |line, it| format!("{line} {it:>7}"))
    };
    let mut text = format!("{title}\n{}\n", line(String::new(), columns.iter().map(|it| format!("{it:?}")).collect()));
    for &row in rows {
        writeln!(text, "{}", line(format!("{row:?}"), columns.iter().map(|&column| cell(row, column)).collect()))
            .unwrap();
    }
    text
}

/// The retries that it is sure of, and after `?` the attempts that may be. A dot is neither.
fn verdict(report: &Report) -> String {
    let counted = report.targets.iter().find(|target| target.target.ends_with(":80")).unwrap();
    match (counted.retries - counted.inferred_retries, counted.unclear_attempts, report.episodes.is_empty()) {
        (0, 0, _) => ".".into(),
        (0, _, true) => "usual".into(),
        (0, unclear, _) => format!("?{unclear}"),
        (retries, ..) => retries.to_string(),
    }
}

fn judge(told: impl IntoIterator<Item = Observation>) -> String {
    verdict(&report_with(Settings::default(), told))
}

/// So many successes that end at 20 s, counted in batches.
fn healthy(count: u64, every_ms: u64, batch: u64, lines: u64) -> impl Iterator<Item = Observation> {
    (0..count / batch).map(move |back| {
        let last = millis(20_000 - back * batch * every_ms);
        let first = last - Span::millis(every_ms) * (batch - 1);
        Observation::Served(Served { pid: Pid(1), target: peer(80), count: batch, first, last, lines })
    })
}

/// From 20 s on.
fn failures(count: u64, every_ms: u64, make: impl Fn(Time, u64) -> Attempt) -> impl Iterator<Item = Observation> {
    (1..=count).map(move |number| Observation::Attempt(make(millis(20_000 + number * every_ms), 0)))
}

#[test]
fn shapes() {
    let shape = |waits: Vec<f64>| {
        let shape = report(waiting(waits.iter().map(|wait| wait.round() as u64))).episodes[0].delay.shape;
        shape.to_string()[..3].to_owned()
    };
    let jittered = |first: f64, factor: f64, jitter: f64, count| {
        let mut random = Random(5);
        shape((0..count).map(|n| (first * factor.powi(n)).min(3000.0) * (1.0 - jitter * random.unit())).collect())
    };
    let (factors, jitters) = ([1.0, 1.05, 1.1, 1.14, 1.2, 1.5, 2.0, 3.0], [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9]);
    let maps = [
        map(
            "Waits that grow by a factor to 3 s, by their number",
            &factors,
            &[2, 3, 4, 5, 6, 9, 32, 33, 70],
            |factor, count| jittered(100.0, factor, 0.0, count),
        ),
        map("Six such waits, by their jitter", &factors, &jitters, |factor, jitter| jittered(100.0, factor, jitter, 6)),
        map("Forty such waits, by their jitter", &factors, &jitters, |factor, jitter| {
            jittered(100.0, factor, jitter, 40)
        }),
        map("Twelve waits of so many ms, by their jitter", &[4.0, 10.0, 30.0, 300.0], &jitters, |wait, jitter| {
            jittered(wait, 1.0, jitter, 12)
        }),
        map(
            "Waits that grow by a step from 100 ms to 600 ms, by their number",
            &[10.0, 30.0, 100.0, 230.0],
            &[2, 3, 4, 5, 6, 9, 40],
            |step, count| shape((0..count).map(|n| f64::min(100.0 + step * f64::from(n), 600.0)).collect()),
        ),
        map(
            "Waits that rise so far to 800 ms, by what follows",
            &[2.0, 3.9, 8.0],
            &[200.0, 330.0, 600.0, 690.0],
            |rise: f64, later| {
                shape((0..4).map(|n| 800.0 / rise.powf(f64::from(3 - n) / 3.0)).chain([later; 3]).collect())
            },
        ),
    ];
    assert_golden("shapes.txt", &maps.join("\n"));
}

#[test]
fn usual_traffic() {
    let paces = [2, 20, 50, 64, 70, 100, 140, 160, 400];
    let slow =
        |took| move |start: Time, _| Attempt { start: start - Span::millis(took), end: start, ..refused(start, 0) };
    let maps = [
        map(
            "30 refusals so many ms apart, after so many successes 100 ms apart",
            &[4, 5, 6, 190],
            &paces,
            |count, every| judge(healthy(count, 100, 1, 1).chain(failures(30, every, refused))),
        ),
        map("The same, by how many successes are counted at once", &[2, 10, 60], &paces, |batch, every| {
            judge(healthy(180, 100, batch, 1).chain(failures(30, every, refused)))
        }),
        map("The same, by how many ms each failure takes", &[50, 90], &paces[5..], |took, every| {
            judge(healthy(30, 100, 1, 1).chain(failures(30, every, slow(took))))
        }),
        map(
            "One request failing at the usual pace, by kinds of request, and successes",
            &[1, 2, 5, 6, 32, 33],
            &[6, 10, 11, 100],
            |kinds, count| judge(healthy(count, 100, 1, (1 << kinds) - 1).chain(failures(30, 100, distinct))),
        ),
        map(
            "So many failures 60 ms apart, by the ms between successes before",
            &[2, 8, 9],
            &[5, 11, 13, 30, 100],
            |count, every| judge(healthy(100, every, 2, 1).chain(failures(count, 60, distinct))),
        ),
        map(
            "Four failures 60 ms apart, so many ms after successes 20 ms apart",
            &[4, 6],
            &[500, 930, 950],
            |count, pause| {
                let later = |start: Time, call| distinct(start + Span::millis(pause), call);
                judge(healthy(count, 20, 1, 1).chain(failures(4, 60, later)))
            },
        ),
        map(
            "One in so many of requests 10 ms apart fails, by how many were served first",
            &[2, 4, 6, 12],
            &[4, 100],
            |share, before| {
                let one = move |n: u64| match (n.is_multiple_of(share), millis(20_000 + n * 10)) {
                    (true, start) => {
                        Observation::Attempt(attempt(start, request(0), Some(Failure::Postgres(*b"40001"))))
                    }
                    (_, at) => Observation::Served(Served {
                        pid: Pid(1),
                        target: peer(80),
                        count: 1,
                        first: at,
                        last: at,
                        lines: 1,
                    }),
                };
                judge(healthy(before, 10, 1, 1).chain((1..200).map(one)))
            },
        ),
    ];
    assert_golden("usual-traffic.txt", &maps.join("\n"));
}

#[test]
fn crowds() {
    let counts = [4, 8, 9, 13, 40, 200, 1100];
    let all = |attempts: Vec<Attempt>| verdict(&report(attempts));
    let maps = [
        map(
            "Refusals at random, so many a second, by their number",
            &[5.0, 100.0, 700.0, 2000.0],
            &counts,
            |rate, count| {
                let instant = |time| Attempt::bare(Pid(1), peer(80), at(time), REFUSED);
                all(arrivals(rate, 1.0, f64::MAX).take(count).map(instant).collect())
            },
        ),
        map(
            "Refusals so many µs apart, of which one in so many overlaps the last",
            &[(200, 2), (200, 3), (5000, 3), (30_000, 2)],
            &counts,
            |(every, share), count| {
                all((0..count as u64)
                    .map(|n| Attempt { overlaps: n % share == 1, ..refused(Time(n * every * 1000), 0) })
                    .collect())
            },
        ),
        map(
            "Like time-outs of 100 ms, so many ms apart, by their number",
            &[10, 24, 30, 60, 74, 80],
            &counts[..5],
            |every, count| {
                let slow = |start: Time| Attempt {
                    end: start + Span::millis(100),
                    ..attempt(start, request(0), Some(Failure::Timeout))
                };
                all((0..count as u64).map(|n| slow(millis(n * every))).collect())
            },
        ),
        map(
            "So many refusals at random, by the tenths of each gap that were slept",
            &[20],
            &[4, 5, 6],
            |count, tenths| {
                let asleep = |time| Attempt {
                    pauses: Pauses { slept: (at(time) - Time(0)) * tenths / 10, ..Pauses::default() },
                    ..refused(at(time), 0)
                };
                all(arrivals(20.0, 0.0, f64::MAX).take(count).map(asleep).collect())
            },
        ),
    ];
    assert_golden("crowds.txt", &maps.join("\n"));
}

#[test]
fn failovers() {
    let success = |start: Time| Attempt { target: peer(81), ..attempt(start, request(9), None) };
    let rounds = |round: &dyn Fn(u64, Time) -> Vec<Attempt>| {
        verdict(&report((0..13).flat_map(|n| round(n, millis(1000 + n * 100)))))
    };
    let maps = [
        map(
            "13 refusals, so many of them followed by a success elsewhere after so many ms",
            &[8, 9, 13],
            &[0, 10, 49, 50],
            |followed, after| {
                rounds(&|n, start| {
                    let failure = refused(start, 0);
                    (n < followed)
                        .then(|| success(failure.end + Span::millis(after)))
                        .into_iter()
                        .chain([failure])
                        .collect()
                })
            },
        ),
        map("The same, if a timer ran out in between", &[false, true], &[4, 5], |is_timed, after| {
            rounds(&|_, start| {
                let (failure, timer_at) = (refused(start, 0), start + Span::millis(is_timed.into()));
                vec![
                    Attempt {
                        pauses: Pauses { timer_at, ..Pauses::default() },
                        ..success(failure.end + Span::millis(after))
                    },
                    failure,
                ]
            })
        }),
        map("The same, by the ms between successes that come anyway", &[10, 20], &[2, 4, 6, 9], |every, after| {
            let usual = (0..240).map(|n| success(millis(after + n * every)));
            verdict(&report(usual.chain((0..13).map(|n| refused(millis(1000 + n * 100), 0)))))
        }),
        map(
            "A silent connect, by its error and the port that wins the race",
            &[Failure::Timeout, Failure::Closed],
            &[80, 81],
            |failure, port| {
                let other = retry_core::Target {
                    address: retry_core::Address::Peer(([127, 0, 0, 2], port).into()),
                    scope: None,
                };
                rounds(&|_, start| {
                    let winner = Attempt {
                        target: other.clone(),
                        end: start + Span::millis(61),
                        ..success(start + Span::millis(50))
                    };
                    vec![Attempt { end: start + Span::millis(60), ..attempt(start, None, Some(failure)) }, winner]
                })
            },
        ),
    ];
    assert_golden("failovers.txt", &maps.join("\n"));
}

#[test]
fn rises_in_load() {
    let rates = [(9, 0), (100, 0), (100, 120), (100, 140)];
    let cell = |(usual, served): (u64, u64), percent: u64| {
        let flow = |first, last, count| {
            Observation::Served(Served { pid: Pid(1), target: peer(80), count, first, last, lines: 1 })
        };
        let each = |second: u64| {
            flow(millis(second * 1000 + 1), millis(second * 1000 + 1000), if second < 5 { usual } else { served })
        };
        let failing =
            arrivals((usual * percent / 100) as f64, 5.0, 9.0).map(|time| Observation::Attempt(refused(at(time), 0)));
        let told = (0..if served > 0 { 9 } else { 5 }).map(each).chain(failing);
        report_with(Settings::default(), told).targets[0].inferred_retries.to_string()
    };
    let title =
        "Inferred retries, by successes a second before and during, and refusals as a percentage of those before";
    assert_golden("rises.txt", &map(title, &rates, &[100, 140, 170, 210, 300], cell));
}

#[test]
fn time_outs_at_the_onset() {
    let cell = |timeout_ms: u64, percent: u64| {
        let starts = (0..percent * 6).map(|n| millis(20_000 + n * 1000 / percent));
        let late = |start: Time| Attempt {
            end: start + Span::millis(timeout_ms),
            ..attempt(start, None, Some(Failure::Timeout))
        };
        let more = arrivals(200.0, 22.5, 26.0).map(|time| refused(at(time), 0));
        let told = healthy(500, 10, 10, 1).chain(starts.map(late).chain(more).map(Observation::Attempt));
        report_with(Settings::default(), told).targets[0].inferred_retries.to_string()
    };
    let title =
        "Inferred retries after 100 successes a second, by the time-out, and calls a second as the time-outs begin";
    assert_golden("onsets.txt", &map(title, &[250, 500], &[100, 118, 120, 158, 162, 200], cell));
}

#[test]
fn loops_among_like_calls() {
    let cell = |(callers, every): (u64, u64), served: u64| {
        let one = |(caller, round): (u64, u64)| {
            let (tid, slept) = (retry_core::Tid(caller as u32), Span::millis(round * every));
            let pauses = Pauses { slept, rested: slept, ..Pauses::default() };
            Observation::Attempt(Attempt {
                tid,
                pauses,
                ..distinct(millis(20_010 + caller * every / callers + round * every), 0)
            })
        };
        let loops = (0..callers).flat_map(|caller| (0..4000 / every).map(move |round| (caller, round))).map(one);
        let flow = |n: u64| {
            Observation::Served(Served {
                pid: Pid(1),
                target: peer(80),
                count: 1,
                first: millis(20_000 + n * 1000 / served),
                last: millis(20_000 + n * 1000 / served),
                lines: 1,
            })
        };
        let report =
            report_with(Settings::default(), healthy(200, 25, 4, 1).chain(loops).chain((1..served * 4).map(flow)));
        let (target, forecast) = (&report.targets[0], report.targets[0].forecast.as_ref());
        format!("{}/{}", target.inferred_retries, forecast.map_or(0.0, |it| it.amplification))
    };
    let title = "Inferred retries, and the forecast, after 40 successes a second: by loops and their ms, and successes that go on";
    assert_golden(
        "loops-among-calls.txt",
        &map(title, &[(2, 50), (3, 50), (4, 50), (12, 100)], &[0, 15, 25, 40], cell),
    );
}

#[test]
fn layers() {
    let has_layers = |report: &Report| {
        report.findings.iter().any(|it| it.kind == retry_core::findings::Kind::NestedRetries).to_string()
    };
    let through = |(lead, tail): (u64, u64), (pid, port): (u32, u16), took: u64| {
        let round = |start: u64| {
            let inner = move |after| Attempt {
                pid: Pid(pid),
                target: peer(port),
                ..Attempt::bare(Pid(1), peer(0), millis(start + after), REFUSED)
            };
            [inner(lead), inner(took - tail), Attempt { end: millis(start + took), ..distinct(millis(start), 0) }]
        };
        has_layers(&report((0..5).flat_map(|n| round(n * 1000))))
    };
    let hops = [(0, 1), (1, 0), (10, 10), (11, 1), (1, 11), (25, 25), (26, 1)];
    let maps = [
        map(
            "Two attempts inside each of another's, by their ms from its two ends, and its length",
            &hops,
            &[80, 400],
            |hop, took| through(hop, (2, 81), took),
        ),
        map("The same, by their process and port", &[1, 2], &[80, 81], |pid, port| through((1, 1), (pid, port), 400)),
        map(
            "Rounds of waits of 100 and 200 ms that start over, by how much longer each other round's are, and their number",
            &[20, 30, 90, 110],
            &[3, 4, 5],
            |percent, rounds| {
                let round = |n: u64| [100, 200, 1].map(|wait| wait * (100 + n % 2 * percent) / 100);
                has_layers(&report(waiting((0..rounds).flat_map(round).take(rounds as usize * 3 - 1))))
            },
        ),
    ];
    assert_golden("layers.txt", &maps.join("\n"));
}

#[test]
fn herds() {
    let cell = |(loops, bystanders): (u64, u64), wait: u64| {
        let one = |call: u64| {
            let offset = if call < loops {
                Span::micros(call)
            } else {
                Span::millis(wait) * [3, 7][call as usize % 2] / 10 + Span::millis(wait) * (call % 7) / 30
            };
            (0..4).map(move |round| Observation::Attempt(distinct(millis(1000 + round * wait) + offset, call)))
        };
        let ticks = (0..40).map(|half| Observation::Tick(millis(half * 500)));
        let report = report_with(Settings::default(), (0..loops + bystanders).flat_map(one).chain(ticks));
        let herd = report.findings.iter().find(|it| it.kind == retry_core::findings::Kind::Herd);
        herd.map_or(".".into(), |it| it.evidence.split(" loops").next().unwrap().replace("About ", "~"))
    };
    let rows = [(9, 0), (10, 0), (10, 10), (10, 11), (12, 11), (1500, 0)];
    assert_golden(
        "herds.txt",
        &map("The loops in a herd, by those in step and out of it, and their wait", &rows, &[100, 3000], cell),
    );
}

#[test]
fn capacities() {
    let cell = |rate: u64, (served, last_ms): (u64, u64)| {
        let late = Attempt {
            start: millis(19_000),
            end: millis(20_000),
            ..attempt(Time(0), request(0), Some(Failure::Timeout))
        };
        let one = |n: u64| {
            let end = millis(20_001) + Span::seconds(n) / rate;
            Attempt {
                end,
                ..attempt(end - Span::millis(800 - (800 - last_ms) * n / (served - 1)), request(n + 1), None)
            }
        };
        let told =
            healthy(200, 50, 1, !0).chain([late].into_iter().chain((0..served).map(one)).map(Observation::Attempt));
        let report = report_with(Settings::default(), told.chain([Observation::Tick(millis(40_000))]));
        report.targets[0].forecast.as_ref().and_then(|it| it.capacity_per_s).map_or(".".into(), |it| it.to_string())
    };
    let title = "Capacity after 20 successes a second and a time-out: by the backlog's rate, and its length and last ms, from 800";
    assert_golden(
        "capacities.txt",
        &map(title, &[21, 25, 100], &[(12, 300), (13, 199), (13, 200), (13, 600), (13, 601)], cell),
    );
}
