//! The seam: each operation is a plain struct that both backends know how to execute.
//!
//! Shapes are checked before a command is made. Any extent may be zero, and unless a command says
//! otherwise, an operand may have any offset and leading dimension. No command writes the gaps
//! between an output's rows.

mod any;
mod copy;
mod dense;
mod elementwise;
mod encoding;
mod epilogue;
mod gather;
mod gemm;
mod index;
mod launch;
mod layer_norm;
mod loss;
mod matrix;
mod network;
mod optimize;
mod reduce;
mod scale_add;

pub(crate) use any::AnyCommand;
pub(crate) use copy::{CopyBytes, ZeroBytes};
pub(crate) use dense::{
    Bfloat16, DenseBackward, DenseForward, DenseGradients, DenseHead, Derivative, GradientSink,
    InputGradient, Layout, NARROW_OUTPUTS, RoundToBf16,
};
pub(crate) use elementwise::{Map, Routine, Strided};
pub(crate) use encoding::{Encode, EncodeBackward, EncodingOperands, invalid_input};
pub(crate) use epilogue::{Epilogue, stored_output_gives_slope};
pub(crate) use gather::{Gather, Position, Rows};
pub(crate) use gemm::{Batch, Gemm};
pub use gemm::{Engine, Precision};
pub(crate) use index::{GatherRows, Indices, ScatterAdd, index_out_of_range};
pub(crate) use launch::Launch;
pub(crate) use layer_norm::{LayerNormBackward, LayerNormForward};
pub(crate) use loss::{Divisor, LossOperands, LossWeights, Score, SumWeights, Targets};
pub(crate) use matrix::{Gemv, Softmax, Transpose};
pub(crate) use network::{NetworkEnd, NetworkLayer, NetworkShape, Selection, WholeNetwork};
pub(crate) use optimize::{
    Advance, Clip, Optimize, OptimizerCounter, SeedCounter, StepSource, SumSquares, Update,
};
pub(crate) use reduce::{Reduce, Results};
pub(crate) use scale_add::{ScaleAddBackward, ScaleAddForward};

use super::cpu::Cpu;
#[cfg(cuda)]
use super::cuda::Cuda;
use crate::Result;

/// How one backend runs a command.
pub(crate) trait Execute<Backend> {
    /// Runs the command on the CPU, or queues it on a CUDA stream.
    ///
    /// # Safety
    /// Every span is live memory of this backend's device. Until the work ends nothing else writes
    /// any of them, or reads those that the command writes.
    unsafe fn execute(&self, backend: &mut Backend) -> Result<()>;
}

/// A command that every backend can run, now or from a graph.
#[cfg(cuda)]
pub(crate) trait Command: Execute<Cpu> + Execute<Cuda> + Send + Sync + 'static {}
#[cfg(cuda)]
impl<C: Execute<Cpu> + Execute<Cuda> + Send + Sync + 'static> Command for C {}

/// A command that every backend can run, now or from a graph.
#[cfg(not(cuda))]
pub(crate) trait Command: Execute<Cpu> + Send + Sync + 'static {}
#[cfg(not(cuda))]
impl<C: Execute<Cpu> + Send + Sync + 'static> Command for C {}
