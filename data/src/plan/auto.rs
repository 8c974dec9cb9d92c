//! The plan for a table: RealMLP's simple recipe (Holzmüller et al., arXiv 2407.04491) with dropout
//! and smaller batches, as an ensemble over folds. `benches/peers/tables` judges a change to it.

use warpmill::Activation;

use super::{Plan, RateFactors, ScheduleKind};
use crate::{OutputKind, TrainingData};

const HIDDEN: [usize; 3] = [128; 3];
/// Divides evenly among 2, 4 or 8 cores.
const MEMBERS: usize = 8;
/// With fewer rows a fold says little about an epoch, and they are all needed to learn from.
const FEWEST_ROWS_FOR_FOLDS: usize = 40;

/// The noise of small batches keeps a network from fitting the columns that say nothing.
const BATCH: usize = 64;
/// A long table gets larger batches, so that an epoch has at most about twice this many steps.
const STEPS_AN_EPOCH: usize = 64;
const LARGEST_BATCH: usize = 256;
/// A short one gets smaller batches, so that an epoch still has about this many.
const FEWEST_STEPS_AN_EPOCH: usize = 4;
const SMALLEST_BATCH: usize = 8;

const EPOCHS: usize = 40;
/// A short table gets more epochs, so that a run has about this many steps.
const FEWEST_STEPS: usize = 1000;
const MOST_EPOCHS: usize = 96;
/// The rows times the weights up to which a run has all its epochs. Past it, the work stays level.
const MOST_WORK_AN_EPOCH: f64 = 100_000.0 * 50_000.0;
const FEWEST_EPOCHS: usize = 12;

impl Plan {
    /// The choices that suit `data`, a table, by its size and its labels. Load that
    /// with [`TrainingOptions::auto`](crate::TrainingOptions::auto).
    pub fn auto(data: &TrainingData) -> Self {
        let (rows, recipe) = (data.training.rows(), &data.recipe);
        let (activation, rate, dropout) = match recipe.output_kind() {
            OutputKind::Values => (Activation::Mish, 0.035, 0.1),
            _ => (Activation::Selu, 0.04, 0.2),
        };
        let is_tiny = rows < FEWEST_ROWS_FOR_FOLDS;
        let widths = [&[recipe.inputs()][..], &HIDDEN, &[recipe.outputs()]].concat();
        let weights = widths.windows(2).map(|pair| pair[0] as f64 * pair[1] as f64).sum();
        Self {
            hidden: HIDDEN.to_vec(),
            activation,
            dropout,
            input_scale: true,
            zero_last_layer: true,
            rate,
            rate_factors: RateFactors { by_inputs: true, bias: 0.1, scale: 6.0, encoding: 0.1 },
            betas: (0.9, 0.95),
            decay_weights_only: true,
            epochs: epochs(rows, weights),
            batch: batch(rows),
            schedule: ScheduleKind::Coslog,
            keep_best: true,
            members: if is_tiny { 1 } else { MEMBERS },
            folds: !is_tiny && data.validation.is_none(),
            ..Self::default()
        }
    }
}

fn batch(rows: usize) -> usize {
    let for_length = 1 << (rows / STEPS_AN_EPOCH).clamp(BATCH, LARGEST_BATCH).ilog2();
    (rows / FEWEST_STEPS_AN_EPOCH).clamp(SMALLEST_BATCH, for_length)
}

fn epochs(rows: usize, weights: f64) -> usize {
    let wanted = (FEWEST_STEPS / rows.div_ceil(batch(rows))).clamp(EPOCHS, MOST_EPOCHS);
    let affordable = EPOCHS as f64 * MOST_WORK_AN_EPOCH / (rows as f64 * weights);
    (affordable as usize).clamp(FEWEST_EPOCHS, wanted)
}
