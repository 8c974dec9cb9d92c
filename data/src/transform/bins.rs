//! The piecewise-linear encoding of a number (Gorishniy et al., arXiv 2203.05556).
//!
//! Quantiles divide a column into bins, and each bin has an input that rises from -0.5 to 0.5 across
//! it. One weight can then put a step anywhere, as a tree's split does.
//!
//! ```text
//! edges      1     2     5        9
//! x = 3.5    | 0.5 | 0.0 |  -0.5  |
//! ```

use serde::{Deserialize, Serialize};

/// The bins of all columns take what the other inputs leave of this many, since a network with no
/// more runs as one kernel on the CPU.
const MOST_INPUTS: usize = 256;
/// But they always get this many.
const FEWEST_IN_ALL: usize = 128;
const MOST_IN_A_COLUMN: usize = 48;
/// Narrower bins would let the network tell single rows apart.
const FEWEST_ROWS_IN_A_BIN: usize = 12;
/// A long table gets fewer bins, so that they add at most a gibibyte.
const MOST_NUMBERS: usize = 1 << 28;

/// The edges of a column's bins, in rising order. With none, it has no bins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bins(Vec<f64>);

impl Bins {
    /// The most for each of `columns`, in a table of `rows` that has `other_inputs`.
    pub fn share(columns: usize, rows: usize, other_inputs: usize) -> usize {
        let in_all = MOST_INPUTS.saturating_sub(other_inputs).max(FEWEST_IN_ALL);
        (in_all.min(MOST_NUMBERS / rows.max(1)) / columns.max(1)).min(MOST_IN_A_COLUMN)
    }

    /// At most `most`, with equal shares of `values`, which have no gaps and are reordered.
    pub fn learn(values: &mut [f64], most: usize) -> Self {
        let count = most.min(values.len() / FEWEST_ROWS_IN_A_BIN);
        if count < 2 {
            return Self::default();
        }
        values.sort_unstable_by(f64::total_cmp);
        let nearest = |edge: usize| values[(edge * (values.len() - 1) + count / 2) / count];
        let mut edges: Vec<f64> = (0..=count).map(nearest).collect();
        edges.dedup();
        // A single bin would repeat the column's scaled input.
        if edges.len() > 2 { Self(edges) } else { Self::default() }
    }

    pub fn len(&self) -> usize {
        self.0.len().saturating_sub(1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets the first [`Self::len`] of `inputs`.
    #[inline]
    pub fn write(&self, value: f64, inputs: &mut [f32]) {
        let reached = self.0.partition_point(|&edge| edge <= value);
        let (below, rest) = inputs[..self.len()].split_at_mut(reached.saturating_sub(1));
        below.fill(0.5);
        rest.fill(-0.5);
        if let (Some(input), &[lower, upper, ..]) = (rest.first_mut(), &self.0[below.len()..]) {
            *input = (((value - lower) / (upper - lower)).max(0.0) - 0.5) as f32;
        }
    }

    pub fn is_sound(&self) -> bool {
        self.0.len() != 1 && self.0.windows(2).all(|pair| pair[0] < pair[1])
    }
}
