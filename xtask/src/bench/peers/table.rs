//! Each observer's ratio to the unobserved batch of the same round, with its confidence interval.

use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::{Data, Median, Statistics};

use super::observers::Observer;
use super::workloads::{Batch, Workload};

/// In the order of their rounds.
#[derive(Default)]
pub struct Samples(BTreeMap<(&'static str, Observer), Vec<Batch>>);

pub fn median(values: Vec<f64>) -> f64 {
    Data::new(values).median()
}

/// A ratio between the ends of its 95% confidence interval, from its logarithm and the standard error of that.
fn interval(log: f64, error: f64, degrees_of_freedom: f64) -> [f64; 3] {
    let margin = error * StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(f64::NAN, |it| it.inverse_cdf(0.975));
    [log - margin, log, log + margin].map(f64::exp)
}

/// The geometric mean. A median would leave out the batches in which the daemon looks closer.
fn mean_ratio(logs: &[f64]) -> [f64; 3] {
    let count = logs.len() as f64;
    interval(logs.mean(), logs.std_dev() / count.sqrt(), count - 1.0)
}

/// The ratio where the core is as fast for both batches: the intercept of a regression on the ratio of its speeds.
fn ratio_at_equal_speed(logs: &[f64], speeds: &[f64]) -> [f64; 3] {
    let (count, slope) = (logs.len() as f64, speeds.covariance(logs) / speeds.variance());
    let residual = (logs.variance() - slope * slope * speeds.variance()).max(0.0) * (count - 1.0) / (count - 2.0);
    let leverage = 1.0 / count + speeds.mean().powi(2) / (speeds.variance() * (count - 1.0));
    interval(logs.mean() - slope * speeds.mean(), (residual * leverage).sqrt(), count - 2.0)
}

impl Samples {
    pub fn add(&mut self, workload: &'static str, observer: Observer, batch: Batch) {
        self.0.entry((workload, observer)).or_default().push(batch);
    }

    pub fn print(&self, workloads: &[&Workload]) {
        let shown = |[low, ratio, high]: [f64; 3]| format!("{ratio:.3} ({low:.3} to {high:.3})");
        for workload in workloads {
            let of = |observer| self.0.get(&(workload.name, observer));
            let Some(base) = of(Observer::Nothing) else { continue };
            let usual = median(base.iter().map(|it| it.figure).collect());
            println!("\n{}: {usual:.0} {} unobserved, {} rounds", workload.name, workload.unit, base.len());
            for (observer, own) in workload.observers.iter().filter_map(|&it| Some((it, of(it)?))) {
                let pairs = || own.iter().zip(base);
                let logs: Vec<_> = pairs().map(|(own, base)| (own.figure / base.figure).ln()).collect();
                let speeds: Option<Vec<_>> = pairs().map(|(own, base)| Some((own.speed? / base.speed?).ln())).collect();
                let (name, plain) = (observer.name(), shown(mean_ratio(&logs)));
                match speeds {
                    Some(speeds) => {
                        println!("  {name:12} {}   uncorrected {plain}", shown(ratio_at_equal_speed(&logs, &speeds)))
                    }
                    None => println!("  {name:12} {plain}"),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(ratios: [f64; 3]) -> [f64; 3] {
        ratios.map(|it| (it * 1000.0).round() / 1000.0)
    }

    #[test]
    fn with_two_degrees_of_freedom_the_margin_is_4_3_standard_errors() {
        assert_eq!(rounded(mean_ratio(&[1.1, 1.0, 1.0 / 1.1].map(f64::ln))), [0.789, 1.0, 1.267]);
    }

    #[test]
    fn what_the_speed_of_the_core_explains_is_taken_out() {
        let speeds = [0.1, -0.02, 0.05, 0.2];
        let logs = speeds.map(|speed| 0.98_f64.ln() + 2.0 * speed);
        assert_eq!(rounded(ratio_at_equal_speed(&logs, &speeds)), [0.98; 3]);
        assert!(mean_ratio(&logs)[1] > 1.1);
    }
}
