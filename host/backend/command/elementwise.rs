//! Elementwise operations: a formula, and its loop as each backend has compiled it.

use std::marker::PhantomData;

use warpmill_formulas::elementwise::{Binary, Cast, Formula, Select, Source, Unary};
use warpmill_kernels_cpu::{elementwise as cpu, vector};
use warpmill_kernels_gpu::map::Params;
use warpmill_kernels_gpu::{Kernel, Vectorized, elementwise as gpu};

use crate::backend::{MatrixSpan, Scalar, Span};

/// `out[i] = formula(i, inputs[0][i], ...)`, with the elements numbered row by row. An input may be
/// `out` itself.
pub(crate) struct Map<F: Formula<N>, const N: usize> {
    pub routine: Routine<F, N>,
    pub inputs: [Strided<F::In>; N],
    pub out: Strided<F::Out>,
    /// The number of results.
    pub len: usize,
    /// How many of them make a row.
    pub cols: usize,
}

impl<F: Formula<N>, const N: usize> Map<F, N> {
    /// Rows that follow one another in every operand become one row, which is the fastest form.
    pub fn new(
        routine: Routine<F, N>,
        mut inputs: [Strided<F::In>; N],
        mut out: Strided<F::Out>,
        [rows, cols]: [usize; 2],
    ) -> Self {
        let (len, mut cols) = (rows * cols, cols);
        let is_flat = |input: &Strided<F::In>| input.ld == if input.is_column { 0 } else { cols };
        if out.ld == cols && inputs.iter().all(is_flat) {
            inputs.iter_mut().for_each(|input| input.ld = 0);
            (out.ld, cols) = (0, len);
        }
        Self { routine, inputs, out, len, cols }
    }
}

/// An operand of a [`Map`], seen in the output's shape.
#[derive(Clone, Copy)]
pub(crate) struct Strided<T> {
    pub span: Span<T>,
    /// The elements from one row to the next: zero if it has only one.
    pub ld: usize,
    /// Whether each row is one element, repeated.
    pub is_column: bool,
}

impl<T> Strided<T> {
    /// `matrix`, repeated to fill an output of `cols` columns.
    pub fn new(matrix: MatrixSpan<T>, cols: usize) -> Self {
        let is_column = matrix.cols != cols;
        Self { span: matrix.span, ld: if matrix.rows == 1 { 0 } else { matrix.ld }, is_column }
    }

    /// The same operand, with its element type under another name.
    pub fn cast<U>(self) -> Strided<U> {
        Strided { span: self.span.cast(), ld: self.ld, is_column: self.is_column }
    }
}

#[cfg_attr(not(cuda), expect(dead_code, reason = "there is no card to run it"))]
pub(crate) struct Routine<F: Formula<N>, const N: usize> {
    pub formula: F,
    pub on_cpu: cpu::Map<F, N>,
    pub on_card: Kernel<Params<F, N>>,
    /// Where that kernel is, if it is not one of warpmill's.
    pub ptx: Option<&'static str>,
}

impl<F: Vectorized<N>, const N: usize> Routine<F, N> {
    pub fn vectorized(formula: F) -> Self {
        Self { formula, on_cpu: cpu::map, on_card: F::KERNEL, ptx: Some(F::ptx()) }
    }
}

impl<T: Scalar> From<Source<T>> for Routine<Source<T>, 0> {
    fn from(formula: Source<T>) -> Self {
        let on_card = Kernel::for_type::<T, _, _>(gpu::source_f32, gpu::source_f64);
        Self { formula, on_cpu: T::VECTOR_KERNELS.source, on_card, ptx: None }
    }
}

impl<T: Scalar> From<Unary<T>> for Routine<Unary<T>, 1> {
    fn from(formula: Unary<T>) -> Self {
        let on_card = Kernel::for_type::<T, _, _>(gpu::unary_f32, gpu::unary_f64);
        Self { formula, on_cpu: T::VECTOR_KERNELS.unary, on_card, ptx: None }
    }
}

impl<T: Scalar> From<Binary<T>> for Routine<Binary<T>, 2> {
    fn from(formula: Binary<T>) -> Self {
        let on_card = Kernel::for_type::<T, _, _>(gpu::binary_f32, gpu::binary_f64);
        Self { formula, on_cpu: T::VECTOR_KERNELS.binary, on_card, ptx: None }
    }
}

impl<T: Scalar> Routine<Select<T>, 3> {
    pub fn select() -> Self {
        let on_card = Kernel::for_type::<T, _, _>(gpu::select_f32, gpu::select_f64);
        Self { formula: Select(PhantomData), on_cpu: T::VECTOR_KERNELS.select, on_card, ptx: None }
    }
}

impl Routine<Cast<f32, f64>, 1> {
    pub fn widen() -> Self {
        Self { formula: Cast(PhantomData), on_cpu: vector::WIDEN, on_card: gpu::widen, ptx: None }
    }
}

impl Routine<Cast<f64, f32>, 1> {
    pub fn narrow() -> Self {
        Self { formula: Cast(PhantomData), on_cpu: vector::NARROW, on_card: gpu::narrow, ptx: None }
    }
}
