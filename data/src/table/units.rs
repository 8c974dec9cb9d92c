//! Numbers that are written with a currency sign or a unit, like `$5` or `12 kg`.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::cell::{self, Notation};
use crate::gaps::Gap;

/// The share of a column's sample that has to agree on its unit.
const LEAST_SHARE: f64 = 0.95;
/// In a file with decimal points, a comma in an amount of one of these sets off thousands.
const COMMA_GROUPED: [&str; 4] = ["$", "£", "¥", "₹"];

/// What stands around each number of a column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    before: String,
    after: String,
}

impl Unit {
    /// The one that nearly all of `texts` have, if any.
    pub fn of(texts: &[String]) -> Option<Self> {
        // With so large a share, the first few are enough to find it.
        let mut units = texts.iter().take(5).map(|text| {
            let (_, before, _, after) = split(text);
            Self { before: before.to_owned(), after: after.to_owned() }
        });
        units.find(|unit| {
            // Bare numbers do not count, as `900` is not in the unit of `1.5k`.
            let has_it =
                |text: &&String| !cell::is_number(text) && cell::is_number(&unit.strip(text));
            let is_minus = unit.to_string().contains(['(', '-', '\u{2212}']);
            !is_minus
                && texts.iter().filter(has_it).count() as f64 >= LEAST_SHARE * texts.len() as f64
        })
    }

    /// The number in `text`, which has this unit or none.
    pub fn number(&self, text: &str, mut notation: Notation) -> Result<f64, Gap> {
        notation.groups |= notation.mark == Some('.') && COMMA_GROUPED.contains(&&*self.before);
        notation.number(&self.strip(text))
    }

    /// `text` without this unit. With any other, it stays as it is and so is no number.
    fn strip<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match split(text) {
            (_, before, _, after) if before != self.before || after != self.after => text.into(),
            ("", _, number, _) => number.into(),
            (sign, _, number, _) => format!("{sign}{number}").into(),
        }
    }
}

impl std::fmt::Display for Unit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.before, self.after)
    }
}

/// Any leading minus, what is before the number, the number, and what is after it.
fn split(text: &str) -> (&str, &str, &str, &str) {
    let (sign, text) = text.split_at(usize::from(text.starts_with('-')));
    let start =
        text.find(|it: char| it.is_ascii_digit() || "-.".contains(it)).unwrap_or(text.len());
    let (before, rest) = text.split_at(start);
    let (number, after) =
        rest.split_at(rest.rfind(|it: char| it.is_ascii_digit()).map_or(0, |at| at + 1));
    (sign, before.trim(), number, after.trim())
}
