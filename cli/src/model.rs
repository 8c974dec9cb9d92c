//! Model files together with the preprocessing that they carry.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use warpmill::store::{Model, PREPROCESSING_NOTE};
use warpmill::{Activation, Device, Mlp, Node, NodeKind};
use warpmill_data::Recipe;
use warpmill_data::internal::WARNING_NOTE;

use crate::console::notice;

/// The model's name in a folder of results.
pub const FILE: &str = "model.safetensors";
/// The checkpoint's name there.
pub const CHECKPOINT: &str = "checkpoint.safetensors";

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
    let recipe = Recipe::of(&model).with_context(|| path.display().to_string())?;
    let checkpoint = path.with_file_name(CHECKPOINT);
    if path.ends_with(FILE) && Model::read(&checkpoint).is_ok_and(|it| is_stale(&model, it)) {
        notice!(
            "warning: the model in {} is not the latest, as its run was resumed and has not ended; \
             the latest is in {}",
            path.display(),
            checkpoint.display()
        );
    }
    Ok((model, recipe))
}

/// Whether the `checkpoint` beside `model` has other weights. A run that ends writes the same.
fn is_stale(model: &Model, mut checkpoint: Model) -> bool {
    checkpoint.notes.clone_from(&model.notes);
    checkpoint != *model
}

/// The model of a checkpoint, without the notes that only a checkpoint needs.
pub fn for_results(mut model: Model, warning: Option<String>) -> Model {
    model.notes.retain(|key, _| [PREPROCESSING_NOTE, WARNING_NOTE].contains(&key.as_str()));
    model.notes.extend(warning.map(|warning| (WARNING_NOTE.to_owned(), warning)));
    model
}

/// Applies `--activation`. Among other kinds of node, an activation need not directly follow its
/// dense layer. Such a file names its activations, so there the flag only has to agree.
pub fn with_activation(model: Model, activation: Activation) -> Result<Model> {
    if is_only_dense(&model) {
        let own =
            hidden_nodes(&model).iter().map(|node| node.activation).find(|&it| it != activation);
        if let Some(own) = own.filter(|_| !model.assumes_activations()) {
            let (own, given) = (own.name(), activation.name());
            notice!(
                "warning: the model was trained with {own}, which --activation replaces with {given}"
            );
        }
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

/// Applies `--dropout`. Among other kinds of node, that replaces the dropout that the
/// model has, or else follows each hidden activation.
pub fn with_dropout(model: Model, probability: f32) -> Result<Model> {
    if is_only_dense(&model) || model.layers().len() == 1 {
        return Ok(model.dropout(probability));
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
    let mut builder = Mlp::builder(model.inputs());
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
    let stream = &Device::cpu_with_threads(1)?.stream()?;
    let (mut mlp, mut members) = (builder.build(stream)?, Vec::new());
    for member in model.members() {
        let saved = member.build(stream)?;
        for name in saved.parameters().iter().map(|parameter| parameter.name()) {
            mlp.write_parameter(stream, name, &saved.read_parameter(stream, name)?)?;
        }
        members.push(Model::of(&mlp, stream)?);
    }
    Ok(Model::ensemble(members)?)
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
