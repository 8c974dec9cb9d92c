//! Collecting a table's records into frames.

use std::ops::Range;

use super::cell;
use super::fields::{FieldReader, FieldRole, Outcome};
use super::layout::Layout;
use super::matching::INDEX_NAME;
use super::records::{Record, RecordKind};
use super::selection::ColumnSelection;
use super::values::ValueSet;
use crate::dates::Times;
use crate::findings::Topic;
use crate::frame::{Cells, Frame, drop_origin_if_far};
use crate::gaps::GapRule;
use crate::labels::{LabelKind, Labels, Spellings, is_plain};
use crate::message::Place;
use crate::reading::{Batches, Reading};
use crate::text::{counted, shortened};
use crate::weights::{RowWeights, WeightColumn, checked_weight};
use crate::{Error, Message, Result, Setting, Task, limits};

/// The rows so far.
pub struct Rows<'a, 'b> {
    layout: &'a Layout,
    selection: ColumnSelection,
    reading: &'a Reading<'a>,
    batches: Option<Batches<'b>>,
    fields: FieldReader<'a>,
    /// Those since the latest batch. Its cells, labels and weights are apart until it is taken.
    frame: Frame,
    cells: Vec<f32>,
    labels: Vec<f64>,
    weights: Vec<f32>,
    spellings: Spellings,
    /// Whether any record has come, to be kept or not.
    has_records: bool,
    /// In a table of one column, the empty lines that are rows unless the file ends with them.
    empty_lines: Range<u64>,
    /// The line of the latest row, if it starts like a row of totals.
    totals_line: Option<Place>,
}

impl<'a, 'b> Rows<'a, 'b> {
    pub fn new(
        name: &str,
        layout: &'a Layout,
        mut selection: ColumnSelection,
        reading: &'a Reading,
        batches: Option<Batches<'b>>,
    ) -> Self {
        let mut fields = FieldReader::new(layout, &selection, reading);
        if let (&[label], None) = (&selection.labels[..], reading.recipe())
            && !selection.text_labels
            && reading.task != Some(Task::Regress)
        {
            fields.spelt_field = Some(layout.columns[label].field);
        }
        let problems = selection.messages.extract_if(.., |message| message.kind().is_some());
        for (index, problem) in layout.problems().into_iter().chain(problems).enumerate() {
            fields.gaps.findings.add(Topic::Selection, index, || problem);
        }
        let mut frame = Frame::new(name, selection.inputs.len(), Place::Line);
        frame.origins =
            reading.recipe().map_or_else(|| typical_values(layout, &selection), |it| it.origins());
        frame.times = reading.recipe().map(Times::of).unwrap_or_default();
        let (cells, labels, weights, spellings) = Default::default();
        Self {
            layout,
            selection,
            reading,
            batches,
            fields,
            frame,
            cells,
            labels,
            weights,
            spellings,
            has_records: false,
            empty_lines: 0..0,
            totals_line: None,
        }
    }

    pub fn problems(&self) -> Vec<Message> {
        self.fields.gaps.findings.problems()
    }

    /// Takes any record of the file. A fault in it is noted, and is an error only at the end.
    pub fn add(&mut self, record: &Record) -> Result<()> {
        let (line, is_comment) = (record.line, record.kind == RecordKind::Comment);
        if (is_comment || record.had_comment) && self.layout.header_line() != Some(line) {
            self.note(Topic::Comment, line, || note!("skipped a comment"));
        }
        let is_blank = record.kind == RecordKind::Blank;
        if line < self.layout.first_line || is_comment || is_blank && !self.reading.predicts() {
            return Ok(());
        }
        if is_blank && record.is_bare_line() {
            if self.layout.width == 1 {
                let (start, count) =
                    (self.empty_lines.start, self.empty_lines.end - self.empty_lines.start);
                let start = if count == 0 { line } else { start };
                self.empty_lines = start..start + count + 1;
            }
            return Ok(());
        }
        for line in std::mem::take(&mut self.empty_lines) {
            self.add_empty(line)?;
        }
        if is_blank { self.add_empty(line) } else { self.add_row(record) }
    }

    /// Every record is to have a prediction or a gap for one, even a record with no value at all.
    fn add_empty(&mut self, line: u64) -> Result<()> {
        let record = Record::empty(self.layout.width, line);
        if self.fields.gaps.rule != GapRule::Refuse {
            return self.add_row(&record);
        }
        self.note(Topic::EmptyRow, line, || {
            warning!("the row is empty, so it has no prediction")
                .advise("{} gives it one", &[Setting::FillMissing])
        });
        self.end_row(&record, false)
    }

    fn add_row(&mut self, record: &Record) -> Result<()> {
        if self.layout.is_header(record) {
            self.note(Topic::RepeatedHeader, record.line, || {
                problem!(Layout, "the header is repeated here; delete this line")
            });
            return Ok(());
        }
        let outcome = self.fields.read(record);
        if outcome == Outcome::WrongWidth {
            let width = self.layout.width;
            self.note(Topic::RowWidth, record.line, || {
                let start = shortened(&cell::text(record.fields().next().unwrap_or_default()));
                let fields = counted(record.fields().count(), "field");
                problem!(
                    Layout,
                    "the row that starts with \"{start}\" has {fields}, but the table has {width}"
                )
            });
            return Ok(());
        }
        let (weight, place) = (self.weight(record), Place::Line(record.line));
        self.totals_line = (self.layout.is_file && starts_with_total(record)).then_some(place);
        if self.fields.gaps.findings.has_problems() {
            return Ok(());
        }
        if outcome == Outcome::Dropped {
            self.fields.gaps.dropped_rows += 1;
            return self.end_row(record, false);
        }
        let (inputs, labels) = self.fields.row.split_at(self.frame.width);
        // Quantiles can lie far closer together than the rounding about a distant origin.
        if self.reading.auto && self.reading.recipe().is_none() {
            for (column, (origin, &value)) in self.frame.origins.iter_mut().zip(inputs).enumerate()
            {
                let earlier = self.cells.iter_mut().skip(column).step_by(inputs.len());
                drop_origin_if_far(origin, value, earlier);
            }
        }
        limits::reserve(&mut self.cells, inputs.len())?;
        self.cells
            .extend(inputs.iter().zip(&self.frame.origins).map(|(x, origin)| (x - origin) as f32));
        self.frame.times.push(inputs);
        self.labels.extend_from_slice(&labels[..self.selection.labels.len()]);
        self.weights.extend(weight);
        self.frame.places.push(record.line);
        if let Some(cell) = self.fields.spelling(record).filter(|cell| !is_plain(cell)) {
            self.add_spelling(cell)?;
        }
        self.end_row(record, true)
    }

    /// Notes how the latest label is written, for as long as the labels may be classes.
    fn add_spelling(&mut self, cell: &[u8]) -> Result<()> {
        if !self.spellings.add(self.frame.rows, cell, || cell::text(cell)) {
            return Ok(());
        }
        let (slot, are_classes) = (self.frame.width, self.reading.task == Some(Task::Classify));
        let (are_too_many, limit) = (self.spellings.are_too_many(), limits::CLASSES);
        ensure!(
            !(are_too_many && are_classes),
            TooLarge,
            "it has more than the limit of {limit} classes"
        );
        if are_too_many || !are_classes && self.fields.row[slot].fract() != 0.0 {
            (self.spellings, self.fields.spelt_field) = Default::default();
        }
        Ok(())
    }

    /// Counts a row, and hands over the batch if that fills it.
    fn end_row(&mut self, record: &Record, stays: bool) -> Result<()> {
        if self.fields.gaps.findings.has_problems() {
            return Ok(());
        }
        let frame = &mut self.frame;
        self.has_records = true;
        if stays {
            frame.rows += 1;
        } else {
            frame.dropped.push(frame.rows + frame.dropped.len());
        }
        let kept = self.selection.kept.iter().map(|&column| self.layout.columns[column].field);
        for field in self.selection.kept_index.into_iter().chain(kept) {
            let field = record.fields().nth(field);
            frame.kept.push(cell::verbatim(field.unwrap_or_default()).into_owned());
        }
        if self.batches.as_ref().is_some_and(|it| it.rows == frame.rows + frame.dropped.len()) {
            let frame = self.take_frame();
            return self.batches.as_mut().map_or(Ok(()), |batches| (batches.take)(frame));
        }
        Ok(())
    }

    /// The weight of the row just read, unless it has none.
    fn weight(&mut self, record: &Record) -> Option<f32> {
        let field = self.layout.columns[self.selection.weights?].field;
        let value = self.fields.row.last().copied().filter(|value| !value.is_nan())?;
        let layout = self.layout;
        let refuse = |problem: Box<Message>| {
            self.note(Topic::Weight, record.line, || problem.in_column(layout.describe(field)));
        };
        checked_weight(value).map_err(refuse).ok()
    }

    fn note(&mut self, topic: Topic, line: u64, describe: impl FnOnce() -> Message) {
        self.fields.gaps.findings.add(topic, usize::MAX, || describe().at(Place::Line(line)));
    }

    fn take_frame(&mut self) -> Frame {
        let Frame { name, width, origins, times, .. } = &self.frame;
        let times = Times { columns: times.columns.clone(), values: Vec::new() };
        let next =
            Frame { origins: origins.clone(), times, ..Frame::new(name, *width, Place::Line) };
        let (selection, columns) = (&self.selection, &self.layout.columns);
        let kind = match (selection.text_labels, self.reading.recipe()) {
            (false, _) => LabelKind::Numbers,
            (true, None) => LabelKind::Text,
            (true, Some(_)) => LabelKind::Classes,
        };
        let labels = Labels::new(name, kind, selection.labels.len());
        let labels = Labels { values: std::mem::take(&mut self.labels), ..labels };
        let weights = selection.weights.map(|index| {
            let name = self.layout.has_header().then(|| columns[index].name.clone());
            RowWeights {
                values: std::mem::take(&mut self.weights),
                name: self.layout.describe(columns[index].field).to_string(),
                column: Some(WeightColumn { name, index, columns: columns.len() }),
            }
        });
        let index = selection.kept_index.map(|_| INDEX_NAME.to_owned());
        let kept = selection.kept.iter().map(|&at| columns[at].name.clone());
        self.cells.shrink_to_fit();
        Frame {
            cells: Cells::Floats(std::mem::take(&mut self.cells)),
            labels: (labels.width > 0).then_some(labels),
            weights,
            kept_names: index.into_iter().chain(kept).collect(),
            ..std::mem::replace(&mut self.frame, next)
        }
    }

    /// The last rows, unless the file had any fault.
    pub fn finish(mut self) -> Result<Frame> {
        let (mut frame, mut schema) = (self.take_frame(), self.selection.schema);
        frame.notes = [self.layout.notes.clone(), self.selection.messages].concat();
        let mut problems = self.fields.gaps.findings.problems();
        let (mut totals, mut is_refused) = (self.totals_line, !problems.is_empty());
        // Its first cell is no number, which would otherwise pass for a gap.
        is_refused |= self.fields.gaps.rule == GapRule::Mark
            && matches!(self.fields.roles[0], FieldRole::Number(_));
        for (field, role) in self.fields.roles.iter().enumerate() {
            let FieldRole::Text { slot, values } = *role else { continue };
            let ValueSet::New(values) = &mut self.fields.texts[values].set else { continue };
            if field == 0 {
                is_refused |= frame.rows > 0 && Some(frame.places.of(frame.rows - 1)) == totals;
                totals = totals.filter(|&line| values.is_new_in(line));
            }
            frame.notes.extend(
                values.near_duplicate().map(|it| it.in_column(self.layout.describe(field))),
            );
            let names = std::mem::take(&mut values.names).into_list();
            match (&mut schema, &mut frame.labels) {
                (Some(schema), _) if slot < frame.width => {
                    drop(schema.categories.insert(slot, names))
                }
                (_, Some(labels)) => labels.names = names,
                _ => {}
            }
        }
        match totals {
            Some(line) if is_refused => {
                problems.push(problem!(Layout, "this is a row of totals; delete it").at(line))
            }
            Some(line) => frame.notes.push(warning!("this looks like a row of totals").at(line)),
            None => {}
        }
        Error::check(problems)?;
        ensure!(self.has_records, Layout, "the table has a header but no rows");
        ensure!(
            frame.rows > 0 || self.reading.predicts(),
            self.fields.gaps.no_labels().unwrap_or_else(|| {
                problem!(Value, "every row has a missing value").advise(
                    "fill them with {}, or name the column in {}",
                    &[Setting::FillMissing, Setting::Ignore],
                )
            })
        );
        if let Some(labels) = &mut frame.labels {
            self.spellings.attach_to(labels);
        }
        self.fields.check_percentages(schema.as_mut());
        frame.notes.extend(self.fields.gaps.finish()?);
        Ok(Frame { schema, ..frame })
    }
}

/// For each input that is not text, the median of its first few numbers.
fn typical_values(layout: &Layout, selection: &ColumnSelection) -> Vec<f64> {
    let is_text =
        |slot| selection.schema.as_ref().is_some_and(|it| it.categories.contains_key(&slot));
    let median = |(slot, column): (usize, &Option<usize>)| {
        let first = layout.columns[column.filter(|_| !is_text(slot))?].sample.iter().take(5);
        let mut numbers: Vec<f64> = first.flat_map(|text| layout.notation.number(text)).collect();
        numbers.sort_by(f64::total_cmp);
        numbers.get(numbers.len() / 2).copied()
    };
    selection.inputs.iter().enumerate().map(|input| median(input).unwrap_or(0.0)).collect()
}

fn starts_with_total(record: &Record) -> bool {
    if matches!(record.bytes[0], b'0'..=b'9' | b'-') {
        return false;
    }
    let first = record.fields().next().unwrap_or_default().trim_ascii();
    ["total", "totals", "sum", "grand total"]
        .iter()
        .any(|word| first.eq_ignore_ascii_case(word.as_bytes()))
}
