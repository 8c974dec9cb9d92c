//! A dense layer's passes.
//!
//! Weights, their gradients and their moments are whole allocations, so they are well aligned.
//!
//! `F` is the element of the products' factors in memory: `f32`, or [`Bfloat16`] on a card with
//! tensor cores. Matrices of those are as their type describes, and commands write their padding.

use warpmill_formulas::{Activation, Dropout};
pub(crate) use warpmill_kernels_gpu::element::Bfloat16;

use super::{Execute, LossOperands, Precision, Score, StepSource, Update};
use crate::Result;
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

    /// The weight in `parameters`, without bias or padding. There must be one panel, as on a card.
    pub fn weight<T>(&self, parameters: Span<T>) -> MatrixSpan<T> {
        MatrixSpan { span: parameters, rows: self.inputs, cols: self.outputs, ld: self.panel }
    }
}

/// `output = activation(input * weights + bias + addend) * mask`.
pub(crate) struct DenseForward<F = f32, O = F> {
    pub input: MatrixSpan<F>,
    pub weights: Span<f32>,
    /// The weights as the product reads them: `weights` itself, or a bf16 copy less the bias.
    pub factors: Span<F>,
    pub layout: Layout,
    /// Shaped as the output. It may be `input` itself, but never `output`.
    pub addend: Option<MatrixSpan<f32>>,
    pub activation: Activation,
    pub dropout: Dropout,
    /// Gives the dropout seed.
    pub step: StepSource,
    pub output: MatrixSpan<O>,
    /// Receives the activation's slope times the mask, for [`Derivative::Stored`].
    pub slope: Option<MatrixSpan<f32>>,
    pub precision: Precision,
}

/// A last layer with no activation or dropout, then its [`Score`], then its input's gradient.
///
/// A card fuses them if the layer has at most [`NARROW_OUTPUTS`], which it must with bf16.
pub(crate) struct DenseHead<F = f32> {
    pub forward: DenseForward<F, f32>,
    pub loss: LossOperands,
    /// Receives the loss's gradient with respect to the outputs.
    pub gradient: Option<MatrixSpan<F>>,
    /// Only with a `gradient`.
    pub input_gradient: Option<InputGradient<F>>,
}

pub(crate) const NARROW_OUTPUTS: usize = warpmill_kernels_gpu::dense::WIDTH as usize;

impl DenseHead {
    /// Runs it as a command for each part.
    ///
    /// # Safety
    /// As for [`Execute::execute`].
    pub(in crate::backend) unsafe fn execute_in_parts<B>(&self, backend: &mut B) -> Result<()>
    where
        DenseForward: Execute<B>,
        Score: Execute<B>,
        DenseBackward: Execute<B>,
    {
        let Self { ref forward, loss, gradient, input_gradient } = *self;
        let DenseForward { input, weights, factors, layout, output, precision, .. } = *forward;
        // SAFETY: the parts have this command's operands, and run one after the other.
        unsafe {
            forward.execute(backend)?;
            Score { outputs: output, gradient, loss }.execute(backend)?;
            let Some(delta) = gradient.filter(|_| input_gradient.is_some()) else { return Ok(()) };
            let sink = None;
            DenseBackward {
                input,
                delta,
                weights,
                factors,
                layout,
                input_gradient,
                sink,
                precision,
            }
            .execute(backend)
        }
    }
}

/// The gradient of a layer's input if wanted, then that of its weights and bias.
pub(crate) struct DenseBackward<F = f32> {
    pub input: MatrixSpan<F>,
    /// The loss's gradient with respect to this layer's pre-activations.
    pub delta: MatrixSpan<F>,
    pub weights: Span<f32>,
    /// As [`DenseForward::factors`]. An update writes the new weights to a bf16 copy too.
    #[cfg_attr(not(cuda), expect(dead_code, reason = "the CPU has one precision"))]
    pub factors: Span<F>,
    pub layout: Layout,
    /// Computed from the weights as they were before any update.
    pub input_gradient: Option<InputGradient<F>>,
    /// A frozen layer has none.
    pub sink: Option<GradientSink>,
    #[cfg_attr(not(cuda), expect(dead_code, reason = "the CPU has one precision"))]
    pub precision: Precision,
}

/// The backward passes of several layers over one batch, at one precision. None writes an operand
/// of another, so a card makes all their weight gradients and updates in one launch.
pub(crate) struct DenseGradients<F = f32>(pub Vec<DenseBackward<F>>);

/// Rounds each matrix to nearest, into the one beside it.
#[cfg_attr(not(cuda), expect(dead_code, reason = "the CPU has one precision"))]
pub(crate) struct RoundToBf16(pub Vec<(MatrixSpan<f32>, MatrixSpan<Bfloat16>)>);

/// `delta = (product + addend) * derivative`: the delta of the node before. A dense layer's product
/// is its own delta times `weights^T`.
#[derive(Clone, Copy)]
pub(crate) struct InputGradient<F = f32> {
    pub delta: MatrixSpan<F>,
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
