//! A run as the host sees it: all that it takes to go on.

use std::fmt;
use std::time::Duration;

use warpmill_formulas::RuleKind;

use super::Epoch;
use super::config::RunConfig;
use crate::nn::{Architecture, HostTensors};
use crate::{Error, Layer, Mlp, Node, Result, Totals};

/// A copy of a run, from [`Session::state`](super::Session::state), that any device can
/// [resume](super::Trainer::resume). That of an ensemble has several [members](Self::members).
#[derive(Clone, PartialEq)]
pub struct TrainingState {
    pub(crate) architecture: Architecture,
    pub(crate) weights: HostTensors,
    pub(crate) rule: RuleKind,
    /// Each moment that the rule keeps.
    pub(crate) moments: Vec<HostTensors>,
    /// The training set's rows and the batch size, which give [`Position::step`] its meaning.
    pub(crate) rows: usize,
    pub(crate) batch: usize,
    pub(crate) position: Position,
    pub(crate) elapsed: Duration,
    pub(crate) history: Vec<Epoch>,
    pub(crate) best: Option<Best>,
    /// An ensemble's members after the first. They have this architecture, and no others.
    pub(crate) others: Vec<Self>,
}

/// How far a run has got.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Position {
    /// Whole epochs.
    pub epochs: usize,
    /// The steps taken of the next one, and their totals.
    pub step: usize,
    pub totals: Totals,
    /// The optimizer's steps in all.
    pub updates: u64,
}

/// The epoch with the lowest loss so far, kept for early stopping.
#[derive(Clone, PartialEq)]
pub(crate) struct Best {
    pub epoch: usize,
    pub loss: f64,
    pub weights: HostTensors,
}

impl TrainingState {
    /// The state of several runs of one architecture, for one checkpoint to hold.
    pub fn ensemble(members: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut members = members.into_iter().flat_map(Self::into_members);
        let first = members.next().ok_or_else(|| Error::invalid("an ensemble needs a member"))?;
        let others: Vec<Self> = members.collect();
        others.iter().try_for_each(|other| first.architecture.check_member(&other.architecture))?;
        Ok(Self { others, ..first })
    }

    /// The state of each network: one, unless this is an [ensemble](Self::ensemble)'s.
    pub fn members(&self) -> impl ExactSizeIterator<Item = Self> + use<> {
        self.clone().into_members().into_iter()
    }

    pub(crate) fn into_members(mut self) -> Vec<Self> {
        let mut members = std::mem::take(&mut self.others);
        members.insert(0, self);
        members
    }

    /// The network's nodes.
    pub fn nodes(&self) -> &[Node] {
        self.architecture.nodes()
    }

    /// The dense layers among them.
    pub fn layers(&self) -> &[Layer] {
        self.architecture.layers()
    }

    /// The epochs that have ended; of an ensemble, its first member's.
    pub fn history(&self) -> &[Epoch] {
        &self.history
    }

    pub(super) fn check_resumable(&self, mlp: &Mlp, config: &RunConfig) -> Result<()> {
        let (rows, batch, rule) = (config.rows(), config.batch, config.optimizer.kind());
        let problem = if !self.others.is_empty() {
            format!("it has {} members; resume each of `members()`", self.others.len() + 1)
        } else if self.architecture != mlp.architecture {
            format!("its layers are {}, not {}", self.architecture, mlp.architecture)
        } else if self.rule != rule {
            format!("its optimizer is {:?}, not {rule:?}", self.rule)
        } else if self.position.step > 0 && (self.rows, self.batch) != (rows, batch) {
            let was = format!("{} rows in batches of {}", self.rows, self.batch);
            format!("it stopped within an epoch of {was}, not {rows} in batches of {batch}")
        } else if self.position.step >= config.steps_per_epoch() {
            format!("it stopped at step {}, past the end of an epoch", self.position.step)
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("the run cannot be resumed with these settings: {problem}")))
    }
}

impl fmt::Debug for TrainingState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { epochs, step, .. } = self.position;
        write!(f, "a run of {} after {epochs} epochs and {step} steps", self.architecture)
    }
}
