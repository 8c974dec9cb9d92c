//! Rows as a file gave them, before they are scaled and encoded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Message;
use crate::dates::Times;
use crate::labels::Labels;
use crate::message::{ColumnName, Place};
use crate::table::Unit;
use crate::weights::RowWeights;

/// The rows of one file, or a batch of them. NaN stands for a missing value.
pub struct Frame {
    pub name: String,
    pub rows: usize,
    pub width: usize,
    /// `rows` by `width`. A text column holds the numbers of its values.
    pub cells: Cells,
    /// What was taken off each column, so that `f32` keeps the digits that vary. May be empty.
    pub origins: Vec<f64>,
    pub times: Times,
    pub is_array: bool,
    /// Present for a table that a new model is to learn.
    pub schema: Option<Schema>,
    pub labels: Option<Labels>,
    pub weights: Option<RowWeights>,
    pub places: Places,
    /// The rows that are not here, counted from 0 among those that are and those that are not.
    pub dropped: Vec<usize>,
    /// The columns that are kept as text, and their cells in every row, dropped or not.
    pub kept_names: Vec<String>,
    pub kept: Vec<String>,
    /// What the user should know about how the file was read.
    pub notes: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cells {
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
}

/// Where each row is in its file.
pub struct Places {
    pub numbers: Vec<u32>,
    pub kind: fn(u64) -> Place,
}

/// A table's columns, by name. Those of a table with no header are called 0, 1, ...
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub has_header: bool,
    /// All of them, in the file's order.
    pub columns: Vec<String>,
    pub inputs: Vec<String>,
    pub labels: Vec<String>,
    /// The column of row weights, which other files may lack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights: Option<String>,
    /// The values of each text column, by its place in `inputs`.
    pub categories: BTreeMap<usize, Vec<String>>,
    /// The inputs and labels whose numbers were percentages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub percentages: Vec<String>,
    /// The inputs and labels whose numbers have a unit, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, Unit>,
    /// The columns that were left out as ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<String>,
}

impl Schema {
    /// How messages refer to the input at `column`.
    pub fn column_name(&self, column: usize) -> ColumnName {
        self.name_of(&self.inputs[column])
    }

    /// The unit of the input or label at `slot`, where the labels follow the inputs.
    pub fn unit(&self, slot: usize) -> Option<&Unit> {
        self.units.get(self.inputs.iter().chain(&self.labels).nth(slot)?)
    }

    /// How they refer to the column with this `name`.
    pub fn name_of(&self, name: &str) -> ColumnName {
        let index = name.parse().ok().filter(|_| !self.has_header);
        index.map_or_else(|| ColumnName::Named(name.to_owned()), ColumnName::Index)
    }
}

impl Places {
    pub fn push(&mut self, number: u64) {
        self.numbers.push(number.try_into().unwrap_or(u32::MAX));
    }

    pub fn of(&self, row: usize) -> Place {
        (self.kind)(self.numbers[row].into())
    }
}

impl Frame {
    /// One with no rows yet.
    pub fn new(name: &str, width: usize, place: fn(u64) -> Place) -> Self {
        Self {
            name: name.to_owned(),
            rows: 0,
            width,
            cells: Cells::Floats(Vec::new()),
            origins: Vec::new(),
            times: Times::default(),
            is_array: false,
            schema: None,
            labels: None,
            weights: None,
            places: Places { numbers: Vec::new(), kind: place },
            dropped: Vec::new(),
            kept_names: Vec::new(),
            kept: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn origin(&self, column: usize) -> f64 {
        self.origins.get(column).copied().unwrap_or(0.0)
    }

    /// The value that the file has in a cell.
    pub fn value(&self, row: usize, column: usize) -> f64 {
        match &self.cells {
            Cells::Bytes(cells) => cells[row * self.width + column].into(),
            Cells::Floats(cells) => {
                f64::from(cells[row * self.width + column]) + self.origin(column)
            }
        }
    }

    /// Whether the row counts in training.
    pub fn has_weight(&self, row: usize) -> bool {
        self.weights.as_ref().is_none_or(|weights| weights.values[row] > 0.0)
    }

    /// The rows that count in training.
    pub fn weighted_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.rows).filter(|&row| self.has_weight(row))
    }

    /// Takes out each column of a table that `is_id`.
    pub fn remove_ids(&mut self, is_id: &[bool]) {
        fn keep_others<T>(matrix: &mut Vec<T>, is_id: &[bool]) {
            let mut is_id = is_id.iter().cycle();
            matrix.retain(|_| is_id.next() == Some(&false));
        }
        let new_place = |column: usize| is_id[..column].iter().filter(|&&is_id| !is_id).count();
        match &mut self.cells {
            Cells::Bytes(cells) => keep_others(cells, is_id),
            Cells::Floats(cells) => keep_others(cells, is_id),
        }
        keep_others(&mut self.origins, is_id);
        self.width = new_place(self.width);
        self.times.columns.iter_mut().for_each(|column| *column = new_place(*column));
        if let Some(schema) = &mut self.schema {
            let ids = schema.inputs.iter().zip(is_id).filter(|(_, is_id)| **is_id);
            schema.ids = ids.map(|(name, _)| name.clone()).collect();
            keep_others(&mut schema.inputs, is_id);
            let texts = std::mem::take(&mut schema.categories).into_iter();
            let texts = texts.filter(|&(column, _)| !is_id[column]);
            schema.categories = texts.map(|(column, texts)| (new_place(column), texts)).collect();
        }
    }

    /// Keeps the first `rows` rows.
    pub fn truncate(&mut self, rows: usize) {
        fn cut<T>(values: &mut Vec<T>, count: usize) {
            values.truncate(count);
            values.shrink_to_fit();
        }
        self.rows = self.rows.min(rows);
        match &mut self.cells {
            Cells::Bytes(cells) => cut(cells, self.rows * self.width),
            Cells::Floats(cells) => cut(cells, self.rows * self.width),
        }
        cut(&mut self.times.values, self.rows * self.times.columns.len());
        if let Some(labels) = &mut self.labels {
            cut(&mut labels.values, self.rows * labels.width);
        }
        if let Some(weights) = &mut self.weights {
            cut(&mut weights.values, self.rows);
        }
    }

    /// Moves the rows that are `chosen` to a frame of their own.
    pub fn split_off(&mut self, chosen: &[bool]) -> Self {
        let rows = chosen.iter().filter(|&&chosen| chosen).count();
        self.rows -= rows;
        let cells = match &mut self.cells {
            Cells::Bytes(cells) => Cells::Bytes(move_rows(cells, chosen)),
            Cells::Floats(cells) => Cells::Floats(move_rows(cells, chosen)),
        };
        let labels = self.labels.as_mut().map(|labels| Labels {
            name: labels.name.clone(),
            values: move_rows(&mut labels.values, chosen),
            names: labels.names.clone(),
            spellings: move_rows(&mut labels.spellings, chosen),
            ..*labels
        });
        let weights = self.weights.as_mut().map(|weights| RowWeights {
            values: move_rows(&mut weights.values, chosen),
            name: weights.name.clone(),
            column: weights.column.clone(),
        });
        let places = Places { numbers: move_rows(&mut self.places.numbers, chosen), ..self.places };
        let values = move_rows(&mut self.times.values, chosen);
        let times = Times { columns: self.times.columns.clone(), values };
        let (origins, is_array) = (self.origins.clone(), self.is_array);
        let empty = Self::new(&self.name, self.width, places.kind);
        Self { rows, cells, origins, times, is_array, labels, weights, places, ..empty }
    }
}

/// Takes the `chosen` rows out of a matrix, and closes the gaps in place.
fn move_rows<T: Copy>(matrix: &mut Vec<T>, chosen: &[bool]) -> Vec<T> {
    if matrix.is_empty() {
        return Vec::new();
    }
    let width = matrix.len() / chosen.len();
    let mut moved = Vec::with_capacity(width * chosen.iter().filter(|&&chosen| chosen).count());
    for (row, &chosen) in chosen.iter().enumerate() {
        let span = row * width..(row + 1) * width;
        if chosen {
            moved.extend_from_slice(&matrix[span]);
        } else {
            matrix.copy_within(span, row * width - moved.len());
        }
    }
    matrix.truncate(matrix.len() - moved.len());
    matrix.shrink_to_fit();
    moved
}

/// Gives up a column's `origin` if `value` is far from it, and adds it back to the `earlier` cells.
/// An origin keeps the digits of the values near it, and takes those of values near 0.
#[inline]
pub fn drop_origin_if_far<'a>(
    origin: &mut f64,
    value: f64,
    earlier: impl Iterator<Item = &'a mut f32>,
) {
    /// A column that varies by more than this share loses fewer than 8 of 24 bits to its offset.
    const NARROW: f64 = 1.0 / 256.0;
    if *origin != 0.0 && (value - *origin).abs() > NARROW * origin.abs() {
        earlier.for_each(|cell| *cell = (f64::from(*cell) + *origin) as f32);
        *origin = 0.0;
    }
}
