//! A patch's product on ordinary cores. Elements are `f32`, in their natural order.
//!
//! For every four terms a lane makes 64 multiply-adds from ten loads. Of every four lanes, two load
//! the same quad of `a` and two the same of `b`, which halves the cycles that shared memory takes.

use core::array::from_fn;

use super::patch::{Cores, Patch, Sums};
use super::{GROUP, Region};
use crate::device::Shared;
use crate::device::arithmetic::mul_add;
use crate::device::hint::{anchored, repeat};
use crate::device::warp::warp_shuffle_xor;
use crate::matrix::{Quad, add};

#[derive(Clone, Copy)]
pub struct Ffma {
    lane: u32,
}

/// A quad's four rows of weights are stored this far below the first, which for quad `q` of a group
/// is at `2q`. The weight gradient takes a tile's rows in the same order.
#[inline(always)]
fn spread(i: u32) -> u32 {
    i % 2 + i / 2 * 8
}

impl Cores for Ffma {
    const BYTES: u32 = 4;

    #[inline(always)]
    fn new(lane: u32) -> Self {
        Self { lane }
    }

    #[inline(always)]
    fn row(self) -> u32 {
        self.lane % 2 * 4 + self.lane / 8
    }

    #[inline(always)]
    fn col(self) -> u32 {
        self.lane / 2 % 4 * 4
    }

    #[inline(always)]
    fn transposed_row(self, half: u32) -> u32 {
        2 * self.row() + half
    }

    #[inline(always)]
    unsafe fn read(self, group: Shared<u8>) -> Quad<f32> {
        // SAFETY: the caller's promise.
        unsafe { group.add(4 * self.col()).cast().read() }
    }

    #[inline(always)]
    unsafe fn write(self, group: Shared<u8>, quad: Quad<f32>) {
        // SAFETY: the caller's promise.
        unsafe { group.add(4 * self.col()).cast().write(quad) }
    }

    #[inline(always)]
    unsafe fn write_element(group: Shared<u8>, col: u32, value: f32) {
        // SAFETY: the caller's promise.
        unsafe { group.cast().add(col).write(value) }
    }

    #[inline(always)]
    unsafe fn multiply<const TRANSPOSE_A: bool, const TRANSPOSE_B: bool>(
        a: Region,
        b: Region,
        terms: u32,
        patch: Patch<Self>,
    ) -> Sums {
        let (row, col) = (patch.cores.row(), patch.cores.col());
        let mut a = match TRANSPOSE_A {
            true => Lines::columns(a, patch.top + 2 * row),
            false => Lines::rows(a, patch.top + row),
        };
        let mut b = match TRANSPOSE_B {
            true => Lines::rows(b, patch.left + col / 2),
            false => Lines::columns(b, patch.left + col),
        };
        let to_right = patch.right() * if TRANSPOSE_B { b.pitch } else { 4 };
        let mut sums = Sums::default();
        repeat(
            terms / GROUP,
            #[inline(always)]
            || {
                // SAFETY: these terms of the patch's rows and columns are inside the factors.
                repeat(4, || unsafe {
                    let rows: [[f32; 2]; 4] = match TRANSPOSE_A {
                        true => a.load(0, spread),
                        false => transpose(a.load(0, |half| 8 * half)),
                    };
                    for half in 0..2 {
                        let cols: [Quad<f32>; 4] = b.load(half as u32 * to_right, spread);
                        let cols = if TRANSPOSE_B { transpose(cols) } else { cols };
                        for i in 0..4 {
                            for r in 0..2 {
                                let old = sums[2 * half + r];
                                sums[2 * half + r] =
                                    from_fn(|j| mul_add(rows[i][r], cols[i][j], old[j]));
                            }
                        }
                    }
                    a.advance(16, 2);
                    b.advance(16, 2);
                });
                a.advance(0, 8);
                b.advance(0, 8);
            },
        );
        sums
    }

    #[inline(always)]
    unsafe fn column_sums(self, matrix: Region, rows: u32, left: u32) -> Quad<f32> {
        let (mut row, mut sums) = (self.row(), [0.0; 4]);
        while row < rows {
            // SAFETY: the caller's promise.
            sums = add(sums, unsafe { self.read(matrix.at(row, 4 * left)) });
            row = anchored(row + 8);
        }
        for other_row in [1, 8, 16] {
            sums = sums.map(|sum| sum + warp_shuffle_xor(sum, other_row));
        }
        sums
    }
}

/// Where this lane loads its rows of a left factor from, or its columns of a right one.
struct Lines {
    first: Shared<u8>,
    pitch: u32,
    /// Whether they are rows of the matrix as it is stored.
    are_rows: bool,
}

impl Lines {
    #[inline(always)]
    fn rows(matrix: Region, first: u32) -> Self {
        Self { first: matrix.at(first, 0), pitch: matrix.pitch, are_rows: true }
    }

    #[inline(always)]
    fn columns(matrix: Region, first: u32) -> Self {
        Self { first: matrix.at(0, 4 * first), pitch: matrix.pitch, are_rows: false }
    }

    /// Moves to later terms: by `bytes` along rows, or by `rows` down columns.
    #[inline(always)]
    fn advance(&mut self, bytes: u32, rows: u32) {
        let bytes = if self.are_rows { bytes } else { rows * self.pitch };
        self.first = Shared::new(anchored(self.first.address() + bytes));
    }

    /// A `T` from each of `N` rows, `bytes` further on.
    ///
    /// # Safety
    /// As for [`Shared::read`], at each of those places.
    #[inline(always)]
    unsafe fn load<T: Copy, const N: usize>(&self, bytes: u32, row: impl Fn(u32) -> u32) -> [T; N] {
        // SAFETY: the caller's promise.
        from_fn(|i| unsafe { self.first.add(bytes + row(i as u32) * self.pitch).cast().read() })
    }
}

#[inline(always)]
fn transpose<const M: usize, const N: usize>(rows: [[f32; N]; M]) -> [[f32; M]; N] {
    from_fn(|col| from_fn(|row| rows[row][col]))
}
