//! What a column's sample shows it to hold.

use std::collections::{BTreeMap, HashSet};

use super::cell;
use super::layout::{Column, MIN_SAMPLE};
use super::units::Unit;
use crate::frame::Schema;
use crate::text::{listed, shortened};
use crate::{Message, Setting, dates};

pub fn is_text(column: &Column, least_numbers: f64) -> bool {
    column.share(cell::is_number) < least_numbers && !has_many_numbers(column)
}

/// Whether `column` is numeric, though mostly filled with some word for a missing value.
fn has_many_numbers(column: &Column) -> bool {
    let different: HashSet<&String> = column.sample.iter().collect();
    let numbers = different.iter().filter(|text| cell::is_number(text)).count();
    numbers > 10 * (different.len() - numbers)
}

fn has_percentages(column: &Column) -> bool {
    !column.sample.is_empty() && column.share(cell::is_percentage) > 0.5
}

pub fn has_few_percentages(column: &Column) -> bool {
    has_percentages(column) && has_few_values(column)
}

fn has_few_values(column: &Column) -> bool {
    let different = column.different_values();
    different <= MIN_SAMPLE && different * 2 <= column.sample.len()
}

/// What is wrong with an input, or worth knowing about it.
///
/// Row numbers, names and dates let a network memorize the rows. In a file that is sorted by class,
/// a row number even gives away the labels of the rows that are held out.
pub fn remark_on(column: &Column, is_text: bool, auto: bool) -> Option<Message> {
    let sample = &column.sample;
    let follows = |pair: &[String]| match (pair[0].parse::<u64>(), pair[1].parse::<u64>()) {
        (Ok(one), Ok(next)) => next.checked_sub(one) == Some(1),
        _ => false,
    };
    let sign = if !is_text && has_percentages(column) {
        return Some(note!("its percentages are read as fractions, so 50% is 0.5"));
    } else if auto {
        // Its dates and ids are dealt with once the whole column has been read.
        (is_text && unit_problem(column).is_some())
            .then_some("its numbers have different units or signs, so it is taken as text")?
    } else if !is_text {
        let counts = sample.len() >= MIN_SAMPLE && sample.windows(2).all(follows);
        counts.then_some("it counts the rows, like an id")?
    } else if column.share(dates::is_date) > 0.5 {
        "its dates or times are taken as unrelated texts, so no other one will be known"
    } else if let Some(problem) = unit_problem(column) {
        return Some(problem);
    } else {
        let different = column.different_values();
        (different * 4 > sample.len() && different > MIN_SAMPLE)
            .then_some("it has few values that recur, like names or ids")?
    };
    Some(warning!("{sign}").advise("{} leaves it out", &[Setting::Ignore]))
}

/// A column of prices or lengths would otherwise be one-hot encoded.
pub fn unit_problem(column: &Column) -> Option<Message> {
    let has_units = column.share(cell::is_number_with_unit) > 0.5 && !has_few_values(column);
    let example = shortened(column.sample.iter().find(|text| has_units && !cell::is_number(text))?);
    Some(problem!(Value, "it has numbers with a unit or sign, like \"{example}\"").advise(
        "leave bare numbers, or name the column in {} or {}",
        &[Setting::Categorical, Setting::Ignore],
    ))
}

/// The unit of each of these `columns` that has numbers with one.
pub fn units<'a>(columns: impl Iterator<Item = &'a Column>) -> BTreeMap<String, Unit> {
    let columns = columns.filter(|it| is_text(it, 0.5) && unit_problem(it).is_some());
    columns.filter_map(|it| Some((it.name.clone(), Unit::of(&it.sample)?))).collect()
}

pub fn note_on_units(schema: &Schema) -> Option<Message> {
    let units: Vec<_> =
        schema.units.iter().map(|(name, unit)| format!("{name} ({unit})")).collect();
    let note = note!("read as numbers with a unit: {}", listed(&units, 8));
    (!units.is_empty()).then(|| note.advise("{} takes one as text", &[Setting::Categorical]))
}
