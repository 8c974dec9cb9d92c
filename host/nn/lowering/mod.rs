//! From a list of nodes to a program. Every choice of fusion is made here.
//!
//! - All the dense layers, with the loss and their updates, are one instruction if the device has a
//!   kernel for their shapes. Its backward pass repeats the forward one, so only the input is kept.
//! - A residual sum goes into the dense layer before it, if that has no activation or dropout.
//! - A last dense layer with nothing after its bias goes into the loss.
//! - An activation's slope is applied by the backward kernel of the node that reads it, and is
//!   stored only where the output does not give it.
//! - The gradient along a skip connection is never copied: it is an addend of that same kernel.
//! - Nothing is computed for frozen parameters, or for what only leads to them.
//! - On a card, a narrow head also gives its input's gradient, and one instruction at the end makes
//!   every dense layer's weight gradient. In bf16, a chain of dense layers keeps its factors so.

mod dense;
mod encoding;
mod network;

use super::program::{
    Backward, Derivative, Forward, InputGradient, Instruction, Network, NetworkEnd, Operator,
    Options, Program, Purpose, Sink, Slot,
};
use super::{Architecture, Mlp, Node, NodeKind, Parameters};
use crate::backend::command::stored_output_gives_slope;

/// A node, or a dense layer and the sum after it: the work of one forward kernel.
#[derive(Clone, Copy)]
struct Stage {
    forward: Forward,
    /// The numbers of the activations that it reads and writes.
    input: usize,
    addend: Option<usize>,
    output: usize,
}

/// A forward pass, for the loss and the backward pass to go on from.
struct Trace {
    input: Slot,
    stages: Vec<Stage>,
    /// The nodes after the stages. It has not been emitted, as more may be fused into it.
    network: Option<Network>,
}

struct Lowering<'a> {
    architecture: &'a Architecture,
    parameters: &'a Parameters,
    program: Program,
    first_fused_node: Option<usize>,
    /// [`Slot::Own`], or [`Slot::Saved`] while the forward pass of a backward program is retraced.
    slot: fn(usize) -> Slot,
}

impl Program {
    pub(super) fn new(mlp: &Mlp, purpose: Purpose, options: Options) -> Self {
        let first_fused_node = network::first_fused_node(mlp, options, purpose.has_backward());
        let empty = || Self {
            purpose,
            options,
            instructions: Vec::new(),
            widths: Vec::new(),
            stores_bf16: first_fused_node.is_none() && dense::stores_bf16(mlp, purpose, options),
            bf16_widths: Vec::new(),
        };
        let mut lowering = Lowering {
            architecture: &mlp.architecture,
            parameters: &mlp.parameters,
            program: empty(),
            first_fused_node,
            slot: Slot::Own,
        };
        let input = lowering.begin();
        match purpose {
            Purpose::Predict => {
                let trace = lowering.forward(input, Some(Slot::Output), false);
                lowering.program.instructions.extend(trace.network.map(Instruction::Network));
            }
            Purpose::Forward => drop(lowering.saved_forward()),
            Purpose::Evaluate => match lowering.forward(input, None, false) {
                Trace { network: Some(network), .. } => {
                    lowering.emit(Instruction::Network(network))
                }
                Trace { stages, .. } => drop(lowering.score(&stages, false)),
            },
            Purpose::Backward { sink, to_input } => {
                lowering.slot = Slot::Saved;
                let mut trace = lowering.saved_forward();
                (lowering.program, lowering.slot) = (empty(), Slot::Own);
                if let Some(network) = &mut trace.network {
                    network.end = NetworkEnd::OutputGradient(Slot::OutputGradient);
                }
                lowering.backward(trace, Some(Slot::OutputGradient), sink, to_input);
            }
            Purpose::Train { sink, weighted } => {
                lowering.program.instructions.extend(weighted.then_some(Instruction::SumWeights));
                let trace = lowering.forward(input, None, true);
                let gradient = match trace.network {
                    None => lowering.score(&trace.stages, true),
                    Some(_) => None,
                };
                lowering.backward(trace, gradient, sink, false);
            }
        }
        if mlp.device().0.groups_weight_gradients() {
            lowering.group_gradients();
        }
        lowering.program
    }
}

impl Lowering<'_> {
    /// The caller may change its input before the backward pass, so this keeps a copy.
    fn saved_forward(&mut self) -> Trace {
        let copy = self.matrix(self.architecture.inputs());
        let network_copies = self.first_fused_node == Some(0);
        if !network_copies {
            self.emit(Instruction::Forward(Forward {
                node: self.architecture.name(0),
                operator: Operator::IDENTITY,
                input: Slot::Input,
                addend: None,
                activation: crate::Activation::Identity,
                dropout: None,
                output: copy,
                slope: None,
            }));
        }
        let trace = self.forward(copy, Some(Slot::Output), true);
        if let Some(mut network) = trace.network.clone() {
            if network_copies {
                (network.input, network.input_copy) = (Slot::Input, Some(copy));
            }
            self.emit(Instruction::Network(network));
        }
        trace
    }

    /// With no `output`, the last activation is the program's own.
    fn forward(&mut self, input: Slot, output: Option<Slot>, trains: bool) -> Trace {
        let nodes = self.architecture.nodes();
        let end = self.first_fused_node.unwrap_or(nodes.len());
        let encoded = if end > 0 { self.encode(input) } else { input };
        let (mut stages, mut values) = (Vec::new(), vec![encoded; nodes.len() + 1]);
        let mut first = self.architecture.encoders().len();
        while first < end {
            let last = first + usize::from(self.absorbs_sum(first));
            let Node { kind, activation, dropout } = nodes[last];
            let (width, is_output) = (self.architecture.width(last + 1), last + 1 == nodes.len());
            let dropout = (trains && dropout > 0.0).then_some((dropout, last as u32));
            // No later kernel reads the network's output, to take the slope from it.
            let derived = match is_output {
                true => nodes[last].is_bare(),
                false => {
                    stored_output_gives_slope(activation, self.program.stores_bf16)
                        && dropout.is_none()
                }
            };
            let addend = if let NodeKind::Add { skip } = kind { Some(skip) } else { None };
            values[last + 1] = match is_output {
                true => output.unwrap_or_else(|| self.matrix(width)),
                false => self.factor(width),
            };
            let forward = Forward {
                node: self.architecture.name(first),
                operator: self.operator(first, trains),
                input: values[first],
                addend: addend.map(|skip| values[skip]),
                activation,
                dropout,
                output: values[last + 1],
                slope: (trains && !derived).then(|| self.matrix(width)),
            };
            self.emit(Instruction::Forward(forward));
            stages.push(Stage { forward, input: first, addend, output: last + 1 });
            first = last + 1;
        }
        let network = (end < nodes.len()).then(|| self.network(end, values[end], output, trains));
        Trace { input, stages, network }
    }

    /// Whether this node is a dense layer whose output only the residual sum after it needs.
    fn absorbs_sum(&self, index: usize) -> bool {
        let nodes = self.architecture.nodes();
        matches!(nodes[index].kind, NodeKind::Dense { .. })
            && nodes[index].is_bare()
            && nodes.get(index + 1).is_some_and(|next| matches!(next.kind, NodeKind::Add { .. }))
            && nodes.iter().all(|node| node.kind != NodeKind::Add { skip: index + 1 })
    }

    fn operator(&mut self, node: usize, trains: bool) -> Operator {
        match (self.architecture.nodes()[node].kind, self.parameters.bucket_of(node)) {
            (NodeKind::Dense { .. }, Some(bucket)) => Operator::Dense { bucket },
            (NodeKind::LayerNorm { epsilon }, Some(bucket)) => {
                Operator::LayerNorm { bucket, epsilon, statistics: trains.then(|| self.matrix(2)) }
            }
            (NodeKind::Scale, bucket) => Operator::Scale { bucket },
            (NodeKind::Add { .. } | NodeKind::Encode(_), _) | (_, None) => Operator::IDENTITY,
        }
    }

    /// Gives the place of the loss's gradient, if it is wanted.
    fn score(&mut self, stages: &[Stage], has_gradient: bool) -> Option<Slot> {
        let (layer, width) = (stages[stages.len() - 1].forward, self.architecture.outputs());
        let is_head = matches!(layer.operator, Operator::Dense { .. })
            && layer.activation == crate::Activation::Identity
            && (layer.addend, layer.dropout) == (None, None)
            && (self.is_narrow() || !self.program.stores_bf16);
        let place = if is_head { Self::factor } else { Self::matrix };
        let gradient = has_gradient.then(|| place(self, width));
        if is_head {
            self.program.instructions.pop();
            self.emit(Instruction::Head { layer, gradient, input_gradient: None });
        } else {
            self.emit(Instruction::Score { outputs: layer.output, gradient });
        }
        gradient
    }

    /// `gradient` is the loss's, with respect to the output, unless a whole network has the loss.
    fn backward(&mut self, trace: Trace, gradient: Option<Slot>, sink: Sink, to_input: bool) {
        let gradient = match trace.network {
            Some(network) => self.network_backward(network, sink, to_input),
            None => gradient,
        };
        if let Some(gradient) = gradient {
            let delta = self.stages_backward(&trace.stages, gradient, sink, to_input);
            self.encode_backward(trace.input, delta, sink, to_input);
        }
    }

    /// From the gradient of the last stage's output to that of the first one's input, if wanted.
    fn stages_backward(
        &mut self,
        stages: &[Stage],
        gradient: Slot,
        sink: Sink,
        to_input: bool,
    ) -> Slot {
        let activations = self.architecture.nodes().len() + 1;
        // Whether anything needs an activation's gradient, and the slope that it then passes through.
        let wanted: Vec<_> =
            (0..activations).map(|it| to_input || self.trains_before(it)).collect();
        let mut derivatives = vec![Derivative::ONE; activations];
        for &Stage { forward, output, .. } in stages {
            derivatives[output] = forward
                .slope
                .map_or(Derivative::FromOutput(forward.activation), Derivative::Stored);
        }
        // The sum so far of the gradients that reach each activation along skip connections.
        let mut skipped: Vec<Option<Slot>> = vec![None; activations];

        let Some(&last) = stages.last().filter(|last| wanted[last.output]) else { return gradient };
        let delta = self.pass_through(last, gradient, None, derivatives[last.output]);
        let mut delta = self.as_factor(delta, self.architecture.width(last.output));
        for &stage in stages.iter().rev().take_while(|stage| wanted[stage.output]) {
            let Stage { forward: Forward { node, operator, input, .. }, .. } = stage;
            if let Some(skip) = stage.addend.filter(|&skip| wanted[skip]) {
                skipped[skip] =
                    Some(self.pass_through(stage, delta, skipped[skip], Derivative::ONE));
            }
            let (addend, derivative) = (skipped[stage.input], derivatives[stage.input]);
            if operator == Operator::IDENTITY && (addend, derivative) == (None, Derivative::ONE) {
                continue;
            }
            let input_gradient = wanted[stage.input].then(|| InputGradient {
                delta: self.gradient_of(stage.input),
                addend,
                derivative,
            });
            let sink = self.trains(operator).then_some(sink);
            let backward = Backward { node, operator, input, delta, input_gradient, sink };
            self.emit(Instruction::Backward(backward));
            delta = input_gradient.map_or(delta, |gradient| gradient.delta);
        }
        delta
    }

    /// `(delta + addend) * derivative`, as wide as `stage`'s output. The derivative is not one that
    /// is taken from an output.
    fn pass_through(
        &mut self,
        stage: Stage,
        delta: Slot,
        addend: Option<Slot>,
        derivative: Derivative,
    ) -> Slot {
        if (addend, derivative) == (None, Derivative::ONE) {
            return delta;
        }
        let result = self.matrix(self.architecture.width(stage.output));
        self.emit(Instruction::Backward(Backward {
            node: self.architecture.name(stage.output - 1),
            operator: Operator::IDENTITY,
            input: delta,
            delta,
            input_gradient: Some(InputGradient { delta: result, addend, derivative }),
            sink: None,
        }));
        result
    }

    fn trains(&self, operator: Operator) -> bool {
        operator.bucket().is_some_and(|bucket| self.parameters.trains(bucket))
    }

    /// Whether any parameter trains that the activation numbered `activation` depends on.
    fn trains_before(&self, activation: usize) -> bool {
        let buckets = self.parameters.buckets.iter().enumerate();
        let mut before = buckets.take_while(|(_, bucket)| bucket.node < activation);
        before.any(|(index, _)| self.parameters.trains(index))
    }

    /// A place for the gradient of the activation numbered `activation`.
    fn gradient_of(&mut self, activation: usize) -> Slot {
        match activation {
            0 => Slot::InputGradient,
            _ => self.factor(self.architecture.width(activation)),
        }
    }

    fn matrix(&mut self, width: usize) -> Slot {
        self.program.widths.push(width);
        (self.slot)(self.program.widths.len() - 1)
    }

    fn emit(&mut self, instruction: Instruction) {
        self.program.instructions.push(instruction);
    }
}
