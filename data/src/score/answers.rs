//! The figures of classes, and of several yes-or-no labels.

use super::histogram::{Histogram, probability_key};
use super::{Metrics, Score, finite};
use crate::labels::NO_CLASS;
use crate::outputs::likeliest;
use crate::text::shortened;

/// The most classes that have a confusion matrix.
const MOST_CONFUSED: usize = 100;

/// Sums of row weights, over rows that each have one class or several yes-or-no labels.
#[derive(Debug)]
pub struct Answers {
    names: Vec<String>,
    are_flags: bool,
    /// The rows whose class is one of the model's, and those whose class is not.
    known: f64,
    unknown: f64,
    /// Over every label, if there are several.
    right: f64,
    log_loss: f64,
    counts: Vec<Counts>,
    /// The probabilities of each output; of two classes, only the second's.
    histograms: Vec<Histogram>,
    confusion: Vec<Vec<f64>>,
}

/// Of one class against the rest, or of one label.
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    actual: f64,
    predicted: f64,
    both: f64,
    /// The sum of a label's values, which may lie between 0 and 1.
    sum: f64,
}

impl Answers {
    pub fn new(names: &[String], are_flags: bool) -> Self {
        let count = names.len();
        let side = if are_flags || count > MOST_CONFUSED { 0 } else { count };
        Self {
            names: names.to_vec(),
            are_flags,
            known: 0.0,
            unknown: 0.0,
            right: 0.0,
            log_loss: 0.0,
            counts: vec![Counts::default(); count],
            histograms: Histogram::for_outputs(if count == 2 && !are_flags { 1 } else { count }),
            confusion: vec![vec![0.0; side]; side],
        }
    }

    pub fn add_class(&mut self, class: u32, probabilities: &[f64], row_weight: f32) {
        let weight = f64::from(row_weight);
        if class == NO_CLASS {
            self.unknown += weight;
            return;
        }
        let (class, answer) = (class as usize, likeliest(probabilities));
        self.known += weight;
        self.log_loss += weight * surprise(probabilities[class]);
        self.counts[class].actual += weight;
        self.counts[answer].predicted += weight;
        if answer == class {
            self.counts[class].both += weight;
            self.right += weight;
        }
        if let Some(row) = self.confusion.get_mut(class) {
            row[answer] += weight;
        }
        let first = probabilities.len() - self.histograms.len();
        for (histogram, at) in self.histograms.iter_mut().zip(first..) {
            histogram.add(probability_key(probabilities[at]), at == class, row_weight);
        }
    }

    pub fn add_flags(&mut self, labels: &[f64], probabilities: &[f64], row_weight: f32) {
        let weight = f64::from(row_weight);
        self.known += weight;
        for (at, (&label, &probability)) in labels.iter().zip(probabilities).enumerate() {
            let (label, counts) = (label.clamp(0.0, 1.0), &mut self.counts[at]);
            let (holds, is_predicted) = (label > 0.5, probability > 0.5);
            self.right += weight * f64::from(holds == is_predicted);
            self.log_loss += weight * binary_log_loss(label, probability);
            counts.actual += weight * f64::from(holds);
            counts.predicted += weight * f64::from(is_predicted);
            counts.both += weight * f64::from(holds && is_predicted);
            counts.sum += weight * label;
            if let Some(histogram) = self.histograms.get_mut(at) {
                histogram.add(probability_key(probability), holds, row_weight);
            }
        }
    }

    pub fn finish(mut self, score: &mut Score) {
        score.approximate = self.histograms.iter().any(Histogram::is_approximate);
        let auc = mean(std::mem::take(&mut self.histograms).into_iter().map(area_under_curve));
        let labels = if self.are_flags { self.counts.len() as f64 } else { 1.0 };
        score.metrics = Metrics {
            accuracy: finite(self.right / ((self.known + self.unknown) * labels)),
            log_loss: finite(self.log_loss / (self.known * labels)),
            auc,
            macro_f1: mean(self.counts.iter().map(Counts::f1)),
            ..Metrics::default()
        };
        if self.known == 0.0 {
            return;
        }
        let baseline = if self.are_flags { self.flags_baseline() } else { self.class_baseline() };
        score.baseline.metrics = Metrics { auc: auc.map(|_| 0.5), ..baseline };
        score.baseline.class = (!self.are_flags).then(|| self.names[self.commonest()].clone());
        score.warning = self.warning(score);
        if !self.confusion.is_empty() {
            (score.names, score.confusion) = (self.names, self.confusion);
        }
    }

    fn commonest(&self) -> usize {
        likeliest(&self.counts.iter().map(|counts| counts.actual).collect::<Vec<_>>())
    }

    fn class_baseline(&self) -> Metrics {
        let most = self.counts[self.commonest()].actual;
        let shares = self.counts.iter().map(|it| it.actual / self.known).filter(|&it| it > 0.0);
        let f1 = 2.0 * most / (most + self.known);
        Metrics {
            accuracy: finite(most / (self.known + self.unknown)),
            log_loss: finite(shares.clone().map(|share| share * surprise(share)).sum()),
            macro_f1: finite(f1 / shares.count() as f64),
            ..Metrics::default()
        }
    }

    fn flags_baseline(&self) -> Metrics {
        let (counts, all) = (self.counts.iter(), self.known);
        let f1 = |&Counts { actual, .. }: &Counts| match actual > all / 2.0 {
            true => Counts { actual, predicted: all, both: actual, sum: 0.0 }.f1(),
            false => Counts { actual, ..Counts::default() }.f1(),
        };
        Metrics {
            accuracy: mean(counts.clone().map(|it| it.actual.max(all - it.actual) / all)),
            log_loss: mean(counts.clone().map(|it| binary_log_loss(it.sum / all, it.sum / all))),
            macro_f1: mean(counts.map(f1)),
            ..Metrics::default()
        }
    }

    fn warning(&self, score: &Score) -> Option<String> {
        let (model, baseline) = (score.metrics(), score.baseline());
        let is_constant = |weight: f64| weight == 0.0 || weight == self.known;
        // Rows that all have one answer cannot show that a model is better than that answer.
        if self.counts.iter().all(|counts| is_constant(counts.actual)) {
            return None;
        }
        let fault = if self.counts.iter().all(|counts| is_constant(counts.predicted)) {
            let class = self.counts.iter().position(|it| it.predicted > 0.0);
            match class.filter(|_| !self.are_flags) {
                Some(at) => format!("answers \"{}\" for every row", shortened(&self.names[at])),
                None => "gives the same answer for every row".into(),
            }
        } else if !exceeds(model.accuracy, baseline.accuracy) {
            "is no more accurate than always giving the commonest answer".into()
        } else {
            return None;
        };
        let figures = [
            ("log loss", exceeds(baseline.log_loss, model.log_loss)),
            ("AUC", exceeds(model.auc, baseline.auc)),
            ("macro F1", exceeds(model.macro_f1, baseline.macro_f1)),
        ];
        let better: Vec<&str> = figures.iter().filter(|it| it.1).map(|it| it.0).collect();
        let rest = match &better[..] {
            [] => "it is no better than the baseline by any figure".into(),
            [only] => format!("it beats the baseline only in {only}"),
            [first @ .., last] => {
                format!("it does beat the baseline in {} and {last}", first.join(", "))
            }
        };
        Some(format!("the model {fault}; {rest}"))
    }
}

/// By more than the rounding of a long sum.
fn exceeds(one: Option<f64>, other: Option<f64>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one > other + 1e-9)
}

impl Counts {
    /// NaN for a class that neither occurs nor is predicted.
    fn f1(&self) -> f64 {
        2.0 * self.both / (self.actual + self.predicted)
    }
}

/// The chance that a positive row has a higher probability than a negative one, with a tie as a
/// half. NaN without rows of both kinds.
fn area_under_curve(histogram: Histogram) -> f64 {
    let (mut area, mut negatives, mut positives) = (0.0, 0.0, 0.0);
    histogram.visit(|_, [negative, positive]| {
        area += positive * (negatives + negative / 2.0);
        negatives += negative;
        positives += positive;
    });
    area / (negatives * positives)
}

/// The negative logarithm. As in scikit-learn, one certain mistake costs 36 and not infinity.
fn surprise(probability: f64) -> f64 {
    probability.max(f64::EPSILON).ln().abs()
}

fn binary_log_loss(label: f64, probability: f64) -> f64 {
    label * surprise(probability) + (1.0 - label) * surprise(1.0 - probability)
}

/// Of those that are defined.
fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let add = |(sum, count), value| (sum + value, count + 1.0);
    let (sum, count) = values.filter(|value| !value.is_nan()).fold((0.0, 0.0), add);
    finite(sum / count)
}
