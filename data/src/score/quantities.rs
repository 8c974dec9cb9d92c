//! The figures of a regression.

use super::histogram::{Histogram, number_key, number_of};
use super::{Metrics, Score, finite};
use crate::text::{listed, six_digits};

/// Weighted sums over the rows.
#[derive(Debug)]
pub struct Quantities {
    names: Vec<String>,
    weight: f64,
    sums: Vec<Sums>,
    /// Each quantity's labels, whose distances from their mean are only known at the end.
    histograms: Vec<Histogram>,
    first_answer: Vec<f64>,
    answers_vary: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    absolute_errors: f64,
    squared_errors: f64,
    mean: f64,
    /// The labels' squared distances from their mean.
    spread: f64,
}

impl Quantities {
    pub fn new(names: &[String]) -> Self {
        Self {
            names: names.to_vec(),
            weight: 0.0,
            sums: vec![Sums::default(); names.len()],
            histograms: Histogram::for_outputs(names.len()),
            first_answer: Vec::new(),
            answers_vary: false,
        }
    }

    pub fn add(&mut self, labels: &[f64], values: &[f64], row_weight: f32) {
        let weight = f64::from(row_weight);
        if self.weight == 0.0 {
            self.first_answer = values.to_vec();
        }
        self.answers_vary = self.answers_vary || values != self.first_answer;
        self.weight += weight;
        let share = weight / self.weight;
        for ((sums, &label), &value) in self.sums.iter_mut().zip(labels).zip(values) {
            sums.absolute_errors += weight * (value - label).abs();
            sums.squared_errors += weight * (value - label).powi(2);
            // Welford's update: a large offset costs no digits, and a constant has no spread.
            let distance = label - sums.mean;
            sums.mean += share * distance;
            sums.spread += weight * distance * (label - sums.mean);
        }
        for (histogram, &label) in self.histograms.iter_mut().zip(labels) {
            histogram.add(number_key(label), true, row_weight);
        }
    }

    pub fn finish(mut self, score: &mut Score) {
        if self.weight == 0.0 {
            return;
        }
        score.approximate = self.histograms.iter().any(Histogram::is_approximate);
        let (histograms, weight) = (std::mem::take(&mut self.histograms), self.weight);
        let sums = || self.sums.iter();
        let r2 = |errors: f64, sums: &Sums| finite(1.0 - errors / sums.spread);
        let distances = histograms.into_iter().zip(sums()).map(|(histogram, sums)| {
            let mut sum = 0.0;
            histogram.visit(|key, [_, weight]| sum += weight * (number_of(key) - sums.mean).abs());
            sum / weight
        });
        score.baseline.mean = all_finite(sums().map(|it| it.mean));
        score.baseline.metrics = Metrics {
            rmse: all_finite(sums().map(|it| (it.spread / weight).sqrt())),
            mae: all_finite(distances),
            r2: sums().map(|it| r2(it.spread, it)).collect(),
            ..Metrics::default()
        };
        score.metrics = Metrics {
            rmse: all_finite(sums().map(|it| (it.squared_errors / weight).sqrt())),
            mae: all_finite(sums().map(|it| it.absolute_errors / weight)),
            r2: sums().map(|it| r2(it.squared_errors, it)).collect(),
            ..Metrics::default()
        };
        score.warning = self.warning(&score.metrics.r2);
        score.names = self.names;
    }

    fn warning(&self, r2: &[Option<f64>]) -> Option<String> {
        let poor = self.names.iter().zip(r2).filter(|(_, r2)| r2.is_some_and(|r2| r2 <= 0.0));
        let poor: Vec<&String> = poor.map(|(name, _)| name).collect();
        let text = "the model is no better than always answering the mean";
        Some(match self.first_answer[..] {
            _ if r2.iter().all(Option::is_none) => return None,
            [value] if !self.answers_vary => {
                format!("the model answers {} for every row", six_digits(value))
            }
            _ if !self.answers_vary => "the model gives the same answer for every row".into(),
            _ if poor.is_empty() => return None,
            _ if poor.len() == self.names.len() => text.into(),
            _ => format!("{text} for {}", listed(&poor, 5)),
        })
    }
}

/// Empty if any has overflowed.
fn all_finite(values: impl Iterator<Item = f64>) -> Vec<f64> {
    values.map(finite).collect::<Option<_>>().unwrap_or_default()
}
