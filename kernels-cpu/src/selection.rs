//! Which rows of a data set make a batch, for kernels that read them where they lie.

use warpmill_formulas::random::draw_row;

/// The row of the data that is a batch's row `r`.
#[derive(Clone, Copy, Debug)]
pub enum Selection<'a> {
    /// Rows in turn, from this one on.
    From(usize),
    /// The row in place `r` of this list.
    Listed(&'a [u32]),
    /// [`draw_row`]`(seed, r, rows)`.
    Random {
        /// This step's seed.
        seed: u32,
        /// The rows of the data.
        rows: u32,
    },
}

impl Selection<'_> {
    /// Every row in turn.
    pub const ALL: Self = Self::From(0);

    /// # Panics
    /// The list is too short.
    #[inline(always)]
    pub(crate) fn get(self, row: usize) -> usize {
        match self {
            Self::From(first) => first + row,
            Self::Listed(order) => order[row] as usize,
            Self::Random { seed, rows } => draw_row(seed, row as u32, rows) as usize,
        }
    }
}
