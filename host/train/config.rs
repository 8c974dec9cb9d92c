//! Everything about a run that is decided before it starts: the batches, their order and their rates.

use std::ops::Range;
use std::sync::Arc;

use warpmill_formulas::Step;
use warpmill_formulas::random::Sequence;

use super::Position;
use super::labelled::Labelled;
use crate::backend::vec_of;
use crate::optim::Settings;
use crate::{Objective, Result, Schedule};

#[derive(Clone)]
pub(super) struct RunConfig {
    pub training: Labelled,
    /// The rows of it that are trained on, if not all are.
    pub subset: Option<Arc<Vec<u32>>>,
    pub validation: Option<Labelled>,
    pub objective: Objective,
    pub optimizer: Settings,
    pub schedule: Schedule,
    /// At most [`Self::rows`].
    pub batch: usize,
    pub seed: u64,
    pub shuffle: bool,
}

/// The seed's random streams. Their numbers are far from those that seed a network's weights.
const SHUFFLING: u64 = 1 << 62;
const DROPOUT: u64 = SHUFFLING + 1;

impl RunConfig {
    /// The rows in an epoch.
    pub fn rows(&self) -> usize {
        self.subset.as_ref().map_or(self.training.rows(), |rows| rows.len())
    }

    /// Whether an epoch's rows differ from the training set's own, or their order does.
    pub fn needs_order(&self) -> bool {
        self.shuffle || self.subset.is_some()
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.rows().div_ceil(self.batch)
    }

    /// The places in the order of the rows that make up a step's batch.
    pub fn batch_at(&self, step: usize) -> Range<usize> {
        step * self.batch..self.rows().min((step + 1) * self.batch)
    }

    /// The rows in a full batch, and in an epoch's last.
    pub fn batch_sizes(&self) -> [usize; 2] {
        [self.batch, self.batch_at(self.steps_per_epoch() - 1).len()]
    }

    /// The order of the rows in the epoch that follows `epochs` others.
    pub fn order(&self, epochs: usize) -> Result<Vec<u32>> {
        let mut order = match &self.subset {
            Some(rows) => vec_of(rows.iter().copied())?,
            None => vec_of(0..self.rows() as u32)?,
        };
        if self.shuffle {
            let random = self.random(SHUFFLING, epochs);
            for last in 1..order.len() {
                let other = (u128::from(random.bits(last as u64)) * (last as u128 + 1)) >> 64;
                order.swap(last, other as usize);
            }
        }
        Ok(order)
    }

    /// The steps that are left of the epoch at `position`, but for their first rows.
    pub fn steps_from(&self, position: &Position) -> Result<Vec<Step>> {
        let seeds = self.random(DROPOUT, position.epochs);
        vec_of((position.step..self.steps_per_epoch()).map(|step| {
            let updates = position.updates + (step - position.step) as u64;
            let factor = self.factor(position.epochs, step);
            Step { seed: seeds.bits(step as u64) as u32, ..self.optimizer.step(updates, factor) }
        }))
    }

    /// The schedule's factor on the learning rate.
    pub fn factor(&self, epochs: usize, step: usize) -> f64 {
        let steps = self.steps_per_epoch();
        self.schedule.factor(epochs as u64 * steps as u64 + step as u64, steps)
    }

    fn random(&self, purpose: u64, epochs: usize) -> Sequence {
        Sequence::new(self.seed).branch(purpose).branch(epochs as u64)
    }
}
