//! Checkpoints: a model file that also has the optimizer's moments and the run's position.
//!
//! The records here are the file format. They are apart from the trainer's types so that those can
//! change.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warpmill_formulas::RuleKind;

use super::optimizer::{RuleRecord, add_moments, take_moments};
use super::tensors::{self, Tensors, member_prefix};
use super::{Notes, nodes};
use crate::nn::{Architecture, TensorShape};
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

/// The metadata's `training`. An ensemble has a list of them.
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
        let Self { state, notes } = self;
        let members: Vec<_> = [state].into_iter().chain(&state.others).collect();
        let mut file = nodes::describe(path.as_ref(), &state.architecture, members.len(), notes)?;
        let shapes: Vec<_> = state.architecture.tensors().collect();
        for (index, state) in members.iter().enumerate() {
            let prefix = member_prefix(index, members.len());
            file.add(&prefix, &shapes, &state.weights);
            add_moments(&mut file, &prefix, &shapes, &state.moments);
            if let Some(best) = &state.best {
                file.add(&format!("{prefix}best."), &shapes, &best.weights);
            }
        }
        match &members.into_iter().map(RunRecord::of).collect::<Vec<_>>()[..] {
            [only] => file.set_json("training", only)?,
            several => file.set_json("training", &several)?,
        }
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
        let runs: Vec<RunRecord> = match file.members() {
            1 => vec![file.json("training")?],
            _ => file.json("training")?,
        };
        let ((architecture, shapes), members) = (nodes::read(&file)?, file.members());
        let states = runs.into_iter().enumerate().map(|(index, run)| {
            run.into_state(&mut file, &member_prefix(index, members), &architecture, &shapes)
        });
        let states = states.collect::<Result<Vec<_>>>()?;
        if let Some(name) = file.tensors.keys().next() {
            let problem = format!("the file is damaged: {name:?} is no part of a checkpoint");
            return Err(file.problem(problem));
        }
        let state = TrainingState::ensemble(states).map_err(|error| file.damaged(error))?;
        Ok(Self { state, notes: file.into_notes() })
    }
}

impl RunRecord {
    /// Takes the tensors whose names start with `prefix` out of `file`.
    fn into_state(
        self,
        file: &mut Tensors,
        prefix: &str,
        architecture: &Architecture,
        shapes: &[TensorShape],
    ) -> Result<TrainingState> {
        let Self { optimizer: rule, rows, batch, epochs, step, updates, elapsed, .. } = self;
        let weights = file.take(prefix, shapes)?;
        let moments = take_moments(file, prefix, rule, shapes)?;
        let best = self.best.map(|(epoch, loss)| {
            let weights = file.take(&format!("{prefix}best."), shapes);
            weights.map(|weights| Best { epoch, loss, weights })
        });
        let (weight, counted) = self.weights.unwrap_or(unweighted(step, batch));
        let totals = Totals { loss: self.loss_sum, hits: self.hits, weight, rows: counted };
        Ok(TrainingState {
            architecture: architecture.clone(),
            weights,
            rule,
            moments,
            rows,
            batch,
            position: Position { epochs, step, totals, updates },
            elapsed,
            history: self.history.into_iter().zip(1..).map(EpochRecord::into_epoch).collect(),
            best: best.transpose()?,
            others: Vec::new(),
        })
    }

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
