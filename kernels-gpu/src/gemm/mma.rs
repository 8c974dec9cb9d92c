//! The main loop on tensor cores, for factors that are `f32` in memory.
//!
//! A stage of the [ring](super::ring) holds the windows as they lie in global memory, with their
//! quads shuffled among the banks. Factors are rounded to tf32 or bf16 in registers.
//!
//! An instruction may number its rows, columns and terms in any order, provided both factors agree.
//! The order here lets one 16-byte load fetch a whole [`Strip`] whichever way an operand lies, and
//! leaves each lane with 4 neighbouring rows by 8 neighbouring columns of a patch: of a strip, lane
//! `4g + t` holds term `t` of numbers `4g..4g + 4`.

use core::array::from_fn;
use core::marker::PhantomData;

use super::PATCH;
use super::block::{MainLoop, Patch, Sums, Work};
use super::operand::{Operand, Window};
use super::ring::{self, Strip, add_products};
use crate::device::hint::rolled;
use crate::device::tensor::{Bf16, Factor, Tf32, load_matrices};
use crate::device::warp::WARP_SIZE;
use crate::device::{Shared, pipeline, thread};
use crate::matrix::{QuadAccess, Slot};

pub struct Mma;

impl MainLoop<f32> for Mma {
    #[inline(always)]
    unsafe fn run<A: Operand<Element = f32>, B: Operand<Element = f32>>(
        mut a: Window<A>,
        mut b: Window<B>,
        Work { shared, warp, steps, bf16 }: Work<f32>,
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
                |stage| match (a_in.in_stage(stage), b_in.in_stage(stage), bf16) {
                    (a, b, false) => multiply::<Tf32, A, B>(a, b, &mut sums),
                    (a, b, true) => multiply::<Bf16, A, B>(a, b, &mut sums),
                },
            );
        }
        sums
    }

    #[inline(always)]
    unsafe fn write_patch(patch: Patch<f32>, lane: u32, place: impl Fn(u32, u32) -> Shared<f32>) {
        for (index, &quad) in (0..).zip(&patch) {
            let (row, col) = (lane / 4 * 4 + index / 2, lane % 4 * 8 + index % 2 * 4);
            // SAFETY: the caller's promise.
            unsafe { place(row, col).write_quad(quad) }
        }
    }
}

/// Where a stage keeps the quad at a row and column of the window.
///
/// Shared memory serves eight quads at a time. Those of a strip are in every fourth row if the
/// operand lies along `k`, and else in four rows of two. The XOR spreads either over all the banks.
/// It is the same for all the quads that one thread copies.
#[inline(always)]
fn place<O: Operand>((row, col): (u32, u32)) -> u32 {
    let shuffle = if O::ALONG_K { row / 4 % 8 } else { row % 4 * 2 };
    (row * O::COLS + col) ^ (shuffle * 4)
}

/// Starts to copy this thread's share of the window to a stage, and moves the window on.
///
/// # Safety
/// The operand is readable, and `first` is this thread's first place in a stage that is free.
#[inline(always)]
unsafe fn copy<O: Operand<Element = f32>>(window: &mut Window<O>, first: Shared<f32>) {
    let target = |index| {
        let (down, across) = O::offset(index);
        first.add(down * O::COLS + across)
    };
    if window.is_whole() {
        for index in 0..O::SHARE {
            // SAFETY: the quad is aligned and inside the operand, and its place is this thread's.
            unsafe { pipeline::copy_16(window.slot(index).start, target(index)) }
        }
    } else {
        for index in rolled(O::SHARE) {
            // SAFETY: the place is this thread's.
            unsafe { copy_at_edge(window.slot(index), target(index)) }
        }
    }
    window.advance();
}

/// # Safety
/// The slot's matrix is readable, and `target` is an aligned quad that no other thread is using.
#[inline(always)]
unsafe fn copy_at_edge(slot: Slot<f32>, target: Shared<f32>) {
    // SAFETY: only elements inside the matrix are read, and only whole quads need to be aligned.
    unsafe {
        if slot.is_whole() {
            pipeline::copy_16(slot.start, target);
        } else if slot.room <= 0 {
            target.write_quad([0.0; 4]);
        } else {
            for i in 0..4 {
                if (i as i32) < slot.room {
                    pipeline::copy_4(slot.start.add(i as usize), target.add(i));
                } else {
                    target.add(i).write(0.0);
                }
            }
        }
    }
}

/// Where a lane loads the four strips of its warp's slice from.
struct Strips<O> {
    first: Shared<f32>,
    operand: PhantomData<O>,
}

impl<O: Operand> Strips<O> {
    /// For the slice from term `k` on, and the patches from row or column `x` on.
    #[inline(always)]
    fn new(stage: Shared<f32>, k: u32, x: u32) -> Self {
        let lane = thread::thread_idx_x() % WARP_SIZE;
        let in_window = match O::ALONG_K {
            true => (x + lane % 8 * 4 + lane / 8, k),
            false => (k + lane % 4, x + lane / 4 * 4),
        };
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
    unsafe fn load(&self, patch: u32, strip: u32) -> Strip<f32> {
        // SAFETY: the caller's promise.
        unsafe {
            if O::ALONG_K {
                // A slice's quads are neighbours but for the shuffle, and stages start on a line.
                let quad = Shared::new(self.first.address() ^ (strip * 16));
                load_matrices(quad.add(patch * PATCH * O::TILE.depth()))
            } else {
                self.first.add(4 * strip * O::SPAN + patch * PATCH).read_quad()
            }
        }
    }

    /// The two halves of the terms of one instruction, rounded.
    ///
    /// # Safety
    /// As for [`Self::load`].
    #[inline(always)]
    unsafe fn factors<F: Factor>(&self, patch: u32, instruction: u32) -> [Strip<F>; 2] {
        [2 * instruction, 2 * instruction + 1].map(|half| {
            // SAFETY: the caller's promise.
            let load = |term| unsafe { self.load(patch, half * F::TERMS + term) };
            let first = load(0);
            let second = if F::TERMS == 2 { load(1) } else { first };
            from_fn(|i| F::round([first[i], second[i]]))
        })
    }
}

/// Adds this warp's slice of a step to the sums.
///
/// # Safety
/// The whole warp calls this, and the stage is full.
#[inline(always)]
unsafe fn multiply<F: Factor, A: Operand, B: Operand>(
    a: Strips<A>,
    b: Strips<B>,
    sums: &mut Sums<f32>,
) {
    for instruction in 0..2 / F::TERMS {
        // SAFETY: the caller's promise.
        unsafe {
            let left = |patch| a.factors::<F>(patch, instruction);
            add_products(A::TILE, left, |patch| b.factors(patch, instruction), sums);
        }
    }
}
