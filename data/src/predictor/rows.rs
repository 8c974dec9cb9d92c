//! Predicting rows that the caller has in memory.

use std::borrow::Cow;

use super::{Predictions, Predictor};
use crate::Result;
use crate::dates::{self, Times};
use crate::findings::Topic;
use crate::frame::{Cells, Frame};
use crate::gaps::{Cell, Gap, GapRule, Gaps, Role};
use crate::message::Place;
use crate::table::{self, Notation};
use crate::text::counted;

/// One cell of a raw row. A number may be given as text, and a category as a number.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// In the training data's own units. NaN is a missing value.
    Number(f64),
    /// As a table would have it. So is a date.
    Text(&'a str),
    /// No value.
    Missing,
}

impl Predictor {
    /// The predictions for `rows`, whose values are in the order of
    /// [`Recipe::columns`](crate::Recipe::columns), or of the array that the model learnt.
    pub fn predict<'a>(&self, rows: &[impl AsRef<[Value<'a>]>]) -> Result<Predictions> {
        let fields: Vec<usize> = (0..self.recipe.columns).collect();
        self.predict_fields(&fields, fields.len(), rows)
    }

    /// The predictions for `rows`, whose columns have these `names`: in any order and letter case,
    /// and with others beside them.
    pub fn predict_named<'a>(
        &self,
        names: &[impl AsRef<str>],
        rows: &[impl AsRef<[Value<'a>]>],
    ) -> Result<Predictions> {
        ensure!(
            self.recipe.schema.as_ref().is_some_and(|schema| schema.has_header),
            Mismatch,
            "the model knows no column names; give its columns in order"
        );
        let names: Vec<String> = names.iter().map(|name| name.as_ref().to_owned()).collect();
        let (fields, absent) = table::match_names(&names, self.recipe.columns());
        absent.map_or(Ok(()), Err)?;
        self.predict_fields(&fields.into_iter().flatten().collect::<Vec<_>>(), names.len(), rows)
    }

    /// Each row has `width` values, of which the model takes those at `fields`.
    fn predict_fields<'a>(
        &self,
        fields: &[usize],
        width: usize,
        rows: &[impl AsRef<[Value<'a>]>],
    ) -> Result<Predictions> {
        let mut frame = Frame::new("", fields.len(), Place::Row);
        frame.origins = self.recipe.origins();
        frame.times = Times::of(&self.recipe);
        let mut gaps = Gaps::new(GapRule::of(self.missing, Some(&self.recipe), false), false);
        let (mut cells, mut values) = (Vec::new(), vec![0.0; fields.len()]);
        for (number, row) in rows.iter().map(AsRef::as_ref).enumerate() {
            let (place, mut stays) = (Place::Row(number as u64), true);
            if row.len() != width {
                let values = counted(row.len(), "value");
                let problem = || problem!(Mismatch, "it has {values}, not {width}").at(place);
                gaps.findings.add(Topic::RowWidth, 0, problem);
                continue;
            }
            for (column, &field) in fields.iter().enumerate() {
                let value = self.read(row[field], column, place, &mut gaps);
                stays &= value.is_some();
                values[column] = value.unwrap_or(f64::NAN);
            }
            if stays {
                cells.extend(
                    values.iter().zip(&frame.origins).map(|(x, origin)| (x - origin) as f32),
                );
                frame.times.push(&values);
                frame.rows += 1;
                frame.places.push(number as u64);
            } else {
                frame.dropped.push(number);
                gaps.dropped_rows += 1;
            }
        }
        gaps.finish()?;
        frame.cells = Cells::Floats(cells);
        let mut predictions = self.apply(&self.recipe, &mut frame, &mut gaps.findings)?;
        predictions.notes = gaps.finish()?;
        Ok(predictions)
    }

    /// What a frame holds for `value`, or `None` if its row cannot stay.
    fn read(&self, value: Value, column: usize, place: Place, gaps: &mut Gaps) -> Option<f64> {
        let (known, date) = (self.texts.get(&column), self.recipe.date_order(column));
        let is_numeric = known.is_none() && date.is_none();
        let text: Cow<str> = match value {
            Value::Number(number) if is_numeric && table::fits(number) => return Some(number),
            Value::Number(number) if number.abs() < 1e20 => number.to_string().into(),
            Value::Number(number) => format!("{number:e}").into(),
            Value::Text(text) => table::text(text.as_bytes()),
            Value::Missing => "".into(),
        };
        let name = &|| self.recipe.column_name(column);
        let cell = Cell { text: &text, place, column, name, role: Role::Input, may_be_text: false };
        let read: Result<f64, Gap> = match (known, date) {
            (Some(known), _) => known.code(cell, &mut gaps.findings),
            (_, Some(order)) => dates::seconds(&text, order),
            _ => match self.recipe.schema.as_ref().and_then(|schema| schema.unit(column)) {
                Some(unit) => unit.number(&text, Notation::POINT),
                None => Notation::POINT.number(&text),
            },
        };
        read.map_or_else(|gap| gaps.handle(gap, cell).then_some(f64::NAN), Some)
    }
}

impl From<f64> for Value<'_> {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}
