//! The encodings that a network can apply to its input's columns.

use std::fmt;
use std::ops::Range;

use warpmill_formulas::encoding::{Encoder, grid};

/// A function of some of the input's columns. A network's first layer reads the outputs of its
/// [encodings](super::MlpBuilder::encode) side by side, and no column that they leave out.
///
/// ```
/// use warpmill::{Activation::*, Device, Encoding, HashGrid, Mlp};
///
/// // A position, a direction and the number of a photograph.
/// let mlp = Mlp::builder(7)
///     .encode(Encoding::hash_grid(0..3, HashGrid::new().levels(8).table_size(1 << 12)))
///     .encode(Encoding::frequency(3..6, 4))
///     .encode(Encoding::embedding(6, 100, 8))
///     .dense(64, Relu)
///     .dense(3, Sigmoid)
///     .build(&Device::best()?.stream()?)?;
/// assert_eq!(mlp.layers()[0].inputs, 8 * 2 + 3 * 4 * 2 + 8);
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding {
    first_column: usize,
    end_column: usize,
    kind: EncodingKind,
}

/// What an [`Encoding`] makes of its columns.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum EncodingKind {
    /// The columns as they are.
    Identity,
    /// For each column `x`, and each `k` from 0, `sin(2^k π x)` and `cos(2^k π x)`.
    #[non_exhaustive]
    Frequency {
        /// How many values `k` takes.
        frequencies: usize,
    },
    /// Learned features, interpolated between the corners of grids.
    HashGrid(HashGrid),
    /// The row of a learned table that an id names, as `torch.nn.Embedding`.
    #[non_exhaustive]
    Embedding {
        /// The table's rows.
        entries: usize,
        /// Its columns.
        features: usize,
    },
}

/// The settings of a multiresolution hash grid (Müller et al., 2022).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct HashGrid {
    /// The number of grids, from coarse to fine.
    pub levels: usize,
    /// The numbers that each level gives a point.
    pub features: usize,
    /// The most entries in a level, a power of two. A level with no more corners stores each.
    pub table_size: usize,
    /// The cells along an axis in the coarsest level.
    pub base_resolution: usize,
    /// The factor on that from one level to the next.
    pub growth: f32,
    /// Whether to interpolate with smoothstep, whose derivative is continuous, and not linearly.
    pub smoothstep: bool,
}

impl Encoding {
    /// Passes `columns` on as they are.
    pub fn identity(columns: Range<usize>) -> Self {
        Self::new(columns, EncodingKind::Identity)
    }

    /// Gives each of `columns` a sine and a cosine at each of `frequencies` octaves.
    pub fn frequency(columns: Range<usize>, frequencies: usize) -> Self {
        Self::new(columns, EncodingKind::Frequency { frequencies })
    }

    /// A hash grid over the unit cube, in as many dimensions as `columns` has, from 1 to 4.
    ///
    /// A point outside the cube counts as the nearest one in it. A NaN coordinate is an error.
    pub fn hash_grid(columns: Range<usize>, grid: HashGrid) -> Self {
        Self::new(columns, EncodingKind::HashGrid(grid))
    }

    /// Looks up `column` in a table of `entries` rows of `features` numbers.
    ///
    /// The column holds ids from 0 to `entries - 1`, as `f32`. Any other value is an error.
    pub fn embedding(column: usize, entries: usize, features: usize) -> Self {
        Self::new(column..column.saturating_add(1), EncodingKind::Embedding { entries, features })
    }

    /// The input's columns that it reads.
    pub fn columns(&self) -> Range<usize> {
        self.first_column..self.end_column
    }

    /// What it makes of them.
    pub fn kind(&self) -> EncodingKind {
        self.kind
    }

    /// The encoding as kernels take it, or what is wrong with it for rows of `inputs` numbers.
    pub(crate) fn encoder(&self, inputs: usize) -> Result<Encoder, String> {
        let columns = self.columns();
        if columns.is_empty() || columns.end > inputs {
            return Err(format!("reads the columns {columns:?}; use at least one of 0..{inputs}"));
        }
        let (first, count) = (columns.start, columns.len());
        Ok(match self.kind {
            EncodingKind::Identity => Encoder::identity(first, count),
            EncodingKind::Frequency { frequencies } => {
                let frequencies = at_most(frequencies, "frequencies", Encoder::MOST_FREQUENCIES)?;
                Encoder::frequency(first, count, frequencies)
            }
            EncodingKind::HashGrid(grid) => grid.encoder(first, count)?,
            EncodingKind::Embedding { entries, features } => {
                let entries = at_most(entries, "entries", Encoder::MOST_IDS)?;
                let features = at_most(features, "features", 1 << 16)?;
                u32::try_from(entries * features).map_err(|_| too_large(entries, features))?;
                Encoder::embedding(first, entries, features)
            }
        })
    }

    fn new(columns: Range<usize>, kind: EncodingKind) -> Self {
        Self { first_column: columns.start, end_column: columns.end, kind }
    }
}

impl HashGrid {
    /// 16 levels of 2 features with up to 2^19 entries each, from 16 cells an axis, doubling.
    pub const fn new() -> Self {
        let (table_size, base_resolution) = (1 << 19, 16);
        Self {
            levels: 16,
            features: 2,
            table_size,
            base_resolution,
            growth: 2.0,
            smoothstep: false,
        }
    }

    /// Sets [`levels`](field@Self::levels).
    pub const fn levels(self, levels: usize) -> Self {
        Self { levels, ..self }
    }

    /// Sets [`features`](field@Self::features).
    pub const fn features(self, features: usize) -> Self {
        Self { features, ..self }
    }

    /// Sets [`table_size`](field@Self::table_size).
    pub const fn table_size(self, table_size: usize) -> Self {
        Self { table_size, ..self }
    }

    /// Sets [`base_resolution`](field@Self::base_resolution).
    pub const fn base_resolution(self, base_resolution: usize) -> Self {
        Self { base_resolution, ..self }
    }

    /// Sets [`growth`](field@Self::growth).
    pub const fn growth(self, growth: f32) -> Self {
        Self { growth, ..self }
    }

    /// Sets [`smoothstep`](field@Self::smoothstep).
    pub const fn smoothstep(self, smoothstep: bool) -> Self {
        Self { smoothstep, ..self }
    }

    fn encoder(self, first_column: usize, dimensions: usize) -> Result<Encoder, String> {
        let Self { growth, smoothstep, .. } = self;
        let dimensions = at_most(dimensions, "dimensions", Encoder::MOST_DIMENSIONS)?;
        let levels = at_most(self.levels, "levels", Encoder::MOST_LEVELS)?;
        let features = at_most(self.features, "features a level", Encoder::MOST_FEATURES)?;
        let table_size = at_most(self.table_size, "entries a level", 1 << 31)?;
        let most_cells = Encoder::MOST_RESOLUTION;
        let base = at_most(self.base_resolution, "cells an axis", most_cells)?;
        if !table_size.is_power_of_two() {
            return Err(format!("has a table size of {table_size}; use a power of two"));
        }
        if !(1.0..f32::INFINITY).contains(&growth) {
            return Err(format!("has a growth of {growth}; use 1 or more"));
        }
        let finest = grid::resolution(base, growth, levels - 1);
        if finest > most_cells {
            return Err(format!(
                "has {finest} cells an axis in its last level, where an `f32` can tell \
                 {most_cells} apart; use fewer levels or less growth"
            ));
        }
        let (first, size) = (first_column, table_size);
        Encoder::hash_grid(first, dimensions, levels, features, size, base, growth, smoothstep)
            .ok_or_else(|| too_large(levels * table_size, features))
    }
}

impl Default for HashGrid {
    fn default() -> Self {
        Self::new()
    }
}

/// Everything that tells two encodings apart.
impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            EncodingKind::Identity => write!(f, "identity"),
            EncodingKind::Frequency { frequencies } => write!(f, "{frequencies} frequencies"),
            EncodingKind::HashGrid(grid) => {
                let HashGrid { levels, features, table_size, base_resolution, growth, .. } = grid;
                let shape = if grid.smoothstep { "smoothstep" } else { "linear" };
                write!(f, "{shape} hash grid {levels}x{table_size}x{features}")?;
                write!(f, " from {base_resolution} cells by {growth}")
            }
            EncodingKind::Embedding { entries, features } => {
                write!(f, "embedding {entries}x{features}")
            }
        }?;
        write!(f, " of columns {:?}", self.columns())
    }
}

fn at_most(count: usize, what: &str, most: usize) -> Result<usize, String> {
    match (1..=most).contains(&count) {
        true => Ok(count),
        false => Err(format!("has {count} {what}; use 1 to {most}")),
    }
}

fn too_large(entries: usize, features: usize) -> String {
    let gib = (entries * features * size_of::<f32>()) >> 30;
    format!("has a table of up to {entries} by {features}, or {gib} GiB; keep it under 16 GiB")
}
