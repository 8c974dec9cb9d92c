//! The general matrix product.

use warpmill_formulas::Activation;
pub(crate) use warpmill_kernels_cpu::gemm::Batch;

use crate::backend::{MatrixSpan, Span};

/// How the factors of an `f32` matrix product are rounded. Sums and storage are always `f32`.
///
/// A device without tensor cores computes in `f32` whatever is asked; see
/// [`Device::supports`](crate::Device::supports).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// No rounding.
    #[default]
    F32,
    /// 10 fraction bits, on tensor cores.
    Tf32,
    /// 7 fraction bits, on tensor cores.
    Bf16,
}

/// Whose kernel computes a matrix product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// Chosen by a fixed rule from the shape and the device, or by stored tuning results.
    #[default]
    Automatic,
    /// warpmill's own kernels.
    Warpmill,
    /// cuBLAS. An error where it is not installed, and on the CPU.
    Cublas,
}

/// `c = activation(alpha * op(a) * op(b) + beta * c + bias)`. With `beta` zero, `c` is not read.
pub(crate) struct Gemm<T> {
    /// As stored: `m` by `k`, or `k` by `m` if transposed.
    pub a: MatrixSpan<T>,
    pub transpose_a: bool,
    /// As stored: `k` by `n`, or `n` by `k` if transposed.
    pub b: MatrixSpan<T>,
    pub transpose_b: bool,
    pub c: MatrixSpan<T>,
    pub alpha: T,
    pub beta: T,
    /// One value for each column of `c`.
    pub bias: Option<Span<T>>,
    pub activation: Activation,
    /// Ignored for `f64`.
    #[cfg_attr(not(cuda), expect(dead_code, reason = "the CPU has one precision"))]
    pub precision: Precision,
    pub engine: Engine,
    /// The matrices above are the first product's, and their spans cover those of the others.
    pub batch: Batch,
}
