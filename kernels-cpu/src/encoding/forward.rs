//! An encoding's outputs.

use warpmill_formulas::encoding::{EncoderKind, frequency};

use super::corners::{Corners, Points};
use super::{BLOCK_ROWS, Encoding, add_scaled, with_features};
use crate::partition::{TaskPartition, pieces};
use crate::simd::{self, ROWS_AHEAD};
use crate::{Isa, Matrix, MatrixMut, Pool};

impl Encoding<'_> {
    /// [`Self::encode_rows`] on the pool's threads.
    ///
    /// # Panics
    /// The shapes do not agree.
    pub fn run(&self, pool: &Pool, isa: Isa, input: Matrix<'_, f32>, output: MatrixMut<'_, f32>) {
        self.check(input, output.shape());
        let partition = TaskPartition::exact(pool, isa, self.work(input.rows));
        partition.for_each_range(input.rows, BLOCK_ROWS, &|rows| {
            // SAFETY: the tasks' rows are disjoint.
            let output = unsafe { output.part(rows.clone(), 0..self.encoder.outputs()) };
            self.encode_rows(isa, input.part(rows, 0..input.cols), output);
        });
    }

    /// Encodes `input` on this thread. It has all of a network's input columns, and `output` only
    /// this encoding's outputs.
    ///
    /// # Panics
    /// The shapes do not agree.
    pub fn encode_rows(&self, isa: Isa, input: Matrix<'_, f32>, mut output: MatrixMut<'_, f32>) {
        self.check(input, output.shape());
        let (first, columns) = (self.encoder.first_column(), self.encoder.columns());
        match self.encoder.kind() {
            EncoderKind::Identity => (0..input.rows).for_each(|row| {
                output.row(row).copy_from_slice(&input.row(row)[first..][..columns]);
            }),
            EncoderKind::Frequency => isa.vectorize(
                #[inline(always)]
                || self.frequencies(input, output),
            ),
            EncoderKind::Embedding => self.look_up(input, output),
            EncoderKind::HashGrid => self.interpolate(isa, input, output),
        }
    }

    #[inline(always)]
    fn frequencies(&self, input: Matrix<'_, f32>, mut output: MatrixMut<'_, f32>) {
        let (first, frequencies) = (self.encoder.first_column(), self.encoder.levels());
        let (mut values, mut pairs) = ([0.0; BLOCK_ROWS], [[0.0; 2]; BLOCK_ROWS]);
        for rows in pieces(0..input.rows, BLOCK_ROWS) {
            for column in 0..self.encoder.columns() {
                rows.clone()
                    .zip(&mut values)
                    .for_each(|(row, x)| *x = input.row(row)[first + column]);
                for k in 0..frequencies {
                    for (pair, x) in pairs.iter_mut().zip(&values[..rows.len()]) {
                        *pair = frequency(*x, k as u32);
                    }
                    for (row, pair) in rows.clone().zip(&pairs) {
                        output.row(row).as_chunks_mut().0[column * frequencies + k] = *pair;
                    }
                }
            }
        }
    }

    fn look_up(&self, input: Matrix<'_, f32>, mut output: MatrixMut<'_, f32>) {
        let features = self.encoder.features();
        let entry = |row: usize| {
            let entry = self.encoder.entry_of(input.row(row)[self.encoder.first_column()])?;
            Some(&self.table[entry as usize * features..][..features])
        };
        for row in 0..input.rows {
            if let Some(ahead) = entry((row + ROWS_AHEAD).min(input.rows - 1)) {
                simd::prefetch(ahead.as_ptr(), features);
            }
            match entry(row) {
                Some(entry) => output.row(row).copy_from_slice(entry),
                None => output.row(row).fill(0.0),
            }
        }
    }

    fn interpolate(&self, isa: Isa, input: Matrix<'_, f32>, output: MatrixMut<'_, f32>) {
        let (features, levels) = (self.encoder.features(), self.levels.as_slice());
        let (mut corners, mut next) = (&mut Corners::new(), &mut Corners::new());
        for rows in pieces(0..input.rows, BLOCK_ROWS) {
            let points = Points::read(isa, &self.encoder, input.part(rows.clone(), 0..input.cols));
            corners.locate(isa, &levels[0], &points);
            for (number, level) in levels.iter().enumerate() {
                let current = (&*corners, self.entries_of(level));
                let ahead = levels.get(number + 1).map_or(current, |level| {
                    next.locate(isa, level, &points);
                    (&*next, self.entries_of(level))
                });
                // SAFETY: one part is alive at a time, and the corners are of this level.
                unsafe {
                    let output =
                        output.part(rows.clone(), number * features..(number + 1) * features);
                    with_features!(F = features => weighted_sums::<F>(isa, current, ahead, output));
                }
                (corners, next) = (next, corners);
            }
            for row in points.invalid_rows().map(|row| rows.start + row) {
                // SAFETY: one part is alive at a time.
                unsafe { output.part(row..row + 1, 0..self.encoder.outputs()) }.row(0).fill(0.0);
            }
        }
    }
}

/// Writes the sum of each row's corners, and asks for the next level's entries meanwhile: the time
/// goes in waiting for them.
///
/// # Safety
/// `output` has `F` columns, and `entries` has `F` values for every entry of its rows' corners.
unsafe fn weighted_sums<const F: usize>(
    isa: Isa,
    (corners, entries): (&Corners, &[f32]),
    (next_corners, next_entries): (&Corners, &[f32]),
    mut output: MatrixMut<'_, f32>,
) {
    let [entries, next_entries] =
        [entries, next_entries].map(|all| all.as_ptr().cast::<[f32; F]>());
    let groups = corners.groups();
    isa.vectorize(
        #[inline(always)]
        move || {
            for row in 0..output.shape().0.min(BLOCK_ROWS) {
                let mut sums = [-0.0; F];
                for group in groups.clone() {
                    for corner in group {
                        simd::prefetch(
                            next_entries.wrapping_add(next_corners.get(corner, row).0),
                            1,
                        );
                        let (entry, weight) = corners.get(corner, row);
                        // SAFETY: the caller vouches for the entry.
                        sums = add_scaled(sums, weight, unsafe { entries.add(entry).read() });
                    }
                }
                // SAFETY: the caller vouches for the columns.
                unsafe { output.at(row, 0).cast::<[f32; F]>().write(sums) };
            }
        },
    );
}
