//! The plan for a table: RealMLP's simple recipe (Holzmüller et al., arXiv 2407.04491), as an
//! ensemble over folds. Every number of it is here.

use warpmill::Activation;

use super::{Plan, RateFactors, ScheduleKind};
use crate::{OutputKind, TrainingData};

const HIDDEN: [usize; 3] = [128; 3];
const MEMBERS: usize = 5;
/// With fewer rows a fold says little about an epoch, and they are all needed to learn from.
const FEWEST_ROWS_FOR_FOLDS: usize = 40;

const LARGEST_BATCH: usize = 256;
const SMALLEST_BATCH: usize = 8;
/// A small table gets smaller batches, so that an epoch still has about this many steps.
const FEWEST_STEPS: usize = 4;

const MOST_EPOCHS: usize = 96;
const FEWEST_EPOCHS: usize = 16;
/// The rows times the weights up to which a run has all its epochs. Past it, the work stays level.
const MOST_WORK_AN_EPOCH: f64 = 50_000.0 * 50_000.0;

impl Plan {
    /// What `warpmill train --auto` chooses for `data`, from its size and its labels. Load that
    /// with [`TrainingOptions::auto`](crate::TrainingOptions::auto).
    pub fn auto(data: &TrainingData) -> Self {
        let (rows, recipe) = (data.training.rows(), &data.recipe);
        let classifies = recipe.output_kind() != OutputKind::Values;
        let is_tiny = rows < FEWEST_ROWS_FOR_FOLDS;

        let widths = [&[recipe.inputs()][..], &HIDDEN, &[recipe.outputs()]].concat();
        let weights: f64 = widths.windows(2).map(|pair| pair[0] as f64 * pair[1] as f64).sum();
        let affordable = MOST_EPOCHS as f64 * MOST_WORK_AN_EPOCH / (rows as f64 * weights);

        Self {
            hidden: HIDDEN.to_vec(),
            activation: if classifies { Activation::Selu } else { Activation::Mish },
            input_scale: true,
            zero_last_layer: true,
            rate: if classifies { 0.04 } else { 0.07 },
            rate_factors: RateFactors { by_inputs: true, bias: 0.1, scale: 6.0, encoding: 1.0 },
            betas: (0.9, 0.95),
            decay_weights_only: true,
            epochs: (affordable as usize).clamp(FEWEST_EPOCHS, MOST_EPOCHS),
            batch: (rows / FEWEST_STEPS).clamp(SMALLEST_BATCH, LARGEST_BATCH),
            schedule: ScheduleKind::Coslog,
            keep_best: true,
            members: if is_tiny { 1 } else { MEMBERS },
            folds: !is_tiny && data.validation.is_none(),
            ..Self::default()
        }
    }
}
