//! An epilogue on its own: for a product that was split along `k`, or that cuBLAS made.
//!
//! A thread takes a quad of the output, and adds its parts in order.

use super::gradients::Target;
use crate::matrix::Matrix;

/// The threads in a block.
pub const THREADS: u32 = 256;

/// `epilogue(the sum of the parts)`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params<T, E> {
    /// The parts, one below another. A single part may be the epilogue's own output.
    pub parts: Matrix<T>,
    /// The rows of each.
    pub m: u32,
    /// What becomes of the sums.
    pub epilogue: E,
}

/// A layer's gradient in parts. Its factors were of `T`.
pub type Gradient<T> = Params<f32, Target<T>>;

impl<T, E> Params<T, E> {
    /// The blocks that it takes.
    pub const fn blocks(&self) -> u64 {
        (self.m as u64 * self.parts.cols.div_ceil(4) as u64).div_ceil(THREADS as u64)
    }
}

crate::kernels! {
    module "gemm_finish", sm 52;

    /// Stores `f32` sums.
    #[launch_bounds(THREADS)]
    pub kernel finish_f32(Params<f32, crate::epilogue::Store<f32>>) = gpu::finish;
    /// Stores `f64` sums.
    #[launch_bounds(THREADS)]
    pub kernel finish_f64(Params<f64, crate::epilogue::Store<f64>>) = gpu::finish;
    /// Stores layers' gradients, or updates their weights.
    #[launch_bounds(THREADS)]
    pub kernel finish_gradients(crate::group::Group<Gradient<f32>>) =
        crate::group::grouped!(finish_gradients(Gradient<f32>) = gpu::gradients);
}

#[cfg(target_arch = "nvptx64")]
pub(crate) mod gpu {
    use core::array::from_fn;

    use warpmill_formulas::Real;

    use super::{Gradient, Params, THREADS};
    use crate::device::thread;
    use crate::element::Convert;
    use crate::epilogue::Epilogue;
    use crate::group::Member;
    use crate::matrix::{Quad, add};

    /// The parts that are fetched together, so that their waits for memory overlap.
    const BATCH: usize = 8;

    #[inline(always)]
    pub unsafe fn finish<T: Real, E: Epilogue<T>>(p: Params<T, E>) {
        if let Some((row, col)) = p.place(thread::block_idx_x()) {
            // SAFETY: the launch vouches for the operands, and this place is this thread's.
            unsafe { p.epilogue.take(row, col, p.sum(row, col)) }
        }
    }

    #[inline(always)]
    pub unsafe fn gradients<T: Convert<Real = f32>>(member: Member<Gradient<T>>) {
        let p = member.read();
        if let Some((row, col)) = p.place(member.block) {
            // SAFETY: the launch vouches for the operands, and this place is this thread's.
            unsafe { p.epilogue.take(p.epilogue.fetch(row, col), row, col, p.sum(row, col)) }
        }
    }

    impl<T: Real, E> Params<T, E> {
        /// The row and column of this thread's quad, if it has one.
        #[inline(always)]
        pub(crate) fn place(&self, block: u32) -> Option<(u32, u32)> {
            let across = u64::from(self.parts.cols.div_ceil(4).max(1));
            let index = u64::from(block) * u64::from(THREADS) + u64::from(thread::thread_idx_x());
            let (row, col) = (index / across, (index % across) as u32 * 4);
            (row < self.m.into()).then_some((row as u32, col))
        }

        /// # Safety
        /// The parts are readable.
        #[inline(always)]
        unsafe fn sum(&self, row: u32, col: u32) -> Quad<T> {
            let (m, rows, mut sums) = (self.m as usize, self.parts.rows as usize, [T::ZERO; 4]);
            for first in thread::strided(row as usize, rows, BATCH * m) {
                let batch: [_; BATCH] = from_fn(|part| {
                    let row = (first + part * m).min(rows) as u32;
                    // SAFETY: the caller's promise. A row past the last reads as zeros.
                    unsafe { self.parts.slot(row, col).read(T::ZERO) }
                });
                sums = batch.iter().copied().fold(sums, add);
            }
            sums
        }
    }
}
