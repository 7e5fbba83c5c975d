//! The registry in Prometheus's text format.
//!
//! The families are built from a copy of the registry, and not kept in the crate's `*Vec` types, which hash label values
//! with nothing between them: `("app1", "80")` and `("app", "180")` would share a series.

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use retry_core::judge::Severity;
use retry_probes::Probe;

use super::incidents;
use super::labels::OTHER;
use super::registry::{ATTEMPT_BOUNDS, Count, Histogram, Registry, WAIT_BOUNDS};
use crate::silence::Silence;

/// The daemon's own state.
#[derive(Clone, Default)]
pub struct Status {
    pub probes: Vec<(Probe, bool)>,
    pub history_is_up: bool,
    pub config_is_current: bool,
    pub lost_events: u64,
    pub shed_attempts: u64,
    pub skipped_hook_runs: u64,
    pub syscalls_unwatched_seconds: f64,
    pub evictions: u64,
    pub dropped_log_lines: u64,
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub silences: Vec<Silence>,
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}

fn counter(labels: &[(&str, &str)], value: f64) -> Metric {
    let (mut metric, mut counter) = (labelled(labels), proto::Counter::default());
    counter.set_value(value);
    metric.set_counter(counter);
    metric
}

fn gauge(labels: &[(&str, &str)], value: f64) -> Metric {
    let (mut metric, mut gauge) = (labelled(labels), proto::Gauge::default());
    gauge.set_value(value);
    metric.set_gauge(gauge);
    metric
}

fn histogram(source: &Histogram, bounds: &[f64]) -> Metric {
    let (mut metric, mut histogram) = (Metric::default(), proto::Histogram::default());
    let buckets = bounds.iter().zip(source.buckets).scan(0, |below, (&bound, count)| {
        let mut bucket = proto::Bucket::default();
        *below = count.saturating_add(*below);
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(*below);
        Some(bucket)
    });
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(source.count);
    histogram.set_sample_sum(source.sum);
    metric.set_histogram(histogram);
    metric
}

pub fn families(registry: Registry, status: Status) -> Vec<MetricFamily> {
    use MetricType::{COUNTER, GAUGE, HISTOGRAM};
    let pairs =
        || registry.pairs.iter().map(|((service, target), it)| ([("service", &**service), ("target", &**target)], it));
    let failures = pairs().flat_map(|([service, target], counters)| {
        counters.failures.iter().map(move |(error, &count)| counter(&[service, target, ("error", error)], count as f64))
    });
    let unread = pairs().flat_map(|([service, target], counters)| {
        counters
            .unread
            .iter()
            .map(move |(reason, &count)| counter(&[service, target, ("reason", reason)], count as f64))
    });
    let episodes = registry
        .episodes
        .iter()
        .map(|((service, outcome), &(count, _))| counter(&[("service", service), ("outcome", outcome)], count as f64));
    let findings = registry.findings.iter().map(|((kind, severity), &count)| {
        counter(&[("kind", &kind.to_string()), ("severity", severity.name())], count as f64)
    });
    let incidents = incidents::of(registry.incidents.values().map(|(it, _)| &**it), &status.silences);
    let (named, unnamed) = incidents.split_at(incidents.len().min(registry.room_for_incidents()));
    let open = named.iter().map(|it| {
        gauge(
            &[("incident", &it.id), ("severity", it.severity.name()), ("service", &it.service), ("target", &it.target)],
            1.0,
        )
    });
    let others = Severity::ALL.into_iter().filter_map(|severity| {
        let labels = [("incident", OTHER), ("severity", severity.name()), ("service", OTHER), ("target", OTHER)];
        Some(unnamed.iter().filter(|it| it.severity == severity).count())
            .filter(|&it| it > 0)
            .map(|it| gauge(&labels, it as f64))
    });
    let details = named.iter().map(|it| {
        let details = it.details.iter().map(|(name, value)| (*name, &**value));
        gauge(&[("incident", &*it.id)].into_iter().chain(details).collect::<Vec<_>>(), 1.0)
    });
    let standing = registry.active(&status.silences, 2 * named.len());
    let active = |part: fn(&Count) -> u64| {
        let series =
            standing.iter().filter(|(_, count)| part(count) > 0).map(|((kind, severity, (service, target)), count)| {
                gauge(
                    &[("kind", kind.name()), ("severity", severity.name()), ("service", service), ("target", target)],
                    part(count) as f64,
                )
            });
        series.collect()
    };
    let probes = status.probes.iter().map(|&(probe, is_up)| gauge(&[("probe", &probe.to_string())], is_up.into()));
    let (total, level) = (|value: u64| vec![counter(&[], value as f64)], |value: f64| vec![gauge(&[], value)]);

    let families: [(&str, MetricType, &str, Vec<Metric>); _] = [
        (
            "attempts_total",
            COUNTER,
            "Attempts, retries included.",
            pairs().map(|(labels, it)| counter(&labels, it.attempts as f64)).collect(),
        ),
        (
            "retries_total",
            COUNTER,
            "Attempts that repeat a failed one.",
            pairs().map(|(labels, it)| counter(&labels, it.retries.floor())).collect(),
        ),
        ("failures_total", COUNTER, "Attempts that failed.", failures.collect()),
        ("unread_attempts_total", COUNTER, "Attempts whose replies could not be read.", unread.collect()),
        ("episodes_total", COUNTER, "Retry episodes that have ended.", episodes.collect()),
        (
            "episode_attempts",
            HISTOGRAM,
            "Attempts in each episode that has ended.",
            vec![histogram(&registry.attempts_per_episode, &ATTEMPT_BOUNDS)],
        ),
        ("wait_seconds", HISTOGRAM, "The wait before each retry.", vec![histogram(&registry.waits, &WAIT_BOUNDS)]),
        ("findings_active", GAUGE, "Findings that are open, or have lately cleared.", active(|count| count.all)),
        ("findings_assumed", GAUGE, "Those of them whose evidence is only assumed.", active(|count| count.assumed)),
        (
            "incidents_active",
            GAUGE,
            "Incidents that are open, or have lately ended, by their root.",
            open.chain(others).collect(),
        ),
        ("incident_info", GAUGE, "What is known of each of them.", details.collect()),
        ("findings_total", COUNTER, "Findings that have opened at, or risen to, a severity.", findings.collect()),
        ("lost_events_total", COUNTER, "Events known to be lost.", total(status.lost_events)),
        ("shed_attempts_total", COUNTER, "Attempts that were only counted, to keep up.", total(status.shed_attempts)),
        ("skipped_hook_runs_total", COUNTER, "Hook runs that the kernel skipped.", total(status.skipped_hook_runs)),
        ("evictions_total", COUNTER, "Things forgotten early, to stay within a bound.", total(status.evictions)),
        (
            "dropped_log_lines_total",
            COUNTER,
            "Lines that a stalled log had no room for.",
            total(status.dropped_log_lines),
        ),
        ("probe_up", GAUGE, "Whether a probe is attached and being read.", probes.collect()),
        (
            "syscalls_unwatched_seconds_total",
            COUNTER,
            "Time for which the system call hook was detached, since nothing gave reason for it.",
            vec![counter(&[], status.syscalls_unwatched_seconds)],
        ),
        ("history_up", GAUGE, "Whether findings are being stored.", level(status.history_is_up.into())),
        (
            "config_last_reload_successful",
            GAUGE,
            "Whether the last reload took effect.",
            level(status.config_is_current.into()),
        ),
        ("process_cpu_seconds_total", COUNTER, "The daemon's own CPU time.", vec![counter(&[], status.cpu_seconds)]),
        ("process_resident_memory_bytes", GAUGE, "The daemon's own memory.", level(status.resident_bytes as f64)),
    ];
    let family = |(name, kind, help, metrics): (&str, _, &str, Vec<_>)| {
        let mut family = MetricFamily::default();
        family.set_name(format!("retryscope_{name}"));
        family.set_field_type(kind);
        family.set_help(help.to_owned());
        family.set_metric(metrics);
        family
    };
    families.into_iter().filter(|(.., metrics)| !metrics.is_empty()).map(family).collect()
}

pub fn encode(families: &[MetricFamily]) -> String {
    // Encoding fails only for a family with no name or no metrics.
    TextEncoder::new().encode_to_string(families).unwrap_or_default()
}
