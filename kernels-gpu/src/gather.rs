//! Gathering rows: a batch from a data set on the device, or those that a caller's indices name.
//!
//! A row has a power of two of threads, which take a quad at a time. Bytes become `f32` on the way,
//! and a batch may be rounded to bf16.

use warpmill_formulas::Step;

use crate::Global;
use crate::indices::Indices;
use crate::matrix::Matrix;

/// The threads in a block, and the most that share a row.
pub const THREADS: u32 = 256;

/// Row `r` of `batch` becomes row `order[first + r]` of `features`, and likewise the targets.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params<T, B = f32> {
    /// The data set's inputs.
    pub features: Matrix<T>,
    /// The factor on each of them.
    pub scale: f32,
    /// The batch's inputs.
    pub batch: Matrix<B>,
    /// The data set's targets, or none.
    pub targets: Matrix<u32>,
    /// The batch's targets, or none.
    pub batch_targets: Matrix<u32>,
    /// Row numbers. With null, rows are taken in turn.
    pub order: Global<u32>,
    /// `first`, if there is no cursor.
    pub first_row: usize,
    /// Null, or the number of the step that gives `first`.
    pub cursor: Global<u32>,
    /// The steps.
    pub steps: Global<Step>,
    /// Receives that step, for the kernels that follow.
    pub current: Global<Step>,
    /// Null, or the step with whose seed the rows are drawn at random.
    pub random: Global<Step>,
    /// The base-2 logarithm of the threads that share a row.
    pub row_threads_log2: u32,
}

/// Row `r` of `out` becomes row `indices[r]` of `table`. An index that is out of range is reported,
/// and its row becomes NaN.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RowParams {
    /// The rows to choose from, as 32-bit words.
    pub table: Matrix<u32>,
    /// One for each row of `out`.
    pub indices: Indices,
    /// The chosen rows.
    pub out: Matrix<u32>,
    /// The base-2 logarithm of the threads that share a row.
    pub row_threads_log2: u32,
}

crate::kernels! {
    module "gather", sm 52;

    /// Gathers and scales bytes.
    #[launch_bounds(THREADS)]
    pub kernel gather_u8(Params<u8>) = gpu::gather;
    /// Gathers `f32`.
    #[launch_bounds(THREADS)]
    pub kernel gather_f32(Params<f32>) = gpu::gather;
    /// Gathers rows by indices that may be out of range.
    #[launch_bounds(THREADS)]
    pub kernel gather_rows(RowParams) = gpu::gather_checked;
}

#[cfg(target_arch = "nvptx64")]
pub(crate) mod gpu {
    use core::mem::offset_of;

    use warpmill_formulas::Step;
    use warpmill_formulas::random::draw_row;

    use super::{Params, RowParams, THREADS};
    use crate::device::thread;
    use crate::element::Convert;
    use crate::matrix::{Matrix, Quad, Slot};

    #[inline(always)]
    pub unsafe fn gather<T: Copy + Default + Into<f32>, B: Convert<Real = f32>>(p: Params<T, B>) {
        let (block, rank) = (thread::block_idx_x(), thread::thread_idx_x());
        let mut first = p.first_row;
        if !p.cursor.is_null() {
            // SAFETY: the cursor numbers one of the steps, and one thread copies each of its words.
            unsafe {
                let words = p.steps.add(p.cursor.read() as usize).cast::<u32>();
                first = words.add(offset_of!(Step, first_row) / 4).read() as usize;
                if block == 0 && (rank as usize) < size_of::<Step>() / 4 {
                    let word = words.add(rank as usize).read();
                    p.current.cast().add(rank as usize).write(word);
                }
            }
        }

        let row = block * (THREADS >> p.row_threads_log2) + (rank >> p.row_threads_log2);
        if row >= p.batch.rows {
            return;
        }
        let group = 1 << p.row_threads_log2;
        // SAFETY: the order holds rows of the data set, and each quad of the batch is one thread's.
        unsafe {
            let turn = first + row as usize;
            let source = if !p.random.is_null() {
                let seed = p.random.cast::<u32>().add(offset_of!(Step, seed) / 4).read();
                draw_row(seed, row, p.features.rows)
            } else if p.order.is_null() {
                turn as u32
            } else {
                p.order.add(turn).read()
            };
            let rows = Rows { source, row, rank: rank & (group - 1), group };
            let scaled = |quad: Quad<T>| quad.map(|value| value.into() * p.scale);
            rows.copy(p.features, p.batch, T::default(), |to, quad| B::store(to, scaled(quad)));
            // Counted from the other end, the targets go to threads that may have had nothing to do.
            let rows = Rows { rank: group - 1 - rows.rank, ..rows };
            rows.copy(p.targets, p.batch_targets, 0, |to, words| to.write(words));
        }
    }

    #[inline(always)]
    pub unsafe fn gather_checked(p: RowParams) {
        /// NaN as an `f32`, and as either half of an `f64`.
        const NAN: u32 = u32::MAX;

        let (thread, group) = (thread::thread_idx_x(), 1 << p.row_threads_log2);
        let row = thread::block_idx_x() * (THREADS >> p.row_threads_log2)
            + (thread >> p.row_threads_log2);
        if row >= p.out.rows {
            return;
        }
        let rank = thread & (group - 1);
        // SAFETY: there is an index for each row of `out`, whose quads are each one thread's. The
        // row after the table's last reads as padding.
        unsafe {
            let index = p.indices.read(row as usize);
            let source = index.min(p.table.rows.into()) as u32;
            if source == p.table.rows && rank == 0 {
                p.indices.reject(row as usize, index, p.table.rows, false);
            }
            Rows { source, row, rank, group }
                .copy(p.table, p.out, NAN, |to, words| to.write(words));
        }
    }

    /// A row of the data set, its row of the batch, and this thread's place among their threads.
    struct Rows {
        source: u32,
        row: u32,
        rank: u32,
        group: u32,
    }

    impl Rows {
        /// # Safety
        /// Both matrices are live, and only this group is using the row of `to`.
        #[inline(always)]
        unsafe fn copy<A: Copy, B: Copy>(
            &self,
            from: Matrix<A>,
            to: Matrix<B>,
            padding: A,
            store: impl Fn(Slot<B>, Quad<A>),
        ) {
            let (first, step) = (4 * self.rank as usize, 4 * self.group as usize);
            for col in thread::strided(first, to.cols as usize, step) {
                // SAFETY: the caller's promise.
                unsafe {
                    let quad = from.slot(self.source, col as u32).read(padding);
                    store(to.slot(self.row, col as u32), quad);
                }
            }
        }
    }
}
