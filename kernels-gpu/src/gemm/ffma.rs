//! The main loop on ordinary cores.
//!
//! While a block multiplies one stage, the next is on its way from global memory to registers. It
//! is then stored in the other stage, so a step has one barrier.
//!
//! A stage has a row for each `k`, however the operand lies. A lane sums 8 rows by 4 columns of a
//! patch: for each `k` it loads two quads of `a` and one of `b`, and makes 32 multiply-adds.

use core::array::from_fn;

use warpmill_formulas::Real;

use super::PATCH;
use super::block::{MainLoop, Patch, Sums, Work};
use super::operand::{Operand, Window};
use crate::device::arithmetic::mul_add;
use crate::device::warp::WARP_SIZE;
use crate::device::{Shared, thread};
use crate::matrix::{Quad, QuadAccess};

pub struct Ffma;

impl<T: Real> MainLoop<T> for Ffma {
    #[inline(always)]
    unsafe fn run<A: Operand<Element = T>, B: Operand<Element = T>>(
        mut a: Window<A>,
        mut b: Window<B>,
        Work { shared, warp, steps, .. }: Work<T>,
    ) -> Sums<T> {
        let tile = A::TILE;
        let (row, col) = Self::position_of(thread::thread_idx_x() % WARP_SIZE);
        let mut a_stages = Stages::<A>::new(shared, warp.k, warp.row + row);
        let b_shared = shared.add(tile.operand_len(tile.rows));
        let mut b_stages = Stages::<B>::new(b_shared, warp.k, warp.col + col);

        let mut sums = [[[T::ZERO; 4]; 8]; 4];
        let mut to_other = tile.stage_len() * size_of::<T>() as u32;
        for step in 0..steps + 1 {
            // SAFETY: the operands are readable. The last barrier came after the stores to the full
            // stage, and after the loads from the one being filled.
            unsafe {
                let (next_a, next_b) = (fetch(&mut a), fetch(&mut b));
                if step > 0 {
                    multiply::<A, B, T>(a_stages.full, b_stages.full, &mut sums);
                }
                store::<A>(a_stages.filling, next_a);
                store::<B>(b_stages.filling, next_b);
            }
            thread::sync_threads();
            a_stages.swap(to_other);
            b_stages.swap(to_other);
            to_other = to_other.wrapping_neg();
        }
        sums
    }

    #[inline(always)]
    unsafe fn write_patch(patch: Patch<T>, lane: u32, place: impl Fn(u32, u32) -> Shared<T>) {
        let (row, col) = Self::position_of(lane);
        for (index, &quad) in (0..).zip(&patch) {
            // SAFETY: the caller's promise.
            unsafe { place(row + index, col).write_quad(quad) }
        }
    }
}

impl Ffma {
    /// A lane's first row and column. Of every four lanes, two load the same quad of `a` and two
    /// the same of `b`, which lets shared memory serve a warp in two cycles instead of four.
    #[inline(always)]
    fn position_of(lane: u32) -> (u32, u32) {
        (8 * (lane % 2 + lane / 16 * 2), 4 * (lane / 2 % 8))
    }
}

/// Where a stage keeps term `k` of the tile's row or column `x`. It is linear in `x` and in
/// multiples of four of `k`, so all offsets from a thread's first place are constants.
///
/// An operand that lies along `k` is transposed on its way in. The skew gives the lanes that hold
/// different quads of one row different banks.
#[inline(always)]
fn place<O: Operand>(k: u32, x: u32) -> u32 {
    let skew = if O::ALONG_K { WARP_SIZE / O::ACROSS } else { 0 };
    k * O::SPAN + k / 4 * skew + x
}

/// [`place`], for a row and column of the window.
#[inline(always)]
fn place_in_window<O: Operand>((row, col): (u32, u32)) -> u32 {
    if O::ALONG_K { place::<O>(col, row) } else { place::<O>(row, col) }
}

/// A thread's first places in an operand's two stages.
struct Stages<O: Operand> {
    filling: Shared<O::Element>,
    full: Shared<O::Element>,
}

impl<O: Operand> Stages<O> {
    /// For a lane that sums from term `k` and from row or column `x` on.
    #[inline(always)]
    fn new(first: Shared<O::Element>, k: u32, x: u32) -> Self {
        let filling = first.add(place_in_window::<O>(O::first()));
        Self { filling, full: first.add(O::TILE.stage_len() + place::<O>(k, x)) }
    }

    /// Exchanges the stages, given the bytes from the one being filled to the other.
    #[inline(always)]
    fn swap(&mut self, bytes: u32) {
        self.filling = Shared::new(self.filling.address().wrapping_add(bytes));
        self.full = Shared::new(self.full.address().wrapping_sub(bytes));
    }
}

/// A thread's share of a window.
type Share<T> = [Quad<T>; 2];

/// # Safety
/// The operand is readable.
#[inline(always)]
unsafe fn fetch<T: Real, O: Operand<Element = T>>(window: &mut Window<O>) -> Share<T> {
    const { assert!(O::SHARE <= 2) };
    let share = from_fn(|index| match index as u32 {
        // SAFETY: the caller's promise.
        index if index < O::SHARE => unsafe { window.slot(index).read(T::ZERO) },
        _ => [T::ZERO; 4],
    });
    window.advance();
    share
}

/// # Safety
/// `first` is this thread's first place in a stage that no thread is reading.
#[inline(always)]
unsafe fn store<O: Operand>(first: Shared<O::Element>, share: Share<O::Element>) {
    for (index, &quad) in (0..O::SHARE).zip(&share) {
        let start = first.add(place_in_window::<O>(O::offset(index)));
        // SAFETY: each place in the stage belongs to one thread.
        unsafe {
            if O::ALONG_K {
                (0..4).zip(quad).for_each(|(k, value)| start.add(place::<O>(k, 0)).write(value));
            } else {
                start.write_quad(quad);
            }
        }
    }
}

/// Adds this warp's slice of a step to the sums.
///
/// # Safety
/// `a` and `b` are this lane's first places in a full stage.
#[inline(always)]
unsafe fn multiply<A: Operand, B: Operand, T: Real>(
    a: Shared<T>,
    b: Shared<T>,
    sums: &mut Sums<T>,
) {
    const { assert!(A::TILE.patches[0] == 1) };
    for k in 0..A::TILE.slice_depth() {
        // SAFETY: these places are in the warp's slice of its patches.
        let column = [0, 4].map(|row| unsafe { a.add(place::<A>(k, row)).read_quad() });
        for (patch, sums) in (0..A::TILE.patches[1]).zip(&mut *sums) {
            // SAFETY: likewise.
            let row = unsafe { b.add(place::<B>(k, patch * PATCH)).read_quad() };
            for (i, quad) in sums.iter_mut().enumerate() {
                *quad = from_fn(|j| mul_add(column[i / 4][i % 4], row[j], quad[j]));
            }
        }
    }
}
