//! Deciding what each column of a table is for.

use super::layout::Layout;
use super::types::{has_few_percentages, is_text, note_on_units, remark_on, unit_problem, units};
use crate::frame::Schema;
use crate::names::folded;
use crate::options::column_by_index;
use crate::reading::Reading;
use crate::text::{listed, shortened};
use crate::weights::WeightSource;
use crate::{Error, Message, Result, Setting, Task};

/// The columns taken for the label when none is named, in order of preference.
pub const LABEL_NAMES: [&str; 3] = ["label", "target", "class"];

/// Which of the layout's columns are read, and as what.
#[derive(Default)]
pub struct ColumnSelection {
    /// For a new model. Its `categories` have the text columns, with no values yet.
    pub schema: Option<Schema>,
    /// `None` for one that a problem keeps from being read.
    pub inputs: Vec<Option<usize>>,
    pub labels: Vec<usize>,
    pub weights: Option<usize>,
    pub kept: Vec<usize>,
    /// The field of the row index, if that is kept too.
    pub kept_index: Option<usize>,
    pub text_labels: bool,
    /// Those in which only an empty cell is missing.
    pub verbatim: Vec<usize>,
    /// Notes, and problems in spite of which the rest of the file can be checked.
    pub messages: Vec<Message>,
}

impl ColumnSelection {
    /// The selection for a table that a new model will learn.
    pub fn for_training(layout: &Layout, reading: &Reading) -> Result<Self> {
        let (names, options) = (layout.names(), reading.options);
        let mut finder = ColumnFinder::new(layout, &names);
        let verbatim = finder.all(&options.categorical, &[Setting::Categorical]);
        let mut ignored = finder.all(&options.ignore, &[Setting::Ignore]);
        finder.all(&options.include, &[Setting::Include]);
        // The rest of the file can be checked without these, but not without its labels.
        let mut messages = std::mem::take(&mut finder.problems);
        let weights = finder.weights(reading);
        let mut labels = finder.all(&options.label, &[Setting::Label]);
        finder.finish().map_err(|error| error.after(messages.clone()))?;
        ignored.extend(weights);
        let mut others: Vec<usize> = (0..names.len()).filter(|at| !ignored.contains(at)).collect();
        if labels.is_empty() {
            let named = named_label(&names).filter(|at| !ignored.contains(at));
            let label = named.or(others.last().copied());
            let Some(label) = label else { bail!(Options, "every column is ignored") };
            let why = if named.is_some() { "" } else { ", the last one" };
            let note = note!("the label is {}{why}", layout.describe(layout.columns[label].field));
            messages.push(note.advise("{} picks another", &[Setting::Label]));
            labels.push(label);
        }
        refuse_weights_among(&labels, weights, layout, "a label")?;
        refuse_weights_among(&verbatim, weights, layout, "text")?;
        others.retain(|at| !labels.contains(at));
        ensure!(
            !others.is_empty(),
            problem!(
                Layout,
                "split at {:?}, it has no column besides the label",
                char::from(layout.delimiter)
            )
            .advise("if that is not its delimiter, give {}", &[Setting::Delimiter])
        );

        let mut schema = Schema {
            has_header: layout.has_header(),
            inputs: others.iter().map(|&at| names[at].clone()).collect(),
            labels: labels.iter().map(|&at| names[at].clone()).collect(),
            weights: weights.map(|at| names[at].clone()),
            columns: names,
            categories: Default::default(),
            percentages: Vec::new(),
            units: Default::default(),
            ids: Vec::new(),
        };
        let mut inputs = Vec::new();
        if reading.auto {
            let open = others.iter().chain(&labels).filter(|at| !verbatim.contains(at));
            schema.units = units(open.map(|&at| &layout.columns[at]));
            messages.extend(note_on_units(&schema));
        }
        for (input, &at) in others.iter().enumerate() {
            let (column, is_declared) = (&layout.columns[at], verbatim.contains(&at));
            if schema.units.contains_key(&column.name) {
                inputs.push(Some(at));
                continue;
            }
            let was_text = reading.revision == 0 && has_few_percentages(column);
            let is_text = is_declared || was_text || is_text(column, 0.5);
            if is_text {
                schema.categories.insert(input, Vec::new());
            }
            let message = if is_declared { None } else { remark_on(column, is_text, reading.auto) };
            inputs.push(message.as_ref().and_then(Message::kind).is_none().then_some(at));
            messages.extend(message.map(|it| it.in_column(layout.describe(column.field))));
        }
        let mut text_labels = false;
        for &at in labels.iter().filter(|&&at| !schema.units.contains_key(&layout.columns[at].name))
        {
            let (column, is_declared) = (&layout.columns[at], verbatim.contains(&at));
            let problem = if reading.task == Some(Task::Regress) {
                let problem = problem!(Labels, "it is text, which cannot be regressed")
                    .advise("classify it, or give another {}", &[Setting::Label]);
                (is_declared || is_text(column, 0.5))
                    .then(|| unit_problem(column).unwrap_or(problem))
            } else {
                // Classes are often digits and letters both, so fewer words make a label text.
                let is_text = is_text(column, 0.75) || has_few_percentages(column);
                text_labels = labels.len() == 1 && (is_declared || is_text);
                unit_problem(column).filter(|_| text_labels && !is_declared)
            };
            messages.extend(problem.map(|it| it.in_column(layout.describe(column.field))));
        }
        // A label that has been refused as a whole needs no word on each of its cells.
        let label_names: Vec<_> = schema.labels.iter().map(|name| Some(name.as_str())).collect();
        if messages.iter().any(|it| it.kind().is_some() && label_names.contains(&it.column())) {
            labels.clear();
        }
        let (schema, kept) = (Some(schema), Vec::new());
        Ok(Self {
            schema,
            inputs,
            labels,
            weights,
            kept,
            kept_index: None,
            text_labels,
            verbatim,
            messages,
        })
    }
}

/// Finds the columns that options name, and collects what it cannot find.
pub struct ColumnFinder<'a> {
    layout: &'a Layout,
    names: &'a [String],
    problems: Vec<Message>,
}

impl<'a> ColumnFinder<'a> {
    pub fn new(layout: &'a Layout, names: &'a [String]) -> Self {
        Self { layout, names, problems: Vec::new() }
    }

    /// The columns in a `setting`'s `values`. Each is a name, an index, or several with commas.
    pub fn all(&mut self, values: &[String], setting: &'static [Setting; 1]) -> Vec<usize> {
        let mut columns = Vec::new();
        for column in look_up(self.names, values) {
            match column {
                Ok(column) if columns.contains(&column) => {}
                Ok(column) => columns.push(column),
                Err(name) => self.problems.push(self.absent(name, setting)),
            }
        }
        columns
    }

    /// The column of row weights, if any are wanted and the table has them.
    pub fn weights(&mut self, reading: &Reading) -> Option<usize> {
        match reading.weights.as_ref()? {
            WeightSource::Given(name) => {
                let columns = self.all(std::slice::from_ref(name), &[Setting::RowWeights]);
                if columns.len() > 1 {
                    let problem = problem!(Options, "a row has one weight");
                    self.problems
                        .push(problem.advise("give {} one column", &[Setting::RowWeights]));
                }
                columns.first().copied()
            }
            WeightSource::SameColumn(column) => match &column.name {
                Some(name) if self.layout.has_header() => find(self.names, name),
                _ => (self.names.len() == column.columns).then_some(column.index),
            },
        }
    }

    pub fn finish(self) -> Result<()> {
        Error::check(self.problems)
    }

    fn absent(&self, name: &str, setting: &'static [Setting]) -> Message {
        let (name, count, all) = (shortened(name), self.names.len(), listed(self.names, 12));
        let problem = problem!(Options, "there is no column \"{name}\" among the {count}: {all}");
        match self.layout.has_header() {
            true => problem.advise("check {}", setting),
            false => {
                problem.advise("if the first row names the columns, say {}", &[Setting::Header])
            }
        }
    }
}

/// The place among `names` of each column in an option's `values`, or else what it is called there.
fn look_up<'a>(
    names: &'a [String],
    values: &'a [String],
) -> impl Iterator<Item = Result<usize, &'a str>> {
    let parts = values.iter().flat_map(|value| {
        let is_one = find(names, value).is_some();
        value.split(move |letter| letter == ',' && !is_one).map(str::trim)
    });
    parts.map(|part| find(names, part).or_else(|| column_by_index(part, names.len())).ok_or(part))
}

/// The places among `schema`'s inputs of the columns in an option's `values`.
pub fn named_inputs(schema: &Schema, values: &[String]) -> Vec<usize> {
    let place = |column: usize| schema.inputs.iter().position(|it| *it == schema.columns[column]);
    look_up(&schema.columns, values).flatten().filter_map(place).collect()
}

pub fn find(names: &[String], name: &str) -> Option<usize> {
    let wanted = folded(name);
    let exact = names.iter().position(|other| other == name);
    exact.or_else(|| names.iter().position(|other| folded(other) == wanted))
}

/// The column whose name says that it is the label.
pub fn named_label(names: &[String]) -> Option<usize> {
    LABEL_NAMES.iter().find_map(|name| find(names, name))
}

pub fn refuse_weights_among(
    columns: &[usize],
    weights: Option<usize>,
    layout: &Layout,
    role: &str,
) -> Result<()> {
    let Some(at) = weights.filter(|at| columns.contains(at)) else { return Ok(()) };
    let column = layout.describe(layout.columns[at].field);
    let problem = problem!(Options, "{column} cannot be both the row weights and {role}");
    bail!(problem.advise("check {}", &[Setting::RowWeights]))
}
