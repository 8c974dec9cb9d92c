//! A layer with at most 16 outputs, such as a classifier's last, in one kernel for each pass.
//!
//! As tiles of a matrix product it would fill only a few multiprocessors. Here four neighbouring
//! threads hold the four quads of a row of weights, and the arithmetic is always `f32`.
//!
//! ```text
//!            a block takes         its 64 groups of four threads take    and add up
//! head       a row of the batch    the inputs in turn                    16 outputs
//! backward   8 inputs              8 inputs by 8 rows of the batch       8 rows of the gradient
//! ```

use crate::epilogue::{Factor, Sink};
use crate::loss;
use crate::matrix::Matrix;

/// The length of a row of weights, padding included.
pub const WIDTH: u32 = 16;
/// The threads in a block.
pub const THREADS: u32 = 256;
/// The rows of weights that a block of the backward pass owns: a 32-byte sector of each input row.
pub const OWNED: u32 = 8;

/// `score.outputs = input * weights + bias + addend`, and then `score`, for a block a row and at least one.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// The layer's input.
    pub input: Matrix<f32>,
    /// An aligned row for each input, and one for the bias if there is one.
    pub weights: Matrix<f32>,
    /// Shaped as the outputs, or absent.
    pub addend: Matrix<f32>,
    /// The outputs and their loss.
    pub score: loss::Params,
}

/// Both gradients of the layer, for a block to every [`OWNED`] rows of weights. A block reads its
/// own weights before it changes them, and no others.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Backward {
    /// The layer's input.
    pub input: Matrix<f32>,
    /// The loss's gradient with respect to the layer's pre-activations.
    pub delta: Matrix<f32>,
    /// An aligned row for each input, and one for the bias if there is one.
    pub weights: Matrix<f32>,
    /// Receives `(delta * weightsᵀ + addend) * slope`, unless it is absent.
    pub input_gradient: Matrix<f32>,
    /// Shaped as the input, or absent.
    pub addend: Matrix<f32>,
    /// The slope of the activation that made the input.
    pub slope: Factor<f32>,
    /// Where `[input, 1]ᵀ * delta` goes.
    pub sink: Sink,
}

crate::kernels! {
    module "dense", sm 52;

    /// The forward pass and the loss.
    #[launch_bounds(THREADS)]
    pub kernel narrow_head(Head) = gpu::head;
    /// The backward pass.
    #[launch_bounds(THREADS)]
    pub kernel narrow_backward(Backward) = gpu::backward;
}

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use core::array::from_fn;

    use super::{Backward, Head, OWNED, THREADS, WIDTH};
    use crate::device::arithmetic::mul_add;
    use crate::device::warp::{WARP_SIZE, warp_shuffle_xor};
    use crate::device::{shared_array, thread};
    use crate::epilogue::{Epilogue, Sink, Store};
    use crate::matrix::{Matrix, Quad, QuadAccess, add};

    const WARPS: u32 = THREADS / WARP_SIZE;
    const QUADS: u32 = WIDTH / 4;

    #[inline(always)]
    pub unsafe fn head(p: Head) {
        let row = thread::block_idx_x();
        // SAFETY: the launch vouches for the operands, and the whole block takes one branch.
        unsafe {
            if row < p.input.rows {
                forward_and_score(&p, row);
            }
            p.score.objective.advance_cursor();
        }
    }

    /// # Safety
    /// The whole block calls this, the operands are live, and `row` is the block's own.
    #[inline(always)]
    unsafe fn forward_and_score(p: &Head, row: u32) {
        let partials = shared_array![f32; WARPS * WIDTH];
        let rank = thread::thread_idx_x();
        let col = rank % QUADS * 4;
        // SAFETY: `sum_products` stays within the rows of the weights, which are whole quads.
        let term = |i| unsafe { (input_or_one(p.input, row, i), p.weights.at(i, col).read_quad()) };
        let mut sums = sum_products(rank / QUADS, p.weights.rows, THREADS / QUADS, term);
        for lanes in [QUADS, 2 * QUADS, 4 * QUADS] {
            sums = sums.map(|sum| sum + warp_shuffle_xor(sum, lanes));
        }
        if rank % WARP_SIZE < QUADS {
            // SAFETY: each warp has a row of its own.
            unsafe { partials.add(rank / WARP_SIZE * WIDTH + col).write_quad(sums) }
        }
        thread::sync_threads();
        if rank < WARP_SIZE {
            // SAFETY: every warp stored its row before the barrier. The first warp alone goes on,
            // with an output for each lane.
            unsafe {
                let partial = |warp| partials.add(warp * WIDTH + rank % WIDTH).read();
                let mut output = (1..WARPS).fold(partial(0), |sum, warp| sum + partial(warp));
                if rank % WIDTH < p.addend.cols {
                    output += p.addend.at(row, rank % WIDTH).read();
                }
                if rank < p.score.outputs.cols {
                    p.score.outputs.at(row, rank).write(output);
                }
                p.score.score_row(row, |_| output);
            }
        }
    }

    #[inline(always)]
    pub unsafe fn backward(p: Backward) {
        let partials = shared_array![Quad<f32>; THREADS];
        let (first, rank) = (thread::block_idx_x() * OWNED, thread::thread_idx_x());
        let (i, col) = (first + rank / QUADS % OWNED, rank % QUADS * 4);
        // SAFETY: `sum_products` stays within the batch.
        let term =
            |row| unsafe { (input_or_one(p.input, row, i), p.delta.slot(row, col).read(0.0)) };
        let rows = if matches!(p.sink, Sink::Discard) { 0 } else { p.delta.rows };
        let sums = sum_products(rank / WARP_SIZE, rows, WARPS, term);
        // SAFETY: each thread has a quad of its own, and the launch vouches for the operands.
        unsafe {
            partials.add(rank).write(sums);
            input_gradient(&p, first);
        }
        thread::sync_threads();
        if rank < WARP_SIZE {
            // SAFETY: the barrier came after the sums were stored and the weights were read. The
            // first warp has a lane for each quad that the block owns.
            unsafe {
                let partial = |warp| partials.add(warp * WARP_SIZE + rank).read();
                let gradient = (1..WARPS).map(partial).fold(sums, add);
                p.sink.take(i, col, gradient);
            }
        }
    }

    /// The columns of the input's gradient from `first` on, a quad to a thread.
    ///
    /// # Safety
    /// The operands are live, and the block owns these rows of weights.
    #[inline(always)]
    unsafe fn input_gradient(p: &Backward, first: u32) {
        const ACROSS: u32 = OWNED / 4;
        let rank = thread::thread_idx_x();
        let (i, out) = (first + rank % ACROSS * 4, p.input_gradient);
        if i >= out.cols {
            return;
        }
        let beta = if p.addend.rows > 0 { 1.0 } else { 0.0 };
        let store = Store { beta, addend: p.addend, factor: p.slope, ..Store::plain(out) };
        let step = (THREADS / ACROSS) as usize;
        for row in thread::strided((rank / ACROSS) as usize, out.rows as usize, step) {
            let mut sums = [0.0; 4];
            for col in (0..QUADS).map(|quad| 4 * quad) {
                // SAFETY: the caller's promise; a row of weights past the last input is not read.
                let (delta, weights) = unsafe {
                    let weights = |j: u32| p.weights.at((i + j).min(out.cols - 1), col).read_quad();
                    (p.delta.slot(row as u32, col).read(0.0), [0, 1, 2, 3].map(weights))
                };
                sums = from_fn(|j| {
                    (0..4).fold(sums[j], |sum, o| mul_add(delta[o], weights[j][o], sum))
                });
            }
            // SAFETY: the quad is this thread's.
            unsafe { store.take(row as u32, i, sums) }
        }
    }

    /// An element of `[input, 1]`.
    ///
    /// # Safety
    /// `input` is readable, and has this row.
    #[inline(always)]
    unsafe fn input_or_one(input: Matrix<f32>, row: u32, col: u32) -> f32 {
        // SAFETY: the element is inside the matrix.
        if col < input.cols { unsafe { input.at(row, col).read() } } else { 1.0 }
    }

    /// The sum of `x * quad` over `term(first)`, `term(first + step)`, ... below `end`. Terms are
    /// fetched in batches, so that their waits for memory overlap.
    #[inline(always)]
    fn sum_products(
        first: u32,
        end: u32,
        step: u32,
        term: impl Fn(u32) -> (f32, Quad<f32>),
    ) -> Quad<f32> {
        const BATCH: usize = 8;
        let mut sums = [0.0; 4];
        for start in thread::strided(first as usize, end as usize, BATCH * step as usize) {
            let terms: [_; BATCH] = from_fn(|turn| match start as u32 + turn as u32 * step {
                index if index < end => term(index),
                _ => (0.0, [0.0; 4]),
            });
            for (x, quad) in terms {
                sums = from_fn(|i| mul_add(x, quad[i], sums[i]));
            }
        }
        sums
    }
}
