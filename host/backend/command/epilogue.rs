//! What follows a node's own arithmetic.

use warpmill_formulas::{Activation, Dropout};

use super::StepSource;
use crate::backend::MatrixSpan;

/// `output = activation(pre-activations) * mask`.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue {
    pub activation: Activation,
    pub dropout: Dropout,
    /// Gives the dropout seed.
    pub step: StepSource,
    /// It overlaps no other operand.
    pub output: MatrixSpan<f32>,
    /// Receives the activation's slope times the mask, for [`super::Derivative::Stored`].
    pub slope: Option<MatrixSpan<f32>>,
}

/// Whether an activation's slope can be taken from its output in memory. If that `is_rounded` below
/// `f32`, only its sign is exact, and a saturating function would lose its small slopes.
pub(crate) fn stored_output_gives_slope(activation: Activation, is_rounded: bool) -> bool {
    use Activation::{Identity, LeakyRelu, Relu};
    activation.output_gives_slope()
        && (!is_rounded || matches!(activation, Identity | Relu | LeakyRelu))
}
