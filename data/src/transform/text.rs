//! The inputs for a column of text. Its codes count the values that the schema lists for it, and
//! the next code stands for any other.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use warpmill::Encoding;

use super::Transform;
use crate::limits;

/// A column with more values than this gets an embedding.
const MOST_ONE_HOT_VALUES: usize = 16;
/// The numbers that an embedding learns for each entry.
const EMBEDDING_FEATURES: usize = 8;
/// A value that fewer training rows have is rare, and shares its entry.
const LEAST_ROWS: usize = 3;

/// An input for each value and then for any gap, or one of -1 and 1 if those are two. Any other
/// value leaves them 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OneHot {
    pub values: usize,
    /// Whether a gap is a value of its own.
    pub gap: bool,
}

/// One input, with the id of an entry. The values have the first entries, and any gap the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Embedding {
    pub values: usize,
    pub gap: bool,
    /// The entry of rare and unknown values. If none was rare it is the rarest one's, since an
    /// entry that no row trains stays random.
    pub others: usize,
    pub features: usize,
}

/// How many training rows have each value of a column, and how many have none.
pub struct Counts {
    pub values: Vec<usize>,
    pub gaps: usize,
}

impl Counts {
    /// The transform, and the codes of the values that it keeps apart, in order.
    pub fn transform(&self, auto: bool) -> (Transform, Vec<usize>) {
        let with_rows = |least: usize| -> Vec<usize> {
            (0..self.values.len()).filter(|&code| self.values[code] >= least).collect()
        };
        let (seen, gap) = (with_rows(1), auto && self.gaps > 0);
        if !auto || seen.len() <= MOST_ONE_HOT_VALUES {
            return (Transform::OneHot(OneHot { values: seen.len(), gap }), seen);
        }
        let mut kept = with_rows(LEAST_ROWS);
        // One entry for all would tell the network nothing.
        if kept.is_empty() && !gap {
            kept.clone_from(&seen);
        }
        if kept.len() > limits::EMBEDDED_VALUES {
            kept.sort_by_key(|&code| Reverse(self.values[code]));
            kept.truncate(limits::EMBEDDED_VALUES);
            kept.sort_unstable();
        }
        let values = kept.len();
        let rarest = (0..values).min_by_key(|&place| self.values[kept[place]]);
        let others = rarest.filter(|_| values == seen.len()).unwrap_or(values + usize::from(gap));
        let embedding = Embedding { values, gap, others, features: EMBEDDING_FEATURES };
        (Transform::Embedding(embedding), kept)
    }
}

impl OneHot {
    pub fn width(&self) -> usize {
        match self.levels() {
            0 | 1 => 0,
            2 => 1,
            levels => levels,
        }
    }

    #[inline]
    pub fn write(&self, code: f64, inputs: &mut [f32]) {
        match (level(code, self.values, self.gap), inputs) {
            (None, _) | (_, []) => {}
            (Some(level), [sign]) => *sign = if level == 0 { -1.0 } else { 1.0 },
            (Some(level), inputs) => inputs[level] = 1.0,
        }
    }

    fn levels(&self) -> usize {
        self.values + usize::from(self.gap)
    }
}

impl Embedding {
    #[inline]
    pub fn id(&self, code: f64) -> usize {
        level(code, self.values, self.gap).unwrap_or(self.others)
    }

    pub fn has_rare_values(&self) -> bool {
        self.others >= self.values
    }

    /// For its id in the network's input `column`.
    pub fn encoding(&self, column: usize) -> Encoding {
        let entries = (self.values + usize::from(self.gap)).max(self.others + 1);
        Encoding::embedding(column, entries, self.features)
    }

    pub fn is_sound(&self) -> bool {
        self.others <= self.values + usize::from(self.gap) && self.features > 0
    }
}

/// The place of `code` among the `values` and any `gap`, if it has one.
fn level(code: f64, values: usize, gap: bool) -> Option<usize> {
    match code.is_nan() {
        true => gap.then_some(values),
        false => Some(code as usize).filter(|&code| code < values),
    }
}
