//! The parts of a block that are not zero, listed line by line.
//!
//! A line stands for `N` neighbouring rows, and has an entry for each column in which any of them is
//! not zero. A product by a pair of rows wastes some multiply-adds on zeros, but shares its loads
//! and has twice as many sums in flight. That pays where a product has only one panel at hand.

use std::ops::Range;

use super::VECTORS;
use crate::scratch::{Memory, Part, ScratchLayout};
use crate::simd::{self, Compress, MAX_LANES, ROWS_AHEAD};
use crate::{Caches, Matrix};

/// The most rows in a line.
pub(super) const PAIR: usize = 2;
/// The most columns in a block: the rows of a panel of the narrowest vectors that any cache holds.
const MOST_COLS: usize = Caches::MAX_L1 / size_of::<[[f32; 4]; VECTORS]>();

/// Where each column's row of a panel starts, to be compressed like the columns' values.
const fn offsets<V: Compress>() -> [u32; MOST_COLS] {
    let (mut offsets, mut col) = ([0; MOST_COLS], 0);
    while col < MOST_COLS {
        offsets[col] = (col * VECTORS * V::LANES) as u32;
        col += 1;
    }
    offsets
}

/// Room for each thread's [`Lists`].
#[derive(Clone, Copy)]
pub(super) struct Room {
    starts: Part<usize>,
    offsets: Part<u32>,
    values: [Part<f32>; PAIR],
}

impl Room {
    /// For lines of up to `rows` rows.
    pub fn new(arrays: &mut ScratchLayout, lines: usize, entries: usize, rows: usize) -> Self {
        Self {
            starts: arrays.private(lines + 1),
            offsets: arrays.private(entries + MAX_LANES),
            values: std::array::from_fn(|row| {
                arrays.private(if row < rows { entries + MAX_LANES } else { 0 })
            }),
        }
    }

    pub fn of<const N: usize>(&self, memory: Memory<'_>, thread: usize) -> Lists<N> {
        Lists {
            starts: memory.get(self.starts, thread),
            offsets: memory.get(self.offsets, thread),
            values: std::array::from_fn(|row| memory.get(self.values[row], thread)),
        }
    }
}

/// Lines of entries, stored one after another. An entry is a column's offset and its `N` values.
#[derive(Clone, Copy)]
pub(super) struct Lists<const N: usize> {
    starts: *mut usize,
    offsets: *mut u32,
    values: [*mut f32; N],
}

impl<const N: usize> Lists<N> {
    /// Lists `block` as the lines from `first_line` on. Missing rows of the last are zeros.
    ///
    /// # Safety
    /// The processor has `V`, the lines before are listed, and there is room for these.
    pub unsafe fn fill<V: Compress>(self, first_line: usize, block: Matrix<'_, f32>) {
        assert!(block.cols <= MOST_COLS);
        let offsets = const { &offsets::<V>() };
        // SAFETY: a line has at most an entry for each column, and the room has a vector to spare.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    self.starts.write(0);
                    let mut end = self.starts.add(first_line).read();
                    for line in 0..block.rows.div_ceil(N) {
                        for col in (0..block.cols).step_by(V::LANES) {
                            let (mut rows, mut kept) = ([V::zero(); N], 0);
                            for (row, lanes) in (line * N..).zip(&mut rows) {
                                if row < block.rows {
                                    simd::prefetch(block.at(row + ROWS_AHEAD, col), 1);
                                    *lanes = V::load_first(block.at(row, col), block.cols - col);
                                }
                                kept |= lanes.nonzero();
                            }
                            for (lanes, values) in rows.into_iter().zip(self.values) {
                                lanes.compress(kept, values.add(end));
                            }
                            let offsets = V::load(offsets.as_ptr().add(col).cast());
                            end += offsets.compress(kept, self.offsets.add(end).cast());
                        }
                        self.starts.add(first_line + line + 1).write(end);
                    }
                },
            );
        }
    }

    /// The numbers of the entries of `line`, which must have been listed.
    #[inline(always)]
    pub unsafe fn line(&self, line: usize) -> Range<usize> {
        // SAFETY: `fill` wrote both ends.
        unsafe { self.starts.add(line).read()..self.starts.add(line + 1).read() }
    }

    /// The column of an entry of a listed line.
    #[inline(always)]
    pub unsafe fn place<V: Compress>(&self, entry: usize) -> usize {
        // SAFETY: `fill` wrote it.
        unsafe { self.offsets.add(entry).read() as usize / (VECTORS * V::LANES) }
    }

    /// Its value in one of the line's rows.
    #[inline(always)]
    pub unsafe fn value(&self, entry: usize, row: usize) -> f32 {
        // SAFETY: `fill` wrote it.
        unsafe { self.values[row].add(entry).read() }
    }

    /// Loads the row of `panel` at an entry's place, adds it times each of the entry's values to
    /// `sums`, and returns it.
    #[inline(always)]
    pub unsafe fn multiply<V: Compress>(
        &self,
        entry: usize,
        panel: *const f32,
        sums: &mut [[V; VECTORS]; N],
    ) -> [V; VECTORS] {
        // SAFETY: the caller gives a listed entry, and a panel with a row for each place.
        unsafe {
            let factors = V::load_many(panel.add(self.offsets.add(entry).read() as usize));
            for (row, sums) in sums.iter_mut().enumerate() {
                let value = V::splat(self.value(entry, row));
                for (sum, factor) in sums.iter_mut().zip(factors) {
                    *sum = value.mul_add(factor, *sum);
                }
            }
            factors
        }
    }
}
