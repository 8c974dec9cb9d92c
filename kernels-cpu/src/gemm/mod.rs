//! The general matrix product. It skips nothing and flushes nothing, so NaN, infinities and
//! denormals behave as IEEE 754 says.

pub(crate) mod pack;
pub(crate) mod product;
pub(crate) mod tile;

use std::ops::Range;

use warpmill_formulas::{Activation, Real};

use crate::activation::activate;
use crate::partition::{Cut, TaskPartition};
use crate::scratch::ScratchLayout;
use crate::simd::{Vector, with_vector};
use crate::{Isa, Matrix, MatrixMut, OutOfMemory, Pool, Scratch};
use product::{Product, Right};

/// `c = activation(alpha * op(a) * op(b) + beta * c + bias)`.
#[derive(Debug)]
pub struct Gemm<'a, T> {
    /// `m` by `k`, or `k` by `m` if transposed.
    pub a: Matrix<'a, T>,
    /// Whether `a` is stored transposed.
    pub transpose_a: bool,
    /// `k` by `n`, or `n` by `k` if transposed.
    pub b: Matrix<'a, T>,
    /// Whether `b` is stored transposed.
    pub transpose_b: bool,
    /// `m` by `n`.
    pub c: MatrixMut<'a, T>,
    /// The factor on the product.
    pub alpha: T,
    /// The factor on what `c` held. If it is zero, `c` is not read.
    pub beta: T,
    /// One value for each column of `c`.
    pub bias: Option<&'a [T]>,
    /// The function applied last.
    pub activation: Activation,
}

/// Computes a [`Gemm`]. It fails if the scratch cannot grow, and panics if the shapes do not agree.
pub type Kernel<T> = fn(&Pool, Isa, &mut Scratch, Gemm<'_, T>) -> Result<(), OutOfMemory>;

/// Where the products of a batch are, after the first.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// The number of products.
    pub count: usize,
    /// The elements from one product's `a`, `b` and `c` to the next one's.
    pub strides: [usize; 3],
}

impl Batch {
    /// A product on its own.
    pub const ONE: Self = Self { count: 1, strides: [0; 3] };
}

/// Computes a [`Batch`] of products that are shaped as the first. It fails and panics as a
/// [`Kernel`] does.
///
/// # Safety
/// Every product's matrices are borrowed as the first's are, and no two outputs share an element.
pub type BatchedKernel<T> =
    unsafe fn(&Pool, Isa, &mut Scratch, Gemm<'_, T>, Batch) -> Result<(), OutOfMemory>;

pub(crate) type Kernels<T> = (Kernel<T>, BatchedKernel<T>);

macro_rules! kernels {
    ($name:ident, $element:ident) => {(
        // SAFETY: a batch of one has only the matrices that it was given.
        |pool, isa, scratch, gemm| unsafe { $name.1(pool, isa, scratch, gemm, Batch::ONE) },
        |pool, isa, scratch, gemm, batch| {
            // SAFETY: `isa` proves its own vector, and the caller vouches for the batch.
            with_vector!(isa, V = $element => unsafe { gemm.run::<V>(pool, isa, scratch, batch) })
        },
    )};
}

/// The products in `f32`.
pub(crate) const SINGLE: Kernels<f32> = kernels!(SINGLE, F32);
/// The products in `f64`.
pub(crate) const DOUBLE: Kernels<f64> = kernels!(DOUBLE, F64);

impl<T: Real> Gemm<'_, T> {
    unsafe fn run<V: Vector<Element = T>>(
        self,
        pool: &Pool,
        isa: Isa,
        scratch: &mut Scratch,
        Batch { count, strides }: Batch,
    ) -> Result<(), OutOfMemory> {
        let Self { a, transpose_a, b, transpose_b, c, alpha, beta, bias, activation } = self;
        let shape =
            |x: Matrix<'_, T>, transposed| if transposed { (x.cols, x.rows) } else { x.shape() };
        let ((m, k), (inner, n)) = (shape(a, transpose_a), shape(b, transpose_b));
        assert!(k == inner && c.shape() == (m, n) && bias.is_none_or(|bias| bias.len() == n));
        // No memory bounds the other sides of an empty product, so its scratch could overflow.
        if m == 0 || n == 0 || count == 0 {
            return Ok(());
        }

        let finish = |part: MatrixMut<'_, T>, _: Range<usize>, cols: Range<usize>| {
            activate(isa, part, bias.map(|bias| &bias[cols]), activation);
        };
        // SAFETY: the caller vouches for each product's matrices, and one task makes each product.
        let product = |index: usize| unsafe {
            let (a, b) = (a.shifted(index * strides[0]), b.shifted(index * strides[1]));
            let b = if transpose_b { Right::Transposed(b) } else { Right::Plain(b) };
            let c = c.shifted(index * strides[2]);
            Product { a, transpose_a, b, c, alpha, beta, finish: &finish }
        };
        let work = m.max(tile::ROWS) * (k + 1) * n.div_ceil(V::LANES);
        // Threads take whole products if that keeps them all busy, and else share each one.
        let shares_out = count > 1 && count >= TaskPartition::exact(pool, isa, work).tasks;
        let (across, within) = match shares_out {
            true => (work.saturating_mul(count), 0),
            false => (0, work),
        };
        let [across, within] = [across, within].map(|work| TaskPartition::exact(pool, isa, work));
        let mut arrays = ScratchLayout::new(across.threads().max(within.threads()));
        let blocking = product(0).arrays::<V>(within, scratch.caches, &mut arrays);
        let (memory, ranges) = (scratch.provide(&arrays)?, Cut::into_parts(count, across.tasks, 1));
        across.for_each(ranges.count(), &|thread, task| {
            for index in ranges.get(task) {
                // SAFETY: the shapes were checked above, and the caller vouches for `V`. Only one of
                // the partitions has several threads, so each thread has its own scratch.
                unsafe { product(index).run::<V>(within, &blocking, memory.of_thread(thread)) };
            }
        });
        Ok(())
    }
}
