//! Each observer's ratio to the unobserved batch of the same round, with its confidence interval.

use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::{Data, Median, Statistics};

use super::observers::Observer;
use super::workloads::Workload;

/// Figures, in the order of their rounds.
#[derive(Default)]
pub struct Samples(BTreeMap<(&'static str, Observer), Vec<f64>>);

pub fn median(values: Vec<f64>) -> f64 {
    Data::new(values).median()
}

/// The geometric mean of the pairs' ratios, between the ends of its 95% confidence interval. A median would leave out the
/// batches in which the daemon looks closer.
fn ratio(own: &[f64], base: &[f64]) -> [f64; 3] {
    let logs: Vec<_> = own.iter().zip(base).map(|(own, base)| (own / base).ln()).collect();
    let count = logs.len() as f64;
    let quantile = StudentsT::new(0.0, 1.0, count - 1.0).map_or(f64::NAN, |it| it.inverse_cdf(0.975));
    let (mean, margin) = (logs.iter().mean(), quantile * logs.iter().std_dev() / count.sqrt());
    [mean - margin, mean, mean + margin].map(f64::exp)
}

impl Samples {
    pub fn add(&mut self, workload: &'static str, observer: Observer, figure: f64) {
        self.0.entry((workload, observer)).or_default().push(figure);
    }

    pub fn print(&self, workloads: &[&Workload]) {
        for workload in workloads {
            let of = |observer| self.0.get(&(workload.name, observer));
            let Some(base) = of(Observer::Nothing) else { continue };
            println!(
                "\n{}: {:.0} {} unobserved, {} rounds",
                workload.name,
                median(base.clone()),
                workload.unit,
                base.len()
            );
            for (observer, own) in workload.observers.iter().filter_map(|&it| Some((it, of(it)?))) {
                let [low, mean, high] = ratio(own, base);
                println!("  {:10} {mean:6.3}  ({low:.3} to {high:.3})", observer.name());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_that_falls_on_both_of_a_pair_does_not_widen_the_interval() {
        let rounded = |own: [f64; 3]| ratio(&own, &[100.0, 200.0, 400.0]).map(|it| (it * 1000.0).round() / 1000.0);
        assert_eq!(rounded([98.0, 196.0, 392.0]), [0.98; 3]);
        // With two degrees of freedom the margin is 4.303 standard errors.
        assert_eq!(rounded([110.0, 200.0, 400.0 / 1.1]), [0.789, 1.0, 1.267]);
    }
}
