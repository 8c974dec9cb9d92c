//! Finding the columns that a model learnt in another table.

use std::collections::HashMap;

use super::layout::Layout;
use super::selection::{ColumnFinder, ColumnSelection, find, named_label, refuse_weights_among};
use crate::frame::Schema;
use crate::reading::Reading;
use crate::text::{counted, listed};
use crate::{Message, Recipe, Result, Setting};

/// What an unnamed row index is called, to be kept.
pub const INDEX_NAME: &str = "index";

/// Gives `layout` the greatest of its widths that suits `recipe`, and selects from that.
pub fn select_widest(
    layout: &mut Layout,
    reading: &Reading,
    recipe: &Recipe,
) -> Result<ColumnSelection> {
    let (least, most) = layout.widths.clone().into_inner();
    for width in (least + 1..=most).rev() {
        layout.set_width(width);
        if let Ok(selection) = select(layout, reading, recipe) {
            return Ok(selection);
        }
    }
    layout.set_width(least);
    select(layout, reading, recipe)
}

/// The selection for a table that is to be read as `recipe`'s was. Labels are read if present.
fn select(layout: &Layout, reading: &Reading, recipe: &Recipe) -> Result<ColumnSelection> {
    let names = layout.names();
    let mut finder = ColumnFinder::new(layout, &names);
    let (mut keep, mut kept_index) = (Vec::new(), None);
    let index_field = layout.index_field.filter(|_| find(&names, INDEX_NAME).is_none());
    for value in &reading.options.keep {
        let is_one = find(&names, value).is_some();
        for part in value.split(|letter| letter == ',' && !is_one) {
            match index_field {
                Some(_) if part.trim() == INDEX_NAME => kept_index = index_field,
                _ => keep.push(part.to_owned()),
            }
        }
    }
    let (weights, kept) = (finder.weights(reading), finder.all(&keep, &[Setting::Keep]));
    finder.finish()?;
    let mut selection = ColumnSelection { weights, kept, kept_index, ..ColumnSelection::default() };
    match &recipe.schema {
        Some(schema) => by_schema(&mut selection, layout, reading, schema)?,
        None => by_order(&mut selection, layout, reading, recipe.columns)?,
    }
    selection.text_labels = selection.labels.len() == 1 && !recipe.classes().is_empty();
    let inputs: Vec<usize> = selection.inputs.iter().flatten().copied().collect();
    refuse_weights_among(&inputs, weights, layout, "an input of the saved model")?;
    refuse_weights_among(&selection.labels, weights, layout, "a label")?;
    Ok(selection)
}

/// Where each of the `wanted` columns is among `names`, and the problem if any is absent.
pub fn match_names(names: &[String], wanted: &[String]) -> (Vec<Option<usize>>, Option<Message>) {
    let exact: HashMap<_, _> = names.iter().zip(0..).collect();
    // `a` does not stand in for `A` where the model has both.
    let similar = |name| find(names, name).filter(|&at| !wanted.contains(&names[at]));
    let places = wanted.iter().map(|name| exact.get(name).copied().or_else(|| similar(name)));
    let places: Vec<Option<usize>> = places.collect();
    let absent = places.iter().zip(wanted).filter(|(at, _)| at.is_none());
    let absent: Vec<_> = absent.map(|(_, name)| name).collect();
    let problem = (!absent.is_empty()).then(|| {
        let (count, absent) = (counted(absent.len(), "column"), listed(&absent, 8));
        problem!(
            Mismatch,
            "it lacks {count} that the model needs: {absent}. It has {}",
            listed(names, 8)
        )
    });
    (places, problem)
}

fn by_schema(
    selection: &mut ColumnSelection,
    layout: &Layout,
    reading: &Reading,
    schema: &Schema,
) -> Result<()> {
    let mut names = layout.names();
    if !(schema.has_header && layout.has_header()) {
        names = names_by_position(schema, names.len(), selection, !reading.predicts())?;
        if schema.has_header || layout.has_header() {
            selection.messages.push(note!("matched the columns by position, for lack of names"));
        }
        selection.messages.extend(id_or_label_warning(schema, &names).filter(|_| layout.is_file));
    }
    let (inputs, absent) = match_names(&names, &schema.inputs);
    selection.inputs = inputs;
    selection.messages.extend(absent);
    let labels: Option<Vec<usize>> = match_names(&names, &schema.labels).0.into_iter().collect();
    let mut finder = ColumnFinder::new(layout, &names);
    selection.labels =
        labels.unwrap_or_else(|| finder.all(&reading.options.label, &[Setting::Label]));
    finder.finish()
}

/// A table without its ids is as wide as one without its labels, which `names` takes it for.
fn id_or_label_warning(schema: &Schema, names: &[String]) -> Option<Message> {
    let has = |columns: &[String]| columns.iter().any(|name| names.contains(name));
    let is_open =
        schema.ids.len() == schema.labels.len() && has(&schema.ids) && !has(&schema.labels);
    let ids: Vec<_> = schema.ids.iter().map(|name| schema.name_of(name).brief()).collect();
    let ids = listed(&ids, 8);
    is_open.then(|| warning!("with no names, it is taken to have the id ({ids}) and no label"))
}

/// The schema's names for a table of `width` columns in the training table's order. A column of
/// weights gets no name, and nor do kept columns that the training table did not have.
fn names_by_position(
    schema: &Schema,
    width: usize,
    selection: &ColumnSelection,
    needs_labels: bool,
) -> Result<Vec<String>> {
    let ColumnSelection { weights, kept, .. } = selection;
    let without = |unnamed: &[usize]| -> Result<Option<Vec<String>>> {
        let is_unnamed = |at: &usize| unnamed.contains(at) || *weights == Some(*at);
        let named = (0..width).filter(|at| !is_unnamed(at)).count();
        let order = training_order(schema, named, weights.is_some(), needs_labels)?;
        Ok(order.map(Vec::into_iter).map(|mut order| {
            let name = |at| if is_unnamed(&at) { None } else { order.next() };
            (0..width).map(name).map(Option::unwrap_or_default).collect()
        }))
    };
    let keeps_input = |names: &[String]| kept.iter().any(|&at| schema.inputs.contains(&names[at]));
    match without(&[])? {
        Some(names) if keeps_input(&names) && without(kept)?.is_some() => bail!(
            problem!(Mismatch, "with no names, a kept column could be an input or an extra one")
                .advise("give both tables a header, or leave out {}", &[Setting::Keep])
        ),
        Some(names) => Ok(names),
        None => without(kept)?.ok_or_else(|| wrong_width(width, schema.inputs.len()).into()),
    }
}

/// The names of `width` of the training table's columns: all, or all but the labels, the row
/// weights or both, or only the inputs.
fn training_order(
    schema: &Schema,
    width: usize,
    lacks_weights: bool,
    needs_labels: bool,
) -> Result<Option<Vec<String>>> {
    let columns = |has_labels: bool, has_weights: bool| -> Vec<String> {
        let is_there = |name: &&String| {
            (has_labels || !schema.labels.contains(name))
                && (has_weights && !lacks_weights || schema.weights.as_ref() != Some(name))
        };
        schema.columns.iter().filter(is_there).cloned().collect()
    };
    let (unlabelled, unweighted) = (columns(false, true), columns(true, false));
    let is_either = unlabelled.len() == width && unweighted.len() == width;
    let places = |order: &[String]| -> Vec<bool> {
        order.iter().map(|name| schema.inputs.contains(name)).collect()
    };
    ensure!(
        needs_labels || !is_either || places(&unlabelled) == places(&unweighted),
        Mismatch,
        "it has one column fewer than the training table, and no names to show whether that is \
         the label or the row weight; give it both or neither"
    );
    // A column that may be either is a label only where one is needed.
    let [second, third] =
        if needs_labels { [unweighted, unlabelled] } else { [unlabelled, unweighted] };
    let orders = [columns(true, true), second, third, columns(false, false), schema.inputs.clone()];
    Ok(orders.into_iter().find(|order| order.len() == width))
}

/// For a model that knows no column names, and has `inputs` columns: the table's, in order. While
/// there are too many, the named labels are taken out, then the kept columns, then the last one.
fn by_order(
    selection: &mut ColumnSelection,
    layout: &Layout,
    reading: &Reading,
    inputs: usize,
) -> Result<()> {
    let names = layout.names();
    let mut finder = ColumnFinder::new(layout, &names);
    let ignored = finder.all(&reading.options.ignore, &[Setting::Ignore]);
    let is_left = |at: &usize| !ignored.contains(at) && selection.weights != Some(*at);
    let mut left: Vec<usize> = (0..names.len()).filter(is_left).collect();
    if left.len() > inputs {
        selection.labels = finder.all(&reading.options.label, &[Setting::Label]);
        if selection.labels.is_empty() {
            selection.labels.extend(named_label(&names).filter(|at| left.contains(at)));
        }
        left.retain(|at| !selection.labels.contains(at));
    }
    finder.finish()?;
    if left.len() > inputs {
        left.retain(|at| !selection.kept.contains(at));
    }
    if left.len() == inputs + 1 && selection.labels.is_empty() {
        selection.labels.extend(left.pop());
    }
    ensure!(left.len() == inputs, wrong_width(names.len(), inputs));
    if left.len() < names.len() {
        let left: Vec<_> = left.iter().map(|&at| &names[at]).collect();
        let note = note!("the model knows no column names, and is given {}", listed(&left, 8));
        let advice = "{} and {} say which others to leave out";
        selection.messages.push(note.advise(advice, &[Setting::Label, Setting::Ignore]));
    }
    selection.inputs = left.into_iter().map(Some).collect();
    Ok(())
}

fn wrong_width(columns: usize, inputs: usize) -> Message {
    let columns = counted(columns, "column");
    problem!(Mismatch, "it has {columns}, but the model takes {inputs}, besides any label")
}
