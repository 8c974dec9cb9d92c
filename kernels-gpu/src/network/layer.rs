//! One layer's part of a tile's passes. Each function is called by the whole block, and takes the
//! patches of its own warp.
//!
//! Padding holds zeros whatever the activation, so that nothing infinite can spread from it.

use core::array::from_fn;

use warpmill_formulas::Activation;

use super::patch::{Cores, Patch, Place, Sums, Worker, weight_row};
use super::{Layer, Regions, padded};
use crate::device::hint::anchored;
use crate::device::params::Param;
use crate::device::shared::dynamic_shared_mem;
use crate::device::{Shared, thread};
use crate::epilogue::activate;
use crate::matrix::{Matrix, Quad, QuadAccess, add};

/// The rows of the batch that a block is working on.
#[derive(Clone, Copy)]
pub struct Tile {
    pub first_row: u32,
    /// A multiple of 16. Those past the batch's end have inputs and deltas of zero.
    pub rows: u32,
}

#[inline(always)]
pub fn multiply(a: Quad<f32>, b: Quad<f32>) -> Quad<f32> {
    from_fn(|i| a[i] * b[i])
}

impl Layer {
    /// A matrix at `data` in the weights' layout, without the bias's row.
    #[inline(always)]
    pub fn matrix(&self, data: crate::Global<f32>) -> Matrix<f32> {
        let cols = padded(self.outputs);
        Matrix { data, ld: cols as usize, rows: self.inputs, cols }
    }

    /// The bias's quad at `col`.
    #[inline(always)]
    pub fn bias(&self, col: u32) -> Shared<Quad<f32>> {
        dynamic_shared_mem::<u8>().add(self.shared.bias + 4 * col).cast()
    }

    /// Its gradient's.
    #[inline(always)]
    pub fn bias_gradient(&self, col: u32) -> Shared<Quad<f32>> {
        self.bias(padded(self.outputs) + col)
    }

    /// Copies the bias to shared memory, and clears its gradient.
    ///
    /// # Safety
    /// The weights are live, and no other thread uses the copy until the next barrier.
    #[inline(always)]
    pub unsafe fn fetch_bias(&self) {
        let (weights, col) = (self.matrix(self.weights), 4 * thread::thread_idx_x());
        if col < weights.cols {
            // SAFETY: the caller's promise, and the quads are this thread's.
            unsafe {
                let bias = || weights.at(self.inputs, col).read_quad();
                self.bias(col).write(if self.has_bias { bias() } else { [0.0; 4] });
                self.bias_gradient(col).write([0.0; 4]);
            }
        }
    }

    /// Copies the weights to shared memory.
    ///
    /// # Safety
    /// As for [`Self::fetch_bias`].
    #[inline(always)]
    pub unsafe fn fetch_weights<C: Cores>(&self, worker: Worker<C>) {
        let weights = self.matrix(self.weights);
        for patch in worker.patches(self.inputs, self.outputs, 0) {
            // SAFETY: the caller's promise, and the patch is this warp's.
            unsafe {
                let quads = patch.gather(|Place { quad, col, .. }| {
                    let row = patch.top + weight_row(worker.cores.row(), quad % 2);
                    if row < self.inputs { weights.at(row, col).read_quad() } else { [0.0; 4] }
                });
                patch.for_each(quads, |place, quad| {
                    // A caller may have left a number there that rounds to infinity.
                    place.write(self.shared.weights, self.without_padding(place.col, quad));
                });
            }
        }
    }

    /// A quad's outputs and slopes, both times the mask.
    #[inline(always)]
    fn activate(&self, seed: u32, row: u32, col: u32, x: Quad<f32>) -> (Quad<f32>, Quad<f32>) {
        let (mut y, mut slope) = activate(self.activation, x);
        if self.has_dropout {
            let mask = self.dropout.row(anchored(seed), row);
            let factors = from_fn(|i| mask.factor(col + i as u32));
            (y, slope) = (multiply(y, factors), multiply(slope, factors));
        }
        (self.without_padding(col, y), self.without_padding(col, slope))
    }

    #[inline(always)]
    fn without_padding(&self, col: u32, quad: Quad<f32>) -> Quad<f32> {
        from_fn(|i| if col + (i as u32) < self.outputs { quad[i] } else { 0.0 })
    }

    /// A patch of `input * weights`.
    ///
    /// # Safety
    /// As for [`Cores::multiply`].
    #[inline(always)]
    unsafe fn product<C: Cores>(&self, patch: Patch<C>) -> Sums {
        let Regions { input, weights, .. } = self.shared;
        // SAFETY: the caller's promise.
        unsafe { C::multiply::<false, false>(input, weights, padded(self.inputs), patch) }
    }

    /// A patch of `delta * weightsᵀ`.
    ///
    /// # Safety
    /// As for [`Cores::multiply`].
    #[inline(always)]
    unsafe fn backward_product<C: Cores>(&self, patch: Patch<C>) -> Sums {
        let Regions { delta, weights, .. } = self.shared;
        // SAFETY: the caller's promise.
        unsafe { C::multiply::<false, true>(delta, weights, padded(self.outputs), patch) }
    }
}

/// `output = activation(input * weights + bias) * mask`, with the mask of the step with `seed`. The
/// output of the last layer goes to `take_last`.
///
/// # Safety
/// A barrier came after the input and the weights were written, and the output was last used.
#[inline(always)]
pub unsafe fn forward<C: Cores>(
    worker: Worker<C>,
    this: Param<Layer>,
    tile: Tile,
    seed: u32,
    take_last: Option<impl Fn(Place<C>, Quad<f32>)>,
) {
    let layer = this.read();
    let patches = worker.patches(tile.rows, layer.outputs, 0);
    // SAFETY: the caller's promise, and the patches are this warp's.
    unsafe {
        if layer.is_plain_relu & patches.are_full() {
            for patch in patches {
                let sums = layer.product(patch);
                let [left, right] = [0, 2].map(|quad| layer.bias(patch.place(quad).col).read());
                patch.for_each(sums, |place, sums| {
                    let x = add(sums, if place.quad < 2 { left } else { right });
                    place.write(layer.shared.output, x.map(|x| Activation::Relu.apply(x)));
                });
            }
            return;
        }
        for patch in patches {
            patch.for_each_rolled(this.read().product(patch.anchored()), |place, sums| {
                let (layer, row) = (this.read(), tile.first_row + place.row);
                let x = add(sums, layer.bias(place.col).read());
                let (y, slope) = layer.activate(seed, row, place.col, x);
                match &take_last {
                    Some(take) => take(place, y),
                    None => place.write(layer.shared.output, y),
                }
                if layer.stores_slope {
                    place.write(layer.shared.delta, slope);
                }
            });
        }
    }
}

/// `before.delta = delta * weightsᵀ * before.slope`. With no layer before this one, the product goes
/// to `take_first`.
///
/// # Safety
/// A barrier came after the delta and the weights were written, and the input was last used.
#[inline(always)]
pub unsafe fn backward<C: Cores>(
    worker: Worker<C>,
    this: Param<Layer>,
    before: Option<Param<Layer>>,
    tile: Tile,
    take_first: impl Fn(Place<C>, Quad<f32>),
) {
    let layer = this.read();
    let (patches, input) = (worker.patches(tile.rows, layer.inputs, 0), layer.shared.input);
    // SAFETY: the caller's promise, and the patches are this warp's. The forward pass left the
    // output or the slope in the delta's place.
    unsafe {
        if before.is_some_and(|before| before.read().is_plain_relu) & patches.are_full() {
            for patch in patches {
                let sums = layer.backward_product(patch);
                let slope = |y| Activation::Relu.slope_from_output(y);
                let slopes = patch.gather(|place| place.read(input).map(slope));
                let deltas = from_fn(|quad| multiply(sums[quad], slopes[quad]));
                patch.for_each(deltas, |place, quad| place.write(input, quad));
            }
            return;
        }
        for patch in patches {
            patch.for_each_rolled(this.read().backward_product(patch.anchored()), |place, sums| {
                let Some(before) = before.map(Param::read) else { return take_first(place, sums) };
                let mut slope = place.read(before.shared.delta);
                if !before.stores_slope {
                    slope = slope.map(|y| before.activation.slope_from_output(y));
                }
                let delta = before.without_padding(place.col, multiply(sums, slope));
                place.write(before.shared.delta, delta);
            });
        }
    }
}
