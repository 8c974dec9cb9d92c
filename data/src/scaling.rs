//! What is done to numeric features, and learning it from the training rows.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ScalingChoice;
use crate::frame::{Cells, Frame};
use crate::transform::{self, Transform};

/// An array with nothing larger than this was scaled by whoever made it.
const ALREADY_SCALED: f32 = 16.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scaling {
    None,
    /// Divided by 255.
    Bytes,
    /// One for each column.
    Standard(Vec<Standard>),
    /// One for each column, of any type. A release that lacks them refuses the name.
    Columns(Vec<Transform>),
}

/// Takes a column to a mean of 0 and a standard deviation of 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standard {
    pub mean: f64,
    pub deviation: f64,
}

impl Standard {
    pub const IDENTITY: Self = Self { mean: 0.0, deviation: 1.0 };

    /// One for each column of `matrix`, whose NaNs are passed over.
    pub fn of_columns<T: Copy + Into<f64>>(matrix: &[T], width: usize) -> Vec<Self> {
        let or_zero = |term: f64| if term.is_nan() { 0.0 } else { term };
        let zeros = vec![0.0; width];
        let mut sums = column_sums(matrix, &zeros, |x| x);
        let mut counts = vec![(matrix.len() / width) as f64; width];
        if sums.iter().any(|sum| sum.is_nan()) {
            sums = column_sums(matrix, &zeros, or_zero);
            counts = column_sums(matrix, &zeros, |x| if x.is_nan() { 0.0 } else { 1.0 });
        }
        let averages = |sums: Vec<f64>| -> Vec<f64> {
            sums.into_iter().zip(&counts).map(|(sum, &count)| sum / f64::max(count, 1.0)).collect()
        };
        let means = averages(sums);
        let squares = column_sums(matrix, &means, |error| or_zero(error * error));
        let standard = |(&mean, variance): (&f64, f64)| {
            // What is left of a constant column is the mean's rounding error.
            let varies = variance.sqrt() > 1e-12 * mean.abs();
            Self { mean, deviation: if varies { variance.sqrt() } else { 1.0 } }
        };
        means.iter().zip(averages(squares)).map(standard).collect()
    }

    pub fn apply(self, value: f64) -> f32 {
        ((value - self.mean) / self.deviation) as f32
    }

    pub fn undo(self, value: f64) -> f64 {
        value * self.deviation + self.mean
    }

    /// Whether the column varies too little about its mean for an `f32` to show it well.
    pub fn has_large_offset(self) -> bool {
        self.mean.abs() > 100.0 * self.deviation
    }
}

impl Scaling {
    pub fn learn(frame: &Frame, choice: ScalingChoice) -> Self {
        let mut standards = match (&frame.cells, choice) {
            (_, ScalingChoice::None) => return Self::None,
            (Cells::Bytes(_), ScalingChoice::Auto) => return Self::Bytes,
            (_, ScalingChoice::Auto) if frame.is_array && are_small(frame) => return Self::None,
            (_, ScalingChoice::Auto) if frame.is_array && are_bytes(frame) => return Self::Bytes,
            (Cells::Bytes(cells), _) => Standard::of_columns(cells, frame.width),
            (Cells::Floats(cells), _) => Standard::of_columns(cells, frame.width),
        };
        standards.iter_mut().zip(&frame.origins).for_each(|(one, origin)| one.mean += origin);
        for &text_column in frame.schema.iter().flat_map(|schema| schema.categories.keys()) {
            standards[text_column] = Standard::IDENTITY;
        }
        Self::Standard(standards)
    }

    /// Whether it takes a centre off the numbers.
    pub fn centres(&self) -> bool {
        !matches!(self, Self::None | Self::Bytes)
    }

    pub fn standard(&self, column: usize) -> Standard {
        match self {
            Self::Standard(standards) => standards[column],
            Self::Columns(transforms) => transforms[column].standard(),
            _ => Standard::IDENTITY,
        }
    }

    /// Empty, unless there is one for each column.
    pub fn transforms(&self) -> &[Transform] {
        if let Self::Columns(transforms) = self { transforms } else { &[] }
    }

    /// What the training rows were and what `frame` has, if the two seem to be scaled differently.
    pub fn mismatch(&self, frame: &Frame) -> Option<(&'static str, &'static str)> {
        match (self, &frame.cells) {
            (Self::Bytes, Cells::Floats(_)) if are_small(frame) && !are_bytes(frame) => {
                Some(("bytes from 0 to 255", "small fractions"))
            }
            (Self::None, Cells::Bytes(_)) => Some(("numbers that it did not scale", "bytes")),
            _ => None,
        }
    }
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "used as they are",
            Self::Bytes => "divided by 255",
            Self::Standard(_) => "standardized",
            Self::Columns(transforms) => transform::scaling_words(transforms),
        })
    }
}

/// For each column, the sum of `term` over its values less its centre.
fn column_sums<T: Copy + Into<f64>>(
    matrix: &[T],
    centres: &[f64],
    term: impl Fn(f64) -> f64,
) -> Vec<f64> {
    let mut sums = vec![0.0; centres.len()];
    for row in matrix.chunks_exact(centres.len()) {
        for ((&x, centre), sum) in row.iter().zip(centres).zip(&mut sums) {
            *sum += term(x.into() - centre);
        }
    }
    sums
}

fn are_small(frame: &Frame) -> bool {
    all_floats(frame, |value| value.abs() <= ALREADY_SCALED)
}

fn are_bytes(frame: &Frame) -> bool {
    all_floats(frame, |value| f32::from(value as u8) == value)
}

fn all_floats(frame: &Frame, holds: impl Fn(f32) -> bool) -> bool {
    let Cells::Floats(cells) = &frame.cells else { return false };
    let origins: Vec<f32> = (0..frame.width).map(|column| frame.origin(column) as f32).collect();
    let of_row = |row: &[f32]| row.iter().zip(&origins).all(|(cell, origin)| holds(cell + origin));
    cells.chunks(frame.width).all(of_row)
}
