//! The dense layers of a narrow network as one instruction.

use super::{Lowering, Options};
use crate::backend::command::NetworkShape;
use crate::nn::program::{Instruction, Network, NetworkEnd, NetworkLayer, Sink, Slot};
use crate::nn::{Mlp, NodeKind};

/// The first node of those that run as one instruction, which go on to the last.
///
/// Those are all the dense layers, if nothing comes between or after them, and the encodings too if
/// nothing else comes before. The device decides, from their shapes.
pub(super) fn first_fused_node(mlp: &Mlp, options: Options, backward: bool) -> Option<usize> {
    let (architecture, nodes) = (&mlp.architecture, mlp.nodes());
    let first = architecture.node_of_layer(0)?;
    let is_chain = nodes[first..].iter().all(|node| matches!(node.kind, NodeKind::Dense { .. }));
    // The instruction gives its input's gradient as it is, with no activation's slope.
    if options.layer_path || !is_chain || !nodes[..first].last().is_none_or(|it| it.is_bare()) {
        return None;
    }
    let widths: Vec<_> = (first..=nodes.len()).map(|index| architecture.width(index)).collect();
    let activations: Vec<_> = nodes[first..].iter().map(|node| node.activation).collect();
    let fuses = |encodings| {
        mlp.device().0.fuses(&NetworkShape {
            encodings,
            widths: &widths,
            activations: &activations,
            has_dropout: backward && nodes[first..].iter().any(|node| node.dropout > 0.0),
            backward,
            precision: options.precision,
        })
    };
    let encoders = architecture.encoders();
    let takes_encodings = first == encoders.len() && !(backward && options.keeps_encodings);
    if takes_encodings && fuses(encoders) { Some(0) } else { fuses(&[]).then_some(first) }
}

impl Lowering<'_> {
    /// The forward pass of the nodes from `first` on. With no `output`, it ends in the loss.
    pub(super) fn network(
        &self,
        first: usize,
        input: Slot,
        output: Option<Slot>,
        trains: bool,
    ) -> Network {
        let nodes = self.architecture.nodes().iter().enumerate().skip(first);
        let dense = nodes.filter(|(_, node)| matches!(node.kind, NodeKind::Dense { .. }));
        let layers = dense.filter_map(|(index, node)| {
            Some(NetworkLayer {
                bucket: self.parameters.bucket_of(index)?,
                activation: node.activation,
                dropout: (trains && node.dropout > 0.0).then_some((node.dropout, index as u32)),
                sink: None,
            })
        });
        Network {
            input,
            input_copy: None,
            encodings: if first == 0 { self.encodings(None) } else { Vec::new() },
            layers: layers.collect(),
            end: output.map_or(NetworkEnd::Loss, NetworkEnd::Output),
            input_gradient: None,
        }
    }

    /// Emits `network` with its backward pass. If what comes before its first layer still needs the
    /// gradient of that layer's input, gives it.
    pub(super) fn network_backward(
        &mut self,
        mut network: Network,
        sink: Sink,
        to_input: bool,
    ) -> Option<Slot> {
        for layer in &mut network.layers {
            layer.sink = self.parameters.trains(layer.bucket).then_some(sink);
        }
        let first = self.architecture.node_of_layer(0)?;
        let wanted = to_input || self.trains_before(first);
        let gradient = wanted.then(|| self.gradient_of(first));
        // An encoding's own instruction gives its input's gradient, and must precede the update.
        let takes_tables = wanted && !to_input && !network.encodings.is_empty();
        if takes_tables {
            network.encodings = self.encodings(Some(sink));
            let may_select = network.end == NetworkEnd::Loss;
            network.input_copy = may_select.then(|| self.matrix(self.architecture.inputs()));
        }
        let has_work = wanted || network.layers.iter().any(|layer| layer.sink.is_some());
        if has_work || network.end == NetworkEnd::Loss {
            self.emit(Instruction::Network(Network { input_gradient: gradient, ..network }));
        }
        gradient.filter(|_| !takes_tables)
    }
}
