//! Checkpoints: a model file that also has the optimizer's moments and the run's position.
//!
//! The records here are the file format. They are apart from the trainer's types so that those can
//! change.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warpmill_formulas::RuleKind;

use super::optimizer::{RuleRecord, add_moments, take_moments};
use super::tensors::{self, Tensors};
use super::{Notes, nodes};
use crate::train::{Best, Epoch, Metrics, Position, TrainingState};
use crate::{Result, Totals};

/// A run, as a file holds it.
///
/// ```
/// # use warpmill::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("checkpoint.safetensors");
/// # let data = Dataset::new(Features::Floats(vec![-1.0, 1.0]), 1, Targets::Classes(vec![0, 1]))?;
/// # let stream = Device::cpu().stream()?;
/// # let mlp = || Mlp::builder(1).dense(2, Activation::Identity).build(&stream);
/// # let trainer = || Ok::<_, Error>(Trainer::new(mlp()?, Adam::default(), Loss::CrossEntropy));
/// use std::ops::ControlFlow;
/// use warpmill::store::Checkpoint;
///
/// let mut session = trainer()?.start(&data)?;
/// session.next_epoch(|_| ControlFlow::Continue(()))?;
/// Checkpoint::new(session.state()?).write(&path)?;
///
/// let session = trainer()?.resume(Checkpoint::read(&path)?.state).start(&data)?;
/// assert_eq!(session.history().len(), 1);
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// What [`Trainer::resume`](crate::Trainer::resume) takes.
    pub state: TrainingState,
    /// Whatever else is to travel with it.
    pub notes: Notes,
}

/// The metadata's `training`.
#[derive(Serialize, Deserialize)]
struct RunRecord {
    #[serde(with = "RuleRecord")]
    optimizer: RuleKind,
    rows: usize,
    batch: usize,
    epochs: usize,
    step: usize,
    loss_sum: f64,
    hits: f64,
    /// What those two are divided by, unless both are the rows of `step` batches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    weights: Option<(f64, f64)>,
    updates: u64,
    elapsed: Duration,
    history: Vec<EpochRecord>,
    /// The best epoch's number and loss.
    best: Option<(usize, f64)>,
}

/// Each pair is a loss and an accuracy.
#[derive(Serialize, Deserialize)]
struct EpochRecord {
    training: (f64, Option<f64>),
    validation: Option<(f64, Option<f64>)>,
    elapsed: Duration,
}

impl Checkpoint {
    /// A checkpoint with no notes.
    pub fn new(state: TrainingState) -> Self {
        Self { state, notes: Notes::new() }
    }

    /// Reads a checkpoint, and verifies its checksum.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        tensors::read(path.as_ref(), Self::from_tensors)
    }

    /// Writes the checkpoint, replacing any file at `path` all at once.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let state = &self.state;
        let mut file = nodes::describe(path.as_ref(), &state.architecture, &self.notes)?;
        let shapes: Vec<_> = state.architecture.tensors().collect();
        file.add("", &shapes, &state.weights);
        add_moments(&mut file, &shapes, &state.moments);
        if let Some(best) = &state.best {
            file.add("best.", &shapes, &best.weights);
        }
        file.set_json("training", &RunRecord::of(state))?;
        file.write()
    }

    pub(super) fn is_in(file: &Tensors) -> bool {
        ["format_version", "training"].iter().all(|key| file.metadata.contains_key(*key))
    }

    pub(super) fn from_tensors(mut file: Tensors) -> Result<Self> {
        if !Self::is_in(&file) {
            return Err(file.problem("this is not a checkpoint: it has no optimizer's state"));
        }
        file.verify_checksum()?;
        let run: RunRecord = file.json("training")?;
        let (architecture, shapes) = nodes::read(&file)?;
        let weights = file.take("", &shapes)?;
        let moments = take_moments(&mut file, run.optimizer, &shapes)?;
        let best = run.best.map(|(epoch, loss)| {
            file.take("best.", &shapes).map(|weights| Best { epoch, loss, weights })
        });
        let best = best.transpose()?;
        if let Some(name) = file.tensors.keys().next() {
            let problem = format!("the file is damaged: {name:?} is no part of a checkpoint");
            return Err(file.problem(problem));
        }
        let RunRecord { optimizer: rule, rows, batch, epochs, step, updates, elapsed, .. } = run;
        let (weight, counted) = run.weights.unwrap_or(unweighted(step, batch));
        let totals = Totals { loss: run.loss_sum, hits: run.hits, weight, rows: counted };
        let position = Position { epochs, step, totals, updates };
        let history = run.history.into_iter().zip(1..).map(EpochRecord::into_epoch).collect();
        let state = TrainingState {
            architecture,
            weights,
            rule,
            moments,
            rows,
            batch,
            position,
            elapsed,
            history,
            best,
        };
        Ok(Self { state, notes: file.into_notes() })
    }
}

impl RunRecord {
    fn of(state: &TrainingState) -> Self {
        let Position { epochs, step, totals, updates } = state.position;
        Self {
            optimizer: state.rule,
            rows: state.rows,
            batch: state.batch,
            epochs,
            step,
            loss_sum: totals.loss,
            hits: totals.hits,
            weights: Some((totals.weight, totals.rows))
                .filter(|weights| *weights != unweighted(step, state.batch)),
            updates,
            elapsed: state.elapsed,
            history: state.history.iter().map(EpochRecord::of).collect(),
            best: state.best.as_ref().map(|best| (best.epoch, best.loss)),
        }
    }
}

impl EpochRecord {
    fn of(epoch: &Epoch) -> Self {
        let pair = |metrics: Metrics| (metrics.loss, metrics.accuracy);
        let (training, validation) = (pair(epoch.training), epoch.validation.map(pair));
        Self { training, validation, elapsed: epoch.elapsed }
    }

    fn into_epoch((record, number): (Self, usize)) -> Epoch {
        let metrics = |(loss, accuracy)| Metrics { loss, accuracy };
        let (training, validation) = (metrics(record.training), record.validation.map(metrics));
        Epoch { number, training, validation, elapsed: record.elapsed }
    }
}

/// The weights of an unfinished epoch's totals, when every row counts once.
fn unweighted(steps: usize, batch: usize) -> (f64, f64) {
    let rows = steps as f64 * batch as f64;
    (rows, rows)
}
