//! Where a block of rows lies in a grid, with a row in each lane.

use std::array;

use warpmill_formulas::encoding::Encoder;
use warpmill_formulas::encoding::grid::{self, Axis, Coordinate, Level};

use super::{BLOCK_ROWS, with_dimensions};
use crate::simd::MAX_LANES;
use crate::{Isa, Matrix};

/// The most corners of a cell.
pub(super) const MOST_CORNERS: usize = 1 << Encoder::MOST_DIMENSIONS;

/// The corners that a loop over the entries takes at a time. A line's two are padded with two of
/// weight zero, so that those loops need not be compiled for each number of dimensions.
pub(super) const GROUP: usize = 4;

/// The corners of a cell, padding included.
#[inline(always)]
pub(super) const fn corner_count(dimensions: usize) -> usize {
    (1usize << dimensions).next_multiple_of(GROUP)
}

/// The coordinates of a block of rows.
#[derive(Clone, Copy)]
pub(super) struct Points {
    coordinates: [[Coordinate; BLOCK_ROWS]; Encoder::MOST_DIMENSIONS],
    dimensions: usize,
    rows: usize,
    /// A bit for each row that has a NaN.
    invalid: u64,
}

impl Points {
    /// # Panics
    /// `input` has more than [`BLOCK_ROWS`] rows, or lacks the grid's columns.
    pub fn read(isa: Isa, grid: &Encoder, input: Matrix<'_, f32>) -> Self {
        let (first, dimensions, rows) = (grid.first_column(), grid.columns(), input.rows);
        assert!(rows <= BLOCK_ROWS && first + dimensions <= input.cols);
        let coordinates = [[Coordinate::default(); BLOCK_ROWS]; Encoder::MOST_DIMENSIONS];
        let mut points = Self { coordinates, dimensions, rows, invalid: 0 };
        isa.vectorize(
            #[inline(always)]
            || {
                for (axis, coordinates) in points.coordinates[..dimensions].iter_mut().enumerate() {
                    let (mut column, mut has_nan) = ([0.0; BLOCK_ROWS], false);
                    for (row, x) in column[..rows].iter_mut().enumerate() {
                        // SAFETY: the row and the column were checked.
                        *x = unsafe { input.at(row, first + axis).read() };
                    }
                    for (coordinate, x) in coordinates.iter_mut().zip(&column) {
                        *coordinate = Coordinate::new(*x);
                        has_nan |= x.is_nan();
                    }
                    if has_nan {
                        let nans = (0..rows).filter(|&row| column[row].is_nan());
                        points.invalid = nans.fold(points.invalid, |bits, row| bits | 1 << row);
                    }
                }
            },
        );
        points
    }

    /// The rows that have a NaN. Their corners are entries of the level too, but must not count.
    pub fn invalid_rows(&self) -> impl Iterator<Item = usize> {
        let first = self.invalid.trailing_zeros() as usize;
        (first..self.rows).filter(|row| self.invalid >> row & 1 == 1)
    }

    /// Its rows, rounded up to whole vectors. Those past the last lie at the origin.
    #[inline(always)]
    pub fn lanes(&self) -> usize {
        self.rows.next_multiple_of(MAX_LANES).min(BLOCK_ROWS)
    }

    /// Where a row lies along each of the `D` axes of `level`.
    #[inline(always)]
    pub fn axes<const D: usize>(&self, level: &Level, row: usize) -> [Axis; D] {
        let mut axes = [Axis::ABSENT; D];
        for (axis, place) in axes.iter_mut().enumerate() {
            *place = level.axis(axis, self.coordinates[axis][row]);
        }
        axes
    }
}

/// The corners of the cells that a block's rows lie in, at one level.
#[repr(align(64))]
pub(super) struct Corners {
    /// By corner and row, counted from the level's first entry.
    pub entries: [[u32; BLOCK_ROWS]; MOST_CORNERS],
    /// Likewise.
    pub weights: [[f32; BLOCK_ROWS]; MOST_CORNERS],
    /// How many a cell has: a multiple of [`GROUP`].
    pub count: usize,
}

impl Corners {
    pub fn new() -> Self {
        Self { entries: array::repeat([0; _]), weights: array::repeat([0.0; _]), count: 0 }
    }

    /// Afterwards every row's entries are below `level.entries`, if the points are of its grid.
    pub fn locate(&mut self, isa: Isa, level: &Level, points: &Points) {
        self.count = corner_count(points.dimensions);
        with_dimensions!(D = points.dimensions => isa.vectorize(
            #[inline(always)]
            || match level.hashed {
                // Each arm has a constant, and so no selects.
                true => self.locate_in::<D>(Level { hashed: true, ..*level }, points),
                false => self.locate_in::<D>(Level { hashed: false, ..*level }, points),
            },
        ));
    }

    #[inline(always)]
    fn locate_in<const D: usize>(&mut self, level: Level, points: &Points) {
        for row in 0..points.lanes() {
            let axes = points.axes::<D>(&level, row);
            for corner in 0..corner_count(D) {
                let weight = grid::weight(&axes, corner as u32);
                self.entries[corner][row] = level.entry(&axes, corner as u32);
                self.weights[corner][row] = if corner < 1 << D { weight } else { 0.0 };
            }
        }
    }

    /// The numbers of a cell's corners, a group at a time.
    #[inline(always)]
    pub fn groups(&self) -> impl Iterator<Item = [usize; GROUP]> + Clone + use<> {
        (0..self.count.clamp(GROUP, MOST_CORNERS) / GROUP)
            .map(|group| array::from_fn(|corner| group * GROUP + corner))
    }

    /// The entry and the weight of a row's corner.
    #[inline(always)]
    pub fn get(&self, corner: usize, row: usize) -> (usize, f32) {
        (self.entries[corner][row] as usize, self.weights[corner][row])
    }
}
