//! Copying some of a data set's rows.

use std::iter::repeat_n;

use super::dataset::Source;
use super::labelled::pick;
use super::{Dataset, Features, Targets};
use crate::backend::vec_of;
use crate::{Error, Result};

impl Dataset {
    /// A copy in host memory of the numbered `rows`, with their weights.
    pub fn select(&self, rows: &[u32]) -> Result<Self> {
        let (features, targets, weights) = self.read_rows(rows)?;
        let selected = Self::new(features, self.width(), targets)?;
        match weights {
            Some(weights) => selected.weights(weights),
            None => Ok(selected),
        }
    }

    /// The features, the targets and any weights of the numbered `rows`.
    #[doc(hidden)]
    pub fn read_rows(&self, rows: &[u32]) -> Result<(Features, Targets, Option<Vec<f32>>)> {
        self.check_rows(rows)?;
        let width = self.width();
        let mut words = zeros(rows, self.target_width)?;
        let mut weights = zeros(rows, usize::from(self.is_weighted()))?;
        if !matches!(*self.source, Source::Batches(_)) {
            pick(&self.targets, self.target_width, rows, &mut words);
            self.weights.iter().for_each(|all| pick(all, 1, rows, &mut weights));
        }
        let features = match &*self.source {
            Source::Host(Features::Bytes { values, scale }) => {
                Features::Bytes { values: picked(values, width, rows)?, scale: *scale }
            }
            Source::Host(Features::Floats(values)) => {
                Features::Floats(picked(values, width, rows)?)
            }
            Source::Device { features, stream } => {
                Features::Floats(picked(&stream.download(features)?, width, rows)?)
            }
            Source::Host(Features::Loader(load)) => {
                let mut values = zeros(rows, width)?;
                load(rows, &mut values)?;
                Features::Floats(values)
            }
            Source::Batches(load) => {
                let mut values = zeros(rows, width)?;
                weights.fill(1.0);
                load(rows, &mut values, &mut words, &mut weights)?;
                Features::Floats(values)
            }
        };
        let targets = match self.has_classes {
            true => Targets::Classes(words),
            false => Targets::Values {
                values: words.into_iter().map(f32::from_bits).collect(),
                width: self.target_width,
            },
        };
        Ok((features, targets, self.is_weighted().then_some(weights)))
    }

    pub(super) fn check_rows(&self, rows: &[u32]) -> Result<()> {
        let Some(row) = rows.iter().find(|&&row| row as usize >= self.rows) else { return Ok(()) };
        Err(Error::invalid(format!("there is no row {row} among {}", self.rows)).during("dataset"))
    }
}

fn zeros<T: Copy + Default>(rows: &[u32], width: usize) -> Result<Vec<T>> {
    vec_of(repeat_n(T::default(), rows.len().saturating_mul(width)))
}

fn picked<T: Copy + Default>(table: &[T], width: usize, rows: &[u32]) -> Result<Vec<T>> {
    let mut values = zeros(rows, width)?;
    pick(table, width, rows, &mut values);
    Ok(values)
}
