//! An array's rows as frames.

use std::path::Path;

use super::Array;
use super::labels::{LabelColumns, named_columns, read_labels, read_weights};
use crate::frame::{Cells, Frame, drop_origin_if_far};
use crate::gaps::{Cell, Gap, Gaps, Role};
use crate::locate::Files;
use crate::message::{ColumnName, Place};
use crate::reading::{Batches, Reading};
use crate::source::Content;
use crate::weights::WeightSource;
use crate::{Message, Result, Setting, limits};

/// Reads the features in `content`, with the labels and weights that go with them.
pub fn read(
    files: &Files,
    content: Content,
    reading: &Reading,
    mut batches: Option<Batches>,
) -> Result<Frame> {
    let (name, mut array) = (&files.features.name, Array::open(content)?);
    ensure!(
        !array.element.is_text(),
        Unsupported,
        "it holds text; save the table as CSV to have that encoded"
    );
    refuse_options_for_tables(reading)?;
    let (rows, mut notes) = (array.rows, Vec::new());
    let labels = files.labels.as_ref().map(|source| read_labels(source, name, rows, reading));
    let mut labels = labels.transpose()?;
    let own_labels = match labels {
        Some(_) => Vec::new(),
        None => own_label_columns(&array, files.only_features, reading, &mut notes)?,
    };
    let mut weights = match &reading.weights {
        Some(WeightSource::Given(path)) => Some(read_weights(Path::new(path), name, rows)?),
        _ => None,
    };
    let inputs: Vec<usize> = (0..array.width).filter(|at| !own_labels.contains(at)).collect();
    let mut gaps = Gaps::new(reading.gap_rule(), !reading.predicts());
    let batch = batches.as_ref().filter(|_| !array.fortran_order).map_or(rows, |it| it.rows);
    let mut first = 0;
    loop {
        let end = rows.min(first + batch);
        let mut frame = next_rows(&mut array, name, end - first, &own_labels, reading)?;
        (first..end).for_each(|row| frame.places.push(row as u64));
        if own_labels.is_empty() {
            frame.labels = match end - first == rows {
                true => labels.take(),
                false => labels.as_ref().map(|labels| labels.slice(first..end)),
            };
        }
        frame.weights = weights.take();
        handle_gaps(&mut frame, &inputs, &ColumnName::Index, &mut gaps);
        if end == rows {
            array.finish()?;
            notes.extend(gaps.finish()?);
            ensure!(
                frame.rows > 0 || reading.predicts(),
                gaps.no_labels()
                    .unwrap_or_else(|| problem!(Value, "every row has a missing value"))
            );
            return Ok(Frame { notes, ..frame });
        }
        if let Some(batches) = batches.as_mut().filter(|_| !gaps.findings.has_problems()) {
            (batches.take)(frame)?;
        }
        first = end;
    }
}

fn refuse_options_for_tables(reading: &Reading) -> Result<()> {
    let options = reading.options;
    // Later files share the options of the first, which may have been a table.
    let is_first = reading.recipe().is_none();
    let settings: &[Setting] = if !options.keep.is_empty() {
        &[Setting::Keep]
    } else if is_first && !options.ignore.is_empty() {
        &[Setting::Ignore]
    } else if is_first && !options.include.is_empty() {
        &[Setting::Include]
    } else if is_first && !options.categorical.is_empty() {
        &[Setting::Categorical]
    } else {
        return Ok(());
    };
    bail!(problem!(Options, "this is an array").advise("{} is for tables", settings))
}

/// The columns that are the labels of an array that came alone.
fn own_label_columns(
    array: &Array,
    only_features: bool,
    reading: &Reading,
    notes: &mut Vec<Message>,
) -> Result<Vec<usize>> {
    let (width, is_matrix) =
        (array.width, array.shape.len() == 2 && !array.is_idx && !only_features);
    if reading.recipe().is_some_and(|recipe| width == recipe.columns) {
        return Ok(Vec::new());
    }
    let mut columns = named_columns(reading, width)?;
    match reading.recipe() {
        _ if !columns.is_empty() => {}
        Some(recipe) if width != recipe.columns + 1 || !is_matrix => return Ok(columns),
        _ => {
            let settings = &[Setting::Labels, Setting::Label];
            ensure!(
                is_matrix,
                problem!(Labels, "no labels were found for it")
                    .advise("name them with {}, or their column with {}", settings)
            );
            let note = note!("the label is the last column");
            notes.push(note.advise("{} or {} gives another", settings));
            columns.push(width - 1);
        }
    }
    ensure!(columns.len() < width, Layout, "it has no column besides the label");
    Ok(columns)
}

/// The next `rows` of `array`, with the `label_columns` taken out to be their labels.
fn next_rows(
    array: &mut Array,
    name: &str,
    rows: usize,
    label_columns: &[usize],
    reading: &Reading,
) -> Result<Frame> {
    let (element, width) = (array.element, array.width - label_columns.len());
    let frame = Frame { rows, is_array: true, ..Frame::new(name, width, Place::Row) };
    let centres = element.outgrows_f32() && reading.revision > 0;
    if label_columns.is_empty() && !centres {
        let cells = match element.is_byte() {
            true => Cells::Bytes(array.values(rows, |bytes| bytes[0])?),
            false => Cells::Floats(array.values(rows, |bytes| element.number(bytes) as f32)?),
        };
        return Ok(Frame { cells, ..frame });
    }

    let mut labels = LabelColumns::new(name, array, label_columns, rows)?;
    let mut count = 0..;
    let input = |column| if label_columns.contains(&column) { None } else { count.next() };
    let inputs: Vec<Option<usize>> = (0..array.width).map(input).collect();
    let (cells, origins) = if element.is_byte() {
        let mut cells = limits::zeros(rows * width)?;
        array.for_each(rows, |row, column, bytes| match inputs[column] {
            Some(input) => cells[row * width + input] = bytes[0],
            None => labels.offer(row, column, bytes),
        })?;
        (Cells::Bytes(cells), Vec::new())
    } else {
        let mut matrix = Centred::new(rows, width, centres, reading)?;
        array.for_each(rows, |row, column, bytes| match inputs[column] {
            Some(input) => matrix.set(row, input, element.number(bytes)),
            None => labels.offer(row, column, bytes),
        })?;
        let (cells, origins) = matrix.finish();
        (Cells::Floats(cells), origins)
    };
    let mut labels = labels.finish();
    if reading.revision == 0 {
        labels.values.iter_mut().for_each(|value| *value = f64::from(*value as f32));
    }
    Ok(Frame { cells, origins, labels: (labels.width > 0).then_some(labels), ..frame })
}

/// A matrix of `f32`, from which an origin is taken off each column that needs it, such as a time.
pub struct Centred {
    cells: Vec<f32>,
    /// NaN until a column's first value, which is its origin for as long as the column is narrow.
    origins: Vec<f64>,
    are_fixed: bool,
}

impl Centred {
    pub fn new(rows: usize, width: usize, centres: bool, reading: &Reading) -> Result<Self> {
        let origin = |column| match reading.recipe() {
            None if centres => f64::NAN,
            Some(recipe) if centres && recipe.columns == width => {
                let standard = recipe.scaling.standard(column);
                if standard.has_large_offset() { standard.mean } else { 0.0 }
            }
            _ => 0.0,
        };
        let (cells, origins) = (limits::zeros(rows * width)?, (0..width).map(origin).collect());
        Ok(Self { cells, origins, are_fixed: reading.recipe().is_some() })
    }

    /// The cells, and each column's origin.
    pub fn finish(mut self) -> (Vec<f32>, Vec<f64>) {
        self.origins.iter_mut().filter(|origin| origin.is_nan()).for_each(|origin| *origin = 0.0);
        (self.cells, self.origins)
    }

    #[inline]
    pub fn set(&mut self, row: usize, column: usize, value: f64) {
        let (width, origin) = (self.origins.len(), &mut self.origins[column]);
        if *origin == 0.0 || !(value as f32).is_finite() {
            self.cells[row * width + column] = value as f32;
            return;
        }
        if origin.is_nan() {
            *origin = value;
        } else if !self.are_fixed {
            let earlier = self.cells[column..].iter_mut().step_by(width).take(row);
            drop_origin_if_far(origin, value, earlier);
        }
        self.cells[row * width + column] = (value - *origin) as f32;
    }
}

/// Deals with NaNs and infinities. The frame's columns are these `inputs` of the array.
pub fn handle_gaps(
    frame: &mut Frame,
    inputs: &[usize],
    name_of: &dyn Fn(usize) -> ColumnName,
    gaps: &mut Gaps,
) {
    let mut is_dropped = vec![false; frame.rows];
    let mut handle = |value: f64, row: usize, column: usize, role: Role| {
        let (gap, text) = match value.is_nan() {
            true => (Gap::Missing, "NaN"),
            false => (Gap::TooLarge, if value > 0.0 { "inf" } else { "-inf" }),
        };
        let (place, name) = (frame.places.of(row), &|| name_of(column));
        let cell = Cell { text, place, column, name, role, may_be_text: false };
        is_dropped[row] |= !gaps.handle(gap, cell);
    };
    if let Cells::Floats(cells) = &mut frame.cells {
        for (at, cell) in cells.iter_mut().enumerate().filter(|(_, cell)| !cell.is_finite()) {
            handle((*cell).into(), at / frame.width, inputs[at % frame.width], Role::Input);
            *cell = f32::NAN;
        }
    }
    if let Some(labels) = &frame.labels {
        for (at, &value) in labels.values.iter().enumerate().filter(|(_, it)| !it.is_finite()) {
            handle(value, at / labels.width, at % labels.width, Role::Label);
        }
    }
    frame.dropped = (0..frame.rows).filter(|&row| is_dropped[row]).collect();
    gaps.dropped_rows += frame.dropped.len();
    if !frame.dropped.is_empty() {
        frame.split_off(&is_dropped);
    }
}
