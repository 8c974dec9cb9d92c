//! Input encodings: what a network's first layer sees in place of some columns of its input.
//!
//! | Kind | Outputs |
//! |---|---|
//! | Identity | The columns themselves |
//! | Frequency | For each column `x` and each `k`: `sin(2^k π x)`, then `cos(2^k π x)` |
//! | Embedding | The table's entry whose number is in the column |
//! | Hash grid | For each level, its features interpolated at the point: see [`grid`] |
//!
//! A table has a row, called an entry, of `features` values for each id or each stored vertex.

pub mod grid;

use core::f32::consts::PI;

use crate::Real;
use crate::math::sin_cos_half_turns;
use grid::Level;

/// What an [`Encoder`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum EncoderKind {
    /// Its columns, unchanged.
    Identity,
    /// Sines and cosines.
    Frequency,
    /// An entry of a table for each id.
    Embedding,
    /// A multiresolution hash grid.
    HashGrid,
}

/// One encoding of a range of an input's columns.
///
/// It is a few 32-bit words with no array, since indexing a kernel's parameters would copy them to
/// local memory. So a grid's levels are computed when they are needed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Encoder {
    kind: EncoderKind,
    first_column: u32,
    columns: u32,
    outputs: u32,
    entries: u32,
    features: u32,
    /// A grid's levels, or the frequencies for each column.
    levels: u32,
    /// How many levels, from the coarsest on, have an entry for every vertex.
    dense_levels: u32,
    table_size: u32,
    base_resolution: f32,
    growth: f32,
    /// One or zero.
    smoothstep: u32,
}

impl Encoder {
    /// The most coordinates of a grid.
    pub const MOST_DIMENSIONS: usize = 4;
    /// The most levels of a grid.
    pub const MOST_LEVELS: usize = 32;
    /// The most features in a level of a grid.
    pub const MOST_FEATURES: usize = 8;
    /// The most cells along an axis: beyond it, no `f32` near one could tell them apart.
    pub const MOST_RESOLUTION: usize = 1 << 24;
    /// The most frequencies for a column.
    pub const MOST_FREQUENCIES: usize = 32;
    /// The most entries of an embedding: beyond it, some ids are not an `f32`.
    pub const MOST_IDS: usize = 1 << 24;

    /// Passes `columns` columns through.
    pub const fn identity(first_column: usize, columns: usize) -> Self {
        Self {
            kind: EncoderKind::Identity,
            first_column: first_column as u32,
            columns: columns as u32,
            outputs: columns as u32,
            entries: 0,
            features: 0,
            levels: 0,
            dense_levels: 0,
            table_size: 0,
            base_resolution: 0.0,
            growth: 0.0,
            smoothstep: 0,
        }
    }

    /// The caller checks that there are at most [`Self::MOST_FREQUENCIES`], and under 2³¹ outputs.
    pub const fn frequency(first_column: usize, columns: usize, frequencies: usize) -> Self {
        Self {
            kind: EncoderKind::Frequency,
            outputs: (2 * columns * frequencies) as u32,
            levels: frequencies as u32,
            ..Self::identity(first_column, columns)
        }
    }

    /// The caller checks that there are at most [`Self::MOST_IDS`] entries, and under 2³¹ features.
    pub const fn embedding(column: usize, entries: usize, features: usize) -> Self {
        Self {
            kind: EncoderKind::Embedding,
            outputs: features as u32,
            entries: entries as u32,
            features: features as u32,
            ..Self::identity(column, 1)
        }
    }

    /// A grid whose levels each have at most `table_size` entries, which is a power of two.
    ///
    /// Gives `None` if the table would have 2³² elements or more, if `growth` is below one, or if a
    /// count or [the finest resolution](grid::resolution) is zero or over its limit.
    #[allow(clippy::too_many_arguments, reason = "the public API has a builder")]
    pub fn hash_grid(
        first_column: usize,
        dimensions: usize,
        levels: usize,
        features: usize,
        table_size: usize,
        base_resolution: usize,
        growth: f32,
        smoothstep: bool,
    ) -> Option<Self> {
        let in_range = (1..=Self::MOST_DIMENSIONS).contains(&dimensions)
            && (1..=Self::MOST_LEVELS).contains(&levels)
            && (1..=Self::MOST_FEATURES).contains(&features)
            && (1..=Self::MOST_RESOLUTION).contains(&base_resolution)
            && table_size.is_power_of_two()
            && growth >= 1.0
            && grid::resolution(base_resolution, growth, levels - 1) <= Self::MOST_RESOLUTION;
        if !in_range {
            return None;
        }
        let (mut entries, mut dense_levels) = (0, 0);
        for level in 0..levels {
            let side = grid::resolution(base_resolution, growth, level) as u128 + 1;
            let vertices = side.pow(dimensions as u32);
            entries += vertices.min(table_size as u128);
            dense_levels += u32::from(vertices <= table_size as u128);
        }
        u32::try_from(entries * features as u128).ok()?;
        Some(Self {
            kind: EncoderKind::HashGrid,
            outputs: (levels * features) as u32,
            entries: entries as u32,
            features: features as u32,
            levels: levels as u32,
            dense_levels,
            // One that does not fit leaves every level dense, and is not used.
            table_size: table_size as u32,
            base_resolution: base_resolution as f32,
            growth,
            smoothstep: smoothstep.into(),
            ..Self::identity(first_column, dimensions)
        })
    }

    /// What it computes.
    #[inline(always)]
    pub const fn kind(&self) -> EncoderKind {
        self.kind
    }

    /// The first column of the input that it reads.
    #[inline(always)]
    pub const fn first_column(&self) -> usize {
        self.first_column as usize
    }

    /// How many columns it reads: a grid's dimensions.
    #[inline(always)]
    pub const fn columns(&self) -> usize {
        self.columns as usize
    }

    /// How many columns it makes.
    #[inline(always)]
    pub const fn outputs(&self) -> usize {
        self.outputs as usize
    }

    /// The rows of its table, over all levels. Zero if it has no table.
    #[inline(always)]
    pub const fn entries(&self) -> usize {
        self.entries as usize
    }

    /// The columns of its table. Zero if it has no table.
    #[inline(always)]
    pub const fn features(&self) -> usize {
        self.features as usize
    }

    /// The elements of its table.
    #[inline(always)]
    pub const fn table_len(&self) -> usize {
        self.entries() * self.features()
    }

    /// A grid's levels, or the frequencies for each column. Zero for the other kinds.
    #[inline(always)]
    pub const fn levels(&self) -> usize {
        self.levels as usize
    }

    /// A grid's level, counted from the coarsest. It takes time in proportion to `index`.
    #[inline(always)]
    pub fn level(&self, index: usize) -> Level {
        let (mut scale, mut first_entry, mut at) = (self.base_resolution, 0, 0);
        loop {
            let (resolution, hashed) = (scale as u32, at >= self.dense_levels);
            let side = |axis| if axis < self.columns { resolution + 1 } else { 1 };
            let entries =
                if hashed { self.table_size } else { side(0) * side(1) * side(2) * side(3) };
            if at == index as u32 {
                let smoothstep = self.smoothstep != 0;
                return Level { resolution, first_entry, entries, hashed, smoothstep };
            }
            (scale, first_entry, at) = (scale * self.growth, first_entry + entries, at + 1);
        }
    }

    /// An embedding's entry for `id`, unless that is not a whole number below [`Self::entries`].
    #[inline(always)]
    pub fn entry_of(&self, id: f32) -> Option<u32> {
        let entry = id as u32;
        ((entry < self.entries) & (entry as f32 == id)).then_some(entry)
    }
}

/// `sin(2^k π x)` and `cos(2^k π x)`, for `k` below [`Encoder::MOST_FREQUENCIES`].
///
/// Whole turns are taken off exactly, so the error is a few roundings whatever `x` and `k` are. An
/// `x` that is not finite gives NaN.
#[inline(always)]
pub fn frequency(x: f32, k: u32) -> [f32; 2] {
    // From this size on `x` is even, so a whole number of turns already, and might overflow.
    const EVEN: f32 = (1 << 24) as f32;
    let (sine, cosine) = sin_cos_half_turns(if x.abs() < EVEN { x * power_of_two(k) } else { x });
    [sine, cosine]
}

/// What one [`frequency`] adds to the gradient with respect to `x`, given the `deltas` of its sine
/// and cosine.
#[inline(always)]
pub fn frequency_gradient(x: f32, k: u32, deltas: [f32; 2]) -> f32 {
    let [sine, cosine] = frequency(x, k);
    (deltas[0] * cosine - deltas[1] * sine) * (PI * power_of_two(k))
}

#[inline(always)]
fn power_of_two(k: u32) -> f32 {
    f32::from_bits(f32::ONE.to_bits().wrapping_add(k << f32::FRACTION_BITS))
}
