//! Reading the fields of one record as numbers.

use std::ops::Range;

use super::cell;
use super::layout::Layout;
use super::percentages::Percentages;
use super::records::Record;
use super::selection::ColumnSelection;
use super::units::Unit;
use super::values::{KnownValues, ValueSet, Values};
use crate::findings::Topic;
use crate::frame::Schema;
use crate::gaps::{Cell, Gap, Gaps, Role};
use crate::labels::NO_CLASS;
use crate::limits;
use crate::message::Place;
use crate::outputs::out_of_range;
use crate::reading::Reading;

/// What is done with one field of each record. A row's slots are its inputs, its labels, and
/// any weight.
#[derive(Clone, Copy)]
pub enum FieldRole {
    Skip,
    Number(usize),
    Text { slot: usize, values: usize },
}

/// What became of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Stays,
    Dropped,
    WrongWidth,
}

pub struct FieldReader<'a> {
    layout: &'a Layout,
    reading: &'a Reading<'a>,
    pub roles: Vec<FieldRole>,
    pub texts: Vec<Values>,
    /// That of each slot, unless none has one.
    units: Vec<Option<Unit>>,
    inputs: usize,
    labels: usize,
    /// The latest record's slots. NaN where it has no value.
    pub row: Vec<f64>,
    /// A field whose spelling is wanted as well as its number.
    pub spelt_field: Option<usize>,
    /// Where that starts in the latest record.
    spelt_start: usize,
    pub gaps: Gaps,
    /// The line of the latest record that is known to have the table's width.
    full_line: u64,
    /// Those of each field, in this many records.
    percentages: Vec<Percentages>,
    records: usize,
}

impl<'a> FieldReader<'a> {
    pub fn new(layout: &'a Layout, selection: &ColumnSelection, reading: &'a Reading) -> Self {
        let (mut roles, mut texts) = (vec![FieldRole::Skip; layout.width], Vec::new());
        let mut assign = |column: usize, slot: usize, values: Option<Values>| {
            roles[layout.columns[column].field] = match values {
                Some(_) => FieldRole::Text { slot, values: texts.len() },
                None => FieldRole::Number(slot),
            };
            texts.extend(values);
        };
        let new = |column: usize, limit| Values::new(selection.verbatim.contains(&column), limit);
        for (slot, &column) in selection.inputs.iter().enumerate() {
            let Some(column) = column else { continue };
            let values = match reading.recipe() {
                Some(recipe) if let Some(order) = recipe.date_order(slot) => {
                    Some(Values::dates(reading.options.date_order.or(order)))
                }
                Some(recipe) if reading.predicts() => {
                    KnownValues::of(recipe, slot).map(Values::known)
                }
                Some(recipe) => KnownValues::for_training(recipe, slot).map(Values::known),
                None => {
                    let schema = selection.schema.as_ref();
                    let is_text = schema.is_some_and(|it| it.categories.contains_key(&slot));
                    is_text.then(|| new(column, reading.most_texts()))
                }
            };
            assign(column, slot, values);
        }
        let (inputs, labels) = (selection.inputs.len(), selection.labels.len());
        for (index, &column) in selection.labels.iter().enumerate() {
            let values = selection.text_labels.then(|| match reading.recipe() {
                Some(recipe) => Values::known(KnownValues::new(recipe.classes())),
                None => new(column, limits::CLASSES),
            });
            assign(column, inputs + index, values);
        }
        if let Some(column) = selection.weights {
            assign(column, inputs + labels, None);
        }
        let schema = reading.recipe().map_or(&selection.schema, |recipe| &recipe.schema);
        let with_units = schema.iter().filter(|schema| !schema.units.is_empty());
        let units =
            with_units.flat_map(|it| (0..inputs + labels).map(|slot| it.unit(slot).cloned()));
        Self {
            units: units.collect(),
            layout,
            reading,
            roles,
            texts,
            inputs,
            labels,
            row: vec![f64::NAN; inputs + labels + usize::from(selection.weights.is_some())],
            spelt_field: None,
            spelt_start: 0,
            gaps: Gaps::new(reading.gap_rule(), !reading.predicts()),
            full_line: 0,
            percentages: vec![Percentages::default(); layout.width],
            records: 0,
        }
    }

    pub fn read(&mut self, record: &Record) -> Outcome {
        let (mut rest, mut field, mut outcome) = (record.bytes.as_slice(), 0, Outcome::Stays);
        self.records += 1;
        loop {
            if self.spelt_field == Some(field) {
                self.spelt_start = record.bytes.len() - rest.len();
            }
            let pause = self.spelt_field.filter(|&spelt| spelt > field);
            let fields = field..pause.unwrap_or(self.roles.len());
            (field, rest) = self.read_plain_cells(fields, rest, record.separator);
            if pause == Some(field) {
                continue;
            }
            if rest.is_empty() {
                break;
            }
            let Some(end) = memchr::memchr(record.separator, rest) else { break };
            match self.read_cell(field, &rest[..=end], record) {
                Outcome::Stays => {}
                Outcome::Dropped => outcome = Outcome::Dropped,
                Outcome::WrongWidth => return Outcome::WrongWidth,
            }
            (field, rest) = (field + 1, &rest[end + 1..]);
        }
        if field < self.roles.len() { Outcome::WrongWidth } else { outcome }
    }

    /// The cell of [`Self::spelt_field`] in `record`, which has just been read.
    pub fn spelling<'r>(&self, record: &'r Record) -> Option<&'r [u8]> {
        self.spelt_field?;
        record.bytes[self.spelt_start..].split(|&byte| byte == record.separator).next()
    }

    /// Warns where percentages and bare numbers meet, and tells a `new` schema which columns have them.
    pub fn check_percentages(&mut self, mut new: Option<&mut Schema>) {
        let name = |schema: &Schema, slot: usize| {
            let label = || schema.labels.get(slot - schema.inputs.len());
            schema.inputs.get(slot).or_else(label).cloned()
        };
        let known = self.reading.recipe().and_then(|recipe| recipe.schema.as_ref());
        for (field, (role, found)) in self.roles.iter().zip(&self.percentages).enumerate() {
            let FieldRole::Number(slot) = *role else { continue };
            let is_weight = slot >= self.inputs + self.labels;
            let in_training = known
                .filter(|_| !is_weight)
                .and_then(|it| Some(it.percentages.contains(&name(it, slot)?)));
            if let Some(warning) = found.warning(self.records, in_training) {
                let describe = || warning.in_column(self.layout.describe(field));
                self.gaps.findings.add(Topic::Percentages, field, describe);
            }
            if let Some(schema) = new.as_mut().filter(|_| found.are_usual(self.records)) {
                let name = name(schema, slot);
                schema.percentages.extend(name);
            }
        }
    }

    /// The fast path: reads `fields` for as long as cells are plain numbers or common texts.
    #[inline(always)]
    fn read_plain_cells<'r>(
        &mut self,
        fields: Range<usize>,
        mut rest: &'r [u8],
        separator: u8,
    ) -> (usize, &'r [u8]) {
        let (notation, row) = (self.layout.notation, self.row.as_mut_slice());
        let mut field = fields.start;
        for &role in self.roles.get(fields).unwrap_or_default() {
            let (slot, read) = match role {
                FieldRole::Number(slot) => (slot, notation.leading_number(rest, separator)),
                FieldRole::Text { slot, values } => (slot, self.texts[values].leading_code(rest)),
                FieldRole::Skip => break,
            };
            let Some((value, after)) = read else { break };
            row[slot] = value;
            (field, rest) = (field + 1, after);
        }
        (field, rest)
    }

    /// Reads any cell, given with its separator.
    fn read_cell(&mut self, field: usize, spelling: &[u8], record: &Record) -> Outcome {
        let (layout, bytes) = (self.layout, &spelling[..spelling.len() - 1]);
        let (slot, values) = match self.roles.get(field) {
            None if !cell::text(bytes).is_empty() => return Outcome::WrongWidth,
            None | Some(FieldRole::Skip) => return Outcome::Stays,
            Some(&FieldRole::Number(slot)) => (slot, None),
            Some(&FieldRole::Text { slot, values }) => (slot, Some(values)),
        };
        let role = match slot.checked_sub(self.inputs) {
            None => Role::Input,
            Some(index) if index < self.labels => Role::Label,
            Some(_) => Role::Weight,
        };
        let (text, name) = (&cell::text(bytes), &|| layout.describe(field));
        let place = Place::Line(record.line);
        let cell = Cell { text, place, column: field, name, role, may_be_text: false };
        let value = match values {
            Some(values) => self.texts[values].code(cell, spelling, &mut self.gaps.findings),
            None => match self.units.get(slot) {
                Some(Some(unit)) => unit.number(text, layout.notation),
                _ => layout.notation.number(text),
            },
        };
        let takes_flags = role == Role::Input && self.reading.recipe().is_some_and(|it| it.auto);
        let value = value.or_else(|gap| match gap {
            Gap::NotANumber if takes_flags => cell::flag(text).ok_or(gap),
            _ => Err(gap),
        });
        self.percentages[field].add(text, value.is_ok(), place);
        self.row[slot] = value.unwrap_or(f64::NAN);
        let Err(gap) = value else { return Outcome::Stays };
        // A row of the wrong width puts cells under the wrong columns, so that is the real fault.
        if self.full_line != record.line && !self.is_full(record) {
            return Outcome::WrongWidth;
        }
        self.full_line = record.line;
        if self.handle(gap, cell, slot, values) { Outcome::Stays } else { Outcome::Dropped }
    }

    /// Deals with the `gap` in `cell`, and says whether its row can stay.
    fn handle(&mut self, mut gap: Gap, cell: Cell, slot: usize, values: Option<usize>) -> bool {
        if let (Gap::Unknown, Role::Label, Some(values)) = (gap, cell.role, values)
            && let ValueSet::Known(known) = &self.texts[values].set
        {
            let classes = known.categories.list();
            if !cell::is_number(cell.text) && classes.iter().all(|class| cell::is_number(class)) {
                gap = Gap::NotANumber;
            } else {
                self.row[slot] = NO_CLASS.into();
                if !self.reading.predicts() {
                    self.gaps.findings.add(Topic::Label(gap), cell.column, || {
                        out_of_range(cell.text, classes).at(cell.place).in_column((cell.name)())
                    });
                }
                return true;
            }
        }
        if let Gap::TooMany(_) = gap {
            self.roles[cell.column] = FieldRole::Skip;
        }
        // A model that exists has fixed which columns are text, and their values.
        let may_be_text = self.reading.recipe().is_none()
            && if values.is_some() { !cell.text.is_empty() } else { gap == Gap::NotANumber };
        self.gaps.handle(gap, Cell { may_be_text, ..cell })
    }

    fn is_full(&self, record: &Record) -> bool {
        let mut fields = record.fields().skip(self.roles.len() - 1);
        fields.next().is_some() && fields.all(|extra| cell::text(extra).is_empty())
    }
}
