//! What a dense layer's commands do beyond a plain network: no bias, addends, and each kind of sink.

use warpmill_formulas::{Criterion, Dropout, Loss, Step, TensorRule};

use super::gemm::precisions;
use super::guarded::{Guarded, Placement};
use super::optimize::RECIPES;
use super::random::{Data, Random};
use super::reference::{Recipe, Table, activate, slope};
use super::updates::{Optimizers, TENSOR_RULES, packed, tensors_of, worst_of};
use super::{CheckList, Deviation, stored_bf16};
use crate::backend::command::{
    DenseBackward, DenseForward, DenseHead, Derivative, Divisor, GradientSink, InputGradient,
    Layout, LossOperands, LossWeights, StepSource, Targets,
};
use crate::{Activation, Precision, Result, Stream};

/// Relative to a result's largest element. Tensor cores get numbers that they do not round.
const TOLERANCE: f64 = 1e-5;

/// A layer, a batch for it, and the options of its commands.
#[derive(Clone, Copy, Debug)]
pub(super) struct LayerCase {
    /// The batch's rows, then the layer's inputs and outputs.
    shape: [usize; 3],
    data: Data,
    precision: Precision,
    bias: bool,
    /// A square layer's is the command's own input or delta.
    addend: bool,
    /// Whether the forward pass has dropout and stores slopes, and the backward pass reads some.
    stored_slopes: bool,
    sink: Sink,
}

#[derive(Clone, Copy, Debug)]
enum Sink {
    None,
    Store { accumulate: bool, frozen: [bool; 2] },
    Update(Recipe, [TensorRule; 2]),
}

pub(super) fn list(checks: &mut CheckList) {
    let shapes = [
        ("narrow", [13, 19, 6], Data::Dense),
        ("narrow, square", [9, 16, 16], Data::Dense),
        ("narrow, many inputs", [2, 1030, 3], Data::Dense),
        ("wide", [11, 21, 70], Data::Dense),
        ("wide, square", [7, 32, 32], Data::Dense),
        ("no rows, narrow", [0, 5, 3], Data::Dense),
        ("no rows, wide", [0, 5, 20], Data::Dense),
        ("sparse", [10, 51, 100], Data::Sparse),
    ];
    for (name, shape, data) in shapes {
        checks.add(name, move |stream| LayerCase::check_all(stream, shape, data, Precision::F32));
    }
    for (label, precision) in precisions(&checks.device).into_iter().skip(1) {
        checks.add(format!("wide, {label}"), move |stream| {
            LayerCase::check_all(stream, [11, 21, 40], Data::Coarse, precision)
        });
    }
    // More rows than the CPU's sparse kernels take at a time, or than a card's narrow one takes singly.
    let long = [([133, 5, 100], Data::Sparse), ([1030, 3, 5], Data::Dense)];
    checks.add("long batches", move |stream| {
        worst_of(long, |(shape, data)| LayerCase::check_some(stream, shape, data, Precision::F32))
    });
    stored_bf16::list(checks);
}

impl LayerCase {
    /// Every kind of sink, and between them every pairing of the other options.
    fn all(shape: [usize; 3], data: Data, precision: Precision) -> impl Iterator<Item = Self> {
        let store = |accumulate, frozen| Sink::Store { accumulate, frozen };
        let update =
            |recipe: usize, rules: usize| Sink::Update(RECIPES[recipe].1, TENSOR_RULES[rules]);
        // The sink, then whether there are a bias, an addend and stored slopes.
        let options = [
            (store(true, [false, false]), [false, true, false]),
            (update(4, 0), [true, true, true]),
            (update(3, 1), [true, false, false]),
            (Sink::None, [true, true, false]),
            (store(false, [false, false]), [false, false, true]),
            (store(true, [true, false]), [true, true, true]),
            (store(true, [false, true]), [true, true, false]),
            (store(false, [true, true]), [true, false, false]),
            (store(false, [true, false]), [false, false, false]),
            (update(1, 2), [true, true, false]),
            (update(0, 3), [true, false, true]),
            (update(2, 0), [false, true, true]),
        ];
        options.into_iter().map(move |(sink, [bias, addend, stored_slopes])| Self {
            shape,
            data,
            precision,
            bias,
            addend,
            stored_slopes,
            sink,
        })
    }

    fn check_all(
        stream: &Stream,
        shape: [usize; 3],
        data: Data,
        precision: Precision,
    ) -> Result<Deviation> {
        worst_of(Self::all(shape, data, precision), |case| case.check(stream))
    }

    /// A few cases that between them reach each kernel's every option.
    pub fn check_some(
        stream: &Stream,
        shape: [usize; 3],
        data: Data,
        precision: Precision,
    ) -> Result<Deviation> {
        worst_of(Self::all(shape, data, precision).take(3), |case| case.check(stream))
    }

    fn check(&self, stream: &Stream) -> Result<Deviation> {
        let [_, inputs, outputs] = self.shape;
        let layout = stream.device().0.layout(inputs, outputs, self.bias);
        let mut worst = self.forward(stream, layout, false)?.worse(self.backward(stream, layout)?);
        if outputs <= 16 {
            worst = worst.worse(self.forward(stream, layout, true)?);
        }
        Ok(worst)
    }

    /// The input, and the parameters with the bias last.
    fn operands(&self, layout: Layout) -> [Table; 2] {
        let [rows, inputs, outputs] = self.shape;
        let parameters = table(2, [layout.rows(), outputs], self.dense_data());
        [table(1, [rows, inputs], self.data), parameters.map(|value| value / 2.0)]
    }

    /// The kind of every operand but the input.
    fn dense_data(&self) -> Data {
        if self.data == Data::Coarse { Data::Coarse } else { Data::Dense }
    }

    /// Runs the forward pass, on its own or as a `head` with a loss.
    fn forward(&self, stream: &Stream, layout: Layout, head: bool) -> Result<Deviation> {
        const SEED: u32 = 5;
        let [rows, inputs, outputs] = self.shape;
        let [input, parameters] = self.operands(layout);
        let is_square = inputs == outputs;
        let addend = if is_square { input.clone() } else { table(3, [rows, outputs], Data::Dense) };
        let stores_slopes = self.stored_slopes && !head;
        let activation = if head { Activation::Identity } else { Activation::Tanh };
        let dropout = if stores_slopes { Dropout::new(0.25, 1, 0) } else { Dropout::NONE };

        let (x, extra) = (upload(stream, &input)?, upload(stream, &addend)?);
        let weights = Guarded::vector(stream, &packed(layout, &parameters), 0)?;
        let (mut output, mut second) =
            (poisoned(stream, [rows, outputs])?, poisoned(stream, [rows, outputs])?);
        let (mut totals, mut by_input) =
            (stream.zeros(4 * rows)?, poisoned(stream, [rows, inputs])?);
        let mut operation = stream.operation("selftest");
        let input_span = operation.read_matrix("input", x.matrix()?)?;
        let extra_span = operation.read_matrix("addend", extra.matrix()?)?;
        let second_span = operation.write_matrix("second", second.matrix_mut()?)?;
        let weights = operation.read("weights", weights.view()?)?;
        let forward = DenseForward {
            input: input_span,
            weights,
            factors: weights,
            layout,
            addend: self.addend.then_some(if is_square { input_span } else { extra_span }),
            activation,
            dropout,
            step: StepSource::Fixed(Step { seed: SEED, ..Step::default() }),
            output: operation.write_matrix("output", output.matrix_mut()?)?,
            slope: stores_slopes.then_some(second_span),
            precision: self.precision,
        };
        if head {
            let loss = LossOperands {
                criterion: Criterion::plain(Loss::Mse),
                targets: Targets::Values(extra_span),
                weights: LossWeights::default(),
                divisor: Divisor::Rows(1),
                totals: operation.write("totals", totals.view_mut())?,
                cursor: None,
            };
            let wanted = InputGradient {
                delta: operation.write_matrix("input_gradient", by_input.matrix_mut()?)?,
                derivative: match self.stored_slopes {
                    true => Derivative::Stored(input_span),
                    false => Derivative::FromOutput(Activation::Relu),
                },
                addend: self.addend.then_some(input_span),
            };
            let (gradient, input_gradient) = (Some(second_span), Some(wanted));
            operation.submit(DenseHead { forward, loss, gradient, input_gradient })?;
        } else {
            operation.submit(forward)?;
        }

        let product = with_ones(&input, layout).times(&parameters);
        let sum =
            |row, col| product.at(row, col) + if self.addend { addend.at(row, col) } else { 0.0 };
        let expect = |value: &dyn Fn(usize, usize) -> f64| {
            Table::from_fn(rows, outputs, |row, col| {
                value(row, col) * f64::from(dropout.row(SEED, row as u32).factor(col as u32))
            })
        };
        let expected = expect(&|row, col| activate(activation, sum(row, col)));
        let expected_second = expect(&|row, col| match (head, stores_slopes) {
            (true, _) => 2.0 * (sum(row, col) - addend.at(row, col)) / outputs as f64,
            (_, true) => slope(activation, sum(row, col)),
            _ => f64::NAN,
        });
        let worst = compare(stream, &output, &expected)?;
        let worst = worst.worse(compare(stream, &second, &expected_second)?);
        if !head {
            return Ok(worst);
        }
        // The input stands in for the addend and the stored slopes.
        let product = expected_second.times(&parameters.some_rows(0..inputs).transposed());
        let expected = Table::from_fn(rows, inputs, |row, col| {
            let x = input.at(row, col);
            let slope = if self.stored_slopes { x } else { slope(Activation::Relu, x) };
            (product.at(row, col) + if self.addend { x } else { 0.0 }) * slope
        });
        Ok(worst.worse(compare(stream, &by_input, &expected)?))
    }

    /// Runs the backward pass twice, so that an update meets moments and a stored gradient grows.
    fn backward(&self, stream: &Stream, layout: Layout) -> Result<Deviation> {
        let [rows, inputs, outputs] = self.shape;
        let [input, parameters] = self.operands(layout);
        let is_square = inputs == outputs;
        let delta = table(4, [rows, outputs], self.dense_data());
        let addend = if is_square { delta.clone() } else { table(5, [rows, inputs], Data::Dense) };
        // Zero wherever the input is, which lets the CPU's sparse kernel make the input gradient.
        let slopes = match self.stored_slopes {
            true => input.map(|value| value / 2.0),
            false => input.map(|value| slope(Activation::Relu, value)),
        };
        let gradient = packed(layout, &with_ones(&input, layout).transposed().times(&delta));
        let (start, tensors) = (packed(layout, &parameters), tensors_of(layout));

        let (x, given) = (upload(stream, &input)?, upload(stream, &delta)?);
        let (extra, stored_slopes) = (upload(stream, &addend)?, upload(stream, &slopes)?);
        let mut weights = Guarded::vector(stream, &start, 0)?;
        // An old gradient, which is the weights' values; NaN where it must not be read.
        let mut stored = match self.sink {
            Sink::Store { accumulate: true, .. } => Guarded::vector(stream, &start, 0)?,
            _ => Guarded::poisoned(stream, layout.len(), 0)?,
        };
        let mut input_gradient = poisoned(stream, [rows, inputs])?;
        let (recipe, rules) = match self.sink {
            Sink::Update(recipe, rules) => (recipe, rules),
            _ => (RECIPES[0].1, TENSOR_RULES[3]),
        };
        let mut optimizers = Optimizers::new(stream, recipe, rules, tensors.clone(), &start, 0)?;

        for is_first in [true, false] {
            let mut operation = stream.operation("selftest");
            let delta = operation.read_matrix("delta", given.matrix()?)?;
            let extra = operation.read_matrix("addend", extra.matrix()?)?;
            let wanted = InputGradient {
                delta: operation.write_matrix("input_gradient", input_gradient.matrix_mut()?)?,
                derivative: match self.stored_slopes {
                    true => {
                        Derivative::Stored(operation.read_matrix("slope", stored_slopes.matrix()?)?)
                    }
                    false => Derivative::FromOutput(Activation::Relu),
                },
                addend: self.addend.then_some(if is_square { delta } else { extra }),
            };
            let sink = match self.sink {
                Sink::None => None,
                Sink::Store { accumulate, frozen } => {
                    let gradient = operation.write("gradient", stored.view_mut()?)?;
                    Some(GradientSink::Store { gradient, accumulate, frozen })
                }
                Sink::Update(..) => {
                    Some(GradientSink::Update(optimizers.step(&mut operation, &gradient)?))
                }
            };
            let weights = operation.write("weights", weights.view_mut()?)?;
            let command = DenseBackward {
                input: operation.read_matrix("input", x.matrix()?)?,
                delta,
                weights,
                factors: weights,
                layout,
                input_gradient: is_first.then_some(wanted),
                sink,
                precision: self.precision,
            };
            operation.submit(command)?;
        }

        let product = delta.times(&parameters.some_rows(0..inputs).transposed());
        let expected = Table::from_fn(rows, inputs, |row, col| {
            let addend = if self.addend { addend.at(row, col) } else { 0.0 };
            (product.at(row, col) + addend) * slopes.at(row, col)
        });
        let mut worst = compare(stream, &input_gradient, &expected)?;
        worst = worst.worse(optimizers.compare(stream, &weights, 10.0 * TOLERANCE)?);
        if let Sink::Store { accumulate, frozen } = self.sink {
            let is_kept = |index: usize| tensors[index].is_some_and(|tensor| !frozen[tensor]);
            let total = |index| match (is_kept(index), accumulate) {
                (false, _) => 0.0,
                (true, false) => gradient[index],
                (true, true) => start[index] + 2.0 * gradient[index],
            };
            let expected: Vec<_> = (0..layout.len()).map(total).collect();
            let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
            let scale = |index| if is_kept(index) { largest } else { 0.0 };
            worst =
                worst.worse(Deviation::scaled(&stored.read(stream)?, &expected, scale, TOLERANCE));
        }
        Ok(worst)
    }
}

fn table(seed: u64, [rows, cols]: [usize; 2], data: Data) -> Table {
    Table { rows, cols, values: Random::new(seed).values(rows * cols, data) }
}

/// `input`, with a column of ones if there is a bias.
fn with_ones(input: &Table, layout: Layout) -> Table {
    let element = |row, col| if col < input.cols { input.at(row, col) } else { 1.0 };
    Table::from_fn(input.rows, layout.rows(), element)
}

/// Matrices of whole quads are aligned, and the others as awkward as can be.
fn placement(cols: usize) -> Placement {
    if cols.is_multiple_of(4) {
        Placement { offset: 0, gap: 4 }
    } else {
        Placement { offset: 1, gap: 2 }
    }
}

fn upload(stream: &Stream, table: &Table) -> Result<Guarded<f32>> {
    Guarded::new(stream, &table.values, [table.rows, table.cols], placement(table.cols))
}

/// An output, whose rows are further apart than any input's.
fn poisoned(stream: &Stream, shape: [usize; 2]) -> Result<Guarded<f32>> {
    let Placement { offset, gap } = placement(shape[1]);
    Guarded::new(stream, &[], shape, Placement { offset, gap: 2 * gap })
}

fn compare(stream: &Stream, found: &Guarded<f32>, expected: &Table) -> Result<Deviation> {
    Ok(Deviation::normwise(&found.read(stream)?, &expected.values, TOLERANCE))
}

#[cfg(all(test, sim))]
mod tests {
    use super::*;
    use crate::backend::cuda::{Algorithm, Problem};
    use crate::backend::{Processor, lock};

    /// The rule gives cuBLAS only products that are slow to simulate.
    #[test]
    fn the_options_hold_where_cublas_makes_the_products() -> Result<()> {
        let simulator = crate::sim::Simulator::new(["a100"])?;
        let (device, machine) = (simulator.device(0)?, simulator.machine());
        let Processor::Cuda(context) = &device.0 else { unreachable!("the device is a card") };
        for shape in ["nn 11x40x21", "nt 11x21x40", "gradient 21x40x11"] {
            let problems =
                ["f32", "stored-bf16"].map(|it| Problem::parse(&format!("{it} {shape}")));
            let problems = problems.into_iter().flatten();
            lock(&context.tuning).algorithms.extend(problems.map(|it| (it, Algorithm::Cublas)));
        }
        let (stream, shape) = (device.stream()?, [11, 21, 40]);
        let worst = LayerCase::check_all(&stream, shape, Data::Dense, Precision::F32)?;
        assert!(worst.is_tolerable(), "{worst:?}");
        // Of the twelve cases, six train the weight, and each of those goes backward twice.
        assert_eq!(machine.take_counters().cublas_products, 2 * 12 + 2 * 6);

        let worst = stored_bf16::check(&stream, shape)?;
        assert!(worst.is_tolerable(), "{worst:?}");
        assert_eq!(machine.take_counters().cublas_products, 4);
        Ok(())
    }
}
