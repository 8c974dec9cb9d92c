//! A last layer with at most 16 outputs, its loss and its input's gradient, in one kernel.
//!
//! As tiles of a matrix product it would fill only a few multiprocessors. Here a block takes one row
//! of a short batch, or eight of a long one, which then share each load of the weights. A row's bits
//! are the same either way, and the arithmetic is always `f32`.
//!
//! ```text
//! 1. outputs    a group of four threads takes four inputs, and each thread a quad of their weights
//! 2. loss       a warp takes a row, and leaves the loss's gradient in shared memory
//! 3. gradient   as in 1, but the sums go across a group instead of across the groups
//! ```

use crate::Kernel;
use crate::element::Element;
use crate::epilogue::Store;
use crate::loss;
use crate::matrix::Matrix;

/// The length of a row of weights, padding included.
pub const WIDTH: u32 = 16;
/// The threads in a block.
pub const THREADS: u32 = 256;
/// The rows that a block takes of a long batch: one for each warp.
pub const LONG_ROWS: u32 = THREADS / 32;

/// `outputs = input * weights + bias + addend`, then the loss, and then the input's gradient.
/// The grid has at least one block.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Head<T: Element<Real = f32>> {
    /// The layer's input.
    pub input: Matrix<T>,
    /// An aligned row of [`WIDTH`] for each input.
    pub weights: Matrix<T>,
    /// One row, or none.
    pub bias: Matrix<f32>,
    /// Shaped as the outputs, or absent.
    pub addend: Matrix<f32>,
    /// Receives the layer's outputs.
    pub outputs: Matrix<f32>,
    /// What they are scored against.
    pub objective: loss::Objective,
    /// Receives the loss's gradient, unless it is absent.
    pub gradient: Matrix<T>,
    /// Takes `gradient * weightsᵀ`, unless its output is absent. Only its addend and factor apply.
    pub input_gradient: Store<T>,
}

/// The kernels for one element: for a row a block, and for [`LONG_ROWS`].
pub type Heads<T> = [Kernel<Head<T>>; 2];

crate::kernels! {
    module "dense", sm 52;

    /// A row a block.
    #[launch_bounds(THREADS)]
    pub kernel narrow_head(Head<f32>) = gpu::head;
    /// [`LONG_ROWS`] a block.
    #[launch_bounds(THREADS, 2)]
    pub kernel narrow_head_long(Head<f32>) = gpu::head_long;
}

#[cfg(target_arch = "nvptx64")]
pub(crate) mod gpu {
    use core::array::from_fn;
    use core::cell::Cell;

    use super::{Head, LONG_ROWS, THREADS, WIDTH};
    use crate::device::arithmetic::mul_add;
    use crate::device::hint::rolled;
    use crate::device::warp::{WARP_SIZE, warp_shuffle_xor};
    use crate::device::{Shared, shared_array, thread};
    use crate::element::Convert;
    use crate::epilogue::{Epilogue, Store};
    use crate::loss::ScoredRow;
    use crate::matrix::{Quad, QuadAccess};

    const WARPS: u32 = THREADS / WARP_SIZE;
    /// The threads of a group, and the inputs that it takes at a time.
    const GROUP: u32 = WIDTH / 4;

    /// A lone row has too few loads to keep memory busy, so it fetches for four turns at once.
    #[inline(always)]
    pub unsafe fn head<T: Convert<Real = f32>>(p: Head<T>) {
        // SAFETY: the launch's promise.
        unsafe { run::<T, 1, 4>(p) }
    }

    #[inline(always)]
    pub unsafe fn head_long<T: Convert<Real = f32>>(p: Head<T>) {
        // SAFETY: the launch's promise.
        unsafe { run::<T, { LONG_ROWS as usize }, 1>(p) }
    }

    #[inline(always)]
    unsafe fn run<T: Convert<Real = f32>, const ROWS: usize, const TURNS: usize>(p: Head<T>) {
        let partials = shared_array![f32; WARPS * WARPS * WIDTH];
        let deltas = shared_array![f32; WARPS * WIDTH];
        let (first, rank) = (thread::block_idx_x() * ROWS as u32, thread::thread_idx_x());
        // SAFETY: the launch vouches for the operands, and the rows from `first` on are this block's.
        // A barrier comes between the stores and the loads of each shared array.
        unsafe {
            sum_outputs::<T, ROWS, TURNS>(&p, first, partials);
            thread::sync_threads();
            let warp = rank / WARP_SIZE;
            if warp < ROWS as u32 {
                let delta = match first + warp {
                    row if row < p.input.rows => score(&p, row, partials.add(warp * WARPS * WIDTH)),
                    _ => 0.0,
                };
                if rank % WARP_SIZE < WIDTH {
                    deltas.add(warp * WIDTH + rank % WARP_SIZE).write(delta);
                }
            }
            p.objective.advance_cursor();
            thread::sync_threads();
            if rank < ROWS as u32 * GROUP {
                let slot = p.gradient.slot(first + rank / GROUP, rank % GROUP * 4);
                T::store(slot, deltas.add(4 * rank).read_quad());
            }
            input_gradient::<T, ROWS>(&p, first, deltas);
        }
    }

    /// This thread's quad of the four rows of weights from `input` on. Those past the last are zeros.
    ///
    /// # Safety
    /// The weights are readable.
    #[inline(always)]
    unsafe fn load_weights<T: Convert<Real = f32>>(p: &Head<T>, input: u32) -> [T::Loaded; 4] {
        let col = thread::thread_idx_x() % GROUP * 4;
        // SAFETY: the rows of weights are whole, aligned quads.
        from_fn(|next| unsafe { T::load_whole(p.weights.slot(input + next as u32, col)) })
    }

    /// The first of each four inputs that this thread's group takes, as far as any in its warp has
    /// one, in steps of `turns` times the block's share.
    #[inline(always)]
    fn inputs_of_group(inputs: u32, turns: usize) -> impl Iterator<Item = u32> {
        let first = (thread::thread_idx_x() / GROUP * GROUP) as usize;
        let end = inputs.next_multiple_of(WARP_SIZE) as usize;
        thread::strided(first, end, turns * THREADS as usize).map(|input| input as u32)
    }

    /// Leaves in `partials` each row's sums from each warp.
    ///
    /// # Safety
    /// The whole block calls this, the operands are live, and no thread is reading `partials`.
    #[inline(always)]
    unsafe fn sum_outputs<T: Convert<Real = f32>, const ROWS: usize, const TURNS: usize>(
        p: &Head<T>,
        first: u32,
        partials: Shared<f32>,
    ) {
        let mut sums = [[0.0; 4]; ROWS];
        for start in inputs_of_group(p.input.cols, TURNS) {
            // SAFETY: the operands are readable, and read as zeros past their edges.
            let loaded: [_; TURNS] = from_fn(|turn| unsafe {
                let input = start + turn as u32 * THREADS;
                let values = |row: usize| T::load(p.input.slot(first + row as u32, input));
                (load_weights(p, input), from_fn::<_, ROWS, _>(values))
            });
            for (weights, values) in &loaded {
                let weights = weights.map(T::widen);
                for (sums, &x) in sums.iter_mut().zip(values) {
                    let x = T::widen(x);
                    *sums =
                        from_fn(|o| (0..4).fold(sums[o], |s, i| mul_add(x[i], weights[i][o], s)));
                }
            }
        }
        let (warp, lane) = (thread::thread_idx_x() / WARP_SIZE, thread::thread_idx_x() % WARP_SIZE);
        if warp * WARP_SIZE < p.input.cols {
            for lanes in [GROUP, 2 * GROUP, 4 * GROUP] {
                for sum in sums.as_flattened_mut() {
                    *sum += warp_shuffle_xor(*sum, lanes);
                }
            }
        }
        if lane < GROUP {
            for (row, &quad) in (0..).zip(&sums) {
                // SAFETY: each warp has a place of its own for each row.
                unsafe { partials.add((row * WARPS + warp) * WIDTH + 4 * lane).write_quad(quad) }
            }
        }
    }

    /// Adds up a row's `partials`, with an output for each lane, and gives the loss's gradient there.
    ///
    /// # Safety
    /// The operands are live, and one whole warp makes this call for the row.
    #[inline(always)]
    unsafe fn score<T: Convert<Real = f32>>(p: &Head<T>, row: u32, partials: Shared<f32>) -> f32 {
        let (col, delta) = (thread::thread_idx_x() % WARP_SIZE, Cell::new(0.0));
        // SAFETY: the caller's promise. Each element is inside its matrix.
        unsafe {
            let bias = if col < p.bias.cols { p.bias.at(0, col).read() } else { 0.0 };
            let addend = if col < p.addend.cols { p.addend.at(row, col).read() } else { 0.0 };
            let partial = |warp| partials.add(warp * WIDTH + col % WIDTH).read();
            let output =
                (1..WARPS).fold(partial(0), |sum, warp| sum + partial(warp)) + bias + addend;
            if col < p.outputs.cols {
                p.outputs.at(row, col).write(output);
            }
            let scored = ScoredRow { row, source: row, width: p.outputs.cols, is_padding: false };
            p.objective.score::<WARP_SIZE>(scored, |_| output, |_, gradient| delta.set(gradient));
        }
        delta.get()
    }

    /// Of four rows at a time, each thread of a group stores one.
    ///
    /// # Safety
    /// The whole block calls this, the operands are live, and `deltas` has the block's rows.
    #[inline(always)]
    unsafe fn input_gradient<T: Convert<Real = f32>, const ROWS: usize>(
        p: &Head<T>,
        first: u32,
        deltas: Shared<f32>,
    ) {
        let Store { out, beta, addend, factor, .. } = p.input_gradient;
        let store = Store { beta, addend, factor, ..Store::plain(out) };
        let (member, together) = (thread::thread_idx_x() % GROUP, GROUP.min(ROWS as u32));
        for input in inputs_of_group(out.cols, 1) {
            // SAFETY: the caller's promise.
            let weights = unsafe { load_weights(p, input) }.map(T::widen);
            for top in rolled(ROWS as u32 / together).map(|turn| turn * together) {
                let mut own: Quad<f32> = [0.0; 4];
                for row in 0..together {
                    // SAFETY: the caller's promise.
                    let delta = unsafe { deltas.add((top + row) * WIDTH + 4 * member).read_quad() };
                    let sums = weights.map(|weights| {
                        let sum = (0..4).fold(0.0, |sum, o| mul_add(delta[o], weights[o], sum));
                        let pair = sum + warp_shuffle_xor(sum, 1);
                        pair + warp_shuffle_xor(pair, 2)
                    });
                    own = if member == row { sums } else { own };
                }
                if member < together {
                    // SAFETY: the quad is this thread's.
                    unsafe { store.take(first + top + member, input, own) }
                }
            }
        }
    }
}
