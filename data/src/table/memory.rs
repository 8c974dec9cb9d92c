//! Columns in memory, as the records of a table. Their shape is known, so that nothing is guessed
//! about delimiters, headers, comments or blank lines; all else is decided as for a file.

use super::layout::{Layout, SAMPLE_ROWS};
use super::records::Record;
use super::rows::Rows;
use super::sample::Row;
use super::selection::ColumnSelection;
use super::{cell, matching};
use crate::frame::Frame;
use crate::message::{Message, Place};
use crate::reading::{Batches, Reading};
use crate::{Error, ReadOptions, Result, Task, memory};

/// No UTF-8 text has this byte, so no cell needs quotes.
const SEPARATOR: u8 = 0xff;

/// The features in those of the `count` rows of `table` that no batch took.
pub fn read_memory(
    table: &memory::Rows,
    count: usize,
    reading: &Reading,
    batches: Option<Batches>,
) -> Result<Frame> {
    let in_rows = |mut frame: Frame| {
        frame.notes = frame.notes.into_iter().map(Message::in_rows).collect();
        (frame.labels, frame.places.kind) = (None, Place::Row);
        frame
    };
    let read = |batches: Option<Batches>| read_as_lines(table, count, reading, batches);
    let last = match batches {
        Some(Batches { rows, take }) => {
            read(Some(Batches { rows, take: &mut |frame| take(in_rows(frame)) }))
        }
        None => read(None),
    };
    last.map(in_rows).map_err(Error::in_rows)
}

/// Each record's line is the number of its row. A new model's labels are columns of zeros, which
/// give them their names and places in the schema.
fn read_as_lines(
    table: &memory::Rows,
    count: usize,
    reading: &Reading,
    batches: Option<Batches>,
) -> Result<Frame> {
    let text = |bytes: &[u8]| cell::text(bytes).into_owned();
    let names = table.names.map(|names| names.iter().map(|name| text(name.as_bytes())).collect());
    let mut header = names.map(|cells| Row { line: 0, cells });
    let mut labels = match reading.recipe() {
        None => table.names_of_labels(header.as_ref().map_or(&[], |it| &it.cells)),
        Some(_) => Vec::new(),
    };
    match &mut header {
        Some(header) => header.cells.extend(labels.iter().cloned()),
        None => labels = (0..labels.len()).map(|at| (table.width + at).to_string()).collect(),
    }
    let width = table.width + labels.len();
    let options = ReadOptions { label: labels, decimal: Some('.'), ..reading.options.clone() };
    let reading = &Reading { options: &options, task: Some(Task::Regress), ..reading.clone() };

    let fill = |row: usize, record: &mut Record| -> Result<()> {
        table.poll.check_row(row, width)?;
        record.bytes.clear();
        (record.line, record.separator) = (row as u64, SEPARATOR);
        for column in 0..table.width {
            table.write_cell(row, column, &mut record.bytes)?;
            record.bytes.push(SEPARATOR);
        }
        (table.width..width).for_each(|_| record.bytes.extend([b'0', SEPARATOR]));
        Ok(())
    };
    let (mut record, mut sample) = (Record::default(), Vec::new());
    for row in 0..count.min(SAMPLE_ROWS) {
        fill(row, &mut record)?;
        sample.push(Row { line: record.line, cells: record.fields().map(text).collect() });
    }
    let mut layout = Layout::of_rows(header, &sample, width, &options);
    let selection = match reading.recipe() {
        Some(recipe) => matching::select_widest(&mut layout, reading, recipe),
        None => {
            let mut rows = 0..count;
            let next = |record: &mut Record| rows.next().is_some_and(|it| fill(it, record).is_ok());
            layout.sample_records(next, &options);
            ColumnSelection::for_training(&layout, reading)
        }
    };
    let mut selection = selection.map_err(|error| error.after(layout.problems()))?;
    // The caller has said which cells are missing, so a text like `NA` is a value.
    selection.verbatim = (0..layout.columns.len()).collect();

    let mut rows = Rows::new(memory::NAME, &layout, selection, reading, batches);
    for row in 0..count {
        fill(row, &mut record)?;
        rows.add(&record)?;
    }
    rows.finish()
}
