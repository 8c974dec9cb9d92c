//! A network's nodes in a file's metadata, under `layers`.
//!
//! Format 1 holds dense layers with biases, whose shapes are those of the tensors. Later formats list
//! every node. The records here are the file format, apart from the network's own types.

use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Notes;
use super::tensors::{ENSEMBLE_VERSION, Tensors};
use crate::nn::{Architecture, TensorShape};
use crate::{Activation, Encoding, EncodingKind, HashGrid, Node, NodeKind, Result};

/// Those that every reader of format 1 knows.
const FORMAT_1_ACTIVATIONS: [&str; 7] =
    ["identity", "relu", "leaky-relu", "gelu", "silu", "tanh", "sigmoid"];

/// All that format 1 says about a layer.
#[derive(Serialize, Deserialize)]
struct OutputRecord {
    activation: String,
    dropout: f32,
}

#[derive(Serialize, Deserialize)]
struct NodeRecord {
    #[serde(flatten)]
    kind: KindRecord,
    inputs: usize,
    #[serde(flatten)]
    output: OutputRecord,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum KindRecord {
    Dense {
        outputs: usize,
        bias: bool,
    },
    LayerNorm {
        epsilon: f32,
    },
    Scale,
    Add {
        skip: usize,
    },
    Identity {
        columns: Range<usize>,
    },
    Frequency {
        columns: Range<usize>,
        frequencies: usize,
    },
    HashGrid {
        columns: Range<usize>,
        levels: usize,
        features: usize,
        table_size: usize,
        base_resolution: usize,
        growth: f32,
        smoothstep: bool,
    },
    Embedding {
        column: usize,
        entries: usize,
        features: usize,
    },
}

/// A file that describes `members` networks of `architecture`, and has no tensors yet.
pub(super) fn describe<'a>(
    path: &'a Path,
    architecture: &Architecture,
    members: usize,
    notes: &Notes,
) -> Result<Tensors<'a>> {
    let nodes = architecture.nodes();
    let is_plain = nodes.iter().all(|node| {
        matches!(node.kind, NodeKind::Dense { bias: true, .. })
            && FORMAT_1_ACTIVATIONS.contains(&node.activation.name())
    });
    let version = match members {
        1 if is_plain => 1,
        1 => 2,
        _ => ENSEMBLE_VERSION,
    };
    let mut file = Tensors::new(path, version, notes)?;
    if version == 1 {
        file.set_json("layers", &nodes.iter().map(OutputRecord::of).collect::<Vec<_>>())?;
    } else {
        let records = nodes.iter().enumerate().map(|(index, node)| NodeRecord {
            kind: node.kind.into(),
            inputs: architecture.inputs_of(index),
            output: OutputRecord::of(node),
        });
        file.set_json("layers", &records.collect::<Vec<_>>())?;
    }
    Ok(file)
}

/// The network in `file`, and its tensors as the file names them.
pub(super) fn read(file: &Tensors) -> Result<(Architecture, Vec<TensorShape>)> {
    if file.version() < Some(2) {
        return read_dense_layers(file);
    }
    let records: Vec<NodeRecord> = file.json("layers")?;
    let widths: Vec<_> = records.iter().map(|record| record.inputs).collect();
    let nodes = records.into_iter().map(|it| it.output.onto(it.kind.into(), file));
    let architecture =
        Architecture::new(widths.first().copied().unwrap_or(0), nodes.collect::<Result<_>>()?)
            .map_err(|problem| file.damaged(problem))?;
    if let Some(index) = (0..widths.len()).find(|&it| widths[it] != architecture.inputs_of(it)) {
        let (name, given) = (architecture.name(index), architecture.inputs_of(index));
        return Err(file.damaged(format!("{name} takes {}, but is given {given}", widths[index])));
    }
    let shapes = architecture.tensors().collect();
    Ok((architecture, shapes))
}

/// The layers that the tensors `N.weight` make, in format 1 or in a file of PyTorch's.
fn read_dense_layers(file: &Tensors) -> Result<(Architecture, Vec<TensorShape>)> {
    let weights = file.tensors.iter().filter_map(|(name, tensor)| {
        Some((name.strip_suffix(".weight")?.parse::<usize>().ok()?, &tensor.shape))
    });
    let mut weights: Vec<_> = weights.collect();
    weights.sort();
    if weights.is_empty() {
        let Some(first) = file.tensors.keys().next() else {
            return Err(file.problem("it has no tensors"));
        };
        return Err(file.problem(format!(
            "it has no tensor like \"0.weight\" (its first is {first:?}); save the state_dict of \
             a torch.nn.Sequential"
        )));
    }
    let (mut widths, mut nodes, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
    for (index, &(number, shape)) in weights.iter().enumerate() {
        let name = format!("{number}.weight");
        let &[outputs @ (1..), inputs @ (1..)] = shape.as_slice() else {
            return Err(
                file.problem(format!("{name:?} has the shape {shape:?}, unlike a `Linear`"))
            );
        };
        if let Some((_, given)) = widths.last().filter(|&&(_, given)| given != inputs) {
            return Err(
                file.problem(format!("{name:?} takes {inputs} inputs, but is given {given}"))
            );
        }
        let has_room = weights.get(index + 1).is_some_and(|next| next.0 - number > 1);
        let activation = if has_room { Activation::Relu } else { Activation::Identity };
        widths.push((inputs, outputs));
        nodes.push(Node { activation, ..Node::new(NodeKind::Dense { outputs, bias: true }) });
        shapes.push(TensorShape { name, shape: shape.clone() });
        shapes.push(TensorShape { name: format!("{number}.bias"), shape: vec![outputs] });
    }
    if file.version().is_some() && file.metadata.contains_key("layers") {
        let records: Vec<OutputRecord> = file.json("layers")?;
        if records.len() != nodes.len() {
            let (listed, held) = (records.len(), nodes.len());
            return Err(file.problem(format!("it lists {listed} layers, but holds {held}")));
        }
        for (node, record) in nodes.iter_mut().zip(records) {
            *node = record.onto(node.kind, file)?;
        }
    }
    Ok((Architecture::new(widths[0].0, nodes).map_err(|problem| file.problem(problem))?, shapes))
}

impl OutputRecord {
    fn of(node: &Node) -> Self {
        Self { activation: node.activation.name().to_owned(), dropout: node.dropout }
    }

    fn onto(self, kind: NodeKind, file: &Tensors) -> Result<Node> {
        let Self { activation: name, dropout } = self;
        let known = Activation::ALL.iter().find(|known| known.name() == name);
        let unknown = || file.problem(format!("the activation {name:?} is unknown"));
        Ok(Node { kind, activation: *known.ok_or_else(unknown)?, dropout })
    }
}

impl From<NodeKind> for KindRecord {
    fn from(kind: NodeKind) -> Self {
        match kind {
            NodeKind::Dense { outputs, bias } => Self::Dense { outputs, bias },
            NodeKind::LayerNorm { epsilon } => Self::LayerNorm { epsilon },
            NodeKind::Scale => Self::Scale,
            NodeKind::Add { skip } => Self::Add { skip },
            NodeKind::Encode(encoding) => match (encoding.columns(), encoding.kind()) {
                (columns, EncodingKind::Identity) => Self::Identity { columns },
                (columns, EncodingKind::Frequency { frequencies }) => {
                    Self::Frequency { columns, frequencies }
                }
                (columns, EncodingKind::HashGrid(grid)) => {
                    let HashGrid {
                        levels,
                        features,
                        table_size,
                        base_resolution,
                        growth,
                        smoothstep,
                    } = grid;
                    Self::HashGrid {
                        columns,
                        levels,
                        features,
                        table_size,
                        base_resolution,
                        growth,
                        smoothstep,
                    }
                }
                (columns, EncodingKind::Embedding { entries, features }) => {
                    Self::Embedding { column: columns.start, entries, features }
                }
            },
        }
    }
}

impl From<KindRecord> for NodeKind {
    fn from(kind: KindRecord) -> Self {
        match kind {
            KindRecord::Dense { outputs, bias } => Self::Dense { outputs, bias },
            KindRecord::LayerNorm { epsilon } => Self::LayerNorm { epsilon },
            KindRecord::Scale => Self::Scale,
            KindRecord::Add { skip } => Self::Add { skip },
            KindRecord::Identity { columns } => Self::Encode(Encoding::identity(columns)),
            KindRecord::Frequency { columns, frequencies } => {
                Self::Encode(Encoding::frequency(columns, frequencies))
            }
            KindRecord::HashGrid {
                columns,
                levels,
                features,
                table_size,
                base_resolution,
                growth,
                smoothstep,
            } => {
                let grid =
                    HashGrid { levels, features, table_size, base_resolution, growth, smoothstep };
                Self::Encode(Encoding::hash_grid(columns, grid))
            }
            KindRecord::Embedding { column, entries, features } => {
                Self::Encode(Encoding::embedding(column, entries, features))
            }
        }
    }
}
