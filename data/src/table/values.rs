//! The different values of a text column.

use std::collections::HashMap;

use super::cell;
use crate::findings::{Findings, Topic};
use crate::gaps::{Cell, Gap};
use crate::message::Place;
use crate::names::{Categories, Names, meaning};
use crate::text::shortened;
use crate::transform::Transform;
use crate::{DateOrder, Message, Recipe, dates, limits};

/// Comparing a cell with this many spellings is quicker than decoding and hashing it.
const MOST_SPELLINGS: usize = 16;

/// Numbers the cells of one column.
pub struct Values {
    pub set: ValueSet,
    /// The first cells as the file had them, each with its separator, and their codes.
    spellings: Vec<(Box<[u8]>, f64)>,
}

pub enum ValueSet {
    New(NewValues),
    Known(KnownValues),
    /// A model reads it as dates, whose codes are their times.
    Dates(Option<DateOrder>),
}

/// The values of a column that a model is yet to learn.
pub struct NewValues {
    pub names: Names,
    /// The line that each first came in.
    lines: Vec<Place>,
    /// Whether `NA` can be one.
    verbatim: bool,
    limit: usize,
}

/// The values that a model has for a column.
pub struct KnownValues {
    pub categories: Categories,
    /// Those that it has an input for, but never saw.
    unseen: Vec<usize>,
    others: Others,
}

/// What a model does with a value that it does not know.
#[derive(Clone, Copy, PartialEq)]
enum Others {
    AreMissing,
    /// These two give it the code after the last.
    HaveNoInput,
    AreRare,
}

impl Values {
    pub fn new(verbatim: bool, limit: usize) -> Self {
        let (names, lines) = Default::default();
        let set = ValueSet::New(NewValues { names, lines, verbatim, limit });
        Self { set, spellings: Vec::new() }
    }

    pub fn known(values: KnownValues) -> Self {
        Self { set: ValueSet::Known(values), spellings: Vec::new() }
    }

    pub fn dates(order: Option<DateOrder>) -> Self {
        Self { set: ValueSet::Dates(order), spellings: Vec::new() }
    }

    /// The code of the cell that `bytes` starts with, if it is a common one, and what follows.
    pub fn leading_code<'a>(&self, bytes: &'a [u8]) -> Option<(f64, &'a [u8])> {
        let first = bytes.first()?;
        let mut likely = self.spellings.iter().filter(|(spelling, _)| spelling[0] == *first);
        likely.find_map(|(spelling, code)| Some((*code, bytes.strip_prefix(&**spelling)?)))
    }

    /// The code of `cell`, which the file has as `spelling`.
    pub fn code(
        &mut self,
        cell: Cell,
        spelling: &[u8],
        findings: &mut Findings,
    ) -> Result<f64, Gap> {
        let (code, names) = match &mut self.set {
            ValueSet::New(values) => (values.code(cell)?, values.names.list()),
            ValueSet::Known(values) => (values.code(cell, findings)?, values.categories.list()),
            ValueSet::Dates(order) => return dates::seconds(cell.text, *order),
        };
        // Other spellings of a known value are counted, so they do not take the fast path.
        let is_exact = || names.get(code as usize).is_some_and(|name| name == cell.text);
        if self.spellings.len() < MOST_SPELLINGS && is_exact() {
            self.spellings.push((spelling.into(), code));
        }
        Ok(code)
    }
}

impl NewValues {
    fn code(&mut self, Cell { text, place, .. }: Cell) -> Result<f64, Gap> {
        let code = match self.names.find(text) {
            Some(code) => code,
            None if text.is_empty() || !self.verbatim && cell::is_missing(text) => {
                return Err(Gap::Missing);
            }
            None if self.lines.len() == self.limit => return Err(Gap::TooMany(self.limit)),
            None => {
                self.lines.push(place);
                self.names.add(text)
            }
        };
        Ok(code as f64)
    }

    /// Whether a value first came in `line`.
    pub fn is_new_in(&self, line: Place) -> bool {
        self.lines.contains(&line)
    }

    /// A warning about the first two values that were probably meant to be the same.
    pub fn near_duplicate(&self) -> Option<Message> {
        let mut seen = HashMap::new();
        let is_one_letter = |name: &str| name.chars().count() == 1 && !cell::is_number(name);
        let names = self.names.list().iter().zip(&self.lines).take(limits::CLASSES);
        names.filter(|(name, _)| !is_one_letter(name)).find_map(|(name, line)| {
            let (name, first) = (shortened(name), shortened(seen.insert(meaning(name), name)?));
            Some(warning!("\"{name}\" is taken to differ from \"{first}\"").at(*line))
        })
    }
}

impl KnownValues {
    pub fn new(list: &[String]) -> Self {
        Self { categories: Categories::new(list), unseen: Vec::new(), others: Others::AreMissing }
    }

    /// Those of `column`, if it is text. Further training may have the values that the first lacked.
    pub fn for_training(recipe: &Recipe, column: usize) -> Option<Self> {
        let others = match recipe.scaling.transforms().get(column) {
            None => Others::AreMissing,
            Some(Transform::Embedding(_)) => Others::AreRare,
            Some(_) => Others::HaveNoInput,
        };
        Some(Self { others, ..Self::new(recipe.categories(column)?) })
    }

    /// Those that `recipe`'s model can predict from, if `column` is text.
    pub fn of(recipe: &Recipe, column: usize) -> Option<Self> {
        let unseen = recipe.ranges.unseen.get(&column).cloned().unwrap_or_default();
        Some(Self { unseen, ..Self::for_training(recipe, column)? })
    }

    /// The code of `cell`, which may be another spelling of a value.
    pub fn code(&self, cell: Cell, findings: &mut Findings) -> Result<f64, Gap> {
        let exact = self.categories.exact(cell.text);
        if exact.is_none() && cell::is_missing(cell.text) {
            return Err(Gap::Missing);
        }
        let code = exact.or_else(|| self.categories.find(cell.text));
        let Some(code) = code.filter(|code| self.unseen.binary_search(code).is_err()) else {
            return self.other(cell, findings);
        };
        if exact.is_none() {
            findings.add(Topic::Respelling, cell.column, || {
                let (text, known) =
                    (shortened(cell.text), shortened(&self.categories.list()[code]));
                let note =
                    note!("\"{text}\" is read as \"{known}\", as the training data spells it");
                note.at(cell.place).in_column((cell.name)())
            });
        }
        Ok(code as f64)
    }

    fn other(&self, cell: Cell, findings: &mut Findings) -> Result<f64, Gap> {
        if self.others == Others::AreMissing {
            return Err(Gap::Unknown);
        }
        findings.add(Topic::Input(Gap::Unknown), cell.column, || {
            let text = shortened(cell.text);
            let message = match self.others {
                Others::AreRare => {
                    note!(
                        "\"{text}\" was rare or absent in training, so it is read as a rare value"
                    )
                }
                _ => warning!("\"{text}\" was not in the training data, so it sets no input"),
            };
            message.at(cell.place).in_column((cell.name)())
        });
        Ok(self.categories.list().len() as f64)
    }
}
