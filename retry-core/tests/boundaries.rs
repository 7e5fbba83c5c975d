//! Where one verdict turns into another, as maps in `golden/`. A cell is the engine's verdict on a row and a column.

use std::fmt::{Debug, Write};

use retry_core::report::Report;
use retry_core::{Attempt, Failure, Observation, Pauses, Pid, Served, Settings, Span, Time};

use crate::load::{refused, waiting};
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

/// So many successes that end at 20 s, counted in batches.
fn healthy(count: u64, every_ms: u64, batch: u64, lines: u64) -> impl Iterator<Item = Observation> {
    (0..count / batch).map(move |back| {
        let last = millis(20_000 - back * batch * every_ms);
        let first = last - Span::millis(every_ms) * (batch - 1);
        Observation::Served(Served { pid: Pid(1), target: peer(80), count: batch, first, last, lines })
    })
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
    assert_golden("shapes", &maps.join("\n"));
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
    assert_golden("failovers", &maps.join("\n"));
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
        "capacities",
        &map(title, &[21, 25, 100], &[(12, 300), (13, 199), (13, 200), (13, 600), (13, 601)], cell),
    );
}
