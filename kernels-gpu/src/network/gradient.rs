//! A block's sums of the parameters' gradients over its tiles.
//!
//! The patches of all the layers are numbered together, so that any mix of widths fills the warps'
//! registers evenly. Those that find no room there are added to in the block's row of partial sums,
//! which the L2 cache can hold. A bias's sums are in shared memory. Each sum belongs to one thread.

use core::array::from_fn;

use super::patch::{Cores, Patch, Place, Sums, WARPS, Worker};
use super::{GROUP, HELD_PATCHES, Layer, Regions};
use crate::device::hint::{anchored, keep_branch};
use crate::device::{Global, thread};
use crate::matrix::{Matrix, QuadAccess, add};

/// The patches that a warp has registers for.
const HELD: usize = (HELD_PATCHES / WARPS) as usize;

#[derive(Default)]
pub struct Gradient {
    held: [Sums; HELD],
}

impl Gradient {
    /// Adds `[input, 1]ᵀ * delta` over a tile's `rows`.
    ///
    /// # Safety
    /// The whole block calls this, after a barrier that came after both factors were written. The
    /// partial sums are live, and `is_first` says whether this is the block's first tile.
    #[inline(always)]
    pub unsafe fn add<C: Cores>(
        &mut self,
        worker: Worker<C>,
        layer: &Layer,
        rows: u32,
        partials: Matrix<f32>,
        is_first: bool,
    ) {
        let (Regions { input, delta, .. }, own) = (layer.shared, own_sums(partials, layer));
        // SAFETY: the caller's promise, and each sum is one thread's.
        unsafe {
            for patch in worker.patches(layer.inputs, layer.outputs, layer.first_patch) {
                let sums = C::multiply::<true, false>(input, delta, rows, patch);
                if !self.with_held(patch.number, |held| *held = add_patches(*held, sums)) {
                    let before = patch.gather(|place| match address(own, patch, place) {
                        Some(partial) if !is_first => partial.read_quad(),
                        _ => [0.0; 4],
                    });
                    store(own, patch, add_patches(before, sums));
                }
            }
            if let Some(left) = bias_group(layer, worker.warp) {
                let sums = worker.cores.column_sums(delta, rows, left);
                if worker.cores.row() == 0 {
                    let total = layer.bias_gradient(left + worker.cores.col());
                    total.write(add(total.read(), sums));
                }
            }
        }
    }

    /// Moves a layer's sums from registers and shared memory to the block's partial sums.
    ///
    /// # Safety
    /// The partial sums are live, and the block has had a tile.
    #[inline(always)]
    pub unsafe fn finish<C: Cores>(
        &mut self,
        worker: Worker<C>,
        layer: &Layer,
        partials: Matrix<f32>,
    ) {
        let own = own_sums(partials, layer);
        // SAFETY: the caller's promise, and each sum is one thread's.
        unsafe {
            for patch in worker.patches(layer.inputs, layer.outputs, layer.first_patch) {
                let mut sums = Sums::default();
                if self.with_held(patch.number, |held| sums = *held) {
                    store(own, patch, sums);
                }
            }
            if let (Some(left), 0) = (bias_group(layer, worker.warp), worker.cores.row()) {
                let col = left + worker.cores.col();
                own.at(layer.inputs, col).write_quad(layer.bias_gradient(col).read());
            }
        }
    }

    /// Visits the registers of the patch with this number, and says whether it has any. They are
    /// tried one by one, since registers cannot be indexed.
    #[inline(always)]
    fn with_held(&mut self, number: u32, mut visit: impl FnMut(&mut Sums)) -> bool {
        let turn = (number / WARPS) as usize;
        for index in 0..HELD {
            if index == anchored(turn as u32) as usize {
                visit(&mut self.held[index]);
                keep_branch();
            }
        }
        turn < HELD
    }
}

#[inline(always)]
fn add_patches(a: Sums, b: Sums) -> Sums {
    from_fn(|quad| add(a[quad], b[quad]))
}

/// This block's partial sums for a layer's weights.
#[inline(always)]
fn own_sums(partials: Matrix<f32>, layer: &Layer) -> Matrix<f32> {
    layer.matrix(partials.at(anchored(thread::block_idx_x()), layer.first_partial))
}

/// Where a quad of a patch is among those, unless its row is padding.
#[inline(always)]
fn address<C: Cores>(own: Matrix<f32>, patch: Patch<C>, place: Place<C>) -> Option<Global<f32>> {
    let row = patch.top + patch.cores.transposed_row(place.quad % 2);
    (row < own.rows).then(|| own.data.add(anchored(row * own.cols + place.col) as usize))
}

/// # Safety
/// The partial sums are live, and the patch is this warp's.
#[inline(always)]
unsafe fn store<C: Cores>(own: Matrix<f32>, patch: Patch<C>, sums: Sums) {
    patch.for_each(sums, |place, quad| {
        if let Some(partial) = address(own, patch, place) {
            // SAFETY: the caller's promise.
            unsafe { partial.write_quad(quad) }
        }
    });
}

/// The first of the 16 columns of the bias that this warp sums. The warps take them in the order
/// opposite to the patches', which gives them to any warps that have no patch.
#[inline(always)]
fn bias_group(layer: &Layer, warp: u32) -> Option<u32> {
    let left = layer.first_patch.wrapping_sub(warp + 1) % WARPS * GROUP;
    (layer.has_bias & (left < layer.outputs)).then_some(left)
}
