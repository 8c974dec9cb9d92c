//! Optimizer updates, and the counting of steps on the device.

use warpmill_formulas::random::Sequence;
use warpmill_formulas::{Rule, Step, StepFormula, TensorRule};

use super::Layout;
use crate::backend::Span;

/// Where the values that change from step to step are.
#[derive(Clone, Copy)]
pub(crate) enum StepSource {
    Fixed(Step),
    /// One element, read when the command runs.
    Device(Span<Step>),
}

/// [`Rule::update`] for every parameter of a layer.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    pub rule: Rule,
    pub step: StepSource,
    /// In the weights' layout. Those that the rule does not keep are empty.
    pub moments: [Span<f32>; 2],
    /// For the weight and the bias.
    pub tensors: [TensorRule; 2],
}

/// Updates weights from a stored gradient, which it leaves as it is.
pub(crate) struct Optimize {
    pub weights: Span<f32>,
    pub gradient: Span<f32>,
    pub update: Update,
    pub clip: Option<Clip>,
    /// Says which elements are the bias. With none, all follow `update.tensors[0]`, and the spans
    /// may have any offset and any one length.
    pub layout: Option<Layout>,
}

/// Scales the gradient by [`Rule::clip_factor`] first.
#[derive(Clone, Copy)]
pub(crate) struct Clip {
    /// One [`SumSquares`] for each layer, to be added in order.
    pub squares: Span<f64>,
    pub max_norm: f32,
}

/// Overwrites the one element of `sum` with the sum of the squares of `values`, reproducibly.
pub(crate) struct SumSquares {
    pub values: Span<f32>,
    pub sum: Span<f64>,
}

/// Writes `step[0]`, then adds one to each count. So one graph replays every step.
pub(crate) struct Advance {
    /// Without it, the step's `rate`, `epsilon` and `shrink` are zero.
    pub optimizer: Option<OptimizerCounter>,
    /// Without it, the step's `seed` is zero. Its count may be the optimizer's, which then still
    /// rises by one.
    pub seed: Option<SeedCounter>,
    pub step: Span<Step>,
}

/// `step = formula.step(rate[0], count[0])`.
#[derive(Clone, Copy)]
pub(crate) struct OptimizerCounter {
    pub formula: StepFormula,
    pub rate: Span<f64>,
    pub count: Span<u64>,
}

/// `step.seed = seeds.bits(count[0]) as u32`.
#[derive(Clone, Copy)]
pub(crate) struct SeedCounter {
    pub seeds: Sequence,
    pub count: Span<u64>,
}
