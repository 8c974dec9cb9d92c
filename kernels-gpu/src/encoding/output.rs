//! One output column of an encoding: its value in a row, and what that row adds to the table's
//! gradient.
//!
//! One copy of the code serves every kind and shape. A cell has four axes, of which some may be
//! absent, and an embedding's entry is a cell with one corner. Corners are taken four at a time, so
//! that their loads overlap.

use core::array::from_fn;

use warpmill_formulas::encoding::grid::{self, Axis, Coordinate, Level};
use warpmill_formulas::encoding::{Encoder, EncoderKind, frequency};

use super::Encoding;
use crate::device::hint::rolled;
use crate::indices::OutOfRange;
use crate::matrix::Quad;

/// An output column. Its methods read a row through `input`, which is given a column of the
/// network's input.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    /// A grid's level, or else which of the encoding's input columns it comes from.
    part: u32,
    /// Its number among that part's outputs.
    within: u32,
    level: Level,
}

/// The entries that a row reads at one level.
pub(super) struct Cell {
    level: Level,
    pub axes: [Axis; Encoder::MOST_DIMENSIONS],
    corners: u32,
    features: u32,
}

impl Cell {
    /// For a grid or an embedding. With a NaN coordinate or an id that is not an entry, it has no
    /// corners, and `reject` is given that column and its value.
    #[inline(always)]
    pub fn new(
        e: &Encoding,
        level: Level,
        input: impl Fn(u32) -> f32,
        reject: impl Fn((u32, f32)),
    ) -> Self {
        let (first, mut axes) = (e.encoder.first_column() as u32, [Axis::ABSENT; _]);
        let (mut is_valid, mut invalid) = (true, (first, 0.0));
        if e.encoder.kind() == EncoderKind::Embedding {
            invalid.1 = input(first);
            let entry = e.encoder.entry_of(invalid.1);
            (axes[0].terms, is_valid) = ([entry.unwrap_or(0); 2], entry.is_some());
        } else {
            for (axis, place) in axes.iter_mut().enumerate() {
                if axis < e.encoder.columns() {
                    let x = input(first + axis as u32);
                    if is_valid & x.is_nan() {
                        (is_valid, invalid) = (false, (first + axis as u32, x));
                    }
                    *place = level.axis(axis, Coordinate::new(x));
                }
            }
        }
        if !is_valid {
            reject(invalid);
        }
        let corners = if is_valid { e.corners() } else { 0 };
        Self { level, axes, corners, features: e.encoder.features() as u32 }
    }

    #[inline(always)]
    pub fn is_valid(&self) -> bool {
        self.corners > 0
    }

    /// The numbers of its corners. A cell with under four has some more, which repeat its entries.
    #[inline(always)]
    pub fn groups(&self) -> impl Iterator<Item = Quad<u32>> {
        rolled(self.corners.div_ceil(4)).map(|group| from_fn(|i| group << 2 | i as u32))
    }

    /// `value` for a real corner, and `otherwise` for one that only fills a group.
    #[inline(always)]
    pub fn select(&self, corner: u32, value: f32, otherwise: f32) -> f32 {
        if corner < self.corners { value } else { otherwise }
    }

    /// Where a corner's feature is in the table.
    #[inline(always)]
    pub fn element(&self, corner: u32, feature: u32) -> usize {
        let entry = self.level.first_entry + self.level.entry(&self.axes, corner);
        entry as usize * self.features as usize + feature as usize
    }

    /// What a corner adds to its element's gradient.
    #[inline(always)]
    fn term(&self, corner: u32, delta: f32) -> f32 {
        self.select(corner, grid::weight(&self.axes, corner) * delta, 0.0)
    }
}

impl Output {
    /// Output `index` of `encoder`. It takes some instructions for each coarser level of a grid, so
    /// a thread should keep it for several rows.
    #[inline(always)]
    pub fn new(encoder: &Encoder, index: u32) -> Self {
        let per_part = match encoder.kind() {
            EncoderKind::Frequency => 2 * encoder.levels() as u32,
            _ => encoder.features() as u32,
        };
        let (part, within) = (index / per_part.max(1), index % per_part.max(1));
        let is_grid = encoder.kind() == EncoderKind::HashGrid;
        let level = encoder.level(if is_grid { part as usize } else { 0 });
        Self { part, within, level: Level { hashed: level.hashed & is_grid, ..level } }
    }

    /// This output and the `N - 1` after it. Input that is not valid gives zeros, and is reported as
    /// being in `row`.
    ///
    /// # Safety
    /// This is an output of `e`, whose memory is live and whose table nothing is writing. `N` is one,
    /// or two for an even output of an encoding that has pairs.
    #[inline(always)]
    pub unsafe fn values<const N: usize>(
        &self,
        e: &Encoding,
        row: u32,
        input: impl Fn(u32) -> f32,
    ) -> [f32; N] {
        let column = e.encoder.first_column() as u32 + self.part;
        match e.encoder.kind() {
            EncoderKind::Identity => return [input(column); N],
            EncoderKind::Frequency => {
                let [sine, cosine] = frequency(input(column), self.within / 2);
                return from_fn(|i| if (self.within + i as u32) % 2 == 1 { cosine } else { sine });
            }
            EncoderKind::Embedding | EncoderKind::HashGrid => {}
        }
        let cell = Cell::new(e, self.level, input, |invalid| {
            if self.part == 0 && self.within == 0 {
                // SAFETY: the caller vouches for the report.
                unsafe { OutOfRange::input(&e.encoder, row, invalid).report(e.report) };
            }
        });
        let mut sums = [if cell.is_valid() { -0.0 } else { 0.0 }; N];
        for corners in cell.groups() {
            let features = corners.map(|corner| {
                // SAFETY: a cell's elements are in the table, and a pair of them is aligned.
                unsafe {
                    e.table.add(cell.element(corner, self.within)).cast::<[f32; N]>().read_only()
                }
            });
            for (corner, features) in (0..4).map(|i| (corners[i], features[i])) {
                let weight = grid::weight(&cell.axes, corner);
                sums = from_fn(|i| cell.select(corner, sums[i] + weight * features[i], sums[i]));
            }
        }
        sums
    }

    /// The first pass of the table's gradient, for a row whose `delta` this is.
    ///
    /// # Safety
    /// This is an output of `e`, which has sums that nothing but this pass is using.
    #[inline(always)]
    pub unsafe fn bound(&self, e: &Encoding, input: impl Fn(u32) -> f32, delta: f32) {
        let cell = Cell::new(e, self.level, input, drop);
        for corners in cell.groups() {
            for &corner in &corners {
                // SAFETY: a cell's elements are in the table.
                unsafe {
                    e.sums.bound(cell.element(corner, self.within), cell.term(corner, delta))
                };
            }
        }
    }

    /// The second pass, in a later kernel and with the same `delta`.
    ///
    /// # Safety
    /// As for [`Self::bound`].
    #[inline(always)]
    pub unsafe fn add(&self, e: &Encoding, input: impl Fn(u32) -> f32, delta: f32) {
        let cell = Cell::new(e, self.level, input, drop);
        for corners in cell.groups() {
            let elements = corners.map(|corner| cell.element(corner, self.within));
            // SAFETY: a cell's elements are in the table.
            unsafe { e.sums.add(elements, corners.map(|corner| cell.term(corner, delta))) };
        }
    }

    /// The third pass, in a later kernel. Among all rows, `take` is given each element that has any
    /// terms once, with its gradient.
    ///
    /// # Safety
    /// As for [`Self::bound`].
    #[inline(always)]
    pub unsafe fn claim(
        &self,
        e: &Encoding,
        input: impl Fn(u32) -> f32,
        take: impl Fn(usize, f32),
    ) {
        let cell = Cell::new(e, self.level, input, drop);
        for element in rolled(cell.corners).map(|corner| cell.element(corner, self.within)) {
            // SAFETY: a cell's elements are in the table.
            unsafe {
                let bound = e.sums.claim(element);
                if bound != 0 {
                    take(element, e.sums.take_claimed(element, bound));
                }
            }
        }
    }
}
