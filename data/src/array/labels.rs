//! An array's labels and row weights.

use std::path::Path;

use super::Array;
use super::element::Element;
use crate::labels::{LabelKind, Labels, Spellings};
use crate::message::Place;
use crate::names::Names;
use crate::options::column_by_index;
use crate::reading::Reading;
use crate::source::Source;
use crate::weights::{RowWeights, checked_weight};
use crate::{Result, Setting, limits};

/// Collects the labels from some columns of an array, with all their digits.
pub struct LabelColumns {
    element: Element,
    /// For each column of the array, which label it is.
    slots: Vec<Option<usize>>,
    labels: Labels,
    names: Names,
    spellings: Spellings,
}

impl LabelColumns {
    pub fn new(name: &str, array: &Array, columns: &[usize], rows: usize) -> Result<Self> {
        let kind = match array.element {
            element if element.is_text() => LabelKind::Text,
            element if element.is_byte() && array.is_idx && array.width == 1 => LabelKind::Indices,
            _ => LabelKind::Numbers,
        };
        let mut slots = vec![None; array.width];
        columns.iter().enumerate().for_each(|(slot, &column)| slots[column] = Some(slot));
        let values = limits::zeros(rows * columns.len())?;
        let labels = Labels { values, ..Labels::new(name, kind, columns.len()) };
        let (names, spellings) = Default::default();
        Ok(Self { element: array.element, slots, labels, names, spellings })
    }

    /// Keeps an element, if its column is a label.
    #[inline]
    pub fn offer(&mut self, row: usize, column: usize, bytes: &[u8]) {
        let Some(slot) = self.slots[column] else { return };
        self.labels.values[row * self.labels.width + slot] = match self.labels.kind {
            LabelKind::Text => self.names.add(&self.element.text(bytes)) as f64,
            _ => self.element.number(bytes),
        };
        if let Some(digits) = self.element.long_integer(bytes).filter(|_| self.labels.width == 1) {
            self.spellings.add(row, bytes, || digits.into());
        }
    }

    pub fn finish(mut self) -> Labels {
        self.labels.names = self.names.into_list();
        self.spellings.attach_to(&mut self.labels);
        self.labels
    }
}

/// The columns that the options name as labels, among `width`.
pub fn named_columns(reading: &Reading, width: usize) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for index in reading.options.label.iter().flat_map(|value| value.split(',')) {
        let problem = match column_by_index(index, width) {
            Some(column) if columns.contains(&column) => {
                problem!(Options, "column {column} is a label twice")
            }
            Some(column) => {
                columns.push(column);
                continue;
            }
            // Later files share the options of the first, which may have been a table.
            None if reading.recipe().is_some() && index.trim().parse::<isize>().is_err() => {
                continue;
            }
            None => problem!(Options, "{index} is not the index of one of its {width} columns"),
        };
        bail!(problem.advise("check {}", &[Setting::Label]));
    }
    Ok(columns)
}

/// Reads the labels for the `rows` of the file called `features`.
pub fn read_labels(
    source: &Source,
    features: &str,
    rows: usize,
    reading: &Reading,
) -> Result<Labels> {
    source.read(|content| {
        let mut array = Array::open(content)?;
        let (held, width) = (array.rows, array.width);
        ensure!(held == rows, Layout, "it has {held} labels, but {features} has {rows} rows");
        ensure!(
            array.shape.iter().skip(1).filter(|&&size| size > 1).count() <= 1,
            Layout,
            "it has the shape {:?}, like images and unlike labels; are the files swapped?",
            array.shape
        );
        ensure!(
            width > 1 || reading.options.label.is_empty() || reading.recipe().is_some(),
            problem!(Options, "it has one label a row, so there is none to pick")
                .advise("leave out {}", &[Setting::Label])
        );
        let mut columns = if width > 1 { named_columns(reading, width)? } else { Vec::new() };
        if columns.is_empty() {
            columns.extend(0..width);
        }
        ensure!(
            columns.len() == 1 || !array.element.is_text(),
            problem!(Labels, "it holds {width} texts a row, but a row has one class")
                .advise("pick its column with {}", &[Setting::Label])
        );
        let mut labels = LabelColumns::new(&source.name, &array, &columns, rows)?;
        array.for_each(rows, |row, column, bytes| labels.offer(row, column, bytes))?;
        array.finish().map(|()| labels.finish())
    })
}

/// Reads a weight for each of the `rows` of the file called `features`.
pub fn read_weights(path: &Path, features: &str, rows: usize) -> Result<RowWeights> {
    ensure!(
        path.exists(),
        problem!(Options, "there is no file {}", path.display())
            .advise("for array data, {} is the path of an array", &[Setting::RowWeights])
    );
    let source = Source::array(path)?;
    source.read(|content| {
        let mut array = Array::open(content)?;
        let (element, held, width) = (array.element, array.rows, array.width);
        ensure!(!element.is_text(), Value, "it holds text, but weights are numbers");
        ensure!(width == 1, Layout, "it has {width} numbers a row, but a row has one weight");
        ensure!(held == rows, Layout, "it has {held} weights, but {features} has {rows} rows");
        let values = array.values(rows, |bytes| element.number(bytes))?;
        array.finish()?;
        let check =
            |(value, row)| checked_weight(value).map_err(|it| it.at(Place::Row(row)).into());
        let values = values.into_iter().zip(0..).map(check).collect::<Result<_>>()?;
        Ok(RowWeights { values, name: source.name.clone(), column: None })
    })
}
