//! How well predictions match the labels that came with the data.

use crate::Result;
use crate::labels::{Labels, NO_CLASS};
use crate::outputs::{OutputKind, Outputs, likeliest};

/// A tally over the rows that have a label.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    kind: OutputKind,
    rows: usize,
    unknown_class_rows: usize,
    correct: f64,
    /// For each regression output, the sums of the absolute and of the squared errors.
    errors: Vec<(f64, f64)>,
}

impl Score {
    pub(crate) fn new(outputs: &Outputs) -> Self {
        let kind = outputs.kind();
        let errors = vec![(0.0, 0.0); if kind == OutputKind::Values { outputs.len() } else { 0 }];
        Self { kind, rows: 0, unknown_class_rows: 0, correct: 0.0, errors }
    }

    /// The rows that have a label.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The rows of a class that the model does not have. They count as wrong.
    pub fn unknown_class_rows(&self) -> usize {
        self.unknown_class_rows
    }

    /// The share of the rows, or of all their yes-or-no labels, that is right. Quantities have none.
    pub fn accuracy(&self) -> Option<f64> {
        (self.kind != OutputKind::Values).then(|| self.correct / self.rows as f64)
    }

    /// The root of the mean squared error of each quantity, in its own units.
    pub fn rmse(&self) -> Vec<f64> {
        self.errors.iter().map(|(_, squared)| (squared / self.rows as f64).sqrt()).collect()
    }

    /// The mean absolute error of each quantity, in its own units.
    pub fn mae(&self) -> Vec<f64> {
        self.errors.iter().map(|(absolute, _)| absolute / self.rows as f64).collect()
    }

    /// Counts the rows of `labels`, for which `values` were predicted.
    pub(crate) fn add(&mut self, outputs: &Outputs, labels: &Labels, values: &[f64]) -> Result<()> {
        let classes = match self.kind {
            OutputKind::Classes => outputs.classes_of_rows(labels)?,
            _ => outputs.check_width(labels, outputs.len()).map(|()| Vec::new())?,
        };
        let rows = labels.values.chunks(labels.width).zip(values.chunks(outputs.names().len()));
        for (row, (labels, values)) in rows.enumerate() {
            if !labels.iter().all(|label| label.is_finite()) {
                continue;
            }
            self.rows += 1;
            let pairs = values.iter().zip(labels);
            match self.kind {
                OutputKind::Classes => match classes[row] {
                    NO_CLASS => self.unknown_class_rows += 1,
                    class => self.correct += f64::from(class as usize == likeliest(values)),
                },
                OutputKind::Flags => {
                    let right = pairs.filter(|(x, y)| (**x > 0.5) == (**y > 0.5));
                    self.correct += right.count() as f64 / labels.len() as f64;
                }
                OutputKind::Values => {
                    for ((absolute, squared), (x, y)) in self.errors.iter_mut().zip(pairs) {
                        *absolute += (x - y).abs();
                        *squared += (x - y).powi(2);
                    }
                }
            }
        }
        Ok(())
    }
}
