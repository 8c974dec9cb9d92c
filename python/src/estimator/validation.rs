//! scikit-learn's early stopping: the rows that are held out, and the estimator's `score` on them.

use warpmill::{Buffer, Features, Mlp, Stream, Targets, Workspace};
use warpmill_formulas::random::Sequence;

use super::fit::Job;
use crate::error::{Error, Result};

/// The rows to train on, and a `fraction` of each class to validate on.
pub fn split(job: &Job, fraction: Option<f64>) -> Result<(Vec<u32>, Vec<u32>)> {
    let count = job.data.training.rows();
    let mut rows: Vec<u32> = (0..count as u32).collect();
    let Some(fraction) = fraction else { return Ok((rows, Vec::new())) };
    let wanted = (fraction * count as f64).ceil() as usize;
    if !(2..count).contains(&wanted) {
        return Err(Error::value(format!(
            "validation_fraction={fraction} holds out {wanted} of {count} rows; early stopping \
             needs 2 or more, and 1 to train on"
        )));
    }
    let random = Sequence::new(job.settings.seed).branch(u64::from_le_bytes(*b"held out"));
    rows.sort_by_cached_key(|&row| (job.examples.class(row), random.bits(row.into())));
    // Rows at even distances in that order have their share of each class.
    let taken_before = |place: usize| (place * wanted + count / 2) / count;
    let mut is_held_out = vec![false; count];
    for (place, row) in rows.into_iter().enumerate() {
        is_held_out[row as usize] = taken_before(place + 1) > taken_before(place);
    }
    Ok((0..count as u32).partition(|&row| !is_held_out[row as usize]))
}

pub struct Validator {
    features: Buffer<f32>,
    outputs: Buffer<f32>,
    workspace: Workspace,
    targets: Targets,
    weights: Vec<f32>,
    classifies: bool,
}

impl Validator {
    pub fn new(job: &Job, rows: &[u32], stream: &Stream, mlp: &Mlp) -> Result<Self> {
        let (features, targets, weights) = job.data.training.read_rows(rows)?;
        let features = match features {
            Features::Floats(values) => values,
            Features::Bytes { values, scale } => {
                values.into_iter().map(|byte| f32::from(byte) * scale).collect()
            }
            other => return Err(Error::runtime(format!("cannot validate on {other:?}"))),
        };
        let weights = weights.unwrap_or_else(|| vec![1.0; rows.len()]);
        if weights.iter().all(|&weight| weight == 0.0) {
            return Err(Error::value("every row that early stopping holds out has weight zero"));
        }
        Ok(Self {
            features: stream.upload(&features)?,
            outputs: stream.zeros(rows.len() * mlp.outputs())?,
            workspace: mlp.workspace(stream, rows.len())?,
            targets,
            weights,
            classifies: job.settings.classifies,
        })
    }

    /// The share of the rows that are wholly right, or the mean of each output's R².
    pub fn score(&mut self, stream: &Stream, mlp: &Mlp) -> Result<f64> {
        mlp.predict_with(stream, &mut self.workspace, &self.features, &mut self.outputs)?;
        let (outputs, width) = (stream.download(&self.outputs)?, mlp.outputs());
        let logits = |row: usize| &outputs[row * width..][..width];
        Ok(match &self.targets {
            Targets::Classes(classes) => self.mean(|row| {
                let (logits, class) = (logits(row), classes[row] as usize);
                let beats = |other: usize| (logits[other], class) > (logits[class], other);
                f64::from(!(0..width).any(beats))
            }),
            Targets::Values { values, .. } if self.classifies => self.mean(|row| {
                let mut pairs = logits(row).iter().zip(&values[row * width..]);
                f64::from(pairs.all(|(&logit, &flag)| (logit > 0.0) == (flag > 0.5)))
            }),
            Targets::Values { values, .. } => {
                let r2 = |column: usize| {
                    let at = |all: &[f32], row: usize| f64::from(all[row * width + column]);
                    let mean = self.mean(|row| at(values, row));
                    let error = self.mean(|row| (at(values, row) - at(&outputs, row)).powi(2));
                    let variance = self.mean(|row| (at(values, row) - mean).powi(2));
                    if variance > 0.0 { 1.0 - error / variance } else { f64::from(error == 0.0) }
                };
                (0..width).map(r2).sum::<f64>() / width as f64
            }
            other => return Err(Error::runtime(format!("cannot score {other:?}"))),
        })
    }

    fn mean(&self, of_row: impl Fn(usize) -> f64) -> f64 {
        let weights = self.weights.iter().map(|&weight| f64::from(weight));
        let sum: f64 = weights.clone().enumerate().map(|(row, weight)| weight * of_row(row)).sum();
        sum / weights.sum::<f64>()
    }
}
