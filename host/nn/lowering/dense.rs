//! What a card does otherwise with dense layers: their factors in bf16, and fewer launches backward.

use super::{Lowering, Options};
use crate::Precision;
use crate::backend::command::NARROW_OUTPUTS;
use crate::nn::program::{Backward, Instruction, Operator, Purpose, Sink, Slot};
use crate::nn::{Mlp, NodeKind};

/// Whether the products' factors are bf16 in memory, if the program goes layer by layer.
///
/// Other kinds of node read and write `f32`, and so do the callers of the other purposes. There the
/// products round their factors themselves, which costs less than a kernel between every two.
pub(super) fn stores_bf16(mlp: &Mlp, purpose: Purpose, options: Options) -> bool {
    options.precision == Precision::Bf16
        && mlp.device().supports(Precision::Bf16)
        && matches!(purpose, Purpose::Train { .. } | Purpose::Evaluate)
        && mlp.nodes().iter().all(|node| matches!(node.kind, NodeKind::Dense { .. }))
}

impl Lowering<'_> {
    /// A matrix between two nodes. In a program that stores bf16, those are dense layers.
    pub(super) fn factor(&mut self, width: usize) -> Slot {
        if !self.program.stores_bf16 {
            return self.matrix(width);
        }
        self.program.bf16_widths.push(width);
        Slot::Bf16(self.program.bf16_widths.len() - 1)
    }

    /// `slot`, as the products read it.
    pub(super) fn as_factor(&mut self, slot: Slot, width: usize) -> Slot {
        if !self.program.stores_bf16 || slot.is_bf16() {
            return slot;
        }
        let rounded = self.factor(width);
        self.emit(Instruction::Round { weights: false, matrix: Some([slot, rounded]) });
        rounded
    }

    /// The input, as the first node reads it.
    ///
    /// A bf16 program starts by rounding the weights, so its copies of them cannot be stale. Only
    /// the trainer's fused steps go without: see [`Pass::refresh`](crate::nn::Pass::refresh).
    pub(super) fn begin(&mut self) -> Slot {
        if !self.program.stores_bf16 {
            return Slot::Input;
        }
        let inputs = self.architecture.inputs();
        let matrix =
            (!self.program.options.for_trainer).then(|| [Slot::Input, self.factor(inputs)]);
        if !self.program.keeps_copies() {
            self.emit(Instruction::Round { weights: true, matrix });
        }
        matrix.map_or(Slot::Bf16Input, |[_, rounded]| rounded)
    }

    /// Whether a head of this network is one kernel on a card.
    pub(super) fn is_narrow(&self) -> bool {
        self.architecture.outputs() <= NARROW_OUTPUTS
    }

    /// Moves a narrow last layer's input gradient into the head, and every dense layer's weight
    /// gradient into one last instruction.
    pub(super) fn group_gradients(&mut self) {
        // Devices that share a batch exchange each stored gradient beside the layers before it.
        let may_wait = !matches!(self.program.purpose, Purpose::Train { sink: Sink::Store, .. });
        let (is_narrow, mut waiting) = (self.is_narrow(), Vec::new());
        for instruction in std::mem::take(&mut self.program.instructions) {
            let Instruction::Backward(
                mut layer @ Backward { operator: Operator::Dense { .. }, .. },
            ) = instruction
            else {
                self.emit(instruction);
                continue;
            };
            if let Some(Instruction::Head { layer: last, input_gradient, .. }) =
                self.program.instructions.last_mut()
                && is_narrow
                && last.operator == layer.operator
            {
                *input_gradient = layer.input_gradient.take();
            }
            if may_wait && let Some(sink) = layer.sink.take() {
                waiting.push(Backward { input_gradient: None, sink: Some(sink), ..layer });
            }
            if layer.input_gradient.is_some() || layer.sink.is_some() {
                self.emit(Instruction::Backward(layer));
            }
        }
        if !waiting.is_empty() {
            self.emit(Instruction::Gradients(waiting));
        }
    }
}
