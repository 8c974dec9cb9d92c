//! A tile's first matrix: the batch's rows of the input, or their encodings.
//!
//! Each function is called by the whole block. Where there are encodings, a thread keeps one column
//! or a pair, and takes some of the tile's rows.

use warpmill_formulas::Step;
use warpmill_formulas::random::draw_row;

use super::layer::Tile;
use super::patch::{Cores, Place, Worker};
use super::{Batch, GROUP, Layer, Region, Selection, THREADS, padded};
use crate::device::hint::anchored;
use crate::device::params::Param;
use crate::device::thread;
use crate::encoding::{Encoding, Output};

/// The rows of the input that a tile has.
#[derive(Clone, Copy)]
pub struct Input {
    pub batch: Param<Batch>,
    pub step: Step,
    pub tile: Tile,
}

impl Input {
    /// The row of the input that is the batch's `row`.
    ///
    /// # Safety
    /// The batch has that row, and its operands are live.
    #[inline(always)]
    pub unsafe fn source(&self, row: u32) -> u32 {
        let (batch, turn) = (self.batch.read(), self.step.first_row + row);
        match batch.selection {
            Selection::All => row,
            Selection::Ordered(order) if order.is_null() => turn,
            // SAFETY: the order has the batch's rows.
            Selection::Ordered(order) => unsafe { order.add(turn as usize).read() },
            Selection::Random => draw_row(anchored(self.step.seed), row, batch.input.rows),
        }
    }

    /// Copies the rows to the first layer's input.
    ///
    /// # Safety
    /// The batch's operands are live, and no other stage is using that region.
    #[inline(always)]
    pub unsafe fn fetch<C: Cores>(&self, worker: Worker<C>, first: &Layer) {
        let Batch { rows, input, .. } = self.batch.read();
        // SAFETY: the caller's promise. A row past the input's last reads as padding.
        unsafe {
            for patch in worker.patches(self.tile.rows, first.inputs, 0) {
                let row = |quad| self.tile.first_row + patch.place(quad).row;
                let [upper, lower] = [row(0), row(1)]
                    .map(|row| if row < rows { self.source(row) } else { input.rows });
                let quads = patch.gather(|Place { quad, col, .. }| {
                    input.slot(if quad % 2 == 0 { upper } else { lower }, col).read(0.0)
                });
                patch.for_each(quads, |place, quad| place.write(first.shared.input, quad));
            }
        }
    }

    /// Writes an encoding's outputs to `region`, from column `first` on, `N` to a thread.
    ///
    /// # Safety
    /// As for [`Self::fetch`]. `N` is one, or two if the encoding has pairs.
    #[inline(always)]
    pub unsafe fn encode<C: Cores, const N: usize>(
        &self,
        this: Param<Encoding>,
        region: Region,
        first: u32,
    ) {
        let encoder = this.read().encoder;
        let (index, rows) = share(self.tile.rows, encoder.outputs() as u32 / N as u32);
        let output = Output::new(&encoder, index * N as u32);
        for row in rows {
            let in_batch = self.tile.first_row + row;
            // SAFETY: the caller's promise, and these outputs are this thread's.
            unsafe {
                let values = match in_batch < self.batch.read().rows {
                    true => {
                        output.values::<N>(&this.read(), self.source(in_batch), self.row(in_batch))
                    }
                    false => [0.0; N],
                };
                let col = first + index * N as u32;
                (0..N).for_each(|i| write_element::<C>(region, row, col + i as u32, values[i]));
            }
        }
    }

    /// Writes the zeros that follow the last encoding's outputs.
    ///
    /// # Safety
    /// As for [`Self::fetch`].
    #[inline(always)]
    pub unsafe fn pad<C: Cores>(&self, first: &Layer) {
        let (index, rows) = share(self.tile.rows, padded(first.inputs) - first.inputs);
        for row in rows {
            // SAFETY: the caller's promise, and the element is this thread's.
            unsafe { write_element::<C>(first.shared.input, row, first.inputs + index, 0.0) }
        }
    }

    /// Copies the rows to the batch's `input_copy`, if it has one.
    ///
    /// # Safety
    /// The batch's operands are live.
    #[inline(always)]
    pub unsafe fn copy(&self) {
        let copy = self.batch.read().input_copy;
        let (first, rows) = share(self.real_rows(), copy.cols.min(THREADS));
        for row in rows.map(|row| self.tile.first_row + row) {
            // SAFETY: the caller's promise, and these elements are this thread's.
            unsafe {
                let input = self.row(row);
                every(first, copy.cols, THREADS)
                    .for_each(|col| copy.at(row, col).write(input(col)));
            }
        }
    }

    /// The first pass of the gradient of an encoding's table, whose outputs start at column `first`.
    ///
    /// # Safety
    /// The encoding has sums, and a barrier came after the tile's input gradient was written.
    #[inline(always)]
    pub unsafe fn bound(&self, this: Param<Encoding>, first: u32) {
        let encoder = this.read().encoder;
        let (index, rows) = share(self.real_rows(), encoder.outputs() as u32);
        let output = Output::new(&encoder, index);
        for row in rows.map(|row| self.tile.first_row + row) {
            // SAFETY: the caller's promise.
            unsafe {
                let delta = self.batch.read().input_gradient.at(row, first + index).read();
                output.bound(&this.read(), self.row(row), delta);
            }
        }
    }

    /// The tile's rows that are not padding.
    #[inline(always)]
    fn real_rows(&self) -> u32 {
        self.tile.rows.min(self.batch.read().rows - self.tile.first_row)
    }

    /// Reads the columns of the batch's `row`.
    ///
    /// # Safety
    /// As for [`Self::source`], and the result is called only for columns of the input.
    #[inline(always)]
    unsafe fn row(&self, row: u32) -> impl Fn(u32) -> f32 {
        // SAFETY: the caller's promise, and nothing writes the input.
        unsafe {
            let start = self.batch.read().input.at(self.source(row), 0);
            move |col| start.add(col as usize).read_only()
        }
    }
}

/// This thread's column and rows in a matrix with at most [`THREADS`] columns.
#[inline(always)]
fn share(rows: u32, cols: u32) -> (u32, impl Iterator<Item = u32>) {
    let (shift, thread) =
        (u32::BITS - cols.saturating_sub(1).leading_zeros(), anchored(thread::thread_idx_x()));
    let col = thread & ((1 << shift) - 1);
    (col, every(thread >> shift, if col < cols { rows } else { 0 }, THREADS >> shift))
}

/// `first`, `first + step`, ... below `end`, for a loop that is not unrolled.
#[inline(always)]
fn every(first: u32, end: u32, step: u32) -> impl Iterator<Item = u32> {
    let mut next = first;
    core::iter::from_fn(move || {
        let index = next;
        next = anchored(index + step);
        (index < end).then_some(index)
    })
}

/// # Safety
/// As for [`Cores::write`], and the matrix has this element.
#[inline(always)]
unsafe fn write_element<C: Cores>(matrix: Region, row: u32, col: u32, value: f32) {
    // SAFETY: the caller's promise.
    unsafe { C::write_element(matrix.at(row, col / GROUP * GROUP * C::BYTES), col % GROUP, value) }
}
