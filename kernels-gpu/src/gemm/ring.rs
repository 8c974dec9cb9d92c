//! What the main loops on tensor cores share.
//!
//! Asynchronous copies fill a ring of stages, all but one of which are on their way at any time.

use core::array::from_fn;

use super::Tile;
use super::block::{Patch, Sums};
use super::operand::Operand;
use crate::device::tensor::Factor;
use crate::device::{pipeline, thread};

/// A lane's registers of a patch's 32 rows or columns, for half of an instruction's terms.
pub type Strip<T> = [T; 4];

/// For each step, `fill` starts this thread's copies to a stage that no thread is using, and later
/// `multiply` reads it when all have arrived. A stage is given as its offset, in elements.
///
/// # Safety
/// The whole block calls this.
#[inline(always)]
pub unsafe fn run<O: Operand>(
    steps: u32,
    mut fill: impl FnMut(u32),
    mut multiply: impl FnMut(u32),
) {
    const { assert!(O::TILE.stages() == 3) };
    let (ahead, stage_len, mut free) = (O::TILE.stages() - 1, O::TILE.stage_len(), 0);
    for step in 0..steps + ahead {
        let oldest = if free == ahead * stage_len { 0 } else { free + stage_len };
        // This comes after every thread's copies to the oldest stage, and its loads from the free one.
        pipeline::wait_for_all_but::<1>();
        thread::sync_threads();
        if step < steps {
            fill(free);
        }
        pipeline::commit();
        if step >= ahead {
            multiply(oldest);
        }
        free = oldest;
    }
}

/// Adds one instruction's terms to all of a warp's patches. `left` and `right` load those terms for
/// a row or a column of patches.
///
/// # Safety
/// The whole warp calls this.
#[inline(always)]
pub unsafe fn add_products<F: Factor>(
    Tile { patches: [down, across], .. }: Tile,
    left: impl Fn(u32) -> [Strip<F>; 2],
    right: impl Fn(u32) -> [Strip<F>; 2],
    sums: &mut Sums<f32>,
) {
    let top = left(0);
    let left = [top, if down == 2 { left(1) } else { top }];
    for col in 0..across {
        let right = right(col);
        for row in 0..down {
            let patch = &mut sums[(row * across + col) as usize];
            // SAFETY: the caller's promise.
            unsafe { add_product(left[row as usize], right, patch) }
        }
    }
}

/// A patch is two by four of the instruction's outputs. Its quad `2r + e` has the sums of the left
/// strips' register `r`, with column `2t + e` of each of the right strips' registers.
///
/// # Safety
/// The whole warp calls this.
#[inline(always)]
unsafe fn add_product<F: Factor>(
    [a0, a1]: [Strip<F>; 2],
    [b0, b1]: [Strip<F>; 2],
    patch: &mut Patch<f32>,
) {
    for row in [0, 2] {
        let left = [a0[row], a0[row + 1], a1[row], a1[row + 1]];
        for col in 0..4 {
            let old = from_fn(|i| patch[2 * row + i][col]);
            // SAFETY: the caller's promise.
            let new = unsafe { F::multiply_add(left, [b0[col], b1[col]], old) };
            (0..4).for_each(|i| patch[2 * row + i][col] = new[i]);
        }
    }
}
