//! Model files together with the preprocessing that they carry.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use warpmill::store::{Model, Notes};
use warpmill::{Activation, Mlp, Node, NodeKind, Stream};

use crate::data::Recipe;

/// The model's name in a folder of results.
pub const FILE: &str = "model.safetensors";
/// The checkpoint's name there.
pub const CHECKPOINT: &str = "checkpoint.safetensors";
/// The recipe's key among a model's notes.
const RECIPE_NOTE: &str = "preprocessing";

/// The model in a file or a folder of results. One from elsewhere has no recipe.
pub fn read(path: &Path) -> Result<(Model, Option<Recipe>)> {
    let checkpoint = path.join(CHECKPOINT);
    ensure!(
        !checkpoint.exists() || path.join(FILE).exists(),
        "the run in {} has not ended, so it has no model; give {} instead",
        path.display(),
        checkpoint.display()
    );
    let path = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
    let model = Model::read(&path)?;
    let recipe = recipe_of(&model).with_context(|| path.display().to_string())?;
    Ok((model, recipe))
}

pub fn recipe_of(model: &Model) -> Result<Option<Recipe>> {
    let Some(json) = model.notes.get(RECIPE_NOTE) else { return Ok(None) };
    let recipe = Recipe::from_json(json)?;
    let fits = input_output_widths(model) == (recipe.inputs(), recipe.outputs.len());
    ensure!(fits, "its preprocessing does not fit its layers");
    Ok(Some(recipe))
}

pub fn notes_for(recipe: &Recipe) -> Result<Notes> {
    Ok(Notes::from([(RECIPE_NOTE.to_owned(), serde_json::to_string(recipe)?)]))
}

/// Drops the notes that only a checkpoint needs.
pub fn keep_only_recipe(notes: &mut Notes) {
    notes.retain(|key, _| key == RECIPE_NOTE);
}

/// The numbers of the model's inputs and outputs. Only dense layers change the width.
pub fn input_output_widths(model: &Model) -> (usize, usize) {
    let layers = model.layers();
    (layers[0].inputs, layers[layers.len() - 1].outputs)
}

/// Applies `--activation`. Among other kinds of node, an activation need not directly follow its
/// dense layer. Such a file names its activations, so there the flag only has to agree.
pub fn with_activation(model: Model, activation: Activation) -> Result<Model> {
    if is_only_dense(&model) {
        return Ok(model.activation(activation));
    }
    let stored = hidden_nodes(&model).iter().map(|node| node.activation);
    let stored: Vec<_> = stored.filter(|&it| it != Activation::Identity).collect();
    let other = match stored.is_empty() && model.layers().len() > 1 {
        true => Some(Activation::Identity).filter(|&it| it != activation),
        false => stored.into_iter().find(|&it| it != activation),
    };
    if let Some(other) = other {
        bail!("the saved model's activation is {}; leave out --activation", other.name());
    }
    Ok(model)
}

/// Builds the model with `--dropout`. Among other kinds of node, that replaces the dropout that the
/// model has, or else follows each hidden activation.
pub fn build_with_dropout(model: Model, probability: f32, stream: &Stream) -> Result<Mlp> {
    if is_only_dense(&model) || model.layers().len() == 1 {
        return Ok(model.dropout(probability).build(stream)?);
    }
    let hidden = hidden_nodes(&model);
    let has_dropout = hidden.iter().any(|node| node.dropout > 0.0);
    let takes_dropout = |node: &Node| match has_dropout {
        true => node.dropout > 0.0,
        false => node.activation != Activation::Identity,
    };
    ensure!(
        probability == 0.0 || hidden.iter().any(takes_dropout),
        "the saved model has no activation for dropout to follow; leave out --dropout"
    );
    let mut builder = Mlp::builder(input_output_widths(&model).0);
    for (index, node) in model.nodes().iter().enumerate() {
        builder = match node.kind {
            NodeKind::Dense { outputs, bias, .. } => {
                let builder = builder.dense(outputs, Activation::Identity);
                if bias { builder } else { builder.without_bias() }
            }
            NodeKind::LayerNorm { epsilon, .. } => builder.layer_norm_with_epsilon(epsilon),
            NodeKind::Scale => builder.scale(),
            NodeKind::Encode(encoding) => builder.encode(encoding),
            NodeKind::Add { skip, .. } => builder.add_skip(skip),
            other => bail!("--dropout cannot change a model with the node {other:?}"),
        };
        let is_changed = index < hidden.len() && takes_dropout(node);
        let dropout = if is_changed { probability } else { node.dropout };
        builder = builder.activation(node.activation).dropout(dropout);
    }
    let (saved, mut mlp) = (model.build(stream)?, builder.build(stream)?);
    for name in saved.parameters().iter().map(|parameter| parameter.name()) {
        mlp.write_parameter(stream, name, &saved.read_parameter(stream, name)?)?;
    }
    Ok(mlp)
}

fn is_only_dense(model: &Model) -> bool {
    model.nodes().len() == model.layers().len()
}

/// The nodes before the last dense layer.
fn hidden_nodes(model: &Model) -> &[Node] {
    let nodes = model.nodes();
    let last = nodes.iter().rposition(|node| matches!(node.kind, NodeKind::Dense { .. }));
    &nodes[..last.unwrap_or(0)]
}
