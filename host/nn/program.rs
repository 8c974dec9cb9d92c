//! What a network is lowered to: instructions over numbered matrices, one for each command.

use std::ops::Range;

use warpmill_formulas::encoding::Encoder;

use super::NodeName;
use crate::{Activation, Precision};

/// What a program is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// From the input to the output, with no dropout.
    Predict,
    /// From the input to its loss, with no dropout.
    Evaluate,
    /// From the input to the output, keeping what [`Self::Backward`] needs.
    Forward,
    /// From the output's gradient to the parameters', and to the input's if `to_input`.
    Backward { sink: Sink, to_input: bool },
    /// Forward, loss and backward. The loss is a `weighted` mean over rows, or a plain one.
    Train { sink: Sink, weighted: bool },
}

/// What becomes of the parameters' gradients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sink {
    Store,
    Accumulate,
    /// They update the parameters without reaching memory.
    Update,
}

/// The settings of a network that its programs depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub precision: Precision,
    /// Whether to go layer by layer even where the device has a whole-network kernel.
    pub layer_path: bool,
    /// Whether the trainer runs it: step after step, on batches that it gathers in any element.
    pub for_trainer: bool,
    /// Whether a forward pass stores the encodings' outputs, so that the backward one need not
    /// look them up again.
    pub keeps_encodings: bool,
}

#[derive(Debug)]
pub(crate) struct Program {
    pub purpose: Purpose,
    pub(super) options: Options,
    pub instructions: Vec<Instruction>,
    /// The columns of each [`Slot::Own`].
    pub(super) widths: Vec<usize>,
    /// Whether dense layers' factors are bf16 in memory: the activations, and copies of the weights.
    pub stores_bf16: bool,
    /// The columns of each [`Slot::Bf16`].
    pub(super) bf16_widths: Vec<usize>,
}

/// A matrix with a row for each of the batch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Input,
    Output,
    OutputGradient,
    InputGradient,
    Own(usize),
    /// One that the forward program of a backward one owns.
    Saved(usize),
    /// The program's own, in bf16.
    Bf16(usize),
    /// The input, as the trainer gathers it for a program that stores bf16.
    Bf16Input,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Instruction {
    /// Adds up the weights that the loss is a mean over.
    SumWeights,
    /// Makes the bf16 copies of all `weights`, and rounds the first `matrix` into the second.
    Round {
        weights: bool,
        matrix: Option<[Slot; 2]>,
    },
    Forward(Forward),
    /// A last dense layer with nothing after its bias, the loss, and perhaps its input's gradient.
    Head {
        layer: Forward,
        gradient: Option<Slot>,
        input_gradient: Option<InputGradient>,
    },
    Score {
        outputs: Slot,
        gradient: Option<Slot>,
    },
    Backward(Backward),
    /// Dense layers that have only their sinks left.
    Gradients(Vec<Backward>),
    /// Writes the encoding's columns of `output`.
    Encode {
        encoding: EncodingNode,
        input: Slot,
        output: Slot,
    },
    /// Reads the encoding's columns of `delta`.
    EncodeBackward {
        encoding: EncodingNode,
        input: Slot,
        delta: Slot,
        input_gradient: Option<Slot>,
        accumulate: bool,
    },
    Network(Network),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EncodingNode {
    pub node: NodeName,
    pub encoder: Encoder,
    /// Where its outputs are among those of all the encodings.
    pub columns: Range<usize>,
    /// That of its table.
    pub bucket: Option<usize>,
    pub sink: Option<Sink>,
}

/// Every dense layer at once, as [`WholeNetwork`](crate::backend::command::WholeNetwork) has it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Network {
    pub input: Slot,
    pub input_copy: Option<Slot>,
    pub encodings: Vec<EncodingNode>,
    pub layers: Vec<NetworkLayer>,
    pub end: NetworkEnd,
    pub input_gradient: Option<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NetworkLayer {
    pub bucket: usize,
    pub activation: Activation,
    /// As [`Forward::dropout`].
    pub dropout: Option<(f32, u32)>,
    pub sink: Option<Sink>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NetworkEnd {
    Output(Slot),
    OutputGradient(Slot),
    Loss,
}

/// The arithmetic of a node, and the bucket that has its parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    Dense {
        bucket: usize,
    },
    LayerNorm {
        bucket: usize,
        epsilon: f32,
        statistics: Option<Slot>,
    },
    /// With no bucket, the input as it is.
    Scale {
        bucket: Option<usize>,
    },
}

/// `output = activation(operator(input) + addend) * mask`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Forward {
    pub node: NodeName,
    pub operator: Operator,
    pub input: Slot,
    /// Never with a LayerNorm.
    pub addend: Option<Slot>,
    pub activation: Activation,
    /// Its probability, and the number that makes its masks unlike other nodes'.
    pub dropout: Option<(f32, u32)>,
    pub output: Slot,
    /// Receives the derivative of `output` with respect to the pre-activations.
    pub slope: Option<Slot>,
}

/// The gradients of an operator's input and parameters, as far as they are wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Backward {
    pub node: NodeName,
    pub operator: Operator,
    pub input: Slot,
    /// The loss's gradient with respect to the operator's result.
    pub delta: Slot,
    pub input_gradient: Option<InputGradient>,
    pub sink: Option<Sink>,
}

/// `delta = (the gradient with respect to the input + addend) * derivative`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct InputGradient {
    pub delta: Slot,
    pub addend: Option<Slot>,
    pub derivative: Derivative,
}

/// Where the slope of the activation that made a matrix comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Derivative {
    FromOutput(Activation),
    Stored(Slot),
}

/// A sum over a batch's rows, which devices that share the batch must add up between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Partial {
    LossWeight,
    Gradient { bucket: usize },
}

impl Program {
    /// Whether it can take its rows from a whole data set, by a [`SelectionOperand`].
    ///
    /// [`SelectionOperand`]: super::SelectionOperand
    pub fn selects_rows(&self) -> bool {
        matches!(self.instructions[..], [Instruction::Network(_)])
    }

    /// Whether its bf16 copies of the weights last from run to run, as its updates write them.
    pub fn keeps_copies(&self) -> bool {
        let updates = matches!(self.purpose, Purpose::Train { sink: Sink::Update, .. });
        self.stores_bf16 && self.options.for_trainer && updates
    }
}

impl Slot {
    pub fn is_bf16(self) -> bool {
        matches!(self, Self::Bf16(_) | Self::Bf16Input)
    }
}

impl Purpose {
    /// Whether a backward pass is part of it, or follows it.
    pub fn has_backward(self) -> bool {
        !matches!(self, Self::Predict | Self::Evaluate)
    }

    pub fn stores_gradients(self) -> bool {
        matches!(self, Self::Backward { sink, .. } | Self::Train { sink, .. } if sink != Sink::Update)
    }
}

impl Instruction {
    /// The sums that are ready once this has run.
    pub fn partials(&self) -> Vec<Partial> {
        let sinks = match self {
            Self::SumWeights => return vec![Partial::LossWeight],
            Self::Backward(Backward { operator, sink, .. }) => vec![(operator.bucket(), *sink)],
            Self::Gradients(all) => all.iter().map(|it| (it.operator.bucket(), it.sink)).collect(),
            Self::EncodeBackward { encoding, .. } => vec![(encoding.bucket, encoding.sink)],
            Self::Network(Network { encodings, layers, .. }) => {
                let tables = encodings.iter().map(|encoding| (encoding.bucket, encoding.sink));
                layers
                    .iter()
                    .rev()
                    .map(|layer| (Some(layer.bucket), layer.sink))
                    .chain(tables)
                    .collect()
            }
            _ => Vec::new(),
        };
        let stored = sinks.into_iter().filter(|(_, sink)| *sink == Some(Sink::Store));
        stored.filter_map(|(bucket, _)| Some(Partial::Gradient { bucket: bucket? })).collect()
    }

    /// The node that it belongs to and what it does there, for a profile.
    pub fn label(&self) -> (Option<NodeName>, &'static str) {
        match *self {
            Self::SumWeights => (None, "row weights"),
            Self::Forward(Forward { node, .. }) => (Some(node), "forward"),
            Self::Round { .. } => (None, "rounding to bf16"),
            Self::Head { layer, input_gradient: Some(_), .. } => {
                (Some(layer.node), "forward, loss and backward")
            }
            Self::Head { layer, .. } => (Some(layer.node), "forward and loss"),
            Self::Score { .. } => (None, "loss"),
            Self::Backward(Backward { node, sink: Some(Sink::Update), .. }) => {
                (Some(node), "backward and update")
            }
            Self::Backward(Backward { node, .. }) => (Some(node), "backward"),
            Self::Gradients(_) => (None, "weight gradients and updates"),
            Self::Encode { ref encoding, .. } => (Some(encoding.node), "forward"),
            Self::EncodeBackward { ref encoding, .. } if encoding.sink == Some(Sink::Update) => {
                (Some(encoding.node), "backward and update")
            }
            Self::EncodeBackward { ref encoding, .. } => (Some(encoding.node), "backward"),
            Self::Network(_) => (None, "whole network"),
        }
    }
}

impl Operator {
    pub const IDENTITY: Self = Self::Scale { bucket: None };

    pub fn bucket(self) -> Option<usize> {
        match self {
            Self::Dense { bucket } | Self::LayerNorm { bucket, .. } => Some(bucket),
            Self::Scale { bucket } => bucket,
        }
    }
}

impl Derivative {
    pub const ONE: Self = Self::FromOutput(Activation::Identity);
}
