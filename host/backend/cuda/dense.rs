//! A dense layer's passes: matrix products with fused epilogues, or the narrow layer's kernel.

use std::slice;

use warpmill_kernels_gpu::bf16;
use warpmill_kernels_gpu::dense::{self, Heads};
use warpmill_kernels_gpu::element::Element;
use warpmill_kernels_gpu::epilogue::Store;
use warpmill_kernels_gpu::group::MAX_MEMBERS;
use warpmill_kernels_gpu::matrix::Matrix;

use super::Cuda;
use super::gemm::Product;
use super::gradients::{group, weight_gradients};
use super::launch::optional;
use crate::backend::MatrixSpan;
use crate::backend::command::{
    Bfloat16, DenseBackward, DenseForward, DenseGradients, DenseHead, Engine, Execute,
    NARROW_OUTPUTS, RoundToBf16,
};
use crate::{Error, Result};

/// Up to this many rows for each multiprocessor, the narrow layer's kernel takes a block for each
/// row. With fewer, blocks of several rows would leave half of the card idle.
const SHORT_BATCH: u32 = dense::LONG_ROWS / 2;

/// One panel holds all the outputs, so a layer's parameters are one matrix, with whole sectors in
/// each row and the bias in the last.
pub(crate) fn panel_width(outputs: usize) -> usize {
    outputs.max(1).next_multiple_of(NARROW_OUTPUTS)
}

impl<F, O> DenseForward<F, O> {
    /// One row, or none.
    fn bias(&self) -> Result<Matrix<f32>> {
        let all = self.layout.weight(self.weights).params()?;
        let row = Matrix { data: all.at(all.rows, 0), rows: 1, ..all };
        Ok(if self.layout.bias { row } else { Matrix::NONE })
    }
}

impl<F: Element<Real = f32>, O: Element<Real = f32>> Execute<Cuda> for DenseForward<F, O> {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        let factors = [self.input.params()?, self.layout.weight(self.factors).params()?];
        let store = Store {
            bias: self.bias()?,
            activation: self.activation,
            factor: self.step.mask(self.dropout),
            slope: optional(self.slope)?,
            ..Store::plain(self.output.params()?)
        };
        let store = store.plus(self.addend.map(MatrixSpan::params).transpose()?);
        let product = Product::new(cuda, factors, [false, false], self.precision);
        // SAFETY: every operand is a part of this command's.
        unsafe { product.run(cuda, Engine::Automatic, store) }
    }
}

impl Execute<Cuda> for DenseHead {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.forward.layout.outputs {
                ..=NARROW_OUTPUTS => {
                    self.launch(cuda, [dense::narrow_head, dense::narrow_head_long])
                }
                _ => self.execute_in_parts(cuda),
            }
        }
    }
}

impl Execute<Cuda> for DenseHead<Bfloat16> {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        if self.forward.layout.outputs > NARROW_OUTPUTS {
            return Err(Error::invalid(
                "a wide head has no bf16 kernel; this is a bug in warpmill",
            ));
        }
        // SAFETY: passed on from the caller.
        unsafe { self.launch(cuda, [bf16::narrow_head_bf16, bf16::narrow_head_long_bf16]) }
    }
}

impl<F: Element<Real = f32>> DenseHead<F> {
    /// # Safety
    /// As for [`Execute::execute`], and the layer is narrow.
    unsafe fn launch(&self, cuda: &mut Cuda, [short, long]: Heads<F>) -> Result<()> {
        let Self { ref forward, loss, gradient, input_gradient: wanted } = *self;
        let input = forward.input.params()?;
        let params = dense::Head {
            input,
            weights: forward.layout.weight(forward.factors).params()?,
            bias: forward.bias()?,
            addend: optional(forward.addend)?,
            outputs: forward.output.params()?,
            objective: loss.params(forward.output.cols)?,
            gradient: optional(gradient)?,
            input_gradient: wanted.map_or(Ok(Store::plain(Matrix::NONE)), |it| it.params(input))?,
        };
        let (kernel, blocks) = match input.rows > SHORT_BATCH * cuda.context().card.multiprocessors
        {
            true => (long, input.rows.div_ceil(dense::LONG_ROWS)),
            // The cursor advances even if there are no rows.
            false => (short, input.rows.max(1)),
        };
        // SAFETY: every operand is this command's, and narrow weights are rows of four quads.
        unsafe { cuda.launch(kernel, [blocks, 1, 1], &params) }
    }
}

impl<F: Element<Real = f32>> Execute<Cuda> for DenseBackward<F> {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { backward(cuda, slice::from_ref(self)) }
    }
}

impl<F: Element<Real = f32>> Execute<Cuda> for DenseGradients<F> {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { backward(cuda, &self.0) }
    }
}

/// # Safety
/// As for the [`Execute::execute`] of a [`DenseGradients`].
unsafe fn backward<F: Element<Real = f32>>(
    cuda: &mut Cuda,
    layers: &[DenseBackward<F>],
) -> Result<()> {
    for layer in layers {
        let Some(wanted) = layer.input_gradient else { continue };
        let factors = [layer.delta.params()?, layer.layout.weight(layer.factors).params()?];
        let product = Product::new(cuda, factors, [false, true], layer.precision);
        // SAFETY: every operand is a part of this layer's.
        unsafe { product.run(cuda, Engine::Automatic, wanted.params(layer.input.params()?)?)? };
    }
    // SAFETY: the stream ends the kernels that read the weights before it starts one that changes them.
    unsafe { weight_gradients(cuda, layers) }
}

impl Execute<Cuda> for RoundToBf16 {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        self.0.chunks(MAX_MEMBERS).try_for_each(|matrices| {
            let members = matrices.iter().map(|(from, to)| {
                let parts = from.params()?;
                Ok(bf16::Rounding { parts, m: parts.rows, epilogue: to.params()? })
            });
            let group = group(&members.collect::<Result<Vec<_>>>()?, bf16::Rounding::blocks)?;
            // SAFETY: every matrix is this command's.
            unsafe { cuda.launch(bf16::round_to_bf16, [group.blocks(), 1, 1], &group) }
        })
    }
}
