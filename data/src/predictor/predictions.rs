//! What a predictor answers.

use std::sync::Arc;

use crate::frame::Frame;
use crate::outputs::likeliest;
use crate::{Message, Recipe};

/// The answers for some rows, in their order. A row that was dropped keeps its place.
#[derive(Clone, Debug)]
pub struct Predictions {
    recipe: Arc<Recipe>,
    /// Those of the rows that were not dropped.
    pub(super) values: Vec<f64>,
    dropped: Vec<usize>,
    kept_names: Vec<String>,
    kept: Vec<String>,
    pub(super) notes: Vec<Message>,
}

/// The answer for one row.
#[derive(Clone, Copy, Debug)]
pub struct Prediction<'a> {
    values: &'a [f64],
    classes: &'a [String],
}

impl Predictions {
    pub(super) fn new(recipe: Arc<Recipe>, values: Vec<f64>, frame: &mut Frame) -> Self {
        use std::mem::take;
        let (kept_names, kept) = (take(&mut frame.kept_names), take(&mut frame.kept));
        let dropped = take(&mut frame.dropped);
        Self { recipe, values, dropped, kept_names, kept, notes: Vec::new() }
    }

    /// Adds the rows of `later`.
    pub(super) fn append(&mut self, later: Self) {
        let before = self.len();
        self.dropped.extend(later.dropped.into_iter().map(|row| before + row));
        self.values.extend(later.values);
    }

    /// The [values](Prediction::values) of the rows that were not dropped, one row after another.
    pub fn into_values(self) -> Vec<f64> {
        self.values
    }

    /// The number of rows, dropped ones included.
    pub fn len(&self) -> usize {
        self.values.len() / self.recipe.output_names().len() + self.dropped.len()
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The answer for `row`, unless that was dropped or is past the end.
    pub fn get(&self, row: usize) -> Option<Prediction<'_>> {
        let dropped_before = self.dropped.binary_search(&row).err()?;
        let values = self.values.chunks(self.recipe.output_names().len()).nth(row - dropped_before);
        Some(Prediction { values: values?, classes: self.recipe.classes() })
    }

    /// The answer for each row, as [`Self::get`] gives it.
    pub fn iter(&self) -> impl Iterator<Item = Option<Prediction<'_>>> {
        (0..self.len()).map(|row| self.get(row))
    }

    /// The names of the columns in [`ReadOptions::keep`](crate::ReadOptions::keep).
    pub fn kept_names(&self) -> &[String] {
        &self.kept_names
    }

    /// The text of those columns in `row`.
    pub fn kept(&self, row: usize) -> &[String] {
        self.kept.chunks(self.kept_names.len().max(1)).nth(row).unwrap_or_default()
    }

    /// What was filled in, dropped or found to be unlike the training data. For a file, those are
    /// in its [`Report`](crate::Report).
    pub fn notes(&self) -> &[Message] {
        &self.notes
    }
}

impl<'a> Prediction<'a> {
    /// A probability or a quantity for each of [`Recipe::output_names`]. All are finite.
    pub fn values(&self) -> &'a [f64] {
        self.values
    }

    /// The likeliest class, if the model has classes.
    pub fn class(&self) -> Option<&'a str> {
        self.class_index().map(|index| self.classes[index].as_str())
    }

    /// Its place among [`Recipe::classes`].
    pub fn class_index(&self) -> Option<usize> {
        (!self.classes.is_empty()).then(|| likeliest(self.values))
    }
}
