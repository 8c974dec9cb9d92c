//! What is said to the user: where, what, and which setting would help.

use std::fmt;

use crate::ErrorKind;
use crate::text::shortened;

/// A problem, a warning or a note. It displays as one line.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    level: Level,
    file: Option<String>,
    place: Option<Place>,
    column: Option<ColumnName>,
    pub(crate) text: String,
    /// A sentence with a `{}` for each setting.
    pub(crate) advice: Option<(&'static str, &'static [Setting])>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Level {
    Note,
    Warning,
    Problem(ErrorKind),
}

/// Where a user finds a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// In text, counted from 1.
    Line(u64),
    /// In an array, counted from 0.
    Row(u64),
}

/// Where a user finds a column.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnName {
    Named(String),
    Index(usize),
}

/// An option that a message advises. Each front end has its own name for it, and it displays as
/// this crate's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each displays as the option that it stands for")]
pub enum Setting {
    Activation,
    Categorical,
    Classes,
    Classify,
    DateOrder,
    Decimal,
    Delimiter,
    DropMissing,
    FillMissing,
    Header,
    Ignore,
    Include,
    Keep,
    Label,
    Labels,
    Loss,
    NoHeader,
    Regress,
    RowWeights,
    Validation,
}

impl Message {
    pub(crate) fn problem(kind: ErrorKind, text: String) -> Self {
        Self { level: Level::Problem(kind), ..Self::note(text) }
    }

    pub(crate) fn warning(text: String) -> Self {
        Self { level: Level::Warning, ..Self::note(text) }
    }

    pub(crate) fn note(text: String) -> Self {
        Self { level: Level::Note, file: None, place: None, column: None, text, advice: None }
    }

    /// Names the file, unless one is named already.
    pub(crate) fn in_file(mut self, name: &str) -> Self {
        self.file.get_or_insert_with(|| name.to_owned());
        self
    }

    pub(crate) fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Takes its line for the number of a row in memory.
    pub(crate) fn in_rows(self) -> Self {
        Self { place: self.line().map(Place::Row).or(self.place), ..self }
    }

    pub(crate) fn in_column(self, column: ColumnName) -> Self {
        Self { column: Some(column), ..self }
    }

    pub(crate) fn advise(self, advice: &'static str, settings: &'static [Setting]) -> Self {
        Self { advice: Some((advice, settings)), ..self }
    }

    /// Another message of the same level.
    pub(crate) fn sibling(&self, text: String) -> Self {
        Self { level: self.level, advice: self.advice, ..Self::note(text) }
    }

    /// What sort of problem it is; `None` for a warning or a note.
    pub fn kind(&self) -> Option<ErrorKind> {
        if let Level::Problem(kind) = self.level { Some(kind) } else { None }
    }

    /// Whether the work went on, but its result may be wrong.
    pub fn is_warning(&self) -> bool {
        self.level == Level::Warning
    }

    /// The line of a table that it is about, counted from 1.
    pub fn line(&self) -> Option<u64> {
        if let Some(Place::Line(line)) = self.place { Some(line) } else { None }
    }

    /// The row of an array or of a caller's rows that it is about, counted from 0.
    pub fn row(&self) -> Option<u64> {
        if let Some(Place::Row(row)) = self.place { Some(row) } else { None }
    }

    /// The name of the column that it is about.
    pub fn column(&self) -> Option<&str> {
        if let Some(ColumnName::Named(name)) = &self.column { Some(name) } else { None }
    }

    /// The message, with the caller's `name` for each setting that it advises.
    pub fn worded(&self, name: impl Fn(Setting) -> String) -> String {
        let mut words = self.without_advice();
        if let Some((advice, settings)) = self.advice {
            words += "; ";
            let mut names = settings.iter().copied().map(name);
            for part in advice.split("{}") {
                words.extend([part.to_owned()].into_iter().chain(names.next()));
            }
        }
        words
    }

    pub(crate) fn without_advice(&self) -> String {
        let position = match (self.place, &self.column) {
            (Some(Place::Row(row)), Some(column @ ColumnName::Index(_))) => {
                Some(format!("row {row}, {column}"))
            }
            (Some(place), Some(column)) => Some(format!("{place}, {column}")),
            (Some(place), None) => Some(place.to_string()),
            (None, column) => column.as_ref().map(ColumnName::to_string),
        };
        let warning = self.is_warning().then_some("warning");
        let parts = [warning, self.file.as_deref(), position.as_deref(), Some(&self.text)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(|setting| setting.to_string()))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Row(row) => write!(f, "row {row} (counting from 0)"),
        }
    }
}

impl ColumnName {
    /// For a list of columns.
    pub fn brief(&self) -> String {
        match self {
            Self::Named(name) => shortened(name),
            Self::Index(index) => format!("column {index}"),
        }
    }
}

impl fmt::Display for ColumnName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => write!(f, "column \"{}\"", shortened(name)),
            Self::Index(index) => write!(f, "column {index} (counting from 0)"),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Activation => "`Model::activation`",
            Self::Categorical => "`categorical`",
            Self::Classes => "`classes`",
            Self::Classify => "`Task::Classify`",
            Self::DateOrder => "`date_order`",
            Self::Decimal => "`decimal`",
            Self::Delimiter => "`delimiter`",
            Self::DropMissing => "`Missing::Drop`",
            Self::FillMissing => "`Missing::Fill`",
            Self::Header => "`header = Some(true)`",
            Self::Ignore => "`ignore`",
            Self::Include => "`include`",
            Self::Keep => "`keep`",
            Self::Label => "`label`",
            Self::Labels => "`labels`",
            Self::Loss => "`loss`",
            Self::NoHeader => "`header = Some(false)`",
            Self::Regress => "`Task::Regress`",
            Self::RowWeights => "`row_weights`",
            Self::Validation => "`validation`",
        })
    }
}
