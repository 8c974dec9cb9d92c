//! A dense layer's passes.
//!
//! Weights, their gradients and their moments are whole allocations, so they are well aligned.

use warpmill_formulas::{Activation, Dropout};

use super::{Precision, Score, StepSource, Update};
use crate::backend::{MatrixSpan, Span};

/// Where a layer's parameters lie in its one flat buffer.
///
/// They form a matrix with a row for each input, and a last row for the bias if there is one. It is
/// cut into panels of `panel` outputs, stored one after another. The last panel is padded with
/// zeros, and every command keeps them zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub inputs: usize,
    pub outputs: usize,
    /// The backend's choice.
    pub panel: usize,
    pub bias: bool,
}

impl Layout {
    /// A weight for each of `len` columns, and perhaps a bias. It is the same on every backend.
    pub fn vector(len: usize, bias: bool) -> Self {
        Self { inputs: 1, outputs: len, panel: len.max(1).next_multiple_of(16), bias }
    }

    /// The rows of the matrix.
    pub fn rows(&self) -> usize {
        self.inputs + usize::from(self.bias)
    }

    pub fn len(&self) -> usize {
        self.outputs.next_multiple_of(self.panel) * self.rows()
    }

    /// The weight from `input` to `output`; the bias when `input` is `self.inputs`.
    pub fn index(&self, input: usize, output: usize) -> usize {
        (output / self.panel * self.rows() + input) * self.panel + output % self.panel
    }
}

/// `output = activation(input * weights + bias + addend) * mask`.
pub(crate) struct DenseForward {
    pub input: MatrixSpan<f32>,
    pub weights: Span<f32>,
    pub layout: Layout,
    /// Shaped as the output. It may be `input` itself, but never `output`.
    pub addend: Option<MatrixSpan<f32>>,
    pub activation: Activation,
    pub dropout: Dropout,
    /// Gives the dropout seed.
    pub step: StepSource,
    pub output: MatrixSpan<f32>,
    /// Receives the activation's slope times the mask, for [`Derivative::Stored`].
    pub slope: Option<MatrixSpan<f32>>,
    #[cfg_attr(not(cuda), expect(dead_code, reason = "the CPU has one precision"))]
    pub precision: Precision,
}

/// A last layer with no activation or dropout, then its loss, fused if the layer is narrow.
pub(crate) struct DenseHead {
    pub forward: DenseForward,
    /// Its `outputs` are `forward.output`.
    pub score: Score,
}

/// The gradient of a layer's input if wanted, then that of its weights and bias.
pub(crate) struct DenseBackward {
    pub input: MatrixSpan<f32>,
    /// The loss's gradient with respect to this layer's pre-activations.
    pub delta: MatrixSpan<f32>,
    pub weights: Span<f32>,
    pub layout: Layout,
    /// Computed from the weights as they were before any update.
    pub input_gradient: Option<InputGradient>,
    /// A frozen layer has none.
    pub sink: Option<GradientSink>,
    #[cfg_attr(not(cuda), expect(dead_code, reason = "the CPU has one precision"))]
    pub precision: Precision,
}

/// `delta = (product + addend) * derivative`: the delta of the node before. A dense layer's product
/// is its own delta times `weights^T`.
#[derive(Clone, Copy)]
pub(crate) struct InputGradient {
    pub delta: MatrixSpan<f32>,
    pub derivative: Derivative,
    /// Shaped as `delta`. It may be the command's own delta, but never this one.
    pub addend: Option<MatrixSpan<f32>>,
}

/// The slope of the activation that made a layer's input.
#[derive(Clone, Copy)]
pub(crate) enum Derivative {
    /// [`Activation::slope_from_output`] of the input itself.
    FromOutput(Activation),
    /// As [`DenseForward::slope`] stored it.
    Stored(MatrixSpan<f32>),
}

/// What becomes of the weight gradient `[input, 1]^T * delta`.
#[derive(Clone, Copy)]
pub(crate) enum GradientSink {
    /// It is stored. A batch with no rows has a gradient of zeros.
    Store {
        /// In the weights' layout.
        gradient: Span<f32>,
        /// Whether to add to what is there.
        accumulate: bool,
        /// For the weight and the bias. A frozen one's part becomes zeros, whatever it held.
        frozen: [bool; 2],
    },
    /// It updates the weights without reaching memory.
    Update(Update),
}
