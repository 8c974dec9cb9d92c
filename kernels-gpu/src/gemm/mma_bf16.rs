//! The main loop on tensor cores, for factors that are bf16 in memory. It converts nothing.
//!
//! A stage of the [ring](super::ring) holds the windows as they lie in global memory, with their
//! pieces shuffled among the banks. One `ldmatrix` fetches a [`Strip`] of 32 rows or columns by 8
//! terms, and transposes it unless the operand lies along `k`. Lane `4g + t` then holds terms `2t`
//! and `2t + 1` of numbers `g`, `g + 8`, `g + 16` and `g + 24`.

use core::marker::PhantomData;

use super::PATCH;
use super::block::{MainLoop, Patch, Sums, Work};
use super::operand::{Operand, Window};
use super::ring::{self, Strip, add_products};
use crate::device::tensor::{Bf16, load_transposed_matrices};
use crate::device::warp::WARP_SIZE;
use crate::device::{Shared, pipeline, thread};
use crate::element::Bfloat16;

pub struct MmaBf16;

impl MainLoop<Bfloat16> for MmaBf16 {
    #[inline(always)]
    unsafe fn run<A: Operand<Element = Bfloat16>, B: Operand<Element = Bfloat16>>(
        mut a: Window<A>,
        mut b: Window<B>,
        Work { shared, warp, steps, .. }: Work<Bfloat16>,
    ) -> Sums<f32> {
        let tile = A::TILE;
        let (a_stage, b_stage) = (shared, shared.add(tile.operand_len(tile.rows)));
        let (a_out, b_out) =
            (a_stage.add(place::<A>(A::first())), b_stage.add(place::<B>(B::first())));
        let a_in = Strips::<A>::new(a_stage, warp.k, warp.row);
        let b_in = Strips::<B>::new(b_stage, warp.k, warp.col);

        let mut sums = [[[0.0; 4]; 8]; 4];
        // SAFETY: the operands are readable, and the ring gives a free stage and a full one.
        unsafe {
            ring::run::<A>(
                steps,
                #[inline(always)]
                |stage| {
                    copy(&mut a, a_out.add(stage));
                    copy(&mut b, b_out.add(stage));
                },
                #[inline(always)]
                |stage| multiply(a_in.in_stage(stage), b_in.in_stage(stage), &mut sums),
            );
        }
        sums
    }

    #[inline(always)]
    unsafe fn write_patch(patch: Patch<f32>, lane: u32, place: impl Fn(u32, u32) -> Shared<f32>) {
        for (down, across) in (0..16).map(|index| (index / 4, index % 4)) {
            let pair = [0, 1].map(|next| patch[2 * down + next][across]);
            let (row, col) = (8 * down as u32 + lane / 4, 8 * across as u32 + lane % 4 * 2);
            // SAFETY: the caller's promise.
            unsafe { place(row, col).cast::<[f32; 2]>().write(pair) }
        }
    }
}

/// Where a stage keeps the piece at a row and column of the window.
///
/// Shared memory serves eight pieces at a time, and a matrix has them in eight rows of one column.
/// The XOR spreads those over all the banks. It is the same for all the pieces that one thread copies.
#[inline(always)]
fn place<O: Operand>((row, col): (u32, u32)) -> u32 {
    let rows_in_line = (8 * O::PIECE).div_ceil(O::COLS);
    (row * O::COLS + col) ^ (row % 8 / rows_in_line * O::PIECE)
}

/// Starts to copy this thread's share of the window to a stage, and moves the window on.
///
/// # Safety
/// The operand is readable, and `first` is this thread's first place in a stage that is free.
#[inline(always)]
unsafe fn copy<O: Operand<Element = Bfloat16>>(window: &mut Window<O>, first: Shared<Bfloat16>) {
    let target = |index| {
        let (down, across) = O::offset(index);
        first.add(down * O::COLS + across)
    };
    if window.is_inside() {
        for index in 0..O::SHARE {
            // SAFETY: a piece of bf16 is aligned, this one is whole, and its place is this thread's.
            unsafe { pipeline::copy_16(window.slot(index).start, target(index)) }
        }
    } else {
        for index in 0..O::SHARE {
            let slot = window.slot(index);
            let bytes = slot.room.clamp(0, O::PIECE as i32) as u32 * size_of::<Bfloat16>() as u32;
            // SAFETY: likewise, and those bytes are inside the operand.
            unsafe { pipeline::copy_16_padded(slot.start, target(index), bytes) }
        }
    }
    window.advance();
}

/// Where a lane loads the four strips of its warp's slice from.
struct Strips<O> {
    first: Shared<Bfloat16>,
    operand: PhantomData<O>,
}

impl<O: Operand> Strips<O> {
    /// For the slice from term `k` on, and the patches from row or column `x` on.
    #[inline(always)]
    fn new(stage: Shared<Bfloat16>, k: u32, x: u32) -> Self {
        let lane = thread::thread_idx_x() % WARP_SIZE;
        let in_window = if O::ALONG_K { (x + lane, k) } else { (k + lane % 8, x + lane / 8 * 8) };
        Self { first: stage.add(place::<O>(in_window)), operand: PhantomData }
    }

    /// The same, in the stage that is `offset` further on.
    #[inline(always)]
    fn in_stage(&self, offset: u32) -> Self {
        Self { first: self.first.add(offset), operand: PhantomData }
    }

    /// # Safety
    /// The whole warp calls this, and the stage is full.
    #[inline(always)]
    unsafe fn load(&self, patch: u32, strip: u32) -> Strip<Bf16> {
        let (terms, numbers) = (strip * O::PIECE, patch * PATCH);
        let (down, across) = if O::ALONG_K { (numbers, terms) } else { (terms, numbers) };
        // A warp's pieces of a row are neighbours but for the shuffle, and stages start on a line.
        let bytes = across * size_of::<Bfloat16>() as u32;
        let piece = Shared::<Bfloat16>::new(self.first.address() ^ bytes);
        let row = piece.add(down * O::COLS).cast();
        // SAFETY: the caller's promise.
        unsafe { if O::ALONG_K { Bf16::load_matrices(row) } else { load_transposed_matrices(row) } }
    }
}

/// Adds this warp's slice of a step to the sums.
///
/// # Safety
/// The whole warp calls this, and the stage is full.
#[inline(always)]
unsafe fn multiply<A: Operand, B: Operand>(a: Strips<A>, b: Strips<B>, sums: &mut Sums<f32>) {
    for first in [0, 2] {
        // SAFETY: the caller's promise.
        unsafe {
            let left = |patch| [a.load(patch, first), a.load(patch, first + 1)];
            let right = |patch| [b.load(patch, first), b.load(patch, first + 1)];
            add_products(A::TILE, left, right, sums);
        }
    }
}
