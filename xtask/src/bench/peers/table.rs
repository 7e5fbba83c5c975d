//! Medians, spread and ratios.

use std::collections::BTreeMap;

use super::observers::Observer;
use super::workloads::Workload;

/// Rates, in the order of their rounds.
#[derive(Default)]
pub struct Samples(BTreeMap<(&'static str, Observer), Vec<f64>>);

/// The lower quartile, the median and the upper quartile.
pub fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}

impl Samples {
    pub fn add(&mut self, workload: &'static str, observer: Observer, rate: f64) {
        self.0.entry((workload, observer)).or_default().push(rate);
    }

    /// A ratio is the median of those within each round. For a call it is of times, and otherwise of throughputs.
    pub fn print(&self, workloads: &[&Workload]) {
        for workload in workloads {
            let of = |observer| -> Vec<f64> {
                self.0[&(workload.name, observer)]
                    .iter()
                    .map(|&rate| if workload.is_call { 1e9 / rate } else { rate })
                    .collect()
            };
            let unit = if workload.is_call { "ns" } else { "per s" };
            println!("\n{:24} {unit:>9}  {:>7}  {:>10}  {:>8}", workload.name, "spread", "to nothing", "to floor");
            for &observer in workload.observers {
                let [low, median, high] = quartiles(of(observer));
                let to = |base| quartiles(of(observer).iter().zip(of(base)).map(|(own, base)| own / base).collect())[1];
                let (spread, to_nothing, to_floor) =
                    ((high - low) / median * 50.0, to(Observer::Nothing), to(Observer::Floor));
                println!("  {:22} {median:9.0}  ±{spread:5.1}%  {to_nothing:10.2}  {to_floor:8.2}", observer.name());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_are_taken_from_the_sorted_values() {
        assert_eq!(quartiles((1..=9).rev().map(f64::from).collect()), [3.0, 5.0, 7.0]);
        assert_eq!(quartiles(vec![4.0]), [4.0; 3]);
    }
}
