//! `warpmill inspect`: what a model file holds.

use std::path::PathBuf;

use anyhow::{Context, Result};
use warpmill::store::{FileFormat, Model};
use warpmill::{Activation, Node, NodeKind};
use warpmill_data::internal::{WARNING_NOTE, aligned, counted, listed, printable};
use warpmill_data::{OutputKind, Predictor, Recipe, Score};

use crate::console::say;
use crate::model;

/// The most classes or labels that are named.
const MOST_OUTPUTS: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// A model or checkpoint file, warpmill's or PyTorch's, or a folder of results
    #[arg(value_name = "MODEL")]
    model: PathBuf,
}

pub fn run(options: Options) -> Result<()> {
    let (model, recipe) = model::read(&options.model)?;
    let score = Score::of(&model).with_context(|| options.model.display().to_string())?;
    let score = score.map_or("score: none is stored".into(), |score| score.to_string());
    let mut sections = vec![format(&model), layers(&model)];
    sections.extend(match &recipe {
        Some(recipe) => [inputs(recipe), outputs(recipe)],
        None => [
            format!("inputs: {}, with no preprocessing", counted(model.inputs(), "number")),
            format!("outputs: {}", counted(model.outputs(), "number")),
        ],
    });
    sections.push(score);
    sections.extend(model.notes.get(WARNING_NOTE).map(|it| format!("warning: {}", printable(it))));
    say!("{}", sections.join("\n\n"))
}

fn format(model: &Model) -> String {
    match model.file_format() {
        Some(FileFormat { version: Some(version), epochs: Some(epochs) }) => {
            format!(
                "format: warpmill checkpoint after {}, version {version}",
                counted(epochs, "epoch")
            )
        }
        Some(FileFormat { version: Some(version), .. }) => {
            format!("format: warpmill model, version {version}")
        }
        _ => "format: PyTorch state_dict".into(),
    }
}

fn layers(model: &Model) -> String {
    let mut rows = vec![["node", "kind", "outputs", "parameters", "then"].map(String::from).into()];
    for (index, (node, (width, parameters))) in
        model.nodes().iter().zip(model.node_sizes()).enumerate()
    {
        let (width, parameters) = (width.to_string(), parameters.to_string());
        rows.push(vec![index.to_string(), kind(node), width, parameters, ending(node)]);
    }
    let each: usize = model.node_sizes().map(|(_, parameters)| parameters).sum();
    let (takes, parameters) = (counted(model.inputs(), "input"), counted(each, "parameter"));
    let heading = match model.members().len() {
        1 => format!("network: {takes}, {parameters}"),
        members => format!(
            "ensemble: the mean of {members} networks, each with {takes} and {parameters} ({} in all)",
            each * members
        ),
    };
    let mut lines = aligned(&rows);
    if Predictor::assumption(model).is_some() {
        lines.push("the file names no activations, so these are a guess".into());
    }
    section(heading, &lines)
}

fn kind(node: &Node) -> String {
    match node.kind {
        NodeKind::Dense { bias: true, .. } => "dense".into(),
        NodeKind::Dense { .. } => "dense, no bias".into(),
        NodeKind::LayerNorm { .. } => "layer norm".into(),
        NodeKind::Scale => "scale".into(),
        NodeKind::Add { skip, .. } => format!("add the input of node {skip}"),
        NodeKind::Encode(encoding) => encoding.to_string(),
        other => format!("{other:?}"),
    }
}

/// Its activation and dropout.
fn ending(node: &Node) -> String {
    let activation =
        (node.activation != Activation::Identity).then(|| node.activation.name().into());
    let dropout = (node.dropout > 0.0).then(|| format!("dropout {}", node.dropout));
    activation.into_iter().chain(dropout).collect::<Vec<String>>().join(", ")
}

/// Every named column has a line. An array's columns share one while they are treated alike.
fn inputs(recipe: &Recipe) -> String {
    let columns = recipe.describe();
    let is_array = recipe.columns().is_empty();
    let row = |alike: &[(String, String)]| {
        let ((first, treatment), (last, _)) = (&alike[0], &alike[alike.len() - 1]);
        let names = if alike.len() > 1 { format!("{first} to {last}") } else { first.clone() };
        vec![printable(&names).into_owned(), printable(treatment).into_owned()]
    };
    let rows: Vec<_> =
        columns.chunk_by(|one, other| is_array && one.1 == other.1).map(row).collect();
    let source = if is_array { "an array" } else { "a table" };
    section(format!("inputs: {} of {source}", counted(columns.len(), "column")), &aligned(&rows))
}

fn outputs(recipe: &Recipe) -> String {
    let noun = match recipe.output_kind() {
        OutputKind::Classes => "class",
        OutputKind::Flags => "yes-or-no label",
        _ => "regression target",
    };
    let names = recipe.output_names();
    format!("outputs: {} ({})", counted(names.len(), noun), listed(names, MOST_OUTPUTS))
}

fn section(heading: String, lines: &[String]) -> String {
    lines.iter().fold(heading, |text, line| text + "\n  " + line)
}
