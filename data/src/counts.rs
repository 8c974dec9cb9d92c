//! Whether a few whole numbers are likelier to be a count or a rating than the numbers of classes.

use std::collections::BTreeMap;

use crate::names::{is_among, words};

/// Words in a label's name, in the singular, that say which it is.
const CLASS_WORDS: [&str; 13] = [
    "class", "label", "category", "type", "kind", "group", "cluster", "segment", "digit", "code",
    "id", "species", "status",
];
const QUANTITY_WORDS: [&str; 22] = [
    "count", "n", "num", "number", "total", "amount", "quantity", "qty", "visit", "rating",
    "score", "star", "point", "quality", "age", "year", "month", "week", "day", "hour", "size",
    "price",
];
const COUNT_PREFIXES: [&str; 5] = ["n", "num", "number", "count", "total"];
/// Fewer values than this have no shape to judge by.
const LEAST_VALUES: usize = 5;
/// The largest count is in at most this share as many rows as the commonest.
const THIN_TAIL: f64 = 0.2;
/// The standard deviations by which a frequency may break a shape by chance.
const CHANCE: f64 = 3.0;

/// Why the whole-number `labels` of the column called `name` look like a quantity, if they do.
pub fn sign_of_quantity(labels: &[f64], name: &str) -> Option<&'static str> {
    let words = words(name);
    let has = |list: &[&str]| words.iter().any(|word| is_among(word, list));
    // `species_count` and `n_classes` count what their other word names.
    let counts = words.first().is_some_and(|word| COUNT_PREFIXES.contains(&word.as_str()))
        || words.last().is_some_and(|word| is_among(word, &["count", "total"]));
    let mut rows = BTreeMap::new();
    labels.iter().for_each(|&label| *rows.entry(label as i64).or_insert(0.0) += 1.0);
    let rows: Vec<f64> = rows.into_values().collect();
    if has(&CLASS_WORDS) && !counts {
        None
    } else if has(&QUANTITY_WORDS) {
        Some("the column's name suggests one")
    } else if rows.len() < LEAST_VALUES {
        None
    } else if rows.len() * 2 > labels.len() {
        Some("few of them recur")
    } else {
        has_peak_and_tail(&rows).then_some("they thin out from one peak, as counts do")
    }
}

/// Whether these frequencies fall on both sides of the highest, and end low.
fn has_peak_and_tail(rows: &[f64]) -> bool {
    let peak =
        (0..rows.len()).max_by(|&one, &other| rows[one].total_cmp(&rows[other])).unwrap_or(0);
    let falls = |side: Vec<&f64>| {
        let mut lowest = rows[peak];
        side.into_iter().all(|&next| {
            lowest = lowest.min(next);
            next - lowest <= CHANCE * (next + lowest).sqrt()
        })
    };
    let last = rows[rows.len() - 1];
    last <= THIN_TAIL * rows[peak]
        && rows[peak] - last > CHANCE * (rows[peak] + last).sqrt()
        && falls(rows[peak..].iter().collect())
        && falls(rows[..peak].iter().rev().collect())
}
