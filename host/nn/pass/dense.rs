//! The commands of dense layers, whose factors are `f32` or bf16, and the bf16 copies of the weights.

use super::{Describer, Operands, Pass, given};
use crate::backend::command::{
    AnyCommand, Bfloat16, DenseBackward, DenseForward, DenseGradients, DenseHead, RoundToBf16,
};
use crate::backend::{MatrixSpan, Span};
use crate::nn::program::{Backward, Forward, InputGradient, Instruction, Slot};
use crate::nn::{Mlp, Parameters, Sink};
use crate::stream::CommandList;
use crate::{Buffer, Element, Matrix, Result, Stream, ViewMut};

const STALE_COPY: &str = "the weights were changed during the step, by a graph on another thread";

/// An element of a pass's matrices.
pub(super) trait Stored: Element {
    /// The matrix in `slot`, which has this element, and its name for errors.
    fn matrix<'a>(of: &Describer<'a, '_>, slot: Slot) -> Result<(&'static str, Matrix<'a, Self>)>;

    /// A bucket's `weights`, as its products read them. A fused update writes them.
    fn factors(
        of: &mut Describer<'_, '_>,
        bucket: usize,
        weights: Span<f32>,
        sink: Option<Sink>,
    ) -> Result<Span<Self>>;
}

impl Stored for f32 {
    fn matrix<'a>(of: &Describer<'a, '_>, slot: Slot) -> Result<(&'static str, Matrix<'a, f32>)> {
        of.matrix(slot)
    }

    fn factors(
        _: &mut Describer<'_, '_>,
        _: usize,
        weights: Span<f32>,
        _: Option<Sink>,
    ) -> Result<Span<f32>> {
        Ok(weights)
    }
}

impl Stored for Bfloat16 {
    fn matrix<'a>(of: &Describer<'a, '_>, slot: Slot) -> Result<(&'static str, Matrix<'a, Self>)> {
        Ok(match slot {
            Slot::Bf16(index) => ("the workspace", of.pass.bf16[index].top(of.operands.rows)?),
            _ => ("input", given(of.operands.bf16_input.filter(|_| slot == Slot::Bf16Input))?),
        })
    }

    fn factors(
        of: &mut Describer<'_, '_>,
        bucket: usize,
        _: Span<f32>,
        sink: Option<Sink>,
    ) -> Result<Span<Self>> {
        let copy = of.pass.copies[bucket].view();
        match sink {
            Some(Sink::Update) => of.operation.write("the workspace", ViewMut(copy)),
            _ => of.operation.read("the workspace", copy),
        }
    }
}

impl Pass {
    /// Rounds the weights again if anything but this pass has written them since it last did.
    ///
    /// A program that [keeps its copies](crate::nn::program::Program::keeps_copies) needs this call
    /// before it runs, outside any capture. It is refused otherwise, so no copy is ever read stale.
    pub fn refresh(&self, stream: &Stream, mlp: &Mlp) -> Result<()> {
        let is_stale = |(copy, values): (&Buffer<Bfloat16>, &Buffer<f32>)| {
            copy.allocation().stamp.time() <= values.allocation().stamp.time()
        };
        if !self.kept_copies(&mlp.parameters).any(is_stale) {
            return Ok(());
        }
        let mut list = stream.command_list("train");
        let round = Instruction::Round { weights: true, matrix: None };
        self.describe_instruction(&mut list, &Operands::new(mlp, 0), &round)?;
        list.submit()
    }

    /// Refuses `list` if a copy that the program takes on trust is older than its weights.
    pub(super) fn require_fresh_copies<'a>(
        &'a self,
        list: &mut CommandList<'a>,
        parameters: &'a Parameters,
    ) {
        for (copy, values) in self.kept_copies(parameters) {
            list.require_order(values, copy, STALE_COPY);
        }
    }

    fn kept_copies<'a>(
        &'a self,
        parameters: &'a Parameters,
    ) -> impl Iterator<Item = (&'a Buffer<Bfloat16>, &'a Buffer<f32>)> {
        let copies = if self.program.keeps_copies() { &self.copies[..] } else { &[] };
        copies.iter().zip(parameters.buckets.iter().map(|bucket| &bucket.values))
    }
}

impl Describer<'_, '_> {
    pub(super) fn dense_forward(&mut self, layer: Forward) -> Result<AnyCommand> {
        Ok(match (layer.input.is_bf16(), layer.output.is_bf16()) {
            (false, _) => self.forward_of::<f32, f32>(layer)?.into(),
            (true, false) => self.forward_of::<Bfloat16, f32>(layer)?.into(),
            (true, true) => self.forward_of::<Bfloat16, Bfloat16>(layer)?.into(),
        })
    }

    pub(super) fn dense_head(
        &mut self,
        layer: Forward,
        gradient: Option<Slot>,
        wanted: Option<InputGradient>,
    ) -> Result<AnyCommand> {
        Ok(match layer.input.is_bf16() {
            false => self.head_of::<f32>(layer, gradient, wanted)?.into(),
            true => self.head_of::<Bfloat16>(layer, gradient, wanted)?.into(),
        })
    }

    pub(super) fn dense_backward(&mut self, layer: Backward) -> Result<AnyCommand> {
        Ok(match layer.input.is_bf16() {
            false => self.backward_of::<f32>(layer)?.into(),
            true => self.backward_of::<Bfloat16>(layer)?.into(),
        })
    }

    pub(super) fn dense_gradients(&mut self, layers: &[Backward]) -> Result<AnyCommand> {
        Ok(match self.pass.program.stores_bf16 {
            false => self.gradients_of::<f32>(layers)?.into(),
            true => self.gradients_of::<Bfloat16>(layers)?.into(),
        })
    }

    pub(super) fn round(
        &mut self,
        weights: bool,
        matrix: Option<[Slot; 2]>,
    ) -> Result<RoundToBf16> {
        let mut matrices: Vec<(MatrixSpan<f32>, MatrixSpan<Bfloat16>)> = Vec::new();
        if let Some([from, to]) = matrix {
            matrices.push((self.read(from)?, self.write(to)?));
        }
        for (bucket, copy) in self.pass.copies.iter().enumerate().filter(|_| weights) {
            let layout = self.operands.parameters.buckets[bucket].packing.0;
            let from = self.weights(bucket, None)?;
            let to = self.operation.write("the workspace", ViewMut(copy.view()))?;
            matrices.push((layout.weight(from), layout.weight(to)));
        }
        Ok(RoundToBf16(matrices))
    }

    fn forward_of<F: Stored, O: Stored>(&mut self, layer: Forward) -> Result<DenseForward<F, O>> {
        let bucket = given(layer.operator.bucket())?;
        let weights = self.weights(bucket, None)?;
        Ok(DenseForward {
            input: self.read(layer.input)?,
            weights,
            factors: F::factors(self, bucket, weights, None)?,
            layout: self.operands.parameters.buckets[bucket].packing.0,
            addend: self.read_any(layer.addend)?,
            activation: layer.activation,
            dropout: self.dropout(layer.dropout),
            step: self.seed(layer)?,
            output: self.write(layer.output)?,
            slope: self.write_any(layer.slope)?,
            precision: self.precision(),
        })
    }

    fn head_of<F: Stored>(
        &mut self,
        layer: Forward,
        gradient: Option<Slot>,
        wanted: Option<InputGradient>,
    ) -> Result<DenseHead<F>> {
        let (scoring, rows) = (given(self.operands.scoring.as_ref())?, self.operands.rows);
        Ok(DenseHead {
            forward: self.forward_of(layer)?,
            gradient: self.write_any(gradient)?,
            loss: scoring.describe_loss(self.operation, rows, gradient.is_some())?,
            input_gradient: wanted.map(|it| self.input_gradient(it)).transpose()?,
        })
    }

    fn backward_of<F: Stored>(&mut self, layer: Backward) -> Result<DenseBackward<F>> {
        let bucket = given(layer.operator.bucket())?;
        // The copy is named after the weights, so that an update leaves it the newer of the two.
        let weights = self.weights(bucket, layer.sink)?;
        Ok(DenseBackward {
            input: self.read(layer.input)?,
            delta: self.read(layer.delta)?,
            weights,
            factors: F::factors(self, bucket, weights, layer.sink)?,
            layout: self.operands.parameters.buckets[bucket].packing.0,
            input_gradient: layer.input_gradient.map(|it| self.input_gradient(it)).transpose()?,
            sink: layer.sink.map(|sink| self.sink(bucket, sink)).transpose()?,
            precision: self.precision(),
        })
    }

    fn gradients_of<F: Stored>(&mut self, layers: &[Backward]) -> Result<DenseGradients<F>> {
        layers
            .iter()
            .map(|&layer| self.backward_of(layer))
            .collect::<Result<_>>()
            .map(DenseGradients)
    }
}
