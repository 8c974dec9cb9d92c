//! A whole narrow network as one command, so that its activations need never reach memory.

use smallvec::SmallVec;
use warpmill_formulas::encoding::Encoder;
use warpmill_formulas::{Activation, Dropout};

use super::{EncodingOperands, GradientSink, Layout, LossOperands, Precision, StepSource};
use crate::backend::{MatrixSpan, Span};

/// Any encodings, then a chain of dense layers: forward, and backward if anything has a sink or
/// `input_gradient` is wanted. Only a [`NetworkShape`] that the device accepted is given to it.
///
/// Every gradient is computed from the parameters as they were before any update. A batch with no
/// rows has gradients of zeros.
pub(crate) struct WholeNetwork {
    /// The batch's rows. Dropout, totals and all that is written are numbered by these.
    pub rows: usize,
    pub input: MatrixSpan<f32>,
    pub selection: Selection,
    /// Receives the batch's rows of `input`. It is there if rows are selected and a table has a sink.
    pub input_copy: Option<MatrixSpan<f32>>,
    /// If there are any, the first layer reads their outputs side by side.
    pub encodings: SmallVec<[EncodingOperands; 4]>,
    /// At least one.
    pub layers: SmallVec<[NetworkLayer; 8]>,
    /// Gives the seed of dropout, and what `selection` needs.
    pub step: StepSource,
    pub end: NetworkEnd,
    /// Receives the gradient with respect to the first layer's input. It is there if a table has a
    /// sink.
    pub input_gradient: Option<MatrixSpan<f32>>,
    #[cfg_attr(not(cuda), expect(dead_code, reason = "the CPU has one precision"))]
    pub precision: Precision,
}

/// `activation(input * weights + bias) * mask`.
#[derive(Clone, Copy)]
pub(crate) struct NetworkLayer {
    pub weights: Span<f32>,
    pub layout: Layout,
    pub activation: Activation,
    pub dropout: Dropout,
    pub sink: Option<GradientSink>,
}

/// Which row of the input, the targets and the row weights is a batch's row `r`.
#[derive(Clone, Copy)]
pub(crate) enum Selection {
    /// Row `r`.
    All,
    /// Row `order[step.first_row + r]`, which is in range; with no order, `step.first_row + r`.
    Ordered(Option<Span<u32>>),
    /// Row [`draw_row`](warpmill_formulas::random::draw_row)`(step.seed, r, input.rows)`.
    Random,
}

/// What follows the last layer.
#[derive(Clone, Copy)]
pub(crate) enum NetworkEnd {
    /// Receives its output. There is no backward pass.
    Output(MatrixSpan<f32>),
    /// The loss's gradient with respect to its output.
    OutputGradient(MatrixSpan<f32>),
    /// Scores its output, as [`Score`](super::Score) does.
    Loss(LossOperands),
}

/// All that decides whether a device runs a network as a [`WholeNetwork`].
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(cuda), expect(dead_code, reason = "the CPU goes by the widths alone"))]
pub(crate) struct NetworkShape<'a> {
    pub encodings: &'a [Encoder],
    /// The first layer's inputs, then each layer's outputs.
    pub widths: &'a [usize],
    /// For each layer.
    pub activations: &'a [Activation],
    pub has_dropout: bool,
    /// Whether a backward pass is part of the work, now or in a later command.
    pub backward: bool,
    pub precision: Precision,
}
