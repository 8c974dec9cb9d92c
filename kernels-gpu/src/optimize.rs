//! Optimizer steps from a stored gradient, the sums of squares that clip it, and the counting of
//! steps on the card.
//!
//! The threads of the grid take an array's quads in turn.

use warpmill_formulas::random::Sequence;
use warpmill_formulas::{Step, StepFormula};

use crate::Global;
use crate::epilogue::Update;

/// The threads in a block.
pub const THREADS: u32 = 256;

/// `update` with `gradient`, clipped if there are `layers`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params {
    /// The gradient.
    pub gradient: Global<f32>,
    /// Its length, which stands in for the shape of the weights.
    pub len: usize,
    /// Where the bias starts: a multiple of four, or `len` if there is none.
    pub bias_start: usize,
    /// The weights and the optimizer.
    pub update: Update,
    /// The sum of the squares of each layer's gradient.
    pub squares: Global<f64>,
    /// How many of those there are.
    pub layers: usize,
    /// The norm to clip to.
    pub max_norm: f32,
}

/// Block `b` stores in `sums[b]` the sum of its share of the squares of `values`, and of `partials`.
/// So a second launch of one block adds up what the first left.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Squares {
    /// The numbers to square, at any offset.
    pub values: Global<f32>,
    /// How many.
    pub len: usize,
    /// The numbers to add as they are.
    pub partials: Global<f64>,
    /// How many.
    pub partials_len: usize,
    /// A sum for each block.
    pub sums: Global<f64>,
}

/// One thread writes the next step's values, and adds one to each count.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Advance {
    /// The optimizer's settings.
    pub formula: StepFormula,
    /// The learning rate.
    pub rate: Global<f64>,
    /// The updates made so far; null if there is no optimizer.
    pub updates: Global<u64>,
    /// A dropout seed for each pass.
    pub seeds: Sequence,
    /// The passes made so far; null if there is no dropout.
    pub passes: Global<u64>,
    /// Receives the values.
    pub step: Global<Step>,
}

crate::kernels! {
    module "optimize", sm 52;

    /// Makes an optimizer's step on arrays of whole, aligned quads.
    #[launch_bounds(THREADS)]
    pub kernel optimize(Params) = gpu::optimize::<true>;
    /// The same on arrays of any length and offset, which takes more registers.
    #[launch_bounds(THREADS)]
    pub kernel optimize_unaligned(Params) = gpu::optimize::<false>;
    /// Sums squares in `f64`.
    #[launch_bounds(THREADS)]
    pub kernel sum_squares(Squares) = gpu::sum_squares;
    /// Counts a step.
    #[launch_bounds(1)]
    pub kernel advance(Advance) = gpu::advance;
}

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use warpmill_formulas::{Rule, Step};

    use super::{Advance, Params, Squares};
    use crate::Global;
    use crate::device::block::Reducer;
    use crate::device::thread;
    use crate::matrix::{QuadAccess, Slot};

    /// The four places from `index` on, in an array of `len`.
    #[inline(always)]
    fn slot(array: Global<f32>, len: usize, index: usize) -> Slot<f32> {
        Slot { start: array.add(index), room: (len - index).min(4) as i32 }
    }

    #[inline(always)]
    pub unsafe fn optimize<const WHOLE: bool>(p: Params) {
        // SAFETY: the launch vouches for the operands, and each quad is one thread's.
        unsafe {
            let squares = (0..p.layers).fold(0.0, |sum, layer| sum + p.squares.add(layer).read());
            let clip = if p.layers == 0 { 1.0 } else { Rule::clip_factor(squares, p.max_norm) };
            for quad in thread::grid_stride(p.len.div_ceil(4)) {
                let (index, slot) = (4 * quad, slot(p.gradient, p.len, 4 * quad));
                let gradient = if WHOLE { slot.start.read_quad() } else { slot.read(0.0) };
                let gradient = gradient.map(|gradient| gradient * clip);
                p.update.apply_sparse(
                    index,
                    (!WHOLE).then_some(slot.room),
                    index >= p.bias_start,
                    gradient,
                );
            }
        }
    }

    pub unsafe fn advance(p: Advance) {
        let mut step = Step::default();
        // SAFETY: the launch vouches for the operands, and has one thread. A step is plain words.
        unsafe {
            // Both are read before either is written, as they may be the same count.
            let read = |count: Global<u64>| if count.is_null() { 0 } else { count.read() };
            let (updates, passes) = (read(p.updates), read(p.passes));
            if !p.updates.is_null() {
                step = p.formula.step(p.rate.read(), updates);
                p.updates.write(updates.wrapping_add(1));
            }
            if !p.passes.is_null() {
                step.seed = p.seeds.bits(passes) as u32;
                p.passes.write(passes.wrapping_add(1));
            }
            let words: [u32; size_of::<Step>() / 4] = core::mem::transmute(step);
            for (index, word) in words.into_iter().enumerate() {
                p.step.cast::<u32>().add(index).write(word);
            }
        }
    }

    pub unsafe fn sum_squares(p: Squares) {
        let (reducer, mut sum) = (Reducer::reserve(), 0.0);
        // SAFETY: the launch vouches for the operands, and a block's first thread writes its sum.
        unsafe {
            for quad in thread::grid_stride(p.len.div_ceil(4)) {
                let values = slot(p.values, p.len, 4 * quad).read(0.0).map(f64::from);
                sum = values.into_iter().fold(sum, |sum, value| sum + value * value);
            }
            for index in thread::grid_stride(p.partials_len) {
                sum += p.partials.add(index).read();
            }
            let sum = reducer.reduce(sum, |a, b| a + b);
            if thread::thread_idx_x() == 0 {
                p.sums.add(thread::block_idx_x() as usize).write(sum);
            }
        }
    }
}
