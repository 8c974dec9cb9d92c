//! From batches of labels and predictions to a score, in memory that does not grow with the rows.

use warpmill::Targets;

use super::answers::Answers;
use super::quantities::Quantities;
use super::{Score, Source};
use crate::Result;
use crate::labels::{Labels, NO_CLASS};
use crate::outputs::{OutputKind, Outputs, likeliest};

/// The rows so far. Predictions are as [`Outputs::interpret`] gives them.
#[derive(Debug)]
pub struct Tally {
    /// Only its counts are filled in.
    score: Score,
    sums: Sums,
}

#[derive(Debug)]
enum Sums {
    Answers(Answers),
    Quantities(Quantities),
}

impl Tally {
    pub fn new(outputs: &Outputs) -> Self {
        let sums = match outputs.kind() {
            OutputKind::Values => Sums::Quantities(Quantities::new(outputs.names())),
            kind => Sums::Answers(Answers::new(outputs.names(), kind == OutputKind::Flags)),
        };
        Self { score: Score::default(), sums }
    }

    /// Counts those rows of a file's `labels` that are not missing.
    pub fn add(&mut self, outputs: &Outputs, labels: &Labels, values: &[f64]) -> Result<()> {
        let classes = match outputs.kind() {
            OutputKind::Classes => outputs.classes_of_rows(labels)?,
            _ => outputs.check_width(labels, outputs.len()).map(|()| Vec::new())?,
        };
        let rows = labels.values.chunks(labels.width).zip(values.chunks(outputs.names().len()));
        for (row, (labels, values)) in rows.enumerate() {
            if labels.iter().all(|label| label.is_finite()) {
                self.add_row(classes.get(row).copied(), labels, values, 1.0);
            }
        }
        Ok(())
    }

    /// Counts these `rows` of a data set's `targets` and `weights`. `values` has only their
    /// predictions, in the same order.
    pub fn add_targets(
        &mut self,
        outputs: &Outputs,
        targets: &Targets,
        weights: Option<&[f32]>,
        rows: impl IntoIterator<Item = usize>,
        values: &[f64],
    ) -> Result<()> {
        let are_finite = values.iter().all(|value| value.is_finite());
        ensure!(are_finite, NotFinite, "there is no score, as some predictions are not finite");
        self.score.weighted |= weights.is_some();
        let mut labels = Vec::new();
        for (row, values) in rows.into_iter().zip(values.chunks(outputs.names().len())) {
            let class = label_of(outputs, targets, row, &mut labels)?;
            self.add_row(class, &labels, values, weights.map_or(1.0, |weights| weights[row]));
        }
        Ok(())
    }

    /// The score of rows from `source`, which may also have `picked_epoch`.
    pub fn finish(self, source: Source, picked_epoch: bool) -> Score {
        let mut score = Score { source, picked_epoch, ..self.score };
        match self.sums {
            Sums::Answers(sums) => sums.finish(&mut score),
            Sums::Quantities(sums) => sums.finish(&mut score),
        }
        score
    }

    fn add_row(&mut self, class: Option<u32>, labels: &[f64], values: &[f64], weight: f32) {
        self.score.rows += 1;
        self.score.unknown_class_rows += usize::from(class == Some(NO_CLASS));
        match (&mut self.sums, class) {
            _ if weight == 0.0 => {}
            (Sums::Answers(sums), Some(class)) => sums.add_class(class, values, weight),
            (Sums::Answers(sums), None) => sums.add_flags(labels, values, weight),
            (Sums::Quantities(sums), _) => sums.add(labels, values, weight),
        }
    }
}

/// The class of a `row` of `targets`, or else its `labels` in their own units.
fn label_of(
    outputs: &Outputs,
    targets: &Targets,
    row: usize,
    labels: &mut Vec<f64>,
) -> Result<Option<u32>> {
    let numbers = match targets {
        Targets::Classes(classes) if (classes[row] as usize) < outputs.classes().len() => {
            return Ok(Some(classes[row]));
        }
        Targets::Values { values, width } if *width == outputs.len() => {
            values[row * width..][..*width].iter().map(|&value| f64::from(value))
        }
        _ => bail!(Mismatch, "the targets do not suit the model's outputs"),
    };
    labels.clear();
    match outputs {
        Outputs::Values { scales, .. } => {
            labels.extend(numbers.zip(scales).map(|(number, scale)| scale.undo(number)));
        }
        _ => labels.extend(numbers),
    }
    Ok(match outputs {
        Outputs::Binary(_) => Some(u32::from(labels[0] > 0.5)),
        Outputs::Classes(_) => Some(likeliest(labels) as u32),
        _ => None,
    })
}
