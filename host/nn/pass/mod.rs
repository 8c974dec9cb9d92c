//! A program with memory for its matrices, and the command that each instruction becomes.

mod dense;
mod network;

use std::ops::Range;

use warpmill_formulas::{Dropout, Rule, Step};

use self::dense::Stored;
use super::program::{self, Backward, Forward, Operator, Options, Program, Slot};
use super::{Instruction, Mlp, PaddedMatrix, Parameters, Purpose, Scoring, Sink};
use crate::backend::command::{
    AnyCommand, Bfloat16, Derivative, Epilogue, GradientSink, InputGradient, LayerNormBackward,
    LayerNormForward, ScaleAddBackward, ScaleAddForward, StepSource, Update,
};
use crate::backend::{MatrixSpan, Span};
use crate::stream::{CommandList, ListOperation};
use crate::{Buffer, Error, Matrix, MatrixMut, Precision, Result, Stream, View, ViewMut};

pub(crate) struct Pass {
    pub program: Program,
    matrices: Vec<PaddedMatrix>,
    bf16: Vec<PaddedMatrix<Bfloat16>>,
    /// The rows that they have, once there are any.
    capacity: Option<usize>,
    /// If the program stores bf16, each bucket's weight in that. Nothing but this pass reads them.
    copies: Vec<Buffer<Bfloat16>>,
    copy_lens: Vec<usize>,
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
    /// Where the rows start in the whole batch, which decides their dropout and numbers errors.
    pub first_row: usize,
    pub step: StepOperand<'a>,
    pub input: Option<Matrix<'a, f32>>,
    /// In place of `input`, for a [trainer's](Pass::for_trainer) pass that stores bf16.
    pub bf16_input: Option<Matrix<'a, Bfloat16>>,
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

    /// One for the trainer, which gives it its input in bf16 if [`Program::stores_bf16`], and calls
    /// [`Self::refresh`].
    pub fn for_trainer(mlp: &Mlp, purpose: Purpose) -> Self {
        Self::with_options(mlp, purpose, Options { for_trainer: true, ..mlp.options })
    }

    pub(super) fn with_options(mlp: &Mlp, purpose: Purpose, options: Options) -> Self {
        let program = Program::new(mlp, purpose, options);
        let copied = mlp.parameters.buckets.iter().filter(|_| program.stores_bf16);
        let copy_lens = copied.map(|it| it.packing.0.inputs * it.packing.0.panel).collect();
        let (matrices, bf16, copies) = Default::default();
        Self { program, matrices, bf16, capacity: None, copies, copy_lens }
    }

    pub fn capacity(&self) -> usize {
        self.capacity.unwrap_or(0)
    }

    /// Makes room for `rows`. What it held may be lost.
    pub fn reserve(&mut self, stream: &Stream, rows: usize) -> Result<()> {
        for &len in &self.copy_lens[self.copies.len()..] {
            self.copies.push(stream.zeros(len)?.tracked());
        }
        if self.capacity < Some(rows) {
            (self.matrices, self.bf16, self.capacity) = Default::default();
            let matrices = PaddedMatrix::many(stream, rows, &self.program.widths)?;
            let bf16 = PaddedMatrix::many(stream, rows, &self.program.bf16_widths)?;
            (self.matrices, self.bf16, self.capacity) = (matrices, bf16, Some(rows));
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
        // At the end too, which stamps the copies as fresh: another thread may have come between.
        if range.contains(&0) || range.end == self.program.instructions.len() {
            self.require_fresh_copies(list, operands.parameters);
        }
        let mut instructions = self.program.instructions[range].iter();
        instructions.try_for_each(|it| self.describe_instruction(list, operands, it))
    }

    fn describe_instruction<'a>(
        &'a self,
        list: &mut CommandList<'a>,
        operands: &Operands<'a>,
        instruction: &Instruction,
    ) -> Result<()> {
        list.push(|operation| Describer { pass: self, operands, operation }.command(instruction))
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
            bf16_input: None,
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
            Instruction::Round { weights, matrix } => self.round(weights, matrix)?.into(),
            Instruction::Head { layer, gradient, input_gradient } => {
                self.dense_head(layer, gradient, input_gradient)?
            }
            Instruction::Score { outputs, gradient } => {
                let scoring = scoring()?;
                let (outputs, gradient) = (self.read(outputs)?, self.write_any(gradient)?);
                scoring.describe(self.operation, outputs, gradient)?.into()
            }
            Instruction::Backward(backward) => self.backward(backward)?,
            Instruction::Gradients(ref layers) => self.dense_gradients(layers)?,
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
            Operator::Dense { .. } => self.dense_forward(forward)?,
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

    fn epilogue(&mut self, forward: Forward) -> Result<Epilogue> {
        Ok(Epilogue {
            activation: forward.activation,
            dropout: self.dropout(forward.dropout),
            step: self.seed(forward)?,
            output: self.write(forward.output)?,
            slope: self.write_any(forward.slope)?,
        })
    }

    /// The step, if this node's dropout needs its seed.
    fn seed(&mut self, forward: Forward) -> Result<StepSource> {
        forward.dropout.map(|_| self.operands.step).unwrap_or_default().describe(self.operation)
    }

    fn dropout(&self, dropout: Option<(f32, u32)>) -> Dropout {
        let first_row = self.operands.first_row as u32;
        dropout.map_or(Dropout::NONE, |(rate, node)| Dropout::new(rate, node, first_row))
    }

    fn precision(&self) -> Precision {
        self.pass.program.options.precision
    }

    fn backward(&mut self, backward: Backward) -> Result<AnyCommand> {
        let mut operands = || {
            let (input, delta) = (self.read(backward.input)?, self.read(backward.delta)?);
            let wanted = backward.input_gradient.map(|it| self.input_gradient(it)).transpose()?;
            let sink = backward.operator.bucket().zip(backward.sink);
            let sink = sink.map(|(bucket, sink)| self.sink(bucket, sink)).transpose()?;
            Ok::<_, Error>((input, delta, wanted, sink))
        };
        Ok(match backward.operator {
            Operator::Dense { .. } => self.dense_backward(backward)?,
            Operator::LayerNorm { bucket, statistics, .. } => {
                let (input, delta, input_gradient, sink) = operands()?;
                let weights = self.weights(bucket, backward.sink)?;
                let statistics = self.read(given(statistics)?)?;
                LayerNormBackward { input, delta, statistics, weights, input_gradient, sink }.into()
            }
            Operator::Scale { bucket } => {
                let (input, delta, input_gradient, sink) = operands()?;
                let scale = bucket.map(|bucket| self.weights(bucket, backward.sink)).transpose()?;
                ScaleAddBackward { input, delta, scale, input_gradient, sink }.into()
            }
        })
    }

    fn input_gradient<F: Stored>(
        &mut self,
        gradient: program::InputGradient,
    ) -> Result<InputGradient<F>> {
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

    fn read<F: Stored>(&mut self, slot: Slot) -> Result<MatrixSpan<F>> {
        let (name, matrix) = F::matrix(self, slot)?;
        self.operation.read_matrix(name, matrix)
    }

    fn write<F: Stored>(&mut self, slot: Slot) -> Result<MatrixSpan<F>> {
        let (name, matrix) = F::matrix(self, slot)?;
        self.operation.write_matrix(name, MatrixMut(matrix))
    }

    fn read_any(&mut self, slot: Option<Slot>) -> Result<Option<MatrixSpan<f32>>> {
        slot.map(|slot| self.read(slot)).transpose()
    }

    fn write_any<F: Stored>(&mut self, slot: Option<Slot>) -> Result<Option<MatrixSpan<F>>> {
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
            Slot::Bf16(_) | Slot::Bf16Input => given(None)?,
        })
    }
}

/// An operand that the program's purpose promises.
fn given<T>(operand: Option<T>) -> Result<T> {
    operand.ok_or_else(|| Error::invalid("a pass lacks an operand; this is a bug in warpmill"))
}
