//! A block's loop over its tiles.
//!
//! Every stage is followed by a barrier, and the branches around them are the same for all threads.

use core::marker::PhantomData;

use warpmill_formulas::Step;

use super::gradient::Gradient;
use super::input::Input;
use super::layer::{self, Tile, multiply};
use super::patch::{Cores, Place, Sums, WARPS, Worker};
use super::{Batch, End, Layer, MOST_ENCODINGS, MOST_LAYERS, padded};
use crate::device::hint::anchored;
use crate::device::params::Param;
use crate::device::thread::{self, sync_threads};
use crate::device::warp::{WARP_SIZE, lane_id, warp_shuffle_idx};
use crate::encoding::Encoding;
use crate::loss::ScoredRow;
use crate::matrix::Quad;

// The loops are short, and ptxas would spill the gradient's registers to unroll them.
core::arch::global_asm!(".pragma \"nounroll\";");

/// # Safety
/// The operands are live, and the regions are inside the block's shared memory.
#[inline(always)]
pub unsafe fn run<C: Cores>(
    batch: Param<Batch>,
    encodings: Param<[Encoding; MOST_ENCODINGS]>,
    layers: Param<[Layer; MOST_LAYERS]>,
) {
    // The shuffle shows ptxas that all lanes agree on the branches that follow from this.
    let warp = warp_shuffle_idx(thread::thread_idx_x() / WARP_SIZE, 0);
    let (Batch { rows, tile_rows, lowest, depth, step, .. }, block) =
        (batch.read(), thread::block_idx_x());
    let mut gradient = Gradient::default();
    // SAFETY: the caller's promise, and the whole block makes each call.
    unsafe {
        let pass =
            Pass::<C> { batch, encodings, layers, step: step.read(), warp, cores: PhantomData };
        if let End::Loss(objective) = batch.read().end {
            objective.advance_cursor();
        }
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
                pass.bound_tables(tile);
            }
            first_row += thread::grid_dim_x() * tile_rows;
        }
        pass.finish(&mut gradient);
    }
}

/// Its stages' contract is [`run`]'s, and the whole block calls them in that function's order.
struct Pass<C> {
    batch: Param<Batch>,
    encodings: Param<[Encoding; MOST_ENCODINGS]>,
    layers: Param<[Layer; MOST_LAYERS]>,
    step: Step,
    warp: u32,
    cores: PhantomData<C>,
}

impl<C: Cores> Pass<C> {
    #[inline(always)]
    fn worker(&self) -> Worker<C> {
        Worker::new(self.warp)
    }

    /// The barrier after the first tile's input serves for these too.
    #[inline(always)]
    unsafe fn fetch_parameters(&self) {
        let (batch, worker) = (self.batch.read(), self.worker());
        for index in 0..batch.depth {
            // SAFETY: nothing has used shared memory yet.
            unsafe {
                let layer = self.layers.at(index).read();
                layer.fetch_bias();
                if batch.weights_stay {
                    layer.fetch_weights(worker);
                }
            }
        }
    }

    #[inline(always)]
    fn input(&self, tile: Tile) -> Input {
        Input { batch: self.batch, step: self.step, tile }
    }

    /// Visits each encoding, with the column at which its outputs start.
    #[inline(always)]
    fn for_each_encoding(&self, visit: impl Fn(Param<Encoding>, u32)) {
        let mut first = 0;
        for index in 0..self.batch.read().encodings {
            // SAFETY: there are that many.
            let encoding = unsafe { self.encodings.at(index) };
            visit(encoding, first);
            first += encoding.read().encoder.outputs() as u32;
        }
    }

    #[inline(always)]
    unsafe fn fetch_input(&self, tile: Tile) {
        let input = self.input(tile);
        // SAFETY: the last tile's use of shared memory ended with a barrier.
        unsafe {
            let first = self.layers.at(0).read();
            if self.batch.read().encodings == 0 {
                input.fetch(self.worker(), &first);
            } else {
                self.for_each_encoding(|encoding, col| match encoding.read().has_pairs() {
                    true => input.encode::<C, 2>(encoding, first.shared.input, col),
                    false => input.encode::<C, 1>(encoding, first.shared.input, col),
                });
                input.pad::<C>(&first);
            }
            if self.batch.read().input_copy.rows > 0 {
                input.copy();
            }
        }
        sync_threads();
    }

    #[inline(always)]
    unsafe fn forward(&self, tile: Tile) {
        let Batch { depth, weights_stay, .. } = self.batch.read();
        for index in 0..depth {
            // SAFETY: barriers separate each stage from the next.
            unsafe {
                let this = self.layers.at(index);
                if !weights_stay {
                    this.read().fetch_weights(self.worker());
                    sync_threads();
                }
                let take_last = |place: Place<C>, quad: Quad<f32>| match self.batch.read().end {
                    End::Output(out) => out.slot(tile.first_row + place.row, place.col).write(quad),
                    End::OutputGradient(_) => {}
                    End::Loss(_) => place.in_f32(this.read().shared.output).write(quad),
                };
                let take_last = (index + 1 == depth).then_some(take_last);
                layer::forward(self.worker(), this, tile, self.step.seed, take_last);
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

        let mut top = self.worker().warp * ROWS;
        while top < tile.rows {
            let batch @ Batch { end: End::Loss(objective), .. } = self.batch.read() else { break };
            // SAFETY: a whole warp takes each eight rows, and each output is one lane's.
            unsafe {
                let last = self.layers.at(batch.depth - 1).read();
                let row = top + anchored(lane_id()) / LANES;
                let output = |col: u32| last.shared.output.at(row, 4 * col).cast::<f32>();
                let row = tile.first_row + row;
                let source = self.input(tile).source(row.min(batch.rows - 1));
                objective.score::<LANES>(
                    ScoredRow { row, source, width: last.outputs, is_padding: row >= batch.rows },
                    |col| output(col).read(),
                    |col, gradient| output(col).write(gradient),
                );
            }
            top += WARPS * ROWS;
        }
        sync_threads();
    }

    #[inline(always)]
    unsafe fn last_delta(&self, tile: Tile) {
        let (batch, worker) = (self.batch.read(), self.worker());
        // SAFETY: each patch is one warp's, and the forward pass stored the slope.
        unsafe {
            let Layer { outputs, shared, .. } = self.layers.at(batch.depth - 1).read();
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
                let (batch, this) = (self.batch.read(), self.layers.at(index));
                if this.read().has_gradient {
                    let is_first = tile.first_row == thread::block_idx_x() * batch.tile_rows;
                    gradient.add(self.worker(), &this.read(), tile.rows, batch.partials, is_first);
                }
                if (index > lowest) | (batch.input_gradient.rows > 0) {
                    if !batch.weights_stay & (index + 1 < depth) {
                        this.read().fetch_weights(self.worker());
                    }
                    // The delta before this layer may overwrite its input.
                    sync_threads();
                    let before = index.checked_sub(1).map(|index| self.layers.at(index));
                    layer::backward(self.worker(), this, before, tile, |place, quad| {
                        let out = self.batch.read().input_gradient;
                        out.slot(tile.first_row + place.row, place.col).write(quad);
                    });
                }
            }
            sync_threads();
        }
    }

    /// It uses no shared memory, and so needs no barrier after it.
    #[inline(always)]
    unsafe fn bound_tables(&self, tile: Tile) {
        self.for_each_encoding(|encoding, col| {
            if encoding.read().has_sums() {
                // SAFETY: there is then an input gradient, and `backward` ended with a barrier.
                unsafe { self.input(tile).bound(encoding, col) }
            }
        });
    }

    #[inline(always)]
    unsafe fn finish(&self, gradient: &mut Gradient) {
        let (batch, worker) = (self.batch.read(), self.worker());
        // SAFETY: with any rows, every block has had a tile.
        unsafe {
            for index in batch.lowest..batch.depth {
                let layer = self.layers.at(index).read();
                if layer.has_gradient & (batch.rows > 0) {
                    gradient.finish(worker, &layer, batch.partials);
                }
            }
        }
    }
}
