//! Which values the training rows had.
//!
//! The weights on an input that never varied are as good as random, so a recipe holds such an input
//! at its training value. The same goes for a text value that no training row has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::findings::{Findings, Topic};
use crate::frame::{Cells, Frame};
use crate::scaling::{Scaling, Standard};
use crate::text::number;
use crate::transform::Transform;
use crate::{Recipe, limits};

/// A value is far outside the training range when it is this many widths of the range away.
const FAR: f64 = 3.0;
/// The range that is assumed for a model that has none, in standard deviations from the mean.
const ASSUMED_RANGE: f64 = 10.0;
/// Rounding errors leave no more different values than this.
const FEW_VALUES: usize = 8;
/// Stands in a text column's range for a missing value.
const NO_TEXT: f64 = -1.0;

/// Empty where the training rows are not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    /// Each column's least and greatest value. Those of a text column are its values' numbers.
    pub columns: Vec<[f64; 2]>,
    /// For a text column, the numbers of its values that no training row has, in order.
    pub unseen: BTreeMap<usize, Vec<usize>>,
}

impl Ranges {
    /// Those of the rows in `frame` that have any weight, and of any that `recipe` learnt before.
    pub fn learn(frame: &Frame, recipe: &Recipe) -> Self {
        if frame.width > limits::RANGED_COLUMNS {
            return Self::default();
        }
        let extremes = match &frame.cells {
            Cells::Bytes(cells) => extremes(frame, cells, u8::MIN, u8::MAX),
            Cells::Floats(cells) => extremes(frame, cells, f32::NEG_INFINITY, f32::INFINITY),
        };
        let (mut ranges, earlier) = (Self::default(), &recipe.ranges);
        for (column, (mut range, has_gap)) in extremes.into_iter().enumerate() {
            // These say themselves what they know.
            if let Some(value) = match recipe.scaling.transforms().get(column) {
                Some(Transform::OneHot(_) | Transform::Embedding(_)) => Some(NO_TEXT),
                Some(constant @ Transform::Constant(_)) => Some(constant.standard().mean),
                _ => None,
            } {
                ranges.columns.push([value; 2]);
                continue;
            }
            let values = recipe.categories(column);
            let filling = values.map_or(recipe.scaling.standard(column).mean, |_| NO_TEXT);
            let before = earlier.columns.get(column);
            let is_empty = range[0] > range[1];
            for &value in
                before.into_iter().flatten().chain((has_gap || is_empty).then_some(&filling))
            {
                range = [range[0].min(value), range[1].max(value)];
            }
            match values {
                None if is_rounding(range, || are_few(values_of(frame, column))) => {
                    range = [before.unwrap_or(&range)[0]; 2];
                }
                None => {}
                Some(values) => {
                    let mut is_seen = vec![false; values.len()];
                    for code in values_of(frame, column) {
                        is_seen[code as usize] = true;
                    }
                    let is_new = |code| before.is_none() || earlier.is_unseen(column, code);
                    let unseen = (0..values.len()).filter(|&code| !is_seen[code] && is_new(code));
                    let unseen: Vec<usize> = unseen.collect();
                    ranges.unseen.extend((!unseen.is_empty()).then_some((column, unseen)));
                }
            }
            ranges.columns.push(range);
        }
        ranges
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Each column that did not vary, with its value. NaN is a text that was always missing.
    pub fn constants<'a>(&'a self, recipe: &'a Recipe) -> impl Iterator<Item = (usize, f64)> + 'a {
        let constant = self.columns.iter().enumerate().filter(|(_, [least, most])| least == most);
        constant.map(|(column, &[value, _])| {
            let is_missing = value == NO_TEXT && recipe.categories(column).is_some();
            (column, if is_missing { f64::NAN } else { value })
        })
    }

    pub fn is_unseen(&self, column: usize, code: usize) -> bool {
        self.unseen.get(&column).is_some_and(|codes| codes.binary_search(&code).is_ok())
    }

    /// Whether using them with `recipe` cannot go wrong.
    pub fn fit(&self, recipe: &Recipe) -> bool {
        let count = |column: usize| recipe.categories(column).map(<[String]>::len);
        let are_codes = |(column, range): (usize, &[f64; 2])| {
            count(column).is_none_or(|count| range.iter().all(|&code| code < count as f64))
        };
        (self.is_empty() || self.columns.len() == recipe.columns)
            && self.columns.iter().enumerate().all(are_codes)
            && self.unseen.iter().all(|(&column, codes)| {
                codes.is_sorted() && codes.iter().all(|&code| Some(code) < count(column))
            })
    }
}

/// Warns of the values in `frame` that are far outside what `recipe`'s model learnt.
pub fn find_far_values(frame: &Frame, recipe: &Recipe, findings: &mut Findings) {
    let ranges = known_ranges(recipe);
    let bounds = ranges.iter().enumerate().map(|(column, &[least, most])| {
        let margin = match recipe.categories(column) {
            Some(_) => f64::INFINITY,
            None if least == most => least.abs() * 1e-6 + 1e-12,
            None => FAR * (most - least),
        };
        [least - margin, most + margin].map(|bound| (bound - frame.origin(column)) as f32)
    });
    let bounds: Vec<[f32; 2]> = bounds.collect();
    let mut warn = |row: usize, column: usize| {
        findings.add(Topic::FarOutside, column, || {
            let [least, most] = ranges[column].map(number);
            let value = number(frame.value(row, column));
            let warning = match ranges[column] {
                _ if recipe.date_order(column).is_some() => {
                    warning!("the date is far outside the training range")
                }
                _ if recipe.scaling.transforms().get(column).is_some_and(Transform::is_empty) => {
                    warning!("{value} has no effect, as no training row had a value here")
                }
                _ if recipe.ranges.is_empty() => {
                    warning!("{value} is far outside the training range")
                }
                [one, other] if one == other => {
                    warning!("{value} has no effect, as every training row had {least}")
                }
                _ => warning!("{value} is far outside the training range, {least} to {most}"),
            };
            warning.at(frame.places.of(row)).in_column(recipe.column_name(column))
        });
    };
    match &frame.cells {
        // So it is with most images, which then need no pass.
        Cells::Bytes(_) if bounds.iter().all(|&[low, high]| low <= 0.0 && high >= 255.0) => {}
        Cells::Bytes(cells) => for_each_outside(cells, frame.width, &bounds, &mut warn),
        Cells::Floats(cells) => for_each_outside(cells, frame.width, &bounds, &mut warn),
    }
}

/// Gives `found` the row and column of each cell that is outside its column's `bounds`.
fn for_each_outside<T: Copy + Into<f32>>(
    cells: &[T],
    width: usize,
    bounds: &[[f32; 2]],
    found: &mut impl FnMut(usize, usize),
) {
    for (row, cells) in cells.chunks(width).enumerate() {
        for (column, (&cell, &[low, high])) in cells.iter().zip(bounds).enumerate() {
            let cell: f32 = cell.into();
            if cell < low || cell > high {
                found(row, column);
            }
        }
    }
}

/// The range to judge each column's values by; empty if nothing is known.
fn known_ranges(recipe: &Recipe) -> Vec<[f64; 2]> {
    let learnt = &recipe.ranges.columns;
    match &recipe.scaling {
        Scaling::Standard(standards) if learnt.is_empty() => {
            let range = |one: &Standard| [-ASSUMED_RANGE, ASSUMED_RANGE].map(|z| one.undo(z));
            standards.iter().map(range).collect()
        }
        // Such an array's columns share a scale, as an image's pixels do.
        Scaling::None | Scaling::Bytes if recipe.schema.is_none() => {
            let all = learnt.iter().copied().reduce(|[a, b], [c, d]| [a.min(c), b.max(d)]);
            all.map_or(Vec::new(), |all| vec![all; learnt.len()])
        }
        _ => learnt.clone(),
    }
}

/// Each column's least and greatest value, and whether it has a gap.
fn extremes<T: Copy + PartialOrd + Into<f64>>(
    frame: &Frame,
    cells: &[T],
    lowest: T,
    highest: T,
) -> Vec<([f64; 2], bool)> {
    let width = frame.width;
    let (mut least, mut most, mut gaps) =
        (vec![highest; width], vec![lowest; width], vec![false; width]);
    for (_, row) in cells.chunks(width).enumerate().filter(|(row, _)| frame.has_weight(*row)) {
        for (((&x, least), most), gap) in row.iter().zip(&mut least).zip(&mut most).zip(&mut gaps) {
            *least = if x < *least { x } else { *least };
            *most = if x > *most { x } else { *most };
            *gap |= x.partial_cmp(&x).is_none();
        }
    }
    let range =
        |column: usize| [least[column], most[column]].map(|x| x.into() + frame.origin(column));
    (0..width).map(|column| (range(column), gaps[column])).collect()
}

/// Whether the values in a range differ only by rounding errors.
fn is_rounding([least, most]: [f64; 2], has_few_values: impl FnOnce() -> bool) -> bool {
    let (width, size) = (most - least, least.abs().max(most.abs()));
    let f64_error = 16.0 * f64::EPSILON;
    // Dates and times span as little of their size as an `f32`'s error does, but whole units.
    let is_f32_error = width <= 4.0 * f64::from(f32::EPSILON) * size && width < 0.01;
    width <= f64_error * size || (is_f32_error || size <= f64_error) && has_few_values()
}

/// Whether `values` differ only by rounding errors, if at all.
pub fn is_constant(values: &[f64]) -> bool {
    let range = values.iter().map(|&x| [x; 2]).reduce(|[a, b], [x, _]| [a.min(x), b.max(x)]);
    range.is_none_or(|range| is_rounding(range, || are_few(values.iter().copied())))
}

fn are_few(mut values: impl Iterator<Item = f64>) -> bool {
    let mut different = Vec::new();
    values.all(|value| {
        if !different.contains(&value) {
            different.push(value);
        }
        different.len() <= FEW_VALUES
    })
}

fn values_of(frame: &Frame, column: usize) -> impl Iterator<Item = f64> {
    frame.weighted_rows().map(move |row| frame.value(row, column)).filter(|value| !value.is_nan())
}
