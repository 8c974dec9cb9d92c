//! Choosing each column's transform from the training rows.

use std::collections::BTreeMap;

use super::bins::Bins;
use super::date::Date;
use super::number::{Constant, Number, two_values};
use super::text::Counts;
use super::{Transform, ids};
use crate::dates::read_date_columns;
use crate::findings::{Findings, Topic};
use crate::frame::{Cells, Frame};
use crate::names::Categories;
use crate::poll::Poll;
use crate::ranges::is_constant;
use crate::reading::Reading;
use crate::table::named_inputs;
use crate::{DateOrder, Message, Recipe, Result, ScalingChoice, Setting};

/// What is known about a file's columns before any of its rows are held out.
pub struct Learner {
    auto: bool,
    /// The columns that the caller named, which are therefore no ids.
    wanted: Vec<usize>,
    /// The columns of dates.
    orders: BTreeMap<usize, Option<DateOrder>>,
}

impl Learner {
    /// Finds the dates in `frame`, which has all of a file's rows.
    pub fn new(frame: &mut Frame, reading: &Reading) -> Result<Self> {
        let named =
            |values| frame.schema.as_ref().map_or(Vec::new(), |it| named_inputs(it, values));
        let (texts, included) =
            (named(&reading.options.categorical), named(&reading.options.include));
        let orders =
            if reading.auto { read_date_columns(frame, reading, &texts)? } else { BTreeMap::new() };
        Ok(Self { auto: reading.auto, wanted: [texts, included].concat(), orders })
    }

    /// The transforms for the `training` rows. Both frames lose their ids, and their texts get the
    /// codes of the values that the schema then lists.
    pub fn learn(
        &self,
        training: &mut Frame,
        mut held_out: Option<&mut Frame>,
        choice: ScalingChoice,
        notes: &mut Vec<Message>,
        poll: Poll,
    ) -> Result<Vec<Transform>> {
        let is_id = self.find_ids(training, notes);
        let mut transforms = Vec::new();
        for column in (0..training.width).filter(|&column| !is_id[column]) {
            poll.check()?;
            let Some(counts) = count_texts(training, column) else {
                transforms.push(self.of_numbers(training, column, choice));
                continue;
            };
            let (transform, kept) = counts.transform(self.auto);
            let texts = training.schema.as_mut().and_then(|it| it.categories.get_mut(&column));
            let codes = texts.map(|texts| keep_texts(texts, &kept)).unwrap_or_default();
            recode(training, column, &codes);
            held_out.iter_mut().for_each(|frame| recode(frame, column, &codes));
            transforms.push(transform);
        }
        if is_id.contains(&true) {
            training.remove_ids(&is_id);
            held_out.iter_mut().for_each(|frame| frame.remove_ids(&is_id));
        }
        if self.auto && choice == ScalingChoice::Auto {
            add_bins(&mut transforms, training, poll)?;
        }
        Ok(transforms)
    }

    /// Whether each column is an id. Not all are, as that would leave nothing to learn from.
    fn find_ids(&self, frame: &Frame, notes: &mut Vec<Message>) -> Vec<bool> {
        let none = vec![false; frame.width];
        let Some(schema) = frame.schema.as_ref().filter(|_| self.auto && !frame.is_array) else {
            return none;
        };
        let is_open =
            |column: &usize| !self.wanted.contains(column) && !self.orders.contains_key(column);
        let is_id = |column: usize| {
            is_open(&column)
                && match count_texts(frame, column) {
                    Some(counts) => ids::is_text_id(&counts),
                    None => ids::is_numeric_id(frame, column, &schema.inputs[column]),
                }
        };
        let found: Vec<bool> = (0..frame.width).map(is_id).collect();
        let is_id = if found.contains(&false) { found.clone() } else { none };
        for column in (0..frame.width).filter(|column| is_open(column) && !is_id[*column]) {
            let is_text = schema.categories.contains_key(&column);
            let warning = match is_text {
                true if found[column] => warning!("its values do not recur, like ids"),
                false if found[column] || ids::counts_rows(frame, column) => {
                    warning!("it could be an id, but is used as a number")
                }
                _ => continue,
            };
            let warning = warning.advise("{} leaves it out", &[Setting::Ignore]);
            notes.push(warning.in_column(schema.column_name(column)).in_file(&frame.name));
        }
        is_id
    }

    fn of_numbers(&self, frame: &Frame, column: usize, choice: ScalingChoice) -> Transform {
        let counts = |&(_, row): &(f64, usize)| frame.has_weight(row);
        let mut values: Vec<f64> = match frame.times.column(column) {
            Some(times) => times.zip(0..).filter(counts).map(|(time, _)| time).collect(),
            None => frame.weighted_rows().map(|row| frame.value(row, column)).collect(),
        };
        let rows = values.len();
        values.retain(|value| !value.is_nan());
        let indicator = self.auto && values.len() < rows && !values.is_empty();
        match self.orders.get(&column) {
            Some(&order) => Transform::Date(Date::learn(&mut values, order, indicator)),
            None if is_constant(&values) => {
                Transform::Constant(Constant { value: values.first().copied(), indicator })
            }
            None => Transform::Number(Number::learn(&mut values, choice, indicator)),
        }
    }
}

/// Gives bins to the columns of numbers that have more than two values.
fn add_bins(transforms: &mut [Transform], frame: &Frame, poll: Poll) -> Result<()> {
    let values = |column| {
        frame.weighted_rows().map(move |row| frame.value(row, column)).filter(|it| !it.is_nan())
    };
    let other_inputs = transforms.iter().map(Transform::encoded_width).sum();
    let numbers = transforms.iter_mut().enumerate().filter_map(|(column, transform)| {
        let Transform::Number(number) = transform else { return None };
        two_values(values(column)).is_none().then_some((column, number))
    });
    let numbers: Vec<_> = numbers.collect();
    let most = Bins::share(numbers.len(), frame.rows, other_inputs);
    for (column, number) in numbers {
        poll.check()?;
        number.bins = Bins::learn(&mut values(column).collect::<Vec<_>>(), most);
    }
    Ok(())
}

/// Notes the gaps in `frame` that `recipe`'s model met nothing like in training.
pub fn find_new_gaps(frame: &Frame, recipe: &Recipe, findings: &mut Findings) {
    let Cells::Floats(cells) = &frame.cells else { return };
    let transforms = if recipe.auto { recipe.scaling.transforms() } else { return };
    for (at, _) in cells.iter().enumerate().filter(|(_, cell)| cell.is_nan()) {
        let (row, column) = (at / frame.width, at % frame.width);
        let Some(transform) = transforms.get(column).filter(|it| !it.knows_gaps()) else {
            continue;
        };
        findings.add(Topic::NewGap, column, || {
            let stand_in = match transform {
                Transform::OneHot(_) => "none of the known values",
                Transform::Embedding(_) => "a rare value",
                _ => "the centre of the training values",
            };
            let note = note!("training had no gap here, so this one is read as {stand_in}");
            note.at(frame.places.of(row)).in_column(recipe.column_name(column))
        });
    }
}

/// The counts of `column`, if it is text.
fn count_texts(frame: &Frame, column: usize) -> Option<Counts> {
    let texts = frame.schema.as_ref()?.categories.get(&column)?;
    let mut counts = Counts { values: vec![0; texts.len()], gaps: 0 };
    for code in frame.weighted_rows().map(|row| frame.value(row, column)) {
        *if code.is_nan() { &mut counts.gaps } else { &mut counts.values[code as usize] } += 1;
    }
    Some(counts)
}

/// Leaves the `kept` among `texts`, and gives each the code that it will have in any later file.
fn keep_texts(texts: &mut Vec<String>, kept: &[usize]) -> Vec<f32> {
    let list: Vec<String> = kept.iter().map(|&code| texts[code].clone()).collect();
    let known = Categories::new(&list);
    let code = |text: String| known.find(&text).unwrap_or(kept.len()) as f32;
    std::mem::replace(texts, list).into_iter().map(code).collect()
}

fn recode(frame: &mut Frame, column: usize, codes: &[f32]) {
    let Cells::Floats(cells) = &mut frame.cells else { return };
    for cell in cells.iter_mut().skip(column).step_by(frame.width).filter(|it| !it.is_nan()) {
        *cell = codes[*cell as usize];
    }
}
