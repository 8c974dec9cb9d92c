//! A matrix's rows as frames, in one pass that copies and checks them.

use std::ops::Range;

use super::{NAME, Numbers, Rows};
use crate::Result;
use crate::array::{Centred, handle_gaps};
use crate::frame::{Cells, Frame, Schema};
use crate::gaps::Gaps;
use crate::message::Place;
use crate::predictor::are_finite;
use crate::reading::Reading;

/// Numbers are checked in pieces that are still in the cache from being copied.
const PIECE: usize = 4096;
/// Rows of fewer bytes than this are taken for a table's small numbers, and not for an image.
const FEWEST_PIXELS: usize = 256;

impl Rows<'_> {
    /// All `rows` of `numbers`, which are this matrix's.
    pub(super) fn read_whole_matrix(
        &self,
        numbers: Numbers,
        rows: usize,
        reading: &Reading,
        centres: bool,
    ) -> Result<Frame> {
        let mut gaps = Gaps::new(reading.gap_rule(), true);
        let mut frame = self.read_matrix(numbers, 0..rows, reading, centres, &mut gaps)?;
        frame.notes = gaps.finish()?;
        ensure!(frame.rows > 0, Value, "every row has a missing value");
        if let Some(names) = self.names.filter(|_| reading.recipe().is_none()) {
            // A file's names are read without their spaces.
            let trimmed = |name: &String| crate::table::text(name.as_bytes()).into_owned();
            let inputs: Vec<String> = names.iter().map(trimmed).collect();
            let mut seen = std::collections::HashSet::new();
            if let Some(name) = inputs.iter().find(|name| !seen.insert(*name)) {
                bail!(Layout, "two columns are called \"{}\"", crate::text::shortened(name));
            }
            let labels = self.names_of_labels(&inputs);
            let columns = [&inputs[..], &labels].concat();
            frame.schema =
                Some(Schema { has_header: true, columns, inputs, labels, ..Schema::default() });
        }
        Ok(frame)
    }

    /// Some `rows` of `numbers`. If it `centres`, a column keeps the digits that vary about a large
    /// offset, which only scaling can make use of.
    pub(crate) fn read_matrix(
        &self,
        numbers: Numbers,
        rows: Range<usize>,
        reading: &Reading,
        centres: bool,
        gaps: &mut Gaps,
    ) -> Result<Frame> {
        let (width, mut origins) = (self.width, Vec::new());
        let span = rows.start * width..rows.end * width;
        let (cells, are_finite) = match numbers {
            Numbers::U8(values) if reading.auto && width < FEWEST_PIXELS => {
                copy(&values[span], f32::from)?
            }
            Numbers::U8(values) => (Cells::Bytes(warpmill::try_to_vec(&values[span])?), true),
            Numbers::F32(values) => copy(&values[span], |value| value)?,
            Numbers::F64(values) if !centres => copy(&values[span], |value| value as f32)?,
            Numbers::F64(values) => {
                let mut matrix = Centred::new(rows.len(), width, true, reading)?;
                for (row, values) in values[span].chunks(width).enumerate() {
                    values.iter().zip(0..).for_each(|(&value, at)| matrix.set(row, at, value));
                }
                let cells;
                (cells, origins) = matrix.finish();
                let are_finite = are_finite(&cells);
                (Cells::Floats(cells), are_finite)
            }
        };
        let empty = Frame::new(NAME, width, Place::Row);
        let mut frame = Frame { rows: rows.len(), cells, origins, is_array: true, ..empty };
        frame.places.numbers.extend(rows.start as u32..rows.end as u32);
        if let (Cells::Floats(cells), false) = (&frame.cells, are_finite) {
            if let Some(at) = cells.iter().position(|cell| cell.is_infinite()) {
                let at = rows.start * width + at;
                return Err(self.too_large(numbers.at(at), at / width, at % width));
            }
            let columns: Vec<usize> = (0..width).collect();
            handle_gaps(&mut frame, &columns, &|column| self.column_name(column), gaps);
        }
        Ok(frame)
    }
}

/// `values` as cells, and whether all of those are finite.
fn copy<T: Copy>(values: &[T], convert: impl Fn(T) -> f32) -> Result<(Cells, bool)> {
    let (mut cells, mut all) = (warpmill::vec_with_room(values.len())?, true);
    for piece in values.chunks(PIECE) {
        cells.extend(piece.iter().map(|&value| convert(value)));
        all &= are_finite(&cells[cells.len() - piece.len()..]);
    }
    Ok((Cells::Floats(cells), all))
}
