//! Adds up the blocks' partial sums of a network's gradient, and gives them to each layer's sink.
//!
//! A power of two of a warp's lanes share a quad, and take the partial sums in turn. So the order
//! of the additions depends on the launch alone.
//!
//! The first blocks make the second pass of the gradient of any tables instead.

use super::{MOST_ENCODINGS, MOST_LAYERS};
use crate::encoding;
use crate::epilogue::Sink;
use crate::matrix::Matrix;

/// The threads in a block.
pub const THREADS: u32 = encoding::THREADS;
/// The most lanes that share a quad. It leaves a warp with whole sectors of each row.
pub const MOST_LANES: u32 = 16;
/// The partial sums that a lane fetches at a time, so that their waits for memory overlap.
pub const BATCH: u32 = 6;

/// For a grid with the blocks of all the tables, and then those of all the layers.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params {
    /// A row of whole, aligned quads from each block of the network's kernel that had a tile.
    pub partials: Matrix<f32>,
    /// The base-2 logarithm of the lanes that share a quad.
    pub lanes_log2: u32,
    /// The blocks of all the tables.
    pub table_blocks: u32,
    /// Each encoding, with the gradient of its outputs. One without sums has no blocks.
    pub tables: [Part<encoding::Batch>; MOST_ENCODINGS],
    /// Each layer. One without a sink has no blocks.
    pub layers: [Part<Layer>; MOST_LAYERS],
}

/// Some of the grid's blocks, and their work.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Part<T> {
    /// How many blocks it has.
    pub blocks: u32,
    /// What they do.
    pub work: T,
}

/// One layer's gradient.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Layer {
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
    #[launch_bounds(THREADS, 3)]
    pub kernel network_sums(Params) = gpu::sums;
}

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use core::array::from_fn;

    use super::super::padded;
    use super::{BATCH, Params, Part, THREADS};
    use crate::device::params::{Param, param};
    use crate::device::thread;
    use crate::device::warp::warp_shuffle_xor;
    use crate::encoding::add_block;
    use crate::epilogue::Epilogue;
    use crate::matrix::{Matrix, Quad, QuadAccess, add};

    #[inline(always)]
    pub unsafe fn sums(p: Params) {
        let (block, lanes) = (thread::block_idx_x(), 1 << p.lanes_log2);
        // SAFETY: the launch vouches for the operands, this block is in some part, and the first
        // lane of each quad has it to itself.
        unsafe {
            if block < p.table_blocks {
                let (table, block) = find(param!(network_sums, Params, tables), block);
                return add_block(&table.work, block, table.blocks);
            }
            let (Part { work: layer, .. }, block) =
                find(param!(network_sums, Params, layers), block - p.table_blocks);
            let rank = block * THREADS + thread::thread_idx_x();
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

    /// The part that has `block`, and its number among that part's.
    ///
    /// # Safety
    /// The parts together have more blocks than that.
    #[inline(always)]
    unsafe fn find<T: Copy, const N: usize>(
        parts: Param<[Part<T>; N]>,
        mut block: u32,
    ) -> (Part<T>, u32) {
        // SAFETY: the caller's promise.
        let part = |index| unsafe { parts.at(index) }.read();
        let mut index = 0;
        while block >= part(index).blocks {
            (index, block) = (index + 1, block - part(index).blocks);
        }
        (part(index), block)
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
