//! Dates and times, as seconds since 1970 in UTC.

mod column;
mod spelling;

pub use self::column::read_date_columns;
use self::spelling::Written;
use crate::gaps::Gap;
use crate::{DateOrder, Recipe, table};

/// The seconds of a day.
pub const DAY: f64 = 86_400.0;

pub fn is_date(text: &str) -> bool {
    Written::parse(text).is_some()
}

/// The time that `text` stands for, in a column with this `order`, if that is known.
pub fn seconds(text: &str, order: Option<DateOrder>) -> Result<f64, Gap> {
    match Written::parse(text) {
        Some(written) => written.seconds(order),
        None if table::is_missing(text) => Err(Gap::Missing),
        None => Err(Gap::NotADate),
    }
}

/// A frame's dates once more, with the digits that its `f32` cells lack.
#[derive(Clone, Default)]
pub struct Times {
    /// The frame's columns of dates, in order.
    pub columns: Vec<usize>,
    /// A row of the frame by `columns`. NaN is a gap.
    pub values: Vec<f64>,
}

impl Times {
    /// For the rows that `recipe` is to be applied to.
    pub fn of(recipe: &Recipe) -> Self {
        let transforms = recipe.scaling.transforms().iter().enumerate();
        let columns = transforms.filter_map(|(column, it)| it.as_date().map(|_| column));
        Self { columns: columns.collect(), values: Vec::new() }
    }

    /// Takes the dates from the values of a whole `row`.
    pub fn push(&mut self, row: &[f64]) {
        self.values.extend(self.columns.iter().map(|&column| row[column]));
    }

    /// The times of `column`, if it has dates.
    pub fn column(&self, column: usize) -> Option<impl Iterator<Item = f64> + Clone> {
        let place = self.columns.binary_search(&column).ok()?;
        Some(self.values.iter().skip(place).step_by(self.columns.len()).copied())
    }
}

impl DateOrder {
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::DayFirst => "day/month/year",
            Self::MonthFirst => "month/day/year",
            Self::YearFirst => "year/month/day",
        }
    }
}
