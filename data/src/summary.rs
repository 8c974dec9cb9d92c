//! What a recipe does with the rows, in words.

use crate::frame::Frame;
use crate::text::{counted, listed, shortened};
use crate::{Message, OutputKind, Recipe, transform};

/// The most names that a note lists.
const MOST_LISTED: usize = 10;

/// The notes that end the loading of training data.
pub fn of(
    recipe: &Recipe,
    training: &Frame,
    validation: Option<&Frame>,
    is_held_out: bool,
) -> Vec<Message> {
    let rows = match validation {
        Some(frame) if is_held_out => {
            let all = counted(training.rows + frame.rows, "row");
            format!("{all} ({} to train on, {} held out for validation)", training.rows, frame.rows)
        }
        Some(frame) => {
            format!("{} and {} for validation", counted(training.rows, "row"), frame.rows)
        }
        None => counted(training.rows, "row"),
    };
    let names = recipe.output_names();
    let outputs = match recipe.output_kind() {
        OutputKind::Flags => counted(names.len(), "yes-or-no label"),
        OutputKind::Values => counted(names.len(), "regression target"),
        OutputKind::Classes => {
            format!("{} ({})", counted(names.len(), "class"), listed(names, MOST_LISTED))
        }
    };
    let (features, scaled) = (counted(recipe.inputs(), "feature"), &recipe.scaling);
    let mut notes = vec![note!("read {rows}, {features} ({scaled}), {outputs}")];
    if !recipe.scaling.transforms().is_empty() {
        notes.extend(transform::notes(recipe));
        return notes;
    }
    let Some(schema) = &recipe.schema else { return notes };
    if !schema.categories.is_empty() {
        let describe = |(&column, values): (&usize, &Vec<String>)| {
            format!("{} ({})", shortened(&schema.inputs[column]), counted(values.len(), "value"))
        };
        let columns: Vec<_> = schema.categories.iter().map(describe).collect();
        notes.push(note!("one-hot encoded {}", columns.join(", ")));
    }
    let constants = recipe.ranges.constants(recipe).map(|(column, _)| &schema.inputs[column]);
    let constants: Vec<_> = constants.collect();
    if !constants.is_empty() {
        let names = listed(&constants, MOST_LISTED);
        notes.push(note!("the model ignores columns that do not vary in training: {names}"));
    }
    let unseen = recipe.ranges.unseen.iter().flat_map(|(column, codes)| {
        let (name, values) = (&schema.inputs[*column], &schema.categories[column]);
        codes.iter().map(move |&code| format!("{name}={}", values[code]))
    });
    let unseen: Vec<_> = unseen.collect();
    if !unseen.is_empty() {
        let values = listed(&unseen, MOST_LISTED);
        notes.push(note!("values that no training row has are treated as missing: {values}"));
    }
    notes
}

/// A warning, if `frame` seems to be scaled differently from the training rows.
pub fn other_scale(recipe: &Recipe, frame: &Frame) -> Option<Message> {
    let (learnt, given) = recipe.scaling.mismatch(frame)?;
    Some(warning!("the model learnt {learnt}, but these are {given}"))
}
