//! Matrix products: by one tiled kernel, by two if the sums are split, or by cuBLAS.

use warpmill_formulas::{Activation, Real};
use warpmill_kernels_gpu::element::Element;
use warpmill_kernels_gpu::epilogue::{Factor, Store};
use warpmill_kernels_gpu::gemm::{Params, Tiled, double, finish};
use warpmill_kernels_gpu::matrix::Matrix;
use warpmill_kernels_gpu::{Kernel, bf16};

use super::algorithm::{Algorithm, Arithmetic, Form, Problem, Size, Tiling};
use super::launch::{Shape, extent};
use super::{Cuda, cublas};
use crate::Result;
use crate::backend::command::{Batch, Engine, Execute, Gemm, Precision};
use crate::backend::{MatrixSpan, Scalar, Span};

const MAX_GRID_Z: usize = 65_535;

impl<T: Scalar> Execute<Cuda> for Gemm<T> {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        // A launch has a product for each z of its grid. cuBLAS is given one at a time.
        let most = if self.engine == Engine::Cublas { 1 } else { MAX_GRID_Z };
        let count = if self.c.span.len == 0 { self.batch.count.min(1) } else { self.batch.count };
        (0..count).step_by(most).try_for_each(|first| {
            // SAFETY: passed on from the caller.
            unsafe { self.products(cuda, first, most.min(count - first)) }
        })
    }
}

impl<T: Scalar> Gemm<T> {
    /// Queues `count` of the batch's products, from number `first` on.
    ///
    /// # Safety
    /// As for [`Execute::execute`].
    unsafe fn products(&self, cuda: &mut Cuda, first: usize, count: usize) -> Result<()> {
        let from_first = |matrix: MatrixSpan<T>, operand: usize| {
            matrix.params().map(|matrix| matrix.shifted(first * self.batch.strides[operand]))
        };
        let (a, b, out) = (from_first(self.a, 0)?, from_first(self.b, 1)?, from_first(self.c, 2)?);
        let product =
            Product::new(cuda, [a, b], [self.transpose_a, self.transpose_b], self.precision);
        let row = |bias: Span<T>| Matrix { data: bias.global(), rows: 1, ..out };
        let Self { alpha, beta, activation, .. } = *self;
        let bias = self.bias.map_or(Matrix::NONE, row);
        let store = Store { alpha, beta, addend: out, bias, activation, ..Store::plain(out) };
        // SAFETY: the operands are parts of this command's.
        unsafe {
            if count == 1 {
                return product.run(cuda, self.engine, store);
            }
            let (problem, card) = (product.problem, cuda.context().card.multiprocessors);
            let tiling = problem.tiling_of(|size| problem.tiles(size) * count as u64, false, card);
            product.launch(cuda, tiling, Batch { count, ..self.batch }, store)
        }
    }
}

/// A product whose factors are `F` in memory.
pub(super) struct Product<F> {
    pub problem: Problem,
    pub a: Matrix<F>,
    pub b: Matrix<F>,
}

impl<F: Element> Product<F> {
    /// `op(a) * op(b)`. A bf16 `a` is never transposed.
    pub fn new(
        cuda: &Cuda,
        [a, b]: [Matrix<F>; 2],
        transposed: [bool; 2],
        precision: Precision,
    ) -> Self {
        let (m, k) = if transposed[0] { (a.cols, a.rows) } else { (a.rows, a.cols) };
        let n = if transposed[1] { b.rows } else { b.cols };
        let arithmetic = Arithmetic::of::<F>(precision, &cuda.context().card);
        Self { problem: Problem { arithmetic, form: Form::Product(transposed), m, n, k }, a, b }
    }

    /// Queues it, with whichever kernels `engine` leads to. Only bf16 factors have a bf16 output.
    ///
    /// # Safety
    /// As for [`Execute::execute`], for the factors and for the operands of `store`.
    pub unsafe fn run<O: Element<Real = F::Real>>(
        &self,
        cuda: &mut Cuda,
        engine: Engine,
        store: Store<O>,
    ) -> Result<()> {
        let Problem { m, n, .. } = self.problem;
        // SAFETY: passed on from the caller. The scratch memory has room for every part.
        unsafe {
            let Algorithm::Tiles(tiling) = cuda.algorithm(self.problem, engine) else {
                return self.run_in_cublas(cuda, store);
            };
            let count = self.problem.part_count(tiling);
            if count == 1 {
                return self.launch(cuda, tiling, Batch::ONE, store);
            }
            let parts = scratch_matrix(cuda, count as usize * m as usize, n)?;
            self.launch(cuda, tiling, Batch::ONE, Store::<F::Real>::plain(parts))?;
            finish(cuda, finish::Params { parts, m, epilogue: store })
        }
    }

    /// cuBLAS scales the sums, and adds the output to them. A second kernel does anything else.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_in_cublas<O: Element<Real = F::Real>>(
        &self,
        cuda: &mut Cuda,
        store: Store<O>,
    ) -> Result<()> {
        let (Matrix { data, ld, rows, cols }, zero) = (store.out, F::Real::ZERO);
        let sums = match O::BF16 {
            true => scratch_matrix(cuda, rows as usize, cols)?,
            false => Matrix { data: data.cast(), ld, rows, cols },
        };
        let adds_output = store.addend.data.address() == data.address();
        let (first, second) = if adds_output { (store.beta, zero) } else { (zero, store.beta) };
        let is_done = !O::BF16
            && second == zero
            && (store.bias.rows, store.slope.rows) == (0, 0)
            && matches!((store.activation, store.factor), (Activation::Identity, Factor::One));
        let epilogue = Store { alpha: F::Real::ONE, beta: second, ..store };
        // SAFETY: passed on from the caller. The sums are the output, or scratch memory of its shape.
        unsafe {
            cublas::gemm(cuda, self, &[store.alpha, first], sums)?;
            if is_done {
                Ok(())
            } else {
                finish(cuda, finish::Params { parts: sums, m: rows, epilogue })
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`], and the epilogue's output has rows for every part.
    unsafe fn launch<O: Element>(
        &self,
        cuda: &mut Cuda,
        tiling: Tiling,
        Batch { count, strides }: Batch,
        epilogue: Store<O>,
    ) -> Result<()> {
        let Self { problem: problem @ Problem { arithmetic, m, n, k, .. }, a, b } = *self;
        let (kernel, tiles) = (self.kernel(tiling.size), problem.tiles(tiling.size));
        let shape = Shape {
            grid: [extent(tiles as usize)?, problem.part_count(tiling), count as u32],
            block: [kernel.threads, 1, 1],
            shared_bytes: arithmetic.tile(tiling.size).shared_bytes(),
        };
        let (part, bf16) = (problem.part_len(tiling), arithmetic == Arithmetic::Bf16);
        let params = Params { a, b, m, n, k, part, strides, bf16, epilogue };
        // SAFETY: the shape is the tile's; the rest is passed on from the caller.
        unsafe { cuda.launch_shaped(kernel, shape, &params) }
    }

    fn kernel<O: Element>(&self, size: Size) -> Tiled<F, O> {
        let [a, b] = self.problem.form.transposed().map(usize::from);
        match self.problem.arithmetic {
            Arithmetic::StoredBf16 if O::BF16 => instance(size.bf16_family().products.0[b]),
            Arithmetic::StoredBf16 => instance(size.bf16_family().products.1[b]),
            Arithmetic::F64 => instance(double::FAMILY.products[a][b]),
            arithmetic => instance(arithmetic.family(size).products[a][b]),
        }
    }
}

/// A generic kernel's instance, for generic code that has chosen it by its elements.
pub(super) fn instance<P, Q>(kernel: Kernel<P>) -> Kernel<Q> {
    debug_assert_eq!(size_of::<P>(), size_of::<Q>());
    Kernel::new(kernel.name, kernel.module, kernel.threads)
}

/// A matrix in the stream's scratch memory, with whole sectors in each row.
pub(super) fn scratch_matrix<T>(cuda: &mut Cuda, rows: usize, cols: u32) -> Result<Matrix<T>> {
    let (rows, ld) = (extent(rows)?, cols.next_multiple_of(8) as usize);
    Ok(Matrix { data: cuda.scratch(rows as usize * ld)?, ld, rows, cols })
}

/// # Safety
/// As for [`Execute::execute`], for the parts and for the epilogue's operands.
unsafe fn finish<O: Element>(
    cuda: &mut Cuda,
    params: finish::Params<O::Real, Store<O>>,
) -> Result<()> {
    let kernel = match (O::BF16, O::Real::DOUBLE) {
        (true, _) => instance(bf16::finish_bf16),
        (_, false) => instance(finish::finish_f32),
        (_, true) => instance(finish::finish_f64),
    };
    // SAFETY: passed on from the caller.
    unsafe { cuda.launch(kernel, [extent(params.blocks() as usize)?, 1, 1], &params) }
}
