//! CSV and TSV. The first rows give the [`Layout`] and the [`ColumnSelection`]; then the file is
//! read once, straight into numbers.

mod cell;
mod comments;
mod fields;
mod layout;
mod matching;
mod memory;
mod percentages;
mod records;
mod rows;
mod sample;
mod selection;
mod types;
mod units;
mod values;

use std::io::{Cursor, Read};

pub use self::cell::{Notation, fits, is_missing, text};
use self::layout::Layout;
pub use self::layout::is_unnamed;
pub use self::matching::match_names;
pub use self::memory::read_memory;
use self::records::Record;
use self::rows::Rows;
pub use self::selection::named_inputs;
use self::selection::{ColumnSelection, LABEL_NAMES};
pub use self::units::Unit;
pub use self::values::KnownValues;
use crate::frame::Frame;
use crate::limits::LINE_BYTES;
use crate::reading::{Batches, Reading};
use crate::source::{self, Content, Source};
use crate::{Result, format};

/// The layout is judged by this much text, or by as much as holds [`HEAD_LINES`] lines.
const HEAD_BYTES: u64 = 256 << 10;
const HEAD_LINES: usize = 8;

/// Reads the table that is `source`'s `content`.
pub fn read(
    source: &Source,
    content: Content,
    reading: &Reading,
    batches: Option<Batches>,
) -> Result<Frame> {
    let mut text = records::decoded(content.reader)?;
    let (mut head, whole_lines) = read_head(&mut text)?;
    format::refuse_foreign_text(&head[..whole_lines])?;

    let schema = reading.recipe().and_then(|recipe| recipe.schema.as_ref());
    let known = schema.map_or(&reading.options.label, |schema| &schema.columns);
    let known: Vec<&str> = known.iter().map(String::as_str).chain(LABEL_NAMES).collect();
    let mut layout = Layout::of(
        &head[..whole_lines],
        reading.options,
        &known,
        schema.is_some(),
        reading.revision,
    )?;
    let selection = match reading.recipe() {
        Some(recipe) => matching::select_widest(&mut layout, reading, recipe),
        None => {
            layout.set_width(*layout.widths.end());
            if layout.has_sparse_columns() && source.is_pipe() {
                head = source::buffer(&mut text, head)?;
                layout.sample_further(head.as_slice(), reading.options);
            } else if layout.has_sparse_columns() {
                source.read(|again| {
                    records::decoded(again.reader)
                        .map(|it| layout.sample_further(it, reading.options))
                })?;
            }
            layout.trim();
            ColumnSelection::for_training(&layout, reading)
        }
    };
    let selection = selection.map_err(|error| error.after(layout.problems()))?;

    let (mut records, mut record) =
        (layout.records(Cursor::new(head).chain(text)), Record::default());
    let mut rows = Rows::new(&source.name, &layout, selection, reading, batches);
    let mut read_all = || {
        while records.read(&mut record)? {
            rows.add(&record)?;
        }
        Ok(())
    };
    read_all().map_err(|error: crate::Error| error.after(rows.problems()))?;
    rows.finish()
}

/// The start of `text`, and how much of that is whole lines.
fn read_head(text: &mut impl Read) -> Result<(Vec<u8>, usize)> {
    let (mut head, mut line_ends) = (Vec::new(), 0);
    while line_ends < 2 * HEAD_LINES && head.len() <= LINE_BYTES {
        let start = head.len();
        if text.take(HEAD_BYTES).read_to_end(&mut head)? < HEAD_BYTES as usize {
            let length = head.len();
            return Ok((head, length));
        }
        line_ends += memchr::memchr2_iter(b'\n', b'\r', &head[start..]).count();
    }
    let whole_lines = memchr::memrchr2(b'\n', b'\r', &head).unwrap_or(head.len());
    Ok((head, whole_lines))
}
