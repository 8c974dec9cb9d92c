//! Input encodings: hash grids, embeddings, frequencies and the identity.
//!
//! A thread keeps one output column, or a pair, and takes some rows. A block has up to eight
//! neighbouring columns, which fill a sector of each row. Blocks go through all the rows before the
//! next columns, so that only a few of a grid's levels compete for the cache.
//!
//! A table's gradient takes three kernels: see [`sums`]. The work of each column is in `Output`,
//! which other kernels can call too.

#[cfg(target_arch = "nvptx64")]
mod input_gradient;
#[cfg(target_arch = "nvptx64")]
mod output;
pub mod sums;

use warpmill_formulas::encoding::{Encoder, EncoderKind};

use crate::Global;
use crate::epilogue::{Sink, Update};
use crate::indices::OutOfRange;
use crate::matrix::Matrix;
use sums::Sums;
#[cfg(target_arch = "nvptx64")]
#[allow(unused_imports, reason = "for the whole-network kernels")]
pub(crate) use {gpu::add_block, output::Output};

/// The threads in a block.
pub const THREADS: u32 = 256;
/// The most columns in a block: the values in a 32-byte sector.
const BLOCK_COLS: u32 = 8;

/// An encoder with its memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    /// What it computes.
    pub encoder: Encoder,
    /// Its table if it has one, aligned to 16 bytes.
    pub table: Global<f32>,
    /// Where the table's gradient is summed, if that is wanted.
    pub sums: Sums,
    /// Where a NaN coordinate or a bad id is reported.
    pub report: Global<OutOfRange>,
}

impl Encoding {
    /// One with no outputs.
    pub const NONE: Self = Self {
        encoder: Encoder::identity(0, 0),
        table: Global::NULL,
        sums: Sums::NONE,
        report: Global::NULL,
    };

    /// Whether its table's gradient is wanted.
    #[inline(always)]
    pub const fn has_sums(&self) -> bool {
        !self.sums.bounds.is_null()
    }

    /// Whether each even output shares its entries, or its angle, with the next.
    #[inline(always)]
    pub const fn has_pairs(&self) -> bool {
        !matches!(self.encoder.kind(), EncoderKind::Identity)
            && self.encoder.features().is_multiple_of(2)
    }

    /// The entries that one output of one row is made from, if there is a table.
    #[inline(always)]
    pub const fn corners(&self) -> u32 {
        match self.encoder.kind() {
            EncoderKind::HashGrid => 1 << self.encoder.columns(),
            _ => 1,
        }
    }
}

/// An encoding and a batch of rows.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// The encoding.
    pub encoding: Encoding,
    /// All of the network's input columns.
    pub input: Matrix<f32>,
    /// The encoding's outputs, or the loss's gradient with respect to them.
    pub values: Matrix<f32>,
}

/// Writes an encoding's outputs.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Forward {
    /// Its `values` receive them.
    pub batch: Batch,
    /// What a report calls the first row.
    pub first_row: u32,
}

/// Stores or adds the gradient with respect to the input.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct InputGradient {
    /// With the gradient of the outputs.
    pub batch: Batch,
    /// Shaped as the input.
    pub out: Matrix<f32>,
    /// Whether to add to what `out` holds.
    pub accumulate: bool,
}

/// Gives every element of a table its gradient.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    /// The gradient, which is left zero.
    pub sums: Sums,
    /// The table's elements, which stand in for the shape of the sink's matrix.
    pub len: usize,
    /// What takes the gradient. It is not frozen.
    pub sink: Sink,
}

/// Makes a sparse update of the elements that a batch touches.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// Its sums are left zero. Only the shape of its values is used.
    pub batch: Batch,
    /// The table and the optimizer.
    pub update: Update,
}

/// The blocks for a kernel with a thread for each of `cols` columns.
#[inline]
pub fn blocks_for(rows: u32, cols: u32) -> u32 {
    /// Finding a column's level costs about as much as a row does, so a thread takes this many,
    const ROWS_PER_THREAD: u32 = 4;
    /// unless that leaves fewer blocks than a large card runs at once.
    const MIN_BLOCKS: u32 = 512;

    let tiles = rows.div_ceil(THREADS >> block_cols_log2(cols));
    let groups = cols.div_ceil(BLOCK_COLS);
    groups * tiles.min((tiles / ROWS_PER_THREAD).max(MIN_BLOCKS.div_ceil(groups.max(1))))
}

/// The blocks for a pass over the values of `batch`.
#[inline]
pub fn blocks(batch: &Batch) -> u32 {
    blocks_for(batch.values.rows, batch.values.cols)
}

#[inline(always)]
const fn block_cols_log2(cols: u32) -> u32 {
    (cols > 1) as u32 + (cols > 2) as u32 + (cols > BLOCK_COLS / 2) as u32
}

crate::kernels! {
    module "encoding", sm 52;

    /// Writes an encoding's outputs.
    #[launch_bounds(THREADS)]
    pub kernel encode(Forward) = gpu::encode::<1>;
    /// The same with a thread for every two columns, if the encoding [has pairs](Encoding::has_pairs).
    #[launch_bounds(THREADS)]
    pub kernel encode_pairs(Forward) = gpu::encode::<2>;
    /// Takes a thread for each column of the input.
    #[launch_bounds(THREADS, 2)]
    pub kernel encode_input_gradient(InputGradient) = gpu::input_gradient;
    /// The first pass of a table's gradient.
    #[launch_bounds(THREADS)]
    pub kernel table_bound(Batch) = gpu::bound;
    /// The second.
    #[launch_bounds(THREADS)]
    pub kernel table_add(Batch) = gpu::add;
    /// The third, with a thread for each quad of the table.
    #[launch_bounds(THREADS)]
    pub kernel table_sweep(Sweep) = gpu::sweep;
    /// The third, at a cost that does not grow with the table.
    #[launch_bounds(THREADS)]
    pub kernel table_claim(Claim) = gpu::claim;
}

#[cfg(target_arch = "nvptx64")]
#[allow(dead_code, reason = "the whole-network kernels use only some")]
mod gpu {
    use super::output::Output;
    use super::{
        BLOCK_COLS, Batch, Claim, Forward, InputGradient, Sweep, THREADS, block_cols_log2,
    };
    use crate::device::thread;
    use crate::epilogue::Sink;
    use crate::matrix::{self, Matrix, Slot};

    /// This thread's column and rows, in block `block` of those that `blocks_for` counts.
    #[inline(always)]
    fn share(rows: u32, cols: u32, [block, blocks]: [u32; 2]) -> (u32, impl Iterator<Item = u32>) {
        let (shift, thread) = (block_cols_log2(cols), thread::thread_idx_x());
        let blocks_down = (blocks / cols.div_ceil(BLOCK_COLS).max(1)).max(1);
        let col = block / blocks_down * BLOCK_COLS + thread % (1 << shift);
        let first = (block % blocks_down * THREADS + thread) >> shift;
        let (end, step) = (if col < cols { rows } else { 0 }, blocks_down * (THREADS >> shift));
        (col, thread::strided(first as usize, end as usize, step as usize).map(|row| row as u32))
    }

    #[inline(always)]
    fn this_block() -> [u32; 2] {
        [thread::block_idx_x(), thread::grid_dim_x()]
    }

    /// # Safety
    /// It is called only for columns of `matrix`, which has `row` and which nothing is writing.
    #[inline(always)]
    unsafe fn row_of(matrix: Matrix<f32>, row: u32) -> impl Fn(u32) -> f32 + Copy {
        // SAFETY: the caller's promise.
        move |col| unsafe { matrix.at(row, col).read_only() }
    }

    #[inline(always)]
    pub unsafe fn encode<const N: usize>(Forward { batch: p, first_row }: Forward) {
        let (index, rows) = share(p.values.rows, p.values.cols / N as u32, this_block());
        let (col, output) = (index * N as u32, Output::new(&p.encoding.encoder, index * N as u32));
        for row in rows {
            // SAFETY: the launch vouches for the operands, and these outputs are this thread's.
            unsafe {
                let values = output.values::<N>(&p.encoding, first_row + row, row_of(p.input, row));
                (0..N).for_each(|i| p.values.at(row, col).add(i).write(values[i]));
            }
        }
    }

    pub unsafe fn input_gradient(InputGradient { batch, out, accumulate }: InputGradient) {
        let (col, rows) = share(out.rows, out.cols, this_block());
        for row in rows {
            // SAFETY: the launch vouches for the operands, and this element is this thread's.
            unsafe {
                let (input, deltas) = (row_of(batch.input, row), row_of(batch.values, row));
                let gradient = batch.encoding.input_gradient(col, input, deltas);
                let before = if accumulate { out.at(row, col).read() } else { 0.0 };
                out.at(row, col).write(before + gradient);
            }
        }
    }

    pub unsafe fn bound(p: Batch) {
        let (col, rows) = share(p.values.rows, p.values.cols, this_block());
        let output = Output::new(&p.encoding.encoder, col);
        for row in rows {
            // SAFETY: the launch vouches for the operands.
            unsafe { output.bound(&p.encoding, row_of(p.input, row), row_of(p.values, row)(col)) };
        }
    }

    pub unsafe fn add(p: Batch) {
        // SAFETY: the launch vouches for the operands.
        unsafe { add_block(&p, thread::block_idx_x(), thread::grid_dim_x()) }
    }

    /// One block's part of the second pass, for a kernel that has other work too.
    ///
    /// # Safety
    /// As for [`Output::add`], and the batch's matrices are live and not being written. The block
    /// has [`THREADS`] threads, and `blocks` is [`super::blocks`].
    #[inline(always)]
    pub(crate) unsafe fn add_block(p: &Batch, block: u32, blocks: u32) {
        let (col, rows) = share(p.values.rows, p.values.cols, [block, blocks]);
        let output = Output::new(&p.encoding.encoder, col);
        for row in rows {
            // SAFETY: the caller's promise.
            unsafe { output.add(&p.encoding, row_of(p.input, row), row_of(p.values, row)(col)) };
        }
    }

    pub unsafe fn sweep(Sweep { sums, len, sink }: Sweep) {
        for index in thread::grid_stride(len.div_ceil(4)).map(|quad| 4 * quad) {
            let room = (len - index).min(4) as i32;
            // SAFETY: the launch vouches for the operands, and each quad is one thread's.
            unsafe {
                let gradient = sums.take_quad(index);
                match sink {
                    Sink::Discard => {}
                    Sink::Store(stored) => {
                        let out = Slot { start: stored.out.data.add(index), room };
                        let before = if stored.accumulate { out.read(0.0) } else { [0.0; 4] };
                        out.write(matrix::add(before, gradient));
                    }
                    Sink::Update(update) => update.apply_sparse(index, Some(room), false, gradient),
                }
            }
        }
    }

    pub unsafe fn claim(Claim { batch: p, update }: Claim) {
        let (col, rows) = share(p.values.rows, p.values.cols, this_block());
        let output = Output::new(&p.encoding.encoder, col);
        for row in rows {
            // SAFETY: the launch vouches for the operands, and one thread claims each element.
            unsafe {
                output.claim(&p.encoding, row_of(p.input, row), |element, gradient| {
                    update.apply_sparse(element, Some(1), false, [gradient, 0.0, 0.0, 0.0]);
                });
            }
        }
    }
}
