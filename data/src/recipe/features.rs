//! Applying a recipe to the rows of a frame.

use warpmill::{Features, Targets};

use super::Recipe;
use crate::frame::{Cells, Frame};
use crate::poll::Poll;
use crate::predictor::are_finite;
use crate::scaling::{Scaling, Standard};
use crate::text::counted;
use crate::{Result, limits, transform};

const BYTE_SCALE: f32 = 1.0 / 255.0;

impl Recipe {
    /// The rows of `frame`, ready to train on.
    pub(crate) fn examples(&self, frame: &mut Frame, poll: Poll) -> Result<(Features, Targets)> {
        let Some(labels) = frame.labels.take() else { bail!(Labels, "it has no labels") };
        let targets = self.outputs.targets(&labels, &frame.places)?;
        drop(labels);
        Ok((self.features(frame, poll)?, targets))
    }

    /// The network's inputs for the rows of `frame`, made in the memory of its cells.
    pub(crate) fn features(&self, frame: &mut Frame, poll: Poll) -> Result<Features> {
        self.check(frame)?;
        if let Scaling::Columns(transforms) = &self.scaling {
            return transform::apply(transforms, frame, poll).map(Features::Floats);
        }
        let factor = if self.scaling == Scaling::Bytes { BYTE_SCALE } else { 1.0 };
        let constants: Vec<(usize, f64)> = self.ranges.constants(self).collect();
        let can_stay_bytes = !matches!(self.scaling, Scaling::Standard(_))
            && constants.iter().all(|&(_, value)| f64::from(value as u8) == value);
        let mut cells = match std::mem::replace(&mut frame.cells, Cells::Floats(Vec::new())) {
            Cells::Bytes(mut values) if can_stay_bytes => {
                let constants = constants.iter().map(|&(column, value)| (column, value as u8));
                let constants: Vec<(usize, u8)> = constants.collect();
                values.chunks_exact_mut(self.columns).for_each(|row| hold(row, &constants));
                return Ok(Features::Bytes { values, scale: factor });
            }
            Cells::Bytes(values) => values.into_iter().map(f32::from).collect(),
            Cells::Floats(cells) if self.changes_no_number(frame) && are_finite(&cells) => {
                return Ok(Features::Floats(cells));
            }
            Cells::Floats(cells) => cells,
        };
        let standard = |column: usize, origin: f64| {
            let Standard { mean, deviation } = self.scaling.standard(column);
            let shifted = Standard { mean: mean - origin, deviation };
            self.categories(column).map_or(shifted, |_| Standard::IDENTITY)
        };
        // In arrays of their own, and with no branch below, so that the loop is vectorized.
        let standards = (0..self.columns).map(|column| standard(column, frame.origin(column)));
        let (means, deviations): (Vec<_>, Vec<_>) =
            standards.map(|it| (it.mean, it.deviation)).unzip();
        let fills: Vec<f32> = self.spans().map(|span| span.map_or(0.0, |_| f32::NAN)).collect();
        let constants = constants.iter().map(|&(at, x)| (at, standard(at, 0.0).apply(x) * factor));
        let constants: Vec<(usize, f32)> = constants.collect();
        let unseen: Vec<usize> = self.ranges.unseen.keys().copied().collect();
        for row in cells.chunks_exact_mut(self.columns) {
            for (((cell, &mean), &deviation), &fill) in
                row.iter_mut().zip(&means).zip(&deviations).zip(&fills)
            {
                let scaled = Standard { mean, deviation }.apply((*cell).into()) * factor;
                *cell = if cell.is_nan() { fill } else { scaled };
            }
            for &column in &unseen {
                if self.ranges.is_unseen(column, row[column] as usize) {
                    row[column] = f32::NAN;
                }
            }
            hold(row, &constants);
        }
        if self.has_text() {
            self.expand_one_hot(&mut cells, frame.rows)?;
        }
        Ok(Features::Floats(cells))
    }

    pub(crate) fn check(&self, frame: &Frame) -> Result<()> {
        let (columns, takes) = (|| counted(frame.width, "column"), self.columns);
        ensure!(
            frame.width == takes,
            Mismatch,
            "it has {}, but the model takes {takes}",
            columns()
        );
        ensure!(
            !(frame.is_array && self.takes_text()),
            Mismatch,
            "it is an array, but the model takes text columns"
        );
        Ok(())
    }

    /// Widens each row, last first, so that nothing is overwritten before it is read.
    fn expand_one_hot(&self, cells: &mut Vec<f32>, rows: usize) -> Result<()> {
        let (width, spans) = (self.inputs(), self.spans().collect::<Vec<_>>());
        limits::check_columns(width)?;
        limits::reserve(cells, (rows * width).saturating_sub(cells.len()))?;
        cells.resize(rows * width, 0.0);
        let mut narrow = vec![0.0; self.columns];
        for row in (0..rows).rev() {
            narrow.copy_from_slice(&cells[row * self.columns..][..self.columns]);
            let mut at = row * width;
            cells[at..at + width].fill(0.0);
            for (&value, span) in narrow.iter().zip(&spans) {
                match span {
                    None => cells[at] = value,
                    Some(_) if value.is_nan() => {}
                    Some(_) => cells[at + value as usize] = 1.0,
                }
                at += span.unwrap_or(1);
            }
        }
        Ok(())
    }

    fn changes_no_number(&self, frame: &Frame) -> bool {
        let is_plain = self.scaling == Scaling::None && self.ranges.is_empty() && !self.has_text();
        is_plain && frame.origins.is_empty()
    }
}

/// Gives each of these columns its one value.
fn hold<T: Copy>(row: &mut [T], constants: &[(usize, T)]) {
    constants.iter().for_each(|&(column, value)| row[column] = value);
}
