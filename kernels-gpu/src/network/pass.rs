//! A block's loop over its tiles.
//!
//! Every stage is followed by a barrier, and the branches around them are the same for all threads.

use core::marker::PhantomData;

use warpmill_formulas::Step;
use warpmill_formulas::random::draw_row;

use super::gradient::Gradient;
use super::layer::{Tile, multiply};
use super::patch::{Cores, Place, Sums, WARPS, Worker};
use super::{Batch, End, Layer, MOST_LAYERS, Selection, padded};
use crate::device::hint::anchored;
use crate::device::params::Param;
use crate::device::thread::{self, sync_threads};
use crate::device::warp::{WARP_SIZE, lane_id, warp_shuffle_idx};
use crate::loss::ScoredRow;
use crate::matrix::Quad;

// The loops are short, and ptxas would spill the gradient's registers to unroll them.
core::arch::global_asm!(".pragma \"nounroll\";");

/// # Safety
/// The operands are live, and the regions are inside the block's shared memory.
#[inline(always)]
pub unsafe fn run<C: Cores>(batch: Param<Batch>, layers: Param<[Layer; MOST_LAYERS]>) {
    // The shuffle shows ptxas that all lanes agree on the branches that follow from this.
    let warp = warp_shuffle_idx(thread::thread_idx_x() / WARP_SIZE, 0);
    let (Batch { rows, tile_rows, lowest, depth, step, .. }, block) =
        (batch.read(), thread::block_idx_x());
    let mut gradient = Gradient::default();
    // SAFETY: the caller's promise, and the whole block makes each call.
    unsafe {
        let pass = Pass::<C> { batch, layers, step: step.read(), warp, cores: PhantomData };
        pass.fetch_parameters();
        let mut first_row = block * tile_rows;
        while first_row < rows {
            let tile = Tile { first_row, rows: padded(rows - first_row).min(tile_rows) };
            pass.fetch_input(tile);
            pass.forward(tile);
            pass.score(tile);
            if lowest < depth {
                pass.last_delta(tile);
                pass.backward(tile, &mut gradient);
            }
            first_row += thread::grid_dim_x() * tile_rows;
        }
        pass.finish(&mut gradient);
    }
}

/// Its stages' contract is [`run`]'s, and the whole block calls them in that function's order.
struct Pass<C> {
    batch: Param<Batch>,
    layers: Param<[Layer; MOST_LAYERS]>,
    step: Step,
    warp: u32,
    cores: PhantomData<C>,
}

impl<C: Cores> Pass<C> {
    #[inline(always)]
    fn begin_stage(&self) -> (Batch, Worker<C>) {
        (self.batch.read(), Worker::new(self.warp))
    }

    /// The barrier after the first tile's input serves for these too.
    #[inline(always)]
    unsafe fn fetch_parameters(&self) {
        let (batch, worker) = self.begin_stage();
        for index in 0..batch.depth {
            // SAFETY: nothing has used shared memory yet.
            unsafe {
                let layer = self.layers.get(index);
                layer.fetch_bias();
                if batch.weights_stay {
                    layer.fetch_weights(worker);
                }
            }
        }
    }

    /// The row of the input that is the batch's `row`, which must exist.
    #[inline(always)]
    unsafe fn source(&self, batch: &Batch, row: u32) -> u32 {
        let turn = self.step.first_row + row;
        match batch.selection {
            Selection::All => row,
            Selection::Ordered(order) if order.is_null() => turn,
            // SAFETY: the order has the batch's rows.
            Selection::Ordered(order) => unsafe { order.add(turn as usize).read() },
            Selection::Random => draw_row(self.step.seed, row, batch.input.rows),
        }
    }

    #[inline(always)]
    unsafe fn fetch_input(&self, tile: Tile) {
        let (batch @ Batch { input, input_copy, .. }, worker) = self.begin_stage();
        // SAFETY: each patch is one warp's, and the last tile ended with a barrier. A row past the
        // input's last reads as padding.
        unsafe {
            let first = self.layers.get(0);
            for patch in worker.patches(tile.rows, first.inputs, 0) {
                let [upper, lower] =
                    [0, 1].map(|quad| match tile.first_row + patch.place(quad).row {
                        row if row < batch.rows => self.source(&batch, row),
                        _ => input.rows,
                    });
                let quads = patch.gather(|Place { quad, col, .. }| {
                    input.slot(if quad % 2 == 0 { upper } else { lower }, col).read(0.0)
                });
                patch.for_each(quads, |place, quad| place.write(first.shared.input, quad));
                if input_copy.rows > 0 {
                    patch.for_each_rolled(quads, |Place { row, col, .. }, quad| {
                        input_copy.slot(tile.first_row + row, col).write(quad);
                    });
                }
            }
        }
        sync_threads();
    }

    #[inline(always)]
    unsafe fn forward(&self, tile: Tile) {
        for index in 0..self.batch.read().depth {
            let (batch, worker) = self.begin_stage();
            // SAFETY: barriers separate each stage from the next.
            unsafe {
                let layer = self.layers.get(index);
                if !batch.weights_stay {
                    layer.fetch_weights(worker);
                    sync_threads();
                }
                let take_last = |place: Place<C>, quad: Quad<f32>| match batch.end {
                    End::Output(out) => out.slot(tile.first_row + place.row, place.col).write(quad),
                    End::OutputGradient(_) => {}
                    End::Loss(_) => place.in_f32(layer.shared.output).write(quad),
                };
                let is_last = index + 1 == batch.depth;
                layer.forward(worker, tile, self.step.seed, is_last.then_some(take_last));
            }
            sync_threads();
        }
    }

    /// With a loss, adds to the rows' totals, and replaces their outputs with its gradient.
    #[inline(always)]
    unsafe fn score(&self, tile: Tile) {
        /// Four lanes share a row, so that eight rows of a region cover all the banks.
        const LANES: u32 = 4;
        const ROWS: u32 = WARP_SIZE / LANES;

        let (batch, Worker { warp, .. }) = self.begin_stage();
        let End::Loss(objective) = batch.end else { return };
        // SAFETY: a whole warp takes each eight rows, and each output is one lane's.
        unsafe {
            let (last, mut top) = (self.layers.get(batch.depth - 1), warp * ROWS);
            while top < tile.rows {
                let row = top + anchored(lane_id()) / LANES;
                let output = |col: u32| last.shared.output.at(row, 4 * col).cast::<f32>();
                let row = tile.first_row + row;
                let source = self.source(&batch, row.min(batch.rows - 1));
                objective.score::<LANES>(
                    ScoredRow { row, source, width: last.outputs, is_padding: row >= batch.rows },
                    |col| output(col).read(),
                    |col, gradient| output(col).write(gradient),
                );
                top += WARPS * ROWS;
            }
        }
        sync_threads();
    }

    #[inline(always)]
    unsafe fn last_delta(&self, tile: Tile) {
        let (batch, worker) = self.begin_stage();
        // SAFETY: each patch is one warp's, and the forward pass stored the slope.
        unsafe {
            let Layer { outputs, shared, .. } = self.layers.get(batch.depth - 1);
            for patch in worker.patches(tile.rows, outputs, 0) {
                patch.for_each_rolled(Sums::default(), |place, _| {
                    let gradient = match batch.end {
                        End::OutputGradient(given) => {
                            given.slot(tile.first_row + place.row, place.col).read(0.0)
                        }
                        _ => place.in_f32(shared.output).read(),
                    };
                    place.write(shared.delta, multiply(gradient, place.read(shared.delta)));
                });
            }
        }
        sync_threads();
    }

    #[inline(always)]
    unsafe fn backward(&self, tile: Tile, gradient: &mut Gradient) {
        let Batch { lowest, depth, .. } = self.batch.read();
        for index in (lowest..depth).rev() {
            // SAFETY: barriers separate each stage from the next.
            unsafe {
                let ((batch, worker), layer) = (self.begin_stage(), self.layers.get(index));
                if layer.has_gradient {
                    let is_first = tile.first_row == thread::block_idx_x() * batch.tile_rows;
                    gradient.add(worker, &layer, tile.rows, batch.partials, is_first);
                }
                if (index > lowest) | (batch.input_gradient.rows > 0) {
                    if !batch.weights_stay & (index + 1 < depth) {
                        layer.fetch_weights(worker);
                    }
                    // The delta before this layer may overwrite its input.
                    sync_threads();
                    self.input_gradient(tile, index);
                }
            }
            sync_threads();
        }
    }

    /// Gives the gradient with respect to a layer's input to the layer before, or to the caller.
    #[inline(always)]
    unsafe fn input_gradient(&self, tile: Tile, index: u32) {
        let (batch, worker) = self.begin_stage();
        // SAFETY: each patch is one warp's.
        unsafe {
            let (layer, before) =
                (self.layers.get(index), self.layers.get(index.saturating_sub(1)));
            layer.backward(worker, tile, (index > 0).then_some(&before), |place, quad| {
                batch.input_gradient.slot(tile.first_row + place.row, place.col).write(quad);
            });
        }
    }

    #[inline(always)]
    unsafe fn finish(&self, gradient: &mut Gradient) {
        let (batch, worker) = self.begin_stage();
        // SAFETY: with any rows, every block has had a tile.
        unsafe {
            for index in batch.lowest..batch.depth {
                let layer = self.layers.get(index);
                if layer.has_gradient & (batch.rows > 0) {
                    gradient.finish(worker, &layer, batch.partials);
                }
            }
            if let End::Loss(objective) = batch.end {
                objective.advance_cursor();
            }
        }
    }
}
