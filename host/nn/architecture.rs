//! A network's description: a list of nodes. It holds no device memory, and is what a file stores.

use std::fmt;

use warpmill_formulas::encoding::Encoder;

use super::Encoding;
use crate::Activation;

/// One step of a network: its [kind](NodeKind)'s arithmetic, then an activation, then dropout.
///
/// Node `i` reads activation `i` and writes activation `i + 1`; activation 0 is the input. Its
/// parameters are called `{2i}.weight` and `{2i}.bias`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub kind: NodeKind,
    /// The function applied to that.
    pub activation: Activation,
    /// The probability that training zeroes one of its outputs.
    pub dropout: f32,
}

/// What a [`Node`] computes from the activation `x` before it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum NodeKind {
    /// `x * weightᵀ + bias`, as `torch.nn.Linear`.
    #[non_exhaustive]
    Dense {
        /// The numbers that it writes to each row.
        outputs: usize,
        /// Whether it has a bias.
        bias: bool,
    },
    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias` in each row, as `torch.nn.LayerNorm`.
    #[non_exhaustive]
    LayerNorm {
        /// What is added to the variance.
        epsilon: f32,
    },
    /// `x * weight`, with a weight for each column.
    Scale,
    /// `x` plus an earlier activation: a residual connection.
    #[non_exhaustive]
    Add {
        /// That activation's number.
        skip: usize,
    },
    /// The outputs of any encodings before it, then its own, which it computes from the network's
    /// input. Encodings come before all other nodes.
    Encode(Encoding),
}

/// The shape of one dense layer of an [`Mlp`](super::Mlp).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Layer {
    /// The numbers that it reads from each row.
    pub inputs: usize,
    /// The numbers that it writes.
    pub outputs: usize,
    /// The function applied to them.
    pub activation: Activation,
    /// The probability that training zeroes one of them.
    pub dropout: f32,
}

/// Nodes that fit together, at least one of them dense.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Architecture {
    nodes: Vec<Node>,
    /// The columns of each activation.
    widths: Vec<usize>,
    layers: Vec<Layer>,
    /// One for each of the first nodes, as far as they are encodings.
    encoders: Vec<Encoder>,
}

/// A parameter tensor as PyTorch and the files have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TensorShape {
    pub name: String,
    pub shape: Vec<usize>,
}

/// What messages call a node: its kind, and how many of that kind come before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeName(&'static str, usize);

impl Node {
    pub(crate) fn new(kind: NodeKind) -> Self {
        Self { kind, activation: Activation::Identity, dropout: 0.0 }
    }

    /// Whether its output is just what its kind computes.
    pub(crate) fn is_bare(&self) -> bool {
        self.activation == Activation::Identity && self.dropout == 0.0
    }
}

impl NodeKind {
    fn noun(self) -> &'static str {
        match self {
            Self::Dense { .. } => "layer",
            Self::LayerNorm { .. } => "layer norm",
            Self::Scale => "scale",
            Self::Add { .. } => "residual",
            Self::Encode(_) => "encoding",
        }
    }
}

impl Architecture {
    /// Far above real use, and small enough that no size made from it overflows.
    const WIDEST: usize = 1 << 24;

    /// The error says which node is wrong, and how.
    pub fn new(inputs: usize, nodes: Vec<Node>) -> Result<Self, String> {
        let (mut widths, mut layers, mut encoders) = (vec![inputs], Vec::new(), Vec::new());
        for (index, &Node { kind, activation, dropout }) in nodes.iter().enumerate() {
            let (columns, inputs) = (widths[0].min(Self::WIDEST), widths[index]);
            widths.push(match kind {
                NodeKind::Dense { outputs, .. } => {
                    layers.push(Layer { inputs, outputs, activation, dropout });
                    outputs
                }
                NodeKind::Encode(encoding) => {
                    let name = NodeName(kind.noun(), encoders.len());
                    if index > encoders.len() {
                        return Err(format!("{name} must come before all other kinds of node"));
                    }
                    let encoder = encoding.encoder(columns).map_err(|it| format!("{name} {it}"))?;
                    encoders.push(encoder);
                    (if index == 0 { 0 } else { inputs }) + encoder.outputs()
                }
                _ => inputs,
            });
        }
        if layers.is_empty() {
            return Err("a network needs at least one layer that is dense".into());
        }
        let architecture = Self { nodes, widths, layers, encoders };
        let problem = (0..architecture.nodes.len())
            .find_map(|index| architecture.problem(index).map(|problem| (index, problem)));
        match problem {
            Some((index, problem)) => Err(format!("{} {problem}", architecture.name(index))),
            None => Ok(architecture),
        }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The dense nodes.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn encoders(&self) -> &[Encoder] {
        &self.encoders
    }

    /// The number of the node that is the dense layer numbered `layer`.
    pub fn node_of_layer(&self, layer: usize) -> Option<usize> {
        let is_dense = |&index: &usize| matches!(self.nodes[index].kind, NodeKind::Dense { .. });
        (0..self.nodes.len()).filter(is_dense).nth(layer)
    }

    /// Calls `change` on the node and the shape of every dense layer but the last.
    pub fn change_hidden_layers(&mut self, change: impl Fn(&mut Activation, &mut f32)) {
        let dense = self.nodes.iter_mut().filter(|it| matches!(it.kind, NodeKind::Dense { .. }));
        let hidden = self.layers.len() - 1;
        for (node, layer) in dense.zip(&mut self.layers).take(hidden) {
            change(&mut node.activation, &mut node.dropout);
            (layer.activation, layer.dropout) = (node.activation, node.dropout);
        }
    }

    /// The columns of the activation numbered `activation`.
    pub fn width(&self, activation: usize) -> usize {
        self.widths[activation]
    }

    /// The columns of the matrix that the node numbered `index` computes from.
    pub fn inputs_of(&self, index: usize) -> usize {
        self.widths[if index < self.encoders.len() { 0 } else { index }]
    }

    pub fn inputs(&self) -> usize {
        self.widths[0]
    }

    pub fn outputs(&self) -> usize {
        self.widths[self.nodes.len()]
    }

    /// Fails unless a network of `other` can be in an ensemble with one of this.
    pub fn check_member(&self, other: &Self) -> crate::Result<()> {
        let problem = || format!("an ensemble's members must be alike, not {self} and {other}");
        if self == other { Ok(()) } else { Err(crate::Error::invalid(problem())) }
    }

    pub fn has_dropout(&self) -> bool {
        self.nodes.iter().any(|node| node.dropout > 0.0)
    }

    pub fn name(&self, index: usize) -> NodeName {
        let noun = self.nodes[index].kind.noun();
        NodeName(noun, self.nodes[..index].iter().filter(|it| it.kind.noun() == noun).count())
    }

    /// A node's weight and bias, as far as it has them. They are numbered as in a
    /// `torch.nn.Sequential` where an activation follows each node.
    pub fn tensors_of(&self, index: usize) -> impl Iterator<Item = TensorShape> {
        let inputs = self.widths[index];
        let shapes = match self.nodes[index].kind {
            NodeKind::Dense { outputs, bias: true } => vec![vec![outputs, inputs], vec![outputs]],
            NodeKind::Dense { outputs, bias: false } => vec![vec![outputs, inputs]],
            NodeKind::LayerNorm { .. } => vec![vec![inputs]; 2],
            NodeKind::Scale => vec![vec![inputs]],
            NodeKind::Add { .. } => Vec::new(),
            NodeKind::Encode(_) => match self.encoders[index].entries() {
                0 => Vec::new(),
                entries => vec![vec![entries, self.encoders[index].features()]],
            },
        };
        shapes
            .into_iter()
            .zip(["weight", "bias"])
            .map(move |(shape, part)| TensorShape { name: format!("{}.{part}", 2 * index), shape })
    }

    /// Every node's tensors in turn.
    pub fn tensors(&self) -> impl Iterator<Item = TensorShape> {
        (0..self.nodes.len()).flat_map(|index| self.tensors_of(index))
    }

    fn problem(&self, index: usize) -> Option<String> {
        let (Node { kind, dropout, .. }, widest) = (self.nodes[index], Self::WIDEST);
        let (inputs, outputs) = (self.widths[index], self.widths[index + 1]);
        if ![inputs, outputs].iter().all(|width| (1..=widest).contains(width)) {
            return Some(format!("is {inputs} by {outputs}; a width is 1 to {widest}"));
        }
        if !(0.0..1.0).contains(&dropout) {
            return Some(format!("has dropout {dropout}; use at least 0 and less than 1"));
        }
        match kind {
            NodeKind::LayerNorm { epsilon } if !(epsilon > 0.0 && epsilon.is_normal()) => {
                Some(format!("has epsilon {epsilon}; use a finite number above 0"))
            }
            NodeKind::Add { skip } if skip >= index => Some(format!(
                "adds activation {skip} to activation {index}; it must skip at least one node"
            )),
            NodeKind::Add { skip } if skip < self.encoders.len() => {
                Some("starts before the last encoding; start it after them all".into())
            }
            NodeKind::Encode(_) if !self.nodes[index].is_bare() => {
                Some("cannot have an activation or dropout".into())
            }
            NodeKind::Add { skip } if self.widths[skip] != inputs => Some(format!(
                "adds rows of {} to rows of {inputs}; its branch must end as wide as it began",
                self.widths[skip]
            )),
            _ => None,
        }
    }
}

impl TensorShape {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1)
    }
}

/// Everything that tells two architectures apart, such as `[4x8 relu, layer norm, 8x3 identity]`.
impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (node, inputs)) in self.nodes.iter().zip(&self.widths).enumerate() {
            f.write_str(if index == 0 { "[" } else { ", " })?;
            match node.kind {
                NodeKind::Dense { outputs, bias: true } => write!(f, "{inputs}x{outputs}"),
                NodeKind::Dense { outputs, .. } => write!(f, "{inputs}x{outputs} without bias"),
                NodeKind::LayerNorm { epsilon } => write!(f, "layer norm with epsilon {epsilon}"),
                NodeKind::Scale => write!(f, "scale"),
                NodeKind::Add { skip } => write!(f, "add activation {skip}"),
                NodeKind::Encode(encoding) => {
                    write!(f, "{encoding} of {}", self.inputs())?;
                    continue;
                }
            }?;
            write!(f, " {}", node.activation.name())?;
            if node.dropout > 0.0 {
                write!(f, " dropout {}", node.dropout)?;
            }
        }
        f.write_str("]")
    }
}
