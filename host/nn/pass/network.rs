//! The commands of a whole network, and of encodings.

use std::ops::Range;

use super::{Describer, SelectionOperand, given};
use crate::backend::command::{
    Encode, EncodeBackward, EncodingOperands, NetworkEnd, NetworkLayer, Selection, WholeNetwork,
};
use crate::backend::{MatrixSpan, Span};
use crate::nn::program::{self, EncodingNode, Network, Slot};
use crate::{Matrix, MatrixMut, Result};

impl<'a> Describer<'a, '_> {
    pub(super) fn network(&mut self, network: &Network) -> Result<WholeNetwork> {
        let (operands, rows) = (self.operands, self.operands.rows);
        let selection = match operands.selection {
            SelectionOperand::All => Selection::All,
            SelectionOperand::Random => Selection::Random,
            SelectionOperand::Ordered(order) => Selection::Ordered(
                order.map(|order| self.operation.read("order", order)).transpose()?,
            ),
        };
        // A step needs its copy only to find the rows that it selected.
        let in_place =
            matches!((network.end, selection), (program::NetworkEnd::Loss, Selection::All));
        // A backward pass repeats the forward one, with that one's masks.
        let step = operands.saved.map_or(operands.step, |(_, step)| step);
        let mut command = WholeNetwork {
            rows,
            input: self.read(network.input)?,
            selection,
            input_copy: self.write_any(network.input_copy.filter(|_| !in_place))?,
            encodings: Default::default(),
            layers: Default::default(),
            step: step.describe(self.operation)?,
            end: match network.end {
                program::NetworkEnd::Output(output) => NetworkEnd::Output(self.write(output)?),
                program::NetworkEnd::OutputGradient(gradient) => {
                    NetworkEnd::OutputGradient(self.read(gradient)?)
                }
                program::NetworkEnd::Loss => {
                    let backward = self.pass.program.purpose.has_backward();
                    let scoring = given(operands.scoring.as_ref())?;
                    NetworkEnd::Loss(scoring.describe_loss(self.operation, rows, backward)?)
                }
            },
            input_gradient: self.write_any(network.input_gradient)?,
            precision: self.precision(),
        };
        for encoding in &network.encodings {
            command.encodings.push(self.encoding(encoding)?);
        }
        for &program::NetworkLayer { bucket, activation, dropout, sink } in &network.layers {
            command.layers.push(NetworkLayer {
                weights: self.weights(bucket, sink)?,
                layout: operands.parameters.buckets[bucket].packing.0,
                activation,
                dropout: self.dropout(dropout),
                sink: sink.map(|sink| self.sink(bucket, sink)).transpose()?,
            });
        }
        Ok(command)
    }

    pub(super) fn encode(
        &mut self,
        encoding: &EncodingNode,
        input: Slot,
        output: Slot,
    ) -> Result<Encode> {
        let EncodingOperands { encoder, table, .. } = self.encoding(encoding)?;
        let (name, output) = self.columns(output, &encoding.columns)?;
        let output = self.operation.write_matrix(name, MatrixMut(output))?;
        Ok(Encode {
            input: self.read(input)?,
            first_row: self.operands.first_row,
            encoder,
            table,
            output,
        })
    }

    pub(super) fn encode_backward(
        &mut self,
        encoding: &EncodingNode,
        [input, delta]: [Slot; 2],
        input_gradient: Option<MatrixSpan<f32>>,
        accumulate: bool,
    ) -> Result<EncodeBackward> {
        let (name, delta) = self.columns(delta, &encoding.columns)?;
        let (input, delta) = (self.read(input)?, self.operation.read_matrix(name, delta)?);
        let encoding = self.encoding(encoding)?;
        Ok(EncodeBackward { input, encoding, delta, input_gradient, accumulate })
    }

    fn encoding(&mut self, encoding: &EncodingNode) -> Result<EncodingOperands> {
        let EncodingNode { encoder, bucket, sink, .. } = *encoding;
        let table = bucket.map_or(Ok(Span::new(0, 0)), |bucket| self.weights(bucket, sink))?;
        let sink = bucket.zip(sink).map(|(bucket, sink)| self.sink(bucket, sink)).transpose()?;
        Ok(EncodingOperands { encoder, table, sink })
    }

    fn columns(
        &self,
        slot: Slot,
        columns: &Range<usize>,
    ) -> Result<(&'static str, Matrix<'a, f32>)> {
        let (name, all) = self.matrix(slot)?;
        let view = all.view.slice(columns.start.min(all.view.len())..)?;
        Ok((name, Matrix::strided(view, all.rows(), columns.len(), all.ld())?))
    }
}
