//! A dense layer's commands on factors that are bf16 in memory.
//!
//! The numbers are ones that bf16 holds exactly. So a result is as good as in `f32`, but for its one
//! rounding if it is stored as bf16.

use warpmill_formulas::{Criterion, Dropout, Loss, Step};

use super::dense::narrow;
use super::guarded::Guarded;
use super::optimize::RECIPES;
use super::random::{Data, Random};
use super::reference::{Table, activate, slope};
use super::updates::{Optimizers, TENSOR_RULES, packed, tensors_of};
use super::{CheckList, Deviation};
use crate::backend::MatrixSpan;
use crate::backend::command::{
    Bfloat16, DenseBackward, DenseForward, DenseHead, Derivative, Divisor, GradientSink,
    InputGradient, Layout, LossOperands, LossWeights, RoundToBf16, StepSource, Targets,
};
use crate::stream::Operation;
use crate::{Activation, Buffer, Matrix, MatrixMut, Precision, Result, Stream};

/// Relative to a result's largest element.
const TOLERANCE: f64 = 1e-5;
/// Half of bf16's last place, relative to an element.
const ROUNDING: f64 = 1.0 / 256.0;

/// Checks of this family join those of the layers' options.
pub(super) fn list(checks: &mut CheckList) {
    if checks.device.supports(Precision::Bf16) {
        let shapes = [("wide", [11, 21, 70]), ("narrow", [13, 1030, 6]), ("long", [1030, 5, 10])];
        for (name, shape) in shapes {
            checks.add(format!("{name}, stored bf16"), move |stream| check(stream, shape));
        }
    }
}

/// Every command of a layer with these rows, inputs and outputs.
pub(super) fn check(stream: &Stream, [rows, inputs, outputs]: [usize; 3]) -> Result<Deviation> {
    let layout = stream.device().0.layout(inputs, outputs, true);
    let (input, parameters) = (coarse(1, [rows, inputs]), coarse(2, [inputs + 1, outputs]));
    let weight = parameters.some_rows(0..inputs);
    let product = input.times(&weight);
    let mut layer = Layer {
        stream,
        layout,
        sums: Table::from_fn(rows, outputs, |r, c| product.at(r, c) + parameters.at(inputs, c)),
        x: Rounded::new(stream, &input)?,
        copy: Rounded::new(stream, &weight)?,
        weights: Guarded::vector(stream, &packed(layout, &parameters), 0)?,
        input,
        parameters,
    };
    let passes = if outputs <= 16 { layer.head()? } else { layer.forward()? };
    Ok(passes.worse(layer.backward()?))
}

/// A layer and a batch, in the reference and on the device.
struct Layer<'s> {
    stream: &'s Stream,
    layout: Layout,
    input: Table,
    /// With the bias last.
    parameters: Table,
    /// The pre-activations.
    sums: Table,
    x: Rounded,
    copy: Rounded,
    weights: Guarded<f32>,
}

impl Layer<'_> {
    fn describe<'a, O>(
        &'a self,
        operation: &mut Operation<'a>,
        activation: Activation,
        output: MatrixSpan<O>,
    ) -> Result<DenseForward<Bfloat16, O>> {
        Ok(DenseForward {
            input: self.x.read(operation)?,
            weights: operation.read("weights", self.weights.view()?)?,
            factors: self.copy.read(operation)?.span,
            layout: self.layout,
            addend: None,
            activation,
            dropout: Dropout::NONE,
            step: StepSource::Fixed(Step::default()),
            output,
            slope: None,
            precision: Precision::Bf16,
        })
    }

    /// As a hidden layer, and as a last one.
    fn forward(&self) -> Result<Deviation> {
        let (stream, Table { rows, cols, .. }) = (self.stream, &self.sums);
        let (mut hidden, mut last) =
            (Rounded::stale(stream, &self.sums)?, stream.zeros(rows * cols)?);
        let mut operation = stream.operation("selftest");
        let output = hidden.write(&mut operation)?;
        let command = self.describe(&mut operation, Activation::Sigmoid, output)?;
        operation.submit(command)?;
        let mut operation = stream.operation("selftest");
        let output = operation.write_matrix("output", last.matrix_mut(*rows, *cols)?)?;
        let command = self.describe::<f32>(&mut operation, Activation::Identity, output)?;
        operation.submit(command)?;

        let exact = Deviation::normwise(&stream.download(&last)?, &self.sums.values, TOLERANCE);
        let activations = self.sums.map(|sum| activate(Activation::Sigmoid, sum));
        Ok(exact.worse(hidden.compare(stream, &activations)?))
    }

    /// With the mean squared error from targets of zero.
    fn head(&self) -> Result<Deviation> {
        let (stream, &Table { rows, cols, .. }) = (self.stream, &self.sums);
        let (targets, mut outputs) = (stream.zeros(rows * cols)?, stream.zeros(rows * cols)?);
        let (mut totals, mut delta) =
            (stream.zeros(4 * rows)?, Rounded::stale(stream, &self.sums)?);
        let mut by_input = Rounded::stale(stream, &self.input)?;
        let mut operation = stream.operation("selftest");
        let output = operation.write_matrix("output", outputs.matrix_mut(rows, cols)?)?;
        let command = DenseHead {
            forward: self.describe(&mut operation, Activation::Identity, output)?,
            loss: LossOperands {
                criterion: Criterion::plain(Loss::Mse),
                targets: Targets::Values(operation.read_matrix("y", targets.matrix(rows, cols)?)?),
                weights: LossWeights::default(),
                divisor: Divisor::Rows(1),
                totals: operation.write("totals", totals.view_mut())?,
                cursor: None,
            },
            gradient: Some(delta.write(&mut operation)?),
            input_gradient: Some(through_relu(by_input.write(&mut operation)?)),
        };
        operation.submit(command)?;

        let gradient = self.sums.map(|sum| 2.0 * sum / cols as f64);
        let exact = Deviation::normwise(&stream.download(&outputs)?, &self.sums.values, TOLERANCE);
        let worst = exact.worse(delta.compare(stream, &gradient)?);
        Ok(worst.worse(by_input.compare(stream, &self.input_gradient(&gradient))?))
    }

    /// The update must leave the copy as the new weights would be rounded.
    fn backward(&mut self) -> Result<Deviation> {
        let (stream, layout @ Layout { inputs, outputs, .. }) = (self.stream, self.layout);
        let delta = coarse(3, [self.input.rows, outputs]);
        let with_ones = |row, col| if row < inputs { self.input.at(col, row) } else { 1.0 };
        let gradient = Table::from_fn(inputs + 1, delta.rows, with_ones).times(&delta);
        let (start, expected) = (packed(layout, &self.parameters), self.input_gradient(&delta));
        let (recipe, rules) = (RECIPES[1].1, TENSOR_RULES[0]);
        let mut optimizers = Optimizers::new(stream, recipe, rules, tensors_of(layout), &start, 0)?;
        let (given, mut by_input) =
            (Rounded::new(stream, &delta)?, Rounded::stale(stream, &self.input)?);
        let mut operation = stream.operation("selftest");
        let update = optimizers.step(&mut operation, &packed(layout, &gradient))?;
        let command = DenseBackward {
            input: self.x.read(&mut operation)?,
            delta: given.read(&mut operation)?,
            weights: operation.write("weights", self.weights.view_mut()?)?,
            factors: self.copy.write(&mut operation)?.span,
            layout,
            input_gradient: Some(through_relu(by_input.write(&mut operation)?)),
            sink: Some(GradientSink::Update(update)),
            precision: Precision::Bf16,
        };
        operation.submit(command)?;

        let updated = self.weights.read(stream)?;
        let weight = Table::from_fn(inputs, outputs, |r, c| updated[layout.index(r, c)].into());
        let worst = optimizers.compare(stream, &self.weights, 10.0 * TOLERANCE)?;
        Ok(worst
            .worse(by_input.compare(stream, &expected)?)
            .worse(self.copy.compare(stream, &weight)?))
    }

    fn input_gradient(&self, delta: &Table) -> Table {
        let product = delta.times(&self.parameters.some_rows(0..self.layout.inputs).transposed());
        Table::from_fn(product.rows, product.cols, |row, col| {
            product.at(row, col) * slope(Activation::Relu, self.input.at(row, col))
        })
    }
}

fn coarse(seed: u64, [rows, cols]: [usize; 2]) -> Table {
    Table { rows, cols, values: Random::new(seed).values(rows * cols, Data::Coarse) }
}

fn through_relu(delta: MatrixSpan<Bfloat16>) -> InputGradient<Bfloat16> {
    InputGradient { delta, derivative: Derivative::FromOutput(Activation::Relu), addend: None }
}

/// A bf16 matrix on the device, padded as a network's are.
struct Rounded {
    buffer: Buffer<Bfloat16>,
    /// Its rows, columns and leading dimension.
    shape: [usize; 3],
}

impl Rounded {
    fn new(stream: &Stream, &Table { rows, cols, ref values }: &Table) -> Result<Self> {
        let (exact, ld) = (stream.upload(&narrow(values))?, cols.next_multiple_of(16));
        let mut rounded = Self { buffer: stream.zeros(rows * ld)?, shape: [rows, cols, ld] };
        let mut operation = stream.operation("selftest");
        let from = operation.read_matrix("exact", exact.matrix(rows, cols)?)?;
        let command = RoundToBf16(vec![(from, rounded.write(&mut operation)?)]);
        operation.submit(command).map(|()| rounded)
    }

    /// An output shaped as `like`, which is NaN until it is written.
    fn stale(stream: &Stream, like: &Table) -> Result<Self> {
        Self::new(stream, &like.map(|_| f64::NAN))
    }

    fn read<'a>(&'a self, operation: &mut Operation<'a>) -> Result<MatrixSpan<Bfloat16>> {
        let [rows, cols, ld] = self.shape;
        operation.read_matrix("bf16", Matrix::strided(&self.buffer, rows, cols, ld)?)
    }

    fn write<'a>(&'a mut self, operation: &mut Operation<'a>) -> Result<MatrixSpan<Bfloat16>> {
        let [rows, cols, ld] = self.shape;
        operation.write_matrix("bf16", MatrixMut::strided(&mut self.buffer, rows, cols, ld)?)
    }

    /// The padding must still be zeros.
    fn compare(&self, stream: &Stream, expected: &Table) -> Result<Deviation> {
        let [rows, cols, ld] = self.shape;
        let padded =
            Table::from_fn(rows, ld, |r, c| if c < cols { expected.at(r, c) } else { 0.0 });
        let largest = expected.values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let scale = |index: usize| match index % ld < cols {
            true => padded.values[index].abs() + largest * TOLERANCE / ROUNDING,
            false => 0.0,
        };
        let found: Vec<_> = stream.download(&self.buffer)?.into_iter().map(f32::from).collect();
        Ok(Deviation::scaled(&found, &padded.values, scale, ROUNDING))
    }
}
