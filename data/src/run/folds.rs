//! Dividing a data set's rows into folds.

use warpmill::{Dataset, Targets};
use warpmill_formulas::random::Sequence;

use crate::{Recipe, Result};

/// So that a member of a small ensemble still learns from four fifths of the rows.
pub const FEWEST_FOLDS: usize = 5;
/// Rows are read in parts of about this many numbers.
const PART_NUMBERS: usize = 1 << 20;

/// The fold of each row of a data set. Every fold has its share of each class, to within a row.
#[derive(Debug)]
pub struct Folds {
    of_rows: Vec<u32>,
    count: usize,
}

impl Folds {
    /// `count` folds, or one for each row that has any weight, its class's included, if that is fewer.
    pub fn new(
        data: &Dataset,
        recipe: &Recipe,
        class_weights: Option<&[f32]>,
        count: usize,
        seed: u64,
    ) -> Result<Self> {
        let random = Sequence::new(seed).branch(u64::from_le_bytes(*b"the fold"));
        let all: Vec<u32> = (0..data.rows() as u32).collect();
        let mut keys = Vec::with_capacity(all.len());
        for rows in parts(data, &all) {
            let (_, targets, weights) = data.read_rows(rows)?;
            for (at, &row) in rows.iter().enumerate() {
                let class = match &targets {
                    _ if recipe.classes().is_empty() => 0,
                    Targets::Classes(classes) => classes[at],
                    Targets::Values { values, .. } => values[at] as u32,
                    _ => 0,
                };
                let is_weightless = weights.as_ref().is_some_and(|weights| weights[at] == 0.0)
                    || class_weights.and_then(|it| it.get(class as usize)) == Some(&0.0);
                keys.push((is_weightless, class, random.bits(row.into()), row));
            }
        }
        // The rows are dealt in turn, class by class, and those that count for nothing last.
        keys.sort_unstable();
        let count = count.min(keys.partition_point(|(is_weightless, ..)| !is_weightless)).max(1);
        let mut of_rows = all;
        for (place, (.., row)) in keys.into_iter().enumerate() {
            of_rows[row as usize] = (place % count) as u32;
        }
        Ok(Self { of_rows, count })
    }

    /// The number of folds.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The rows in `fold`, and those outside it, each in their order.
    pub fn split(&self, fold: usize) -> (Vec<u32>, Vec<u32>) {
        (0..self.of_rows.len() as u32).partition(|&row| self.of_rows[row as usize] as usize == fold)
    }
}

/// `rows` in parts that are small enough to copy out of `data`.
pub fn parts<'a>(data: &Dataset, rows: &'a [u32]) -> impl Iterator<Item = &'a [u32]> + use<'a> {
    rows.chunks((PART_NUMBERS / data.width()).max(1))
}
