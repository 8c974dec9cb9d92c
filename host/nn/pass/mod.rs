//! A program with memory for its matrices, and the command that each instruction becomes.

mod network;

use std::ops::Range;

use warpmill_formulas::{Dropout, Rule, Step};

use super::program::{self, Backward, Forward, Operator, Options, Program, Slot};
use super::{Instruction, Mlp, PaddedMatrix, Parameters, Purpose, Scoring, Sink};
use crate::backend::command::{
    AnyCommand, DenseBackward, DenseForward, DenseHead, Derivative, Epilogue, GradientSink,
    InputGradient, LayerNormBackward, LayerNormForward, ScaleAddBackward, ScaleAddForward,
    StepSource, Update,
};
use crate::backend::{MatrixSpan, Span};
use crate::stream::{CommandList, ListOperation};
use crate::{Buffer, Error, Matrix, MatrixMut, Precision, Result, Stream, View, ViewMut};

pub(crate) struct Pass {
    pub program: Program,
    matrices: Vec<PaddedMatrix>,
    /// The rows that they have, once there are any.
    capacity: Option<usize>,
}

/// What one run of a pass works on. It has all that the program's purpose calls for.
///
/// Several commands may write the same memory in turn, so this holds shared borrows. Whoever makes
/// one has the pass to itself, and likewise the scorer, the moments, and any parameters or
/// gradients that the program writes.
pub(crate) struct Operands<'a> {
    pub parameters: &'a Parameters,
    pub rows: usize,
    /// Anything but all rows needs [`Program::selects_rows`].
    pub selection: SelectionOperand<'a>,
    /// Where the rows start in the whole batch, which decides their dropout.
    pub first_row: usize,
    pub step: StepOperand<'a>,
    pub input: Option<Matrix<'a, f32>>,
    pub output: Option<MatrixMut<'a, f32>>,
    pub output_gradient: Option<Matrix<'a, f32>>,
    pub input_gradient: Option<MatrixMut<'a, f32>>,
    /// The forward pass that a backward one continues, and its step.
    pub saved: Option<(&'a Pass, StepOperand<'a>)>,
    pub scoring: Option<Scoring<'a>>,
    pub update: Option<UpdateOperands<'a>>,
}

/// Which rows of the input and the labels are the batch: see [`Selection`].
///
/// [`Selection`]: crate::backend::command::Selection
#[derive(Clone, Copy)]
pub(crate) enum SelectionOperand<'a> {
    All,
    Ordered(Option<View<'a, u32>>),
    Random,
}

/// The step's rate and dropout seed, on the device, if the program needs either.
#[derive(Clone, Copy, Default)]
pub(crate) struct StepOperand<'a>(pub Option<View<'a, Step>>);

#[derive(Clone, Copy)]
pub(crate) struct UpdateOperands<'a> {
    pub rule: Rule,
    /// For each bucket.
    pub moments: &'a [[Buffer<f32>; 2]],
}

/// Describes one command.
struct Describer<'a, 'o> {
    pass: &'a Pass,
    operands: &'o Operands<'a>,
    operation: &'o mut ListOperation<'a>,
}

impl Pass {
    pub fn new(mlp: &Mlp, purpose: Purpose) -> Self {
        Self::with_options(mlp, purpose, mlp.options)
    }

    pub(super) fn with_options(mlp: &Mlp, purpose: Purpose, options: Options) -> Self {
        Self { program: Program::new(mlp, purpose, options), matrices: Vec::new(), capacity: None }
    }

    pub fn capacity(&self) -> usize {
        self.capacity.unwrap_or(0)
    }

    /// Makes room for `rows`. What it held may be lost.
    pub fn reserve(&mut self, stream: &Stream, rows: usize) -> Result<()> {
        if self.capacity < Some(rows) {
            (self.matrices, self.capacity) = Default::default();
            let matrices = self.program.widths.iter();
            let matrices = matrices.map(|&cols| PaddedMatrix::zeros(stream, rows, cols));
            (self.matrices, self.capacity) = (matrices.collect::<Result<_>>()?, Some(rows));
        }
        Ok(())
    }

    /// Adds the whole program to `list`.
    pub fn describe<'a>(
        &'a self,
        list: &mut CommandList<'a>,
        operands: &Operands<'a>,
    ) -> Result<()> {
        self.describe_part(list, operands, 0..self.program.instructions.len())
    }

    /// Adds the instructions in `range` to `list`.
    pub fn describe_part<'a>(
        &'a self,
        list: &mut CommandList<'a>,
        operands: &Operands<'a>,
        range: Range<usize>,
    ) -> Result<()> {
        self.program.instructions[range].iter().try_for_each(|instruction| {
            list.push(|operation| {
                Describer { pass: self, operands, operation }.command(instruction)
            })
        })
    }
}

impl<'a> Operands<'a> {
    /// Only the network, and the number of rows.
    pub fn new(mlp: &'a Mlp, rows: usize) -> Self {
        Self {
            parameters: &mlp.parameters,
            rows,
            selection: SelectionOperand::All,
            first_row: 0,
            step: StepOperand::default(),
            input: None,
            output: None,
            output_gradient: None,
            input_gradient: None,
            saved: None,
            scoring: None,
            update: None,
        }
    }
}

impl<'a> StepOperand<'a> {
    pub fn view(self) -> Result<View<'a, Step>> {
        given(self.0)
    }

    pub fn describe(self, operation: &mut ListOperation<'a>) -> Result<StepSource> {
        match self.0 {
            Some(step) => operation.read("step", step).map(StepSource::Device),
            None => Ok(StepSource::Fixed(Step::default())),
        }
    }
}

impl<'a> UpdateOperands<'a> {
    pub fn describe(
        self,
        operation: &mut ListOperation<'a>,
        bucket: usize,
        tensors: [warpmill_formulas::TensorRule; 2],
        step: StepOperand<'a>,
    ) -> Result<Update> {
        let [first, second] = self.moments[bucket].each_ref().map(|it| ViewMut(it.view()));
        let moments =
            [operation.write("the optimizer", first)?, operation.write("the optimizer", second)?];
        Ok(Update { rule: self.rule, step: step.describe(operation)?, moments, tensors })
    }
}

impl<'a> Describer<'a, '_> {
    fn command(&mut self, instruction: &Instruction) -> Result<AnyCommand> {
        let scoring = || given(self.operands.scoring.as_ref());
        Ok(match *instruction {
            Instruction::SumWeights => scoring()?.describe_sum(self.operation)?.into(),
            Instruction::Forward(forward) => self.forward(forward)?,
            Instruction::Head { layer, gradient } => {
                let scoring = scoring()?;
                let forward = self.dense(layer, given(layer.operator.bucket())?)?;
                let gradient = self.write_any(gradient)?;
                let score = scoring.describe(self.operation, forward.output, gradient)?;
                DenseHead { forward, score }.into()
            }
            Instruction::Score { outputs, gradient } => {
                let scoring = scoring()?;
                let (outputs, gradient) = (self.read(outputs)?, self.write_any(gradient)?);
                scoring.describe(self.operation, outputs, gradient)?.into()
            }
            Instruction::Backward(backward) => self.backward(backward)?,
            Instruction::Encode { ref encoding, input, output } => {
                self.encode(encoding, input, output)?.into()
            }
            Instruction::EncodeBackward {
                ref encoding,
                input,
                delta,
                input_gradient,
                accumulate,
            } => {
                let gradient = self.write_any(input_gradient)?;
                self.encode_backward(encoding, [input, delta], gradient, accumulate)?.into()
            }
            Instruction::Network(ref network) => self.network(network)?.into(),
        })
    }

    fn forward(&mut self, forward: Forward) -> Result<AnyCommand> {
        Ok(match forward.operator {
            Operator::Dense { bucket } => self.dense(forward, bucket)?.into(),
            Operator::LayerNorm { bucket, epsilon, statistics } => LayerNormForward {
                weights: self.weights(bucket, None)?,
                input: self.read(forward.input)?,
                epsilon,
                statistics: self.write_any(statistics)?,
                epilogue: self.epilogue(forward)?,
            }
            .into(),
            Operator::Scale { bucket } => ScaleAddForward {
                scale: bucket.map(|bucket| self.weights(bucket, None)).transpose()?,
                input: self.read(forward.input)?,
                addend: self.read_any(forward.addend)?,
                epilogue: self.epilogue(forward)?,
            }
            .into(),
        })
    }

    fn dense(&mut self, forward: Forward, bucket: usize) -> Result<DenseForward> {
        let (weights, input) = (self.weights(bucket, None)?, self.read(forward.input)?);
        let Epilogue { activation, dropout, step, output, slope } = self.epilogue(forward)?;
        Ok(DenseForward {
            input,
            weights,
            layout: self.operands.parameters.buckets[bucket].packing.0,
            addend: self.read_any(forward.addend)?,
            activation,
            dropout,
            step,
            output,
            slope,
            precision: self.precision(),
        })
    }

    fn epilogue(&mut self, forward: Forward) -> Result<Epilogue> {
        let step = forward.dropout.map(|_| self.operands.step).unwrap_or_default();
        Ok(Epilogue {
            activation: forward.activation,
            dropout: self.dropout(forward.dropout),
            step: step.describe(self.operation)?,
            output: self.write(forward.output)?,
            slope: self.write_any(forward.slope)?,
        })
    }

    fn dropout(&self, dropout: Option<(f32, u32)>) -> Dropout {
        let first_row = self.operands.first_row as u32;
        dropout.map_or(Dropout::NONE, |(rate, node)| Dropout::new(rate, node, first_row))
    }

    fn precision(&self) -> Precision {
        self.pass.program.options.precision
    }

    fn backward(&mut self, backward: Backward) -> Result<AnyCommand> {
        let (input, delta) = (self.read(backward.input)?, self.read(backward.delta)?);
        let input_gradient =
            backward.input_gradient.map(|it| self.input_gradient(it)).transpose()?;
        let sink = backward.operator.bucket().zip(backward.sink);
        let sink = sink.map(|(bucket, sink)| self.sink(bucket, sink)).transpose()?;
        Ok(match backward.operator {
            Operator::Dense { bucket } => DenseBackward {
                input,
                delta,
                weights: self.weights(bucket, backward.sink)?,
                layout: self.operands.parameters.buckets[bucket].packing.0,
                input_gradient,
                sink,
                precision: self.precision(),
            }
            .into(),
            Operator::LayerNorm { bucket, statistics, .. } => {
                let weights = self.weights(bucket, backward.sink)?;
                let statistics = self.read(given(statistics)?)?;
                LayerNormBackward { input, delta, statistics, weights, input_gradient, sink }.into()
            }
            Operator::Scale { bucket } => {
                let scale = bucket.map(|bucket| self.weights(bucket, backward.sink)).transpose()?;
                ScaleAddBackward { input, delta, scale, input_gradient, sink }.into()
            }
        })
    }

    fn input_gradient(&mut self, gradient: program::InputGradient) -> Result<InputGradient> {
        Ok(InputGradient {
            delta: self.write(gradient.delta)?,
            addend: self.read_any(gradient.addend)?,
            derivative: match gradient.derivative {
                program::Derivative::FromOutput(activation) => Derivative::FromOutput(activation),
                program::Derivative::Stored(slope) => Derivative::Stored(self.read(slope)?),
            },
        })
    }

    fn sink(&mut self, bucket: usize, sink: Sink) -> Result<GradientSink> {
        let Operands { parameters, update, step, .. } = *self.operands;
        let rules = parameters.rules(bucket);
        if sink == Sink::Update {
            let update = given(update)?.describe(self.operation, bucket, rules, step)?;
            return Ok(GradientSink::Update(update));
        }
        let gradient = given(parameters.buckets[bucket].gradient.as_ref())?;
        Ok(GradientSink::Store {
            gradient: self.operation.write("gradient", ViewMut(gradient.view()))?,
            accumulate: sink == Sink::Accumulate,
            frozen: rules.map(|rule| rule.frozen),
        })
    }

    fn weights(&mut self, bucket: usize, sink: Option<Sink>) -> Result<Span<f32>> {
        let values = self.operands.parameters.buckets[bucket].values.view();
        match sink {
            Some(Sink::Update) => self.operation.write("the network", ViewMut(values)),
            _ => self.operation.read("the network", values),
        }
    }

    fn read(&mut self, slot: Slot) -> Result<MatrixSpan<f32>> {
        let (name, matrix) = self.matrix(slot)?;
        self.operation.read_matrix(name, matrix)
    }

    fn write(&mut self, slot: Slot) -> Result<MatrixSpan<f32>> {
        let (name, matrix) = self.matrix(slot)?;
        self.operation.write_matrix(name, MatrixMut(matrix))
    }

    fn read_any(&mut self, slot: Option<Slot>) -> Result<Option<MatrixSpan<f32>>> {
        slot.map(|slot| self.read(slot)).transpose()
    }

    fn write_any(&mut self, slot: Option<Slot>) -> Result<Option<MatrixSpan<f32>>> {
        slot.map(|slot| self.write(slot)).transpose()
    }

    fn matrix(&self, slot: Slot) -> Result<(&'static str, Matrix<'a, f32>)> {
        let operands = self.operands;
        let own = |pass: &'a Pass, index: usize| pass.matrices[index].top(operands.rows);
        Ok(match slot {
            Slot::Input => ("input", given(operands.input)?),
            Slot::Output => ("output", given(operands.output.as_ref())?.0),
            Slot::OutputGradient => ("output_gradient", given(operands.output_gradient)?),
            Slot::InputGradient => ("input_gradient", given(operands.input_gradient.as_ref())?.0),
            Slot::Own(index) => ("the workspace", own(self.pass, index)?),
            Slot::Saved(index) => ("the workspace", own(given(operands.saved)?.0, index)?),
        })
    }
}

/// An operand that the program's purpose promises.
fn given<T>(operand: Option<T>) -> Result<T> {
    operand.ok_or_else(|| Error::invalid("a pass lacks an operand; this is a bug in warpmill"))
}
