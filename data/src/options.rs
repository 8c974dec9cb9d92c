//! What a caller can say about a file, where it is not to be found out.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use warpmill::Loss;

use crate::{Input, Recipe};

/// How to read a file. A column is given by its name, in any letter case, or by its index from 0
/// (-1 is the last).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The columns to predict. By default, one called label, target or class, else the last.
    pub label: Vec<String>,
    /// The array of labels for an array of features, if their names do not pair them.
    pub labels: Option<PathBuf>,
    /// What to do about a missing or unreadable value.
    pub missing: Missing,
    /// Columns to leave out.
    pub ignore: Vec<String>,
    /// Columns to take as text, even where they look like numbers.
    pub categorical: Vec<String>,
    /// Columns to use with [`TrainingOptions::auto`], even where they look like ids.
    pub include: Vec<String>,
    /// Columns whose text goes with each prediction, such as ids.
    pub keep: Vec<String>,
    /// Whether a table has a row of column names.
    pub header: Option<bool>,
    /// What stands between a table's fields. A space stands for any run of spaces.
    pub delimiter: Option<u8>,
    /// A table's decimal mark: `'.'` or `','`.
    pub decimal: Option<char>,
    /// How to read dates like `01/02/03`. By default each column shows it, or did in training.
    pub date_order: Option<DateOrder>,
}

/// The order of the numbers in a date. A year of four digits may always come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DateOrder {
    /// Day, month, year.
    DayFirst,
    /// Month, day, year.
    MonthFirst,
    /// Year, month, day.
    YearFirst,
}

/// What is done about a value that is missing or cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    /// It is an error, except with [`TrainingOptions::auto`] and for the models that makes. They
    /// take a gap as an input, and drop a row that lacks its label.
    #[default]
    Auto,
    /// It is an error.
    Error,
    /// It becomes the training rows' mean or median. A row that lacks its label is dropped.
    Fill,
    /// Its row is left out.
    Drop,
}

/// How a file's rows become a training set and a validation set.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TrainingOptions {
    /// Takes a table as it comes: with gaps, dates, ids, outliers and text of many values. The
    /// network must then begin with [`Recipe::encodings`].
    pub auto: bool,
    /// By default, the input's test set, else a fifth of the rows, or none with [`Self::auto`].
    pub validation: Option<Validation>,
    /// A table's column of row weights or, for arrays, the path of one that has them.
    pub row_weights: Option<String>,
    /// Keeps only this many first rows of each set.
    pub limit: Option<usize>,
    /// Chooses the rows that are held out.
    pub seed: u64,
    /// How features and regression targets are scaled.
    pub scaling: ScalingChoice,
    /// By default, the labels decide.
    pub task: Option<Task>,
    /// The loss that will be used. It implies a task.
    pub loss: Option<Loss>,
    /// Declares the classes to be the numbers below this.
    pub classes: Option<usize>,
    /// The number of outputs of a trained model that is to be trained further.
    #[doc(hidden)]
    pub model_outputs: Option<usize>,
    /// The recipe of a model that is to be trained further. It is then used, and not learnt.
    pub model_recipe: Option<Recipe>,
    /// The recipe of a run that is being resumed. The rows are read by the rules of the release
    /// that began it, so that they are the same bit for bit.
    pub resumed_recipe: Option<Recipe>,
}

/// The rows to validate on.
#[derive(Debug)]
#[non_exhaustive]
pub enum Validation {
    /// This share of the training rows, at least 0 and below 1.
    Share(f64),
    /// Other data.
    Input(Box<Input>),
}

/// Whether labels are classes or quantities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Classes, or several yes-or-no labels.
    Classify,
    /// Quantities.
    Regress,
}

/// How numbers are scaled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScalingChoice {
    /// Standardize tables, divide bytes by 255, and leave small numbers in arrays alone. With
    /// [`TrainingOptions::auto`], all but bytes are scaled as by [`Self::Robust`].
    #[default]
    Auto,
    /// Standardize every column.
    Standard,
    /// Use the numbers as they are.
    None,
    /// Centre every column on its median, divide it by its interquartile range, and clip it
    /// smoothly to ±3. Regression targets are standardized.
    Robust,
}

impl TrainingOptions {
    /// The task, if any option implies one.
    pub(crate) fn implied_task(&self) -> Option<Task> {
        let of_loss = |loss: Loss| if loss.classifies() { Task::Classify } else { Task::Regress };
        self.task.or(self.loss.map(of_loss)).or(self.classes.map(|_| Task::Classify))
    }
}

/// The column that `index` means, counted from 0, or from the end if it is negative.
pub fn column_by_index(index: &str, columns: usize) -> Option<usize> {
    let index: isize = index.trim().parse().ok()?;
    let column = if index < 0 { columns.checked_add_signed(index)? } else { index as usize };
    (column < columns).then_some(column)
}
