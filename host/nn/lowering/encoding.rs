//! Encodings as instructions of their own, which share one matrix for their outputs.

use super::Lowering;
use crate::nn::program::{EncodingNode, Instruction, Sink, Slot};

impl Lowering<'_> {
    /// Every encoding, with `sink` for each table that trains.
    pub(super) fn encodings(&self, sink: Option<Sink>) -> Vec<EncodingNode> {
        let encoders = self.architecture.encoders().iter().enumerate();
        let encodings = encoders.map(|(node, &encoder)| {
            let (bucket, end) =
                (self.parameters.bucket_of(node), self.architecture.width(node + 1));
            EncodingNode {
                node: self.architecture.name(node),
                encoder,
                columns: end - encoder.outputs()..end,
                bucket,
                sink: sink.filter(|_| bucket.is_some_and(|it| self.parameters.trains(it))),
            }
        });
        encodings.collect()
    }

    /// The encodings' outputs side by side, or `input` if there are none.
    pub(super) fn encode(&mut self, input: Slot) -> Slot {
        let encodings = self.encodings(None);
        let Some(last) = encodings.last() else { return input };
        let output = self.matrix(last.columns.end);
        for encoding in encodings {
            self.emit(Instruction::Encode { encoding, input, output });
        }
        output
    }

    /// `delta` is the loss's gradient with respect to the encodings' outputs.
    pub(super) fn encode_backward(&mut self, input: Slot, delta: Slot, sink: Sink, to_input: bool) {
        for (index, encoding) in self.encodings(Some(sink)).into_iter().enumerate() {
            if to_input || encoding.sink.is_some() {
                self.emit(Instruction::EncodeBackward {
                    encoding,
                    input,
                    delta,
                    input_gradient: to_input.then_some(Slot::InputGradient),
                    accumulate: index > 0,
                });
            }
        }
    }
}
