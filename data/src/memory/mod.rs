//! Rows that are in memory already: a matrix of numbers, or a table's typed columns.
//!
//! A matrix is read as an array's file is, and columns as a CSV file of them would be.
//!
//! ```
//! use warpmill_data::memory::{Column, Labels, Rows};
//! use warpmill_data::{ReadOptions, TrainingData, TrainingOptions};
//!
//! let [names, coats, kinds] = [["weight", "coat"], ["long", "short"], ["cat", "dog"]]
//!     .map(|texts| texts.map(String::from));
//! let columns = [
//!     Column::Numbers(&[3.0, 4.0, 25.0, 30.0, 5.0]),
//!     Column::Texts { codes: &[0, 1, 0, 1, 0], values: &coats },
//! ];
//! let labels = Labels::Classes { indices: &[0, 0, 1, 1, 0], classes: &kinds };
//! let rows = Rows::columns(&columns).names(&names).labels(labels);
//! let data = TrainingData::from_memory(&rows, &ReadOptions::default(), TrainingOptions::default())?;
//! assert_eq!(data.recipe.classes(), kinds);
//! # Ok::<(), warpmill_data::Error>(())
//! ```

mod cells;
mod labels;
mod matrix;

use std::fmt;

use warpmill::Loss;

use crate::frame::Frame;
use crate::poll::Poll;
use crate::reading::{Batches, Reading};
use crate::scaling::Scaling;
use crate::text::counted;
use crate::{
    ReadOptions, Recipe, Result, ScalingChoice, Task, TrainingData, TrainingOptions, limits, table,
};

/// What messages call the features.
pub(crate) const NAME: &str = "X";

/// Borrowed rows, for [`TrainingData::from_memory`] and
/// [`Predictor::predict_memory`](crate::Predictor::predict_memory).
#[derive(Clone, Copy)]
#[must_use]
pub struct Rows<'a> {
    features: Features<'a>,
    pub(crate) width: usize,
    pub(crate) names: Option<&'a [String]>,
    labels: Option<Labels<'a>>,
    label_names: Option<&'a [String]>,
    weights: Option<&'a [f64]>,
    pub(crate) poll: Poll<'a>,
}

#[derive(Clone, Copy)]
enum Features<'a> {
    Matrix(Numbers<'a>),
    Columns(&'a [Column<'a>]),
}

/// A matrix's numbers, row after row. NaN is a missing value.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its type")]
pub enum Numbers<'a> {
    U8(&'a [u8]),
    F32(&'a [f32]),
    F64(&'a [f64]),
}

/// One column of a table.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Column<'a> {
    /// NaN is a missing value.
    Numbers(&'a [f64]),
    /// Whole numbers.
    Integers(&'a [i64]),
    /// Texts, which may turn out to be numbers, dates or ids. Among words, `NA` is one too.
    Texts {
        /// Each row's place in `values`. A negative one, or an empty text, is a missing value.
        codes: &'a [i64],
        /// The different texts.
        values: &'a [String],
    },
    /// Texts that are taken as categories, whatever they look like.
    Categories {
        /// As for [`Self::Texts`].
        codes: &'a [i64],
        /// The categories.
        values: &'a [String],
    },
}

/// What is to be predicted for each row.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Labels<'a> {
    /// One class a row.
    Classes {
        /// Each row's place in `classes`.
        indices: &'a [u32],
        /// The model gets all of these, in this order.
        classes: &'a [String],
    },
    /// Two or more yes-or-no labels a row.
    Flags {
        /// 0 or 1, row after row.
        values: &'a [f64],
        /// How many there are in a row.
        width: usize,
    },
    /// Quantities.
    Values {
        /// Row after row.
        values: &'a [f64],
        /// How many there are in a row.
        width: usize,
    },
}

impl<'a> Rows<'a> {
    /// Rows of `width` numbers.
    pub fn matrix(numbers: Numbers<'a>, width: usize) -> Self {
        Self::new(Features::Matrix(numbers), width)
    }

    /// The rows of these equally long columns.
    pub fn columns(columns: &'a [Column<'a>]) -> Self {
        Self::new(Features::Columns(columns), columns.len())
    }

    /// Names the columns, by which a model then finds them.
    pub fn names(self, names: &'a [String]) -> Self {
        Self { names: Some(names), ..self }
    }

    /// Adds the labels, which training needs.
    pub fn labels(self, labels: Labels<'a>) -> Self {
        Self { labels: Some(labels), ..self }
    }

    /// Names the labels' columns, by which a model finds them in a file.
    pub fn label_names(self, names: &'a [String]) -> Self {
        Self { label_names: Some(names), ..self }
    }

    /// Gives each row a weight in training.
    pub fn weights(self, weights: &'a [f64]) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Has `poll` checked while they are read and prepared.
    #[doc(hidden)]
    pub fn polling(self, poll: Poll<'a>) -> Self {
        Self { poll, ..self }
    }

    fn new(features: Features<'a>, width: usize) -> Self {
        let (names, labels, label_names, weights, poll) = Default::default();
        Self { features, width, names, labels, label_names, weights, poll }
    }

    /// The number of rows, if all the features agree on it.
    pub(crate) fn count(&self) -> Result<usize> {
        ensure!(self.width > 0, Layout, "it has no columns");
        limits::check_columns(self.width)?;
        if let Some(names) = self.names.filter(|names| names.len() != self.width) {
            let (columns, names) = (counted(self.width, "column"), counted(names.len(), "name"));
            bail!(Layout, "it has {columns}, but {names}");
        }
        let rows = match self.features {
            Features::Matrix(numbers) => {
                let (len, width) = (numbers.len(), self.width);
                ensure!(len.is_multiple_of(width), Layout, "{len} numbers are not rows of {width}");
                len / width
            }
            Features::Columns(columns) => {
                let rows = columns[0].len();
                let are_even = columns.iter().all(|column| column.len() == rows);
                ensure!(are_even, Layout, "its columns differ in length");
                rows
            }
        };
        ensure!(rows > 0, Layout, "it has no rows");
        ensure!(u32::try_from(rows).is_ok(), TooLarge, "it has more than {} rows", u32::MAX);
        Ok(rows)
    }

    /// The numbers, if they need no table reader to suit `recipe`, or a new model.
    pub(crate) fn numbers_for(&self, recipe: Option<&Recipe>) -> Option<Numbers<'a>> {
        let Features::Matrix(numbers) = self.features else { return None };
        let suits = |recipe: &Recipe| {
            recipe.schema.as_ref().is_none_or(|schema| {
                let by_position = self.width == recipe.columns;
                !recipe.takes_text() && self.names.map_or(by_position, |it| it == schema.inputs)
            })
        };
        recipe.is_none_or(suits).then_some(numbers)
    }

    /// The features of the rows that no batch took, by way of the table reader.
    pub(crate) fn read_table(&self, reading: &Reading, batches: Option<Batches>) -> Result<Frame> {
        let rows = self.count()?;
        self.check_codes()?;
        table::read_memory(self, rows, reading, batches)
    }

    /// All the rows, with their labels and weights.
    fn read(&self, reading: &Reading, centres: bool) -> Result<Frame> {
        let rows = self.count()?;
        let mut frame = match self.numbers_for(reading.recipe()) {
            Some(numbers) => self.read_whole_matrix(numbers, rows, reading, centres)?,
            None => self.read_table(reading, None)?,
        };
        self.attach_labels(&mut frame, rows, reading)?;
        frame.notes = frame.notes.into_iter().map(|note| note.in_file(NAME)).collect();
        Ok(frame)
    }
}

impl fmt::Debug for Rows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rows of {} in memory", counted(self.width, "column"))
    }
}

impl TrainingData {
    /// Like [`Self::load`], for `rows` in memory. Their labels decide the task, and the
    /// [checksum](Self::checksum) is left at 0. With `auto`, bytes are pixels only in rows of 256
    /// or more.
    pub fn from_memory(
        rows: &Rows,
        read: &ReadOptions,
        mut options: TrainingOptions,
    ) -> Result<Self> {
        ensure!(
            options.row_weights.is_none() && read.label.is_empty() && read.labels.is_none(),
            Options,
            "rows in memory bring their own labels and weights"
        );
        match rows.labels {
            None => bail!(Labels, "the rows have no labels"),
            Some(Labels::Classes { .. }) => options.task = Some(Task::Classify),
            Some(Labels::Values { .. }) => options.task = Some(Task::Regress),
            Some(Labels::Flags { .. }) => {
                options.task = Some(Task::Classify);
                options.loss = Some(Loss::BinaryCrossEntropy);
            }
        }
        let mut read = read.clone();
        read.categorical.extend(rows.categorical().filter(|name| !table::is_unnamed(name)));
        let scaling = options.model_recipe.as_ref().map(|recipe| &recipe.scaling);
        let centres = scaling.map_or(options.scaling != ScalingChoice::None, Scaling::centres);
        let read_rows =
            |reading: &Reading| rows.read(reading, centres).map_err(|it| it.in_file(NAME));
        Self::prepare(read_rows, None, None, &read, options, rows.poll)
    }
}
