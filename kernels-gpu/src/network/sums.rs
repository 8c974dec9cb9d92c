//! Adds up the blocks' partial sums of a network's gradient, and gives them to each layer's sink.
//!
//! A power of two of a warp's lanes share a quad, and take the partial sums in turn. So the order
//! of the additions depends on the launch alone.

use super::MOST_LAYERS;
use crate::epilogue::Sink;
use crate::matrix::Matrix;

/// The threads in a block.
pub const THREADS: u32 = 256;
/// The most lanes that share a quad. It leaves a warp with whole sectors of each row.
pub const MOST_LANES: u32 = 16;
/// The partial sums that a lane fetches at a time, so that their waits for memory overlap.
pub const BATCH: u32 = 6;

/// For a grid of the last layer's `end_block` blocks.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params {
    /// A row of whole, aligned quads from each block of the network's kernel that had a tile.
    pub partials: Matrix<f32>,
    /// The base-2 logarithm of the lanes that share a quad.
    pub lanes_log2: u32,
    /// Those that have a sink.
    pub layers: [Layer; MOST_LAYERS],
}

/// One layer's gradient.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    /// Its blocks are from the end of the layer before it up to this.
    pub end_block: u32,
    /// Where it starts in a row of partial sums.
    pub first_partial: u32,
    /// The rows of its parameters, the bias included.
    pub rows: u32,
    /// Their columns, without padding.
    pub outputs: u32,
    /// Where it goes.
    pub sink: Sink,
}

crate::kernels! {
    module "network_sums", sm 52;

    /// Stores the gradient, or updates the parameters with it.
    #[launch_bounds(THREADS)]
    pub kernel network_sums(Params) = gpu::sums;
}

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use core::array::from_fn;

    use super::super::padded;
    use super::{BATCH, Params, THREADS};
    use crate::device::params::param;
    use crate::device::thread;
    use crate::device::warp::warp_shuffle_xor;
    use crate::epilogue::Epilogue;
    use crate::matrix::{Matrix, Quad, QuadAccess, add};

    #[inline(always)]
    pub unsafe fn sums(p: Params) {
        let (block, lanes) = (thread::block_idx_x(), 1 << p.lanes_log2);
        // SAFETY: the launch vouches for the operands, some layer ends after this block, and the
        // first lane of each quad has it to itself.
        unsafe {
            let layers = param!(network_sums, Params, layers);
            let (mut index, mut first_block) = (0, 0);
            while layers.get(index).end_block <= block {
                (index, first_block) = (index + 1, layers.get(index).end_block);
            }
            let layer = layers.get(index);
            let rank = (block - first_block) * THREADS + thread::thread_idx_x();
            let (element, lane) = (4 * (rank >> p.lanes_log2), rank & (lanes - 1));
            let cols = padded(layer.outputs).max(1);
            let (row, col) = (element / cols, element % cols);

            let rows = if row < layer.rows { p.partials.rows } else { 0 };
            let partials = Matrix { rows, ..p.partials };
            let mut sums = sum_rows(partials, layer.first_partial + element, lane, lanes);
            for level in 0..p.lanes_log2 {
                sums = sums.map(|sum| sum + warp_shuffle_xor(sum, 1 << level));
            }
            if lane == 0 {
                // An infinite input leaves NaN in the padding, which has to stay zero.
                let sums =
                    from_fn(|i| if col + (i as u32) < layer.outputs { sums[i] } else { 0.0 });
                layer.sink.take(row, col, sums);
            }
        }
    }

    /// The sum of the quads at `col` in the rows `first`, `first + step`, ...
    ///
    /// # Safety
    /// Those quads are aligned and readable.
    #[inline(always)]
    unsafe fn sum_rows(matrix: Matrix<f32>, col: u32, first: u32, step: u32) -> Quad<f32> {
        let mut sums = [0.0; 4];
        for start in thread::strided(first as usize, matrix.rows as usize, (BATCH * step) as usize)
        {
            let quads: [_; BATCH as usize] =
                from_fn(|turn| match start as u32 + turn as u32 * step {
                    // SAFETY: the caller's promise.
                    row if row < matrix.rows => unsafe { matrix.at(row, col).read_quad() },
                    _ => [0.0; 4],
                });
            sums = quads.into_iter().fold(sums, add);
        }
        sums
    }
}
