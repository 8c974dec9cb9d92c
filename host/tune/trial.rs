//! Operands for timing a product, laid out as a network's are.

use warpmill_formulas::{Activation, Dropout, Rule, RuleKind, Step, TensorRule};

use crate::backend::Span;
use crate::backend::command::{
    Bfloat16, Command, DenseBackward, DenseForward, Derivative, GradientSink, InputGradient,
    Layout, RoundToBf16, StepSource, Update,
};
use crate::backend::cuda::{Arithmetic, Form, Problem, panel_width};
use crate::{Buffer, Element, Float, Matrix, MatrixMut, Precision, Result, Stream, ops};

/// Queues the product once.
pub(super) type Trial<'a> = Box<dyn FnMut() -> Result<()> + 'a>;

pub(super) fn prepare(stream: &Stream, problem: Problem) -> Result<Trial<'_>> {
    let shape = [problem.m, problem.n, problem.k].map(|extent| extent as usize);
    let precision = match problem.arithmetic {
        Arithmetic::Tf32 => Precision::Tf32,
        Arithmetic::Bf16 | Arithmetic::StoredBf16 => Precision::Bf16,
        Arithmetic::F32 | Arithmetic::F64 => Precision::F32,
    };
    match (problem.form, problem.arithmetic) {
        (Form::WeightGradient, Arithmetic::StoredBf16) => {
            update(stream, shape, precision, Operand::rounded)
        }
        (Form::WeightGradient, _) => update::<f32>(stream, shape, precision, Operand::new),
        (Form::Product([_, backward]), Arithmetic::StoredBf16) => layer(stream, shape, backward),
        (Form::Product(flips), Arithmetic::F64) => product::<f64>(stream, shape, flips, precision),
        (Form::Product(flips), _) => product::<f32>(stream, shape, flips, precision),
    }
}

fn product<T: Float>(
    stream: &Stream,
    [m, n, k]: [usize; 3],
    [transpose_a, transpose_b]: [bool; 2],
    precision: Precision,
) -> Result<Trial<'_>> {
    let a = Operand::<T>::new(stream, if transpose_a { [k, m] } else { [m, k] })?;
    let b = Operand::new(stream, if transpose_b { [n, k] } else { [k, n] })?;
    let mut c = Operand::new(stream, [m, n])?;
    Ok(Box::new(move || {
        let gemm = ops::Gemm::new().transpose_a(transpose_a).transpose_b(transpose_b);
        gemm.precision(precision).run(stream, a.matrix()?, b.matrix()?, c.matrix_mut()?)
    }))
}

/// Only a layer has bf16 factors: going forward, or `backward` to its input.
fn layer(stream: &Stream, [m, n, k]: [usize; 3], backward: bool) -> Result<Trial<'_>> {
    let [inputs, outputs] = if backward { [n, k] } else { [k, n] };
    let layout = Layout { inputs, outputs, panel: panel_width(outputs), bias: false };
    let (a, b) = (Operand::rounded(stream, [m, k])?, Operand::rounded(stream, [inputs, outputs])?);
    let mut c = Operand::rounded(stream, [m, n])?;
    Ok(Box::new(move || {
        let mut operation = stream.operation("tune");
        let a = operation.read_matrix("a", a.matrix()?)?;
        let factors = operation.read("b", b.values.view())?;
        let c = operation.write_matrix("c", c.matrix_mut()?)?;
        // With no bias and no update, nothing reads the weights but as factors.
        let (weights, precision, activation) =
            (Span::new(0, 0), Precision::Bf16, Activation::Identity);
        if backward {
            let derivative = Derivative::FromOutput(activation);
            let input_gradient = Some(InputGradient { delta: c, derivative, addend: None });
            let (input, delta, sink) = (c, a, None);
            return operation.submit(DenseBackward {
                input,
                delta,
                weights,
                factors,
                layout,
                input_gradient,
                sink,
                precision,
            });
        }
        operation.submit(DenseForward {
            input: a,
            weights,
            factors,
            layout,
            addend: None,
            activation,
            dropout: Dropout::NONE,
            step: StepSource::Fixed(Step::default()),
            output: c,
            slope: None,
            precision,
        })
    }))
}

/// A weight gradient with Adam's update, whose traffic is as much of the time as the product.
fn update<F: Element>(
    stream: &Stream,
    [m, n, k]: [usize; 3],
    precision: Precision,
    factor: fn(&Stream, [usize; 2]) -> Result<Operand<F>>,
) -> Result<Trial<'_>>
where
    DenseBackward<F>: Command,
{
    let layout = Layout { inputs: m, outputs: n, panel: panel_width(n), bias: true };
    let (input, delta) = (factor(stream, [k, m])?, factor(stream, [k, n])?);
    let state = || Operand::new(stream, [m + 1, n]).map(|operand| operand.values);
    let (mut weights, mut first, mut second) = (state()?, state()?, state()?);
    let mut copy = factor(stream, [m, n])?.values;
    let rule = Rule {
        kind: RuleKind::Adam,
        first_decay: 0.9,
        first_gain: 0.1,
        second_decay: 0.999,
        second_gain: 0.001,
        weight_decay: 0.0,
    };
    let step = StepSource::Fixed(Step { shrink: 1.0, ..Step::default() });
    let tensors = [TensorRule::DEFAULT; 2];
    Ok(Box::new(move || {
        let mut operation = stream.operation("tune");
        let first = operation.write("first", first.view_mut())?;
        let moments = [first, operation.write("second", second.view_mut())?];
        let command = DenseBackward {
            input: operation.read_matrix("input", input.matrix()?)?,
            delta: operation.read_matrix("delta", delta.matrix()?)?,
            weights: operation.write("weights", weights.view_mut())?,
            factors: operation.write("copy", copy.view_mut())?,
            layout,
            input_gradient: None,
            sink: Some(GradientSink::Update(Update { rule, step, moments, tensors })),
            precision,
        };
        operation.submit(command)
    }))
}

/// Random numbers, since a card clocks higher on zeros.
struct Operand<T: Element> {
    values: Buffer<T>,
    rows: usize,
    cols: usize,
}

impl<T: Float> Operand<T> {
    fn new(stream: &Stream, [rows, cols]: [usize; 2]) -> Result<Self> {
        let mut values = stream.zeros(rows * panel_width(cols))?;
        ops::fill_uniform(stream, 0, T::ZERO..T::ONE, &mut values)?;
        Ok(Self { values, rows, cols })
    }
}

impl Operand<Bfloat16> {
    fn rounded(stream: &Stream, shape @ [rows, cols]: [usize; 2]) -> Result<Self> {
        let exact = Operand::<f32>::new(stream, shape)?;
        let mut rounded = Self { values: stream.zeros(exact.values.len())?, rows, cols };
        let mut operation = stream.operation("tune");
        let from = operation.read_matrix("exact", exact.matrix()?)?;
        let to = operation.write_matrix("rounded", rounded.matrix_mut()?)?;
        operation.submit(RoundToBf16(vec![(from, to)])).map(|()| rounded)
    }
}

impl<T: Element> Operand<T> {
    fn matrix(&self) -> Result<Matrix<'_, T>> {
        Matrix::strided(&self.values, self.rows, self.cols, panel_width(self.cols))
    }

    fn matrix_mut(&mut self) -> Result<MatrixMut<'_, T>> {
        MatrixMut::strided(&mut self.values, self.rows, self.cols, panel_width(self.cols))
    }
}
