//! Cells that have no value: refused, filled in or dropped, and counted so that none goes unseen.

use std::collections::BTreeMap;

use crate::Setting::{Categorical, Decimal, DropMissing, FillMissing, Ignore};
use crate::findings::{Findings, Topic};
use crate::message::{ColumnName, Place};
use crate::text::{counted, shortened};
use crate::weights::WEIGHT_RULE;
use crate::{DateOrder, Message, Missing, Recipe, Result, Setting};

/// The most columns that a note lists.
const MOST_COLUMNS: usize = 8;

/// Why a cell has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// Its column has more different texts than this.
    TooMany(usize),
    Missing,
    NotANumber,
    /// Like `1,234`, where the rest of the file does not settle it.
    Ambiguous,
    TooLarge,
    /// A text that was not in the training data.
    Unknown,
    NotADate,
    /// Like `01/02/2024`, in a column whose order is not known.
    AmbiguousDate,
    /// A date that does not fit its column's order.
    OtherOrder(DateOrder),
}

/// What is done about a gap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GapRule {
    Refuse,
    Fill,
    Drop,
    /// The recipe tells the model of it. What can be read in two ways is still refused.
    Mark,
}

impl GapRule {
    /// The rule for a model that `recipe` was learnt for or, with none, one that may be `auto`.
    pub fn of(missing: Missing, recipe: Option<&Recipe>, auto: bool) -> Self {
        match (missing, recipe) {
            (Missing::Auto, None) if auto => Self::Mark,
            (Missing::Auto, Some(recipe)) if recipe.auto => {
                if recipe.scaling.transforms().is_empty() { Self::Fill } else { Self::Mark }
            }
            (Missing::Auto | Missing::Error, _) => Self::Refuse,
            (Missing::Fill, _) => Self::Fill,
            (Missing::Drop, _) => Self::Drop,
        }
    }
}

/// What a column is read as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Label,
    Weight,
}

/// A cell that has a gap.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub text: &'a str,
    pub place: Place,
    pub column: usize,
    pub name: &'a dyn Fn() -> ColumnName,
    pub role: Role,
    /// Whether it would have a value if its column were declared to be text.
    pub may_be_text: bool,
}

pub struct Gaps {
    pub rule: GapRule,
    needs_labels: bool,
    pub findings: Findings,
    /// By column, the cells that were filled in, and those whose row was dropped.
    filled: BTreeMap<usize, (ColumnName, usize)>,
    dropped: BTreeMap<usize, (ColumnName, usize)>,
    pub dropped_rows: usize,
    /// The first column of labels in which a gap dropped a row.
    label: Option<usize>,
}

impl Gaps {
    pub fn new(rule: GapRule, needs_labels: bool) -> Self {
        let (findings, filled, dropped) = Default::default();
        Self { rule, needs_labels, findings, filled, dropped, dropped_rows: 0, label: None }
    }

    /// Deals with the `gap` in `cell`, and says whether its row can stay.
    pub fn handle(&mut self, gap: Gap, cell: Cell) -> bool {
        let topic = match cell.role {
            Role::Input => Topic::Input(gap),
            Role::Label if !self.needs_labels => return true,
            Role::Label => Topic::Label(gap),
            Role::Weight => Topic::Weight,
        };
        let is_refused = match (gap, cell.role) {
            (Gap::TooMany(_), _) => true,
            (Gap::Unknown, _) => false,
            (_, Role::Weight) => gap != Gap::Missing || self.rule != GapRule::Drop,
            (Gap::Ambiguous | Gap::AmbiguousDate | Gap::OtherOrder(_), _) => {
                matches!(self.rule, GapRule::Refuse | GapRule::Mark)
            }
            _ => self.rule == GapRule::Refuse,
        };
        let located = |message: Message| message.at(cell.place).in_column((cell.name)());
        if is_refused {
            self.findings.add(topic, cell.column, || located(cell.problem(gap)));
            return false;
        }
        if gap != Gap::Missing {
            let warning = || warning!("{}, so it is treated as missing", cell.explain(gap));
            self.findings.add(topic, cell.column, || located(warning()));
        }
        if gap == Gap::Unknown || self.rule == GapRule::Mark && cell.role == Role::Input {
            return true;
        }
        if cell.role == Role::Label {
            self.label.get_or_insert(cell.column);
        }
        let is_filled = self.rule == GapRule::Fill && cell.role == Role::Input;
        let counts = if is_filled { &mut self.filled } else { &mut self.dropped };
        counts.entry(cell.column).or_insert_with(|| ((cell.name)(), 0)).1 += 1;
        is_filled
    }

    /// The problem of a file whose rows were all dropped, if that is for lack of labels.
    pub fn no_labels(&self) -> Option<Message> {
        let (name, _) = self.dropped.get(&self.label?).filter(|it| it.1 >= self.dropped_rows)?;
        let problem = problem!(Labels, "no row has a label, so there is nothing to learn");
        Some(problem.in_column(name.clone()).advise("is {} right?", &[Setting::Label]))
    }

    /// What the user should know, unless a cell or a row was refused.
    pub fn finish(&self) -> Result<Vec<Message>> {
        let by_column = |counts: &BTreeMap<usize, (ColumnName, usize)>| {
            let shown = counts.values().take(MOST_COLUMNS);
            let shown: Vec<_> = shown.map(|(name, n)| format!("{n} in {}", name.brief())).collect();
            shown.join(", ") + if counts.len() > MOST_COLUMNS { ", ..." } else { "" }
        };
        let mut notes = Vec::new();
        if !self.filled.is_empty() {
            let values = counted(self.filled.values().map(|(_, count)| count).sum(), "value");
            notes.push(note!("filled in {values}: {}", by_column(&self.filled)));
        }
        if self.dropped_rows > 0 {
            let rows = counted(self.dropped_rows, "row");
            notes.push(note!("dropped {rows} for missing values: {}", by_column(&self.dropped)));
        }
        notes.extend(self.findings.finish()?);
        Ok(notes)
    }
}

impl Cell<'_> {
    fn explain(&self, gap: Gap) -> String {
        let text = shortened(self.text);
        match gap {
            Gap::TooMany(limit) => format!("it has more than the limit of {limit} different texts"),
            Gap::Missing if text.is_empty() => "the value is missing".to_owned(),
            Gap::Missing => format!("the value is missing (\"{text}\")"),
            Gap::NotANumber => format!("\"{text}\" is not a number"),
            Gap::Ambiguous => format!("\"{text}\" is ambiguous"),
            Gap::TooLarge => format!("{text} is too large for an f32"),
            Gap::Unknown => format!("\"{text}\" was not in the training data"),
            Gap::NotADate => format!("\"{text}\" is not a date"),
            Gap::AmbiguousDate => format!("\"{text}\" has its day or its month first"),
            Gap::OtherOrder(order) => {
                format!("\"{text}\" does not fit the column's order, {}", order.words())
            }
        }
    }

    fn problem(&self, gap: Gap) -> Message {
        let problem = problem!(Value, "{}", self.explain(gap));
        match (gap, self.role, self.may_be_text) {
            (Gap::TooMany(_), ..) => {
                problem!(TooLarge, "{}", problem.text).advise("leave it out with {}", &[Ignore])
            }
            (Gap::Ambiguous, ..) => {
                problem.advise("give the file's decimal mark with {}", &[Decimal])
            }
            (Gap::AmbiguousDate | Gap::OtherOrder(_), ..) => {
                problem.advise("write it as 2024-01-31, or give {}", &[Setting::DateOrder])
            }
            (Gap::Missing, Role::Weight, _) => {
                problem!(Value, "the weight is missing; {WEIGHT_RULE}")
                    .advise("or drop such rows with {}", &[DropMissing])
            }
            (_, Role::Weight, _) => {
                problem!(Value, "the weight is \"{}\"; {WEIGHT_RULE}", shortened(self.text))
            }
            (_, Role::Label, false) => problem.advise("drop such rows with {}", &[DropMissing]),
            (_, Role::Label, true) => problem.advise(
                "drop such rows with {}, or name the column in {}",
                &[DropMissing, Categorical],
            ),
            (_, Role::Input, false) => {
                problem.advise("fill or drop such rows with {} or {}", &[FillMissing, DropMissing])
            }
            (_, Role::Input, true) => problem.advise(
                "fill or drop such rows with {} or {}, or name the column in {}",
                &[FillMissing, DropMissing, Categorical],
            ),
        }
    }
}
