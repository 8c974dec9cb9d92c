//! Input encodings: hash grids, embeddings, frequencies and the identity.
//!
//! A grid takes a block of rows and one level at a time, in two stages. The first finds the entries
//! and weights of the cells' corners, with a row in each lane. The second visits those entries, with
//! an entry's features in one vector: that takes fewer loads than a gather for each feature would.

mod backward;
mod corners;
mod forward;
mod input_gradient;
mod slots;
mod table_gradient;

use warpmill_formulas::encoding::grid::Level;
use warpmill_formulas::encoding::{Encoder, EncoderKind};

use crate::Matrix;
pub use backward::Backward;

/// The rows that are taken at a time. Their corners at two levels then fill at most half of a
/// first-level cache.
const BLOCK_ROWS: usize = 64;

/// What one corner of one row costs, in vector instructions: mostly a load that misses a cache.
const CORNER_WORK: usize = 8;

/// An encoder with its table, ready for any number of rows and threads.
#[derive(Clone, Debug)]
pub struct Encoding<'a> {
    pub(crate) encoder: Encoder,
    table: &'a [f32],
    levels: Levels,
}

impl<'a> Encoding<'a> {
    /// # Panics
    /// The table's length is not the encoder's.
    pub fn new(encoder: Encoder, table: &'a [f32]) -> Self {
        assert_eq!(table.len(), encoder.table_len());
        Self { encoder, table, levels: Levels::of(&encoder) }
    }

    /// The entries of one of its levels.
    fn entries_of(&self, level: &Level) -> &'a [f32] {
        let features = self.encoder.features();
        &self.table[level.first_entry as usize * features..][..level.entries as usize * features]
    }

    /// Panics unless `input` has the encoder's columns, and `outputs` is the shape that they give.
    fn check(&self, input: Matrix<'_, f32>, outputs: (usize, usize)) {
        assert!(self.encoder.first_column() + self.encoder.columns() <= input.cols);
        assert_eq!(outputs, (input.rows, self.encoder.outputs()));
    }

    /// Roughly what a pass over `rows` rows costs, in vector instructions.
    pub(crate) fn work(&self, rows: usize) -> usize {
        let encoder = &self.encoder;
        rows.saturating_mul(match encoder.kind() {
            EncoderKind::Identity | EncoderKind::Embedding => CORNER_WORK + encoder.outputs() / 2,
            EncoderKind::Frequency => 4 * encoder.outputs(),
            EncoderKind::HashGrid => (encoder.levels() * CORNER_WORK) << encoder.columns(),
        })
    }
}

/// The parts of a table: a grid's levels, or an embedding as one dense level.
#[derive(Clone, Debug)]
struct Levels {
    all: [Level; Encoder::MOST_LEVELS],
    count: usize,
}

impl Levels {
    fn of(encoder: &Encoder) -> Self {
        let entries = encoder.entries() as u32;
        let whole =
            Level { resolution: 0, first_entry: 0, entries, hashed: false, smoothstep: false };
        let mut all = [whole; Encoder::MOST_LEVELS];
        let count = match encoder.kind() {
            EncoderKind::Identity | EncoderKind::Frequency => 0,
            EncoderKind::Embedding => 1,
            EncoderKind::HashGrid => {
                (0..encoder.levels()).for_each(|level| all[level] = encoder.level(level));
                encoder.levels()
            }
        };
        Self { all, count }
    }

    fn as_slice(&self) -> &[Level] {
        &self.all[..self.count]
    }
}

/// A grid's coordinate that is NaN, or an id that is not an entry of its embedding. The kernels give
/// its row zeros as features, and no gradient.
#[derive(Clone, Copy, Debug)]
pub struct Invalid {
    /// Its row of the input.
    pub row: usize,
    /// Its column of the input.
    pub column: usize,
    /// Its value.
    pub value: f32,
}

/// The first value of `input` that `encoder` cannot encode.
///
/// # Panics
/// `input` lacks a column that the encoder reads.
pub fn find_invalid(encoder: &Encoder, input: Matrix<'_, f32>) -> Option<Invalid> {
    fn find(
        encoder: &Encoder,
        input: Matrix<'_, f32>,
        is_invalid: impl Fn(f32) -> bool,
    ) -> Option<Invalid> {
        let first = encoder.first_column();
        let input = input.part(0..input.rows, first..first + encoder.columns());
        (0..input.rows).find_map(|row| {
            let at = input.row(row).iter().position(|&value| is_invalid(value))?;
            Some(Invalid { row, column: first + at, value: input.row(row)[at] })
        })
    }
    match encoder.kind() {
        EncoderKind::Identity | EncoderKind::Frequency => None,
        EncoderKind::Embedding => find(encoder, input, |id| encoder.entry_of(id).is_none()),
        EncoderKind::HashGrid => find(encoder, input, f32::is_nan),
    }
}

/// `sums + weight * values`, for the features of an entry.
#[inline(always)]
fn add_scaled<const F: usize>(mut sums: [f32; F], weight: f32, values: [f32; F]) -> [f32; F] {
    for feature in 0..F {
        sums[feature] += weight * values[feature];
    }
    sums
}

/// Evaluates `$body` with the constant `$name` equal to `$value`, which is one of those listed.
macro_rules! with_constant {
    ($name:ident = $value:expr, [$($case:literal),*] => $body:expr) => {
        match $value {
            $($case => {
                const $name: usize = $case;
                $body
            })*
            other => unreachable!("no grid has {other} dimensions or features"),
        }
    };
}

/// Evaluates `$body` with a grid's dimensions as the constant `$name`.
macro_rules! with_dimensions {
    ($name:ident = $value:expr => $body:expr) => {
        $crate::encoding::with_constant!($name = $value, [1, 2, 3, 4] => $body)
    };
}

/// Evaluates `$body` with the features of a grid's level as the constant `$name`.
macro_rules! with_features {
    ($name:ident = $value:expr => $body:expr) => {
        $crate::encoding::with_constant!($name = $value, [1, 2, 3, 4, 5, 6, 7, 8] => $body)
    };
}

use {with_constant, with_dimensions, with_features};
