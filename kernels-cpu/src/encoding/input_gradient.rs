//! The gradient with respect to an encoding's input.

use std::array;

use warpmill_formulas::encoding::grid::{Coordinate, Level};
use warpmill_formulas::encoding::{Encoder, EncoderKind, frequency_gradient};

use super::corners::{Corners, MOST_CORNERS, Points};
use super::{BLOCK_ROWS, Encoding, with_dimensions, with_features};
use crate::partition::{TaskPartition, pieces};
use crate::{Isa, Matrix, MatrixMut};

/// A value for each row of a block.
type Column = [f32; BLOCK_ROWS];

impl Encoding<'_> {
    /// Writes or adds to `gradient`. `input` and `delta` have been checked.
    pub(super) fn input_gradient(
        &self,
        partition: TaskPartition<'_>,
        input: Matrix<'_, f32>,
        delta: Matrix<'_, f32>,
        gradient: MatrixMut<'_, f32>,
        accumulate: bool,
    ) {
        assert_eq!(gradient.shape(), input.shape());
        partition.for_each_range(input.rows, BLOCK_ROWS, &|rows| {
            for rows in pieces(rows, BLOCK_ROWS) {
                // SAFETY: the tasks' rows are disjoint.
                let mut gradient = unsafe { gradient.part(rows.clone(), 0..input.cols) };
                if !accumulate {
                    (0..rows.len()).for_each(|row| gradient.row(row).fill(0.0));
                }
                let [input, delta] = [input, delta].map(|all| all.part(rows.clone(), 0..all.cols));
                self.add_input_gradient(partition.isa, input, delta, gradient);
            }
        });
    }

    /// For one block of rows.
    fn add_input_gradient(
        &self,
        isa: Isa,
        input: Matrix<'_, f32>,
        delta: Matrix<'_, f32>,
        mut gradient: MatrixMut<'_, f32>,
    ) {
        let (first, columns) = (self.encoder.first_column(), self.encoder.columns());
        match self.encoder.kind() {
            EncoderKind::Identity => (0..input.rows).for_each(|row| {
                let totals = gradient.row(row)[first..].iter_mut();
                totals.zip(delta.row(row)).for_each(|(total, delta)| *total += delta);
            }),
            EncoderKind::Frequency => (0..columns).for_each(|column| {
                let sums = isa.vectorize(
                    #[inline(always)]
                    || self.through_frequencies(input, delta, column),
                );
                (0..input.rows).for_each(|row| gradient.row(row)[first + column] += sums[row]);
            }),
            // An id has no gradient.
            EncoderKind::Embedding => {}
            EncoderKind::HashGrid => {
                let sums = self.through_levels(isa, input, delta);
                for (axis, sums) in sums[..columns].iter().enumerate() {
                    for (row, sum) in sums[..input.rows].iter().enumerate() {
                        if Coordinate::is_inside(input.row(row)[first + axis]) {
                            gradient.row(row)[first + axis] += sum;
                        }
                    }
                }
            }
        }
    }

    /// The gradient of one of the encoding's columns.
    #[inline(always)]
    fn through_frequencies(
        &self,
        input: Matrix<'_, f32>,
        delta: Matrix<'_, f32>,
        column: usize,
    ) -> Column {
        let (first, frequencies) = (self.encoder.first_column(), self.encoder.levels());
        let [mut values, mut sums] = [[0.0; BLOCK_ROWS]; 2];
        let mut deltas = [[0.0; 2]; BLOCK_ROWS];
        (0..input.rows).for_each(|row| values[row] = input.row(row)[first + column]);
        for k in 0..frequencies {
            for (row, pair) in deltas[..input.rows].iter_mut().enumerate() {
                *pair = delta.row(row).as_chunks().0[column * frequencies + k];
            }
            for ((sum, x), deltas) in sums[..input.rows].iter_mut().zip(&values).zip(&deltas) {
                *sum += frequency_gradient(*x, k as u32, *deltas);
            }
        }
        sums
    }

    /// The gradient of each coordinate, as if none were clamped.
    fn through_levels(
        &self,
        isa: Isa,
        input: Matrix<'_, f32>,
        delta: Matrix<'_, f32>,
    ) -> [Column; Encoder::MOST_DIMENSIONS] {
        let (features, points) = (self.encoder.features(), Points::read(isa, &self.encoder, input));
        let (mut corners, mut products) = (Corners::new(), [[0.0; BLOCK_ROWS]; MOST_CORNERS]);
        let mut sums = [[0.0; BLOCK_ROWS]; Encoder::MOST_DIMENSIONS];
        for (number, level) in self.levels.as_slice().iter().enumerate() {
            corners.locate(isa, level, &points);
            let entries = self.entries_of(level);
            let delta = delta.part(0..delta.rows, number * features..(number + 1) * features);
            with_features!(F = features => dot_products::<F>(&corners, entries, delta, &mut products));
            with_dimensions!(D = self.encoder.columns() => isa.vectorize(
                #[inline(always)]
                || add_slopes::<D>(*level, &points, &products, &mut sums),
            ));
        }
        for row in points.invalid_rows() {
            sums.iter_mut().for_each(|sums| sums[row] = 0.0);
        }
        sums
    }
}

/// Multiplies the entry at each corner by its row's delta.
fn dot_products<const F: usize>(
    corners: &Corners,
    entries: &[f32],
    delta: Matrix<'_, f32>,
    products: &mut [Column; MOST_CORNERS],
) {
    let entries = entries.as_chunks::<F>().0;
    for row in 0..delta.rows.min(BLOCK_ROWS) {
        let delta = delta.row(row).as_chunks::<F>().0[0];
        for group in corners.groups() {
            for corner in group {
                let (entry, mut sum) = (entries[corners.get(corner, row).0], -0.0);
                for feature in 0..F {
                    sum += entry[feature] * delta[feature];
                }
                products[corner][row] = sum;
            }
        }
    }
}

/// Adds each corner's product, times the slope of its weight, to each axis's sum.
#[inline(always)]
fn add_slopes<const D: usize>(
    level: Level,
    points: &Points,
    products: &[Column; MOST_CORNERS],
    sums: &mut [Column; Encoder::MOST_DIMENSIONS],
) {
    // By axis and vertex. Stored, they leave each corner a loop that is short enough to vectorize.
    let [mut weights, mut slopes] = [[[[0.0; BLOCK_ROWS]; 2]; D]; 2];
    for row in 0..points.lanes() {
        for (d, axis) in points.axes::<D>(&level, row).iter().enumerate() {
            [weights[d][0][row], weights[d][1][row]] = axis.weights;
            [slopes[d][0][row], slopes[d][1][row]] = [-axis.slope, axis.slope];
        }
    }
    for (along, sums) in sums[..D].iter_mut().enumerate() {
        for (corner, products) in products[..1 << D].iter().enumerate() {
            let factors: [&Column; D] = array::from_fn(|d| {
                &(if d == along { &slopes } else { &weights })[d][corner >> d & 1]
            });
            for row in 0..points.lanes() {
                let mut term = products[row];
                for factor in factors {
                    term *= factor[row];
                }
                sums[row] += term;
            }
        }
    }
}
