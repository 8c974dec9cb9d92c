//! What is to be predicted, as the file has it.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;

use crate::limits;
use crate::names::Names;

/// Stands for a label that is not among a model's classes.
pub const NO_CLASS: u32 = u32::MAX;
/// The spelling of a number that is written just as it prints.
const PLAIN: u32 = u32::MAX;

/// The labels of a frame's rows.
pub struct Labels {
    /// What messages call their file.
    pub name: String,
    pub kind: LabelKind,
    pub width: usize,
    pub values: Vec<f64>,
    pub names: Vec<String>,
    /// For each row, which of `names` its number is written as. Empty if all are plain.
    pub spellings: Vec<u32>,
}

/// What the values of [`Labels`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelKind {
    Numbers,
    /// Numbers that the format declares to count classes from 0.
    Indices,
    /// The numbers of `names`.
    Text,
    /// The numbers of a model's classes, or [`NO_CLASS`]. A new model's are `names`.
    Classes,
}

impl Labels {
    pub fn new(name: &str, kind: LabelKind, width: usize) -> Self {
        let (values, names, spellings) = Default::default();
        Self { name: name.to_owned(), kind, width, values, names, spellings }
    }

    /// What two rows of one label have in common only if it is written the same in both.
    pub fn key(&self, row: usize) -> (u64, u32) {
        ((self.values[row] + 0.0).to_bits(), self.spellings.get(row).copied().unwrap_or(PLAIN))
    }

    /// The label with this [`key`](Self::key), as the file spells it.
    pub fn spell(&self, (bits, spelling): (u64, u32)) -> String {
        match (self.kind, spelling) {
            (LabelKind::Text, _) => self.names[f64::from_bits(bits) as usize].clone(),
            (_, PLAIN) => f64::from_bits(bits).to_string(),
            _ => self.names[spelling as usize].clone(),
        }
    }

    /// A copy of some rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            name: self.name.clone(),
            values: self.values[rows.start * self.width..rows.end * self.width].to_vec(),
            names: self.names.clone(),
            spellings: self.spellings.get(rows).unwrap_or_default().to_vec(),
            ..*self
        }
    }
}

/// Collects how a column of numbers is written. If they turn out to be classes, `1.1` and `1.10`
/// are two, and so are ids that differ only beyond the digits of an `f64`.
#[derive(Default)]
pub struct Spellings {
    names: Names,
    by_cell: HashMap<Box<[u8]>, u32>,
    rows: Vec<u32>,
}

impl Spellings {
    /// Notes that the label of `row` is written as `cell`, which has this `text`. Rows come in order.
    /// Says whether no earlier row had the cell.
    pub fn add<'a>(
        &mut self,
        row: usize,
        cell: &[u8],
        text: impl FnOnce() -> Cow<'a, str>,
    ) -> bool {
        let known = self.by_cell.get(cell).copied();
        if known.is_none() && self.are_too_many() {
            return true;
        }
        let spelling = known.unwrap_or_else(|| {
            let text = text();
            let spelling =
                if is_plain(text.as_bytes()) { PLAIN } else { self.names.add(&text) as u32 };
            self.by_cell.insert(cell.into(), spelling);
            spelling
        });
        self.rows.resize(row, PLAIN);
        self.rows.push(spelling);
        known.is_none()
    }

    /// Whether they are more than can be classes.
    pub fn are_too_many(&self) -> bool {
        self.by_cell.len() > limits::CLASSES
    }

    pub fn attach_to(mut self, labels: &mut Labels) {
        if !self.rows.is_empty() {
            self.rows.resize(labels.values.len(), PLAIN);
            (labels.names, labels.spellings) = (self.names.into_list(), self.rows);
        }
    }
}

/// Whether `cell` is a whole number that an `f64` holds, and prints as it is written.
pub fn is_plain(cell: &[u8]) -> bool {
    let digits = cell.strip_prefix(b"-").unwrap_or(cell);
    cell == b"0"
        || matches!(digits, [b'1'..=b'9', ..])
            && digits.len() <= f64::DIGITS as usize
            && digits.iter().all(u8::is_ascii_digit)
}
