//! The whole-network kernel.

use warpmill_formulas::encoding::Encoder;
use warpmill_formulas::random::draw_row;
use warpmill_formulas::weighting::{Mean, TOTALS};
use warpmill_formulas::{Activation, Criterion, Dropout, Loss, RuleKind, TensorRule};
use warpmill_kernels_cpu::dense::{GradientSink, Layout, panel_width};
use warpmill_kernels_cpu::encoding::{Encoding, Invalid};
use warpmill_kernels_cpu::gather::Gather;
use warpmill_kernels_cpu::loss::{Targets, Weights};
use warpmill_kernels_cpu::network::{End, Failure, Layer, Network, Objective};
use warpmill_kernels_cpu::optimize::Update;
use warpmill_kernels_cpu::{Isa, MatrixMut, Pool, Scratch};

use crate::dense::{STEP, in_panels, rule};
use crate::support::{Table, assert_close, everywhere};
use Activation::{Identity, Relu, Silu, Tanh};

const TOLERANCE: f64 = 5e-5;

/// A layer, with a last row of weights that is its bias if it has one.
struct Dense {
    weights: Table,
    bias: bool,
    activation: Activation,
    dropout: Dropout,
}

impl Dense {
    fn layout(&self, isa: Isa) -> Layout {
        let Table { rows, cols: outputs, .. } = self.weights;
        Layout { inputs: rows - 1, outputs, panel: panel_width(isa, outputs), bias: self.bias }
    }

    fn with<'a>(&self, isa: Isa, sink: GradientSink<'a>) -> Layer<'a> {
        Layer { layout: self.layout(isa), activation: self.activation, dropout: self.dropout, sink }
    }

    /// The outputs, and their slopes.
    fn forward(&self, x: &Table<f64>) -> [Table<f64>; 2] {
        let sums = Table::<f64>::from_fn(x.rows, self.weights.cols, |r, j| {
            let bias = if self.bias { self.weights.get(x.cols, j) } else { 0.0 };
            (0..x.cols).map(|i| x.get(r, i) * self.weights.get(i, j)).sum::<f64>() + bias
        });
        let function = |z: f64| match (self.activation, 1.0 / (1.0 + (-z).exp())) {
            (Relu, _) => [z.max(0.0), f64::from(z > 0.0)],
            (Tanh, _) => [z.tanh(), z.cosh().powi(-2)],
            (Silu, gate) => [z * gate, gate + z * gate * (1.0 - gate)],
            _ => [z, 1.0],
        };
        let mask = |r, j| f64::from(self.dropout.row(STEP.seed, r as u32).factor(j as u32));
        [0, 1].map(|part| {
            Table::from_fn(x.rows, sums.cols, |r, j| function(sums.get(r, j))[part] * mask(r, j))
        })
    }
}

/// Networks, each with its batches: none, one row, one off a tile or a block, and several chunks.
fn cases() -> impl Iterator<Item = (Vec<Dense>, usize)> {
    type Case<'a> = (&'a [usize], &'a [Activation], f32, &'a [usize]);
    let cases: [Case<'static>; 7] = [
        (&[32, 64, 64, 3], &[Relu, Relu, Identity], 0.0, &[0, 1, 7, 97, 601]),
        (&[13, 64, 64, 1], &[Relu, Tanh, Identity], 0.0, &[2, 32]),
        (&[30, 128, 100, 10], &[Silu, Relu, Tanh], 0.25, &[0, 3, 131]),
        (&[1, 1], &[Relu], 0.0, &[5]),
        (&[2, 17, 4, 40, 2], &[Tanh, Relu, Identity, Relu], 0.0, &[4, 49]),
        (&[70, 3, 9, 33], &[Silu, Identity, Identity], 0.5, &[11]),
        (&[8; 19], &[Tanh; 18], 0.0, &[6]),
    ];
    cases.into_iter().flat_map(|(widths, activations, dropout, batches)| {
        let layer = move |number: usize| {
            let (rows, cols) = (widths[number] + 1, widths[number + 1]);
            let random = Table::<f64>::random(rows, cols, 1.0, number as u64);
            let scale = (4.0 / rows as f64).sqrt();
            Dense {
                weights: Table::from_fn(rows, cols, |i, j| random.get(i, j) * scale),
                bias: number != 1,
                activation: activations[number],
                dropout: match dropout {
                    0.0 => Dropout::NONE,
                    _ => Dropout::new(dropout, number as u32, 5),
                },
            }
        };
        batches.iter().map(move |&rows| ((0..activations.len()).map(layer).collect(), rows))
    })
}

/// Each layer's input, then the last one's output; and each layer's slopes.
fn forward(layers: &[Dense], input: Table<f64>) -> (Vec<Table<f64>>, Vec<Table<f64>>) {
    let (mut values, mut slopes) = (vec![input], Vec::new());
    for layer in layers {
        let [output, slope] = layer.forward(values.last().unwrap());
        values.push(output);
        slopes.push(slope);
    }
    (values, slopes)
}

/// The input's gradient, and each layer's.
fn backward(
    layers: &[Dense],
    (values, slopes): &(Vec<Table<f64>>, Vec<Table<f64>>),
    mut gradient: Table<f64>,
) -> (Table<f64>, Vec<Table<f64>>) {
    let mut gradients = Vec::new();
    for (number, Dense { weights, .. }) in layers.iter().enumerate().rev() {
        let (x, rows, cols) = (&values[number], gradient.rows, gradient.cols);
        let delta =
            Table::<f64>::from_fn(rows, cols, |r, j| gradient.get(r, j) * slopes[number].get(r, j));
        let x_or_one = |r, i| if i < x.cols { x.get(r, i) } else { 1.0 };
        let sum = |i, j| (0..rows).map(|r| x_or_one(r, i) * delta.get(r, j)).sum();
        gradients.insert(0, Table::from_fn(x.cols + 1, cols, sum));
        let sum = |r, i| (0..cols).map(|j| delta.get(r, j) * weights.get(i, j)).sum();
        gradient = Table::from_fn(rows, x.cols, sum);
    }
    (gradient, gradients)
}

fn widen(table: &Table) -> Table<f64> {
    Table::from_fn(table.rows, table.cols, |r, c| table.get(r, c))
}

fn weights_on(isa: Isa, layers: &[Dense]) -> Vec<Vec<f32>> {
    layers.iter().map(|layer| in_panels(&layer.weights, layer.layout(isa))).collect()
}

fn network<'a>(input: &'a Table, end: End<'a>) -> Network<'a> {
    Network {
        rows: input.rows,
        input: input.view(),
        selection: Gather::From(0),
        input_copy: None,
        encodings: &[],
        seed: STEP.seed,
        end,
        input_gradient: None,
    }
}

fn predict(pool: &Pool, isa: Isa, layers: &[Dense], input: &Table) -> Table {
    let mut output = Table::poisoned(input.rows, layers.last().unwrap().weights.cols);
    let weights = weights_on(isa, layers);
    let mut layers = (layers.iter().zip(&weights))
        .map(|(layer, weights)| layer.with(isa, GradientSink::Discard { weights }));
    let network = network(input, End::Output(output.view_mut()));
    network.run(&mut layers, pool, isa, &mut Scratch::default()).unwrap();
    output
}

#[test]
fn predictions_match_plain_loops() {
    for (number, (layers, rows)) in cases().enumerate() {
        let input = Table::random(rows, layers[0].weights.rows - 1, 1.0, 100);
        let expected = forward(&layers, widen(&input)).0.pop().unwrap();
        for (isa, [output]) in everywhere(|pool, isa| [predict(pool, isa, &layers, &input).values])
        {
            assert_close(&output, &expected.values, TOLERANCE, (isa, number));
        }
    }
}

#[test]
fn a_prediction_does_not_depend_on_its_batch() {
    let pool = Pool::new(2).unwrap();
    for (layers, rows) in cases().filter(|(layers, _)| layers[0].dropout == Dropout::NONE) {
        let mut input = Table::random(rows + 1, layers[0].weights.rows - 1, 1.0, 100);
        input.values[0] = f32::NAN;
        for isa in Isa::available() {
            let together = predict(&pool, isa, &layers, &input);
            assert!(together.get(0, 0).is_nan(), "NaN is lost on {isa}");
            for row in (1..=rows).step_by(rows / 8 + 1) {
                let one = Table::from_fn(1, input.cols, |_, col| input.get(row, col));
                let alone = predict(&pool, isa, &layers, &one);
                assert!((0..alone.cols).all(|col| alone.get(0, col) == together.get(row, col)));
            }
        }
    }
}

/// The first layer adds to what is stored, and the third has a frozen weight. The weights' padding is
/// large enough to overflow.
#[test]
fn gradients_match_plain_loops() {
    for (number, (layers, rows)) in cases().enumerate() {
        let input = Table::random(rows, layers[0].weights.rows - 1, 1.0, 100);
        let delta = Table::random(rows, layers.last().unwrap().weights.cols, 1.0, 101);
        let (to_input, to_layers) =
            backward(&layers, &forward(&layers, widen(&input)), widen(&delta));
        let results = everywhere(|pool, isa| {
            let (mut weights, mut stored) = (weights_on(isa, &layers), weights_on(isa, &layers));
            for padding in weights.iter_mut().flatten().filter(|weight| **weight == 0.0) {
                *padding = f32::MAX;
            }
            stored[1..].iter_mut().for_each(|gradient| gradient.fill(f32::NAN));
            let mut input_gradient = Table::poisoned(rows, input.cols);
            let mut with_sinks = stored.iter_mut().enumerate().map(|(at, gradient)| {
                let (weights, accumulate, frozen) = (&weights[at], at == 0, [at == 2, false]);
                layers[at].with(isa, GradientSink::Store { weights, gradient, accumulate, frozen })
            });
            let mut network = network(&input, End::OutputGradient(delta.view()));
            network.input_gradient = Some(input_gradient.view_mut());
            network.run(&mut with_sinks, pool, isa, &mut Scratch::default()).unwrap();
            [input_gradient.values, stored.concat()]
        });
        for (isa, [input_gradient, stored]) in results {
            assert_close(&input_gradient, &to_input.values, TOLERANCE, (isa, number));
            let expected = to_layers.iter().enumerate().flat_map(|(at, sums)| {
                let expected = Table::from_fn(sums.rows, sums.cols, |i, j| match at {
                    0 => sums.get(i, j) + layers[0].weights.get(i, j),
                    2 if i + 1 < sums.rows => 0.0,
                    _ => sums.get(i, j),
                });
                in_panels(&expected, layers[at].layout(isa))
            });
            assert_close(&stored, &expected.collect::<Vec<_>>(), TOLERANCE, (isa, number));
        }
    }
}

/// Squared error on selected, weighted rows. None, one or all of the first layers have no sink.
#[test]
fn a_step_matches_plain_loops() {
    const DATA_ROWS: usize = 700;
    for (number, (layers, rows)) in cases().enumerate() {
        let (inputs, outputs) = (layers[0].weights.rows - 1, layers.last().unwrap().weights.cols);
        let [input, targets] = [inputs, outputs].map(|cols| Table::random(DATA_ROWS, cols, 1.0, 9));
        let row_weights = Table::from_fn(DATA_ROWS, 1, |row, _| (row % 3) as f64);
        let draw = |row: usize| draw_row(STEP.seed, row as u32, DATA_ROWS as u32);
        let (selection, order): (_, Vec<u32>) = match number % 3 {
            0 => (Some(Gather::From(40)), (40..40 + rows as u32).collect()),
            1 => {
                let random = Gather::Random { seed: STEP.seed, rows: DATA_ROWS as u32 };
                (Some(random), (0..rows).map(draw).collect())
            }
            _ => (None, (0..rows as u32).rev().collect()),
        };
        let selected = |all: &Table| {
            Table::<f64>::from_fn(rows, all.cols, |r, c| all.get(order[r] as usize, c))
        };
        let frozen = [0, 1, 0, layers.len()][number % 4];

        let passed = forward(&layers, selected(&input));
        let (wanted, weight) = (selected(&targets), selected(&row_weights));
        let error = |r, j| passed.0[layers.len()].get(r, j) - wanted.get(r, j);
        let share = |r| weight.get(r, 0) / outputs as f64;
        let gradient = Table::from_fn(rows, outputs, |r, j| 0.25 * share(r) * 2.0 * error(r, j));
        let gradients = backward(&layers, &passed, gradient).1;
        let row_totals = |r| {
            let loss = share(r) * (0..outputs).map(|j| error(r, j).powi(2)).sum::<f64>();
            [loss, 0.0, weight.get(r, 0), weight.get(r, 0)].map(|total| 1.0 + total)
        };

        let results = everywhere(|pool, isa| {
            let (mut weights, mut totals) = (weights_on(isa, &layers), vec![1.0; TOTALS * rows]);
            let mut copy = Table::poisoned(rows, inputs);
            let mut with_sinks = weights.iter_mut().enumerate().map(|(at, weights)| {
                let (rule, tensors) = (rule(RuleKind::Sgd), [TensorRule::DEFAULT; 2]);
                let update = Update { rule, step: STEP, moments: [&mut [], &mut []], tensors };
                let sink = match at < frozen {
                    true => GradientSink::Discard { weights },
                    false => GradientSink::Update { weights, update },
                };
                layers[at].with(isa, sink)
            });
            let end = End::Loss(Objective {
                criterion: Criterion::plain(Loss::Mse),
                targets: Targets::Values(targets.view()),
                weights: Weights { rows: Some(row_weights.view()), classes: None },
                mean: Mean::Scale(0.25),
                totals: &mut totals,
            });
            let (selection, input_copy) =
                (selection.unwrap_or(Gather::ordered(Some(&order), 0)), Some(copy.view_mut()));
            let network = Network { rows, selection, input_copy, ..network(&input, end) };
            network.run(&mut with_sinks, pool, isa, &mut Scratch::default()).unwrap();
            let widened = |values: Vec<f32>| values.into_iter().map(f64::from).collect();
            [widened(weights.concat()), widened(copy.values), totals]
        });
        for (isa, [weights, copy, totals]) in results {
            let expected =
                layers.iter().enumerate().flat_map(|(at, layer @ Dense { weights, .. })| {
                    let expected =
                        Table::from_fn(weights.rows, weights.cols, |i, j| match at < frozen {
                            true => weights.get(i, j),
                            false => 0.99 * weights.get(i, j) - 0.1 * gradients[at].get(i, j),
                        });
                    in_panels(&expected, layer.layout(isa))
                });
            let case = (isa, number);
            assert_close(&weights, &expected.collect::<Vec<_>>(), TOLERANCE, case);
            assert_close(&copy, &passed.0[0].values, 0.0, case);
            assert_close(
                &totals,
                &(0..rows).flat_map(row_totals).collect::<Vec<_>>(),
                TOLERANCE,
                case,
            );
        }
    }
}

#[test]
fn encodings_inside_give_the_bits_of_encodings_before() {
    let grid = Encoder::hash_grid(1, 2, 5, 2, 256, 4, 1.5, false).unwrap();
    let encoders = [Encoder::embedding(0, 7, 18), grid, Encoder::frequency(2, 1, 2)];
    let tables =
        encoders.map(|encoder| Table::<f32>::random(1, encoder.table_len(), 1.0, 3).values);
    let encodings =
        [0, 1, 2].map(|at| Encoding::new(encoders[at], &tables[at][..encoders[at].table_len()]));
    let (layers, rows) = cases().nth(4).unwrap();
    let mut input =
        Table::from_fn(rows, 3, |r, c| [r % 7, r, r * r % 601][c] as f64 / [1.0, 601.0][c.min(1)]);
    let order = (0..rows as u32).rev().collect::<Vec<_>>();

    let run = |pool: &Pool, isa, input: &Table, encodings: &[Encoding<'_>]| {
        let (delta, mut gradient) = (Table::random(rows, 3, 1.0, 4), Table::poisoned(rows, 32));
        let (weights, mut stored) = (weights_on(isa, &layers), weights_on(isa, &layers));
        let mut with_sinks = stored.iter_mut().enumerate().map(|(at, gradient)| {
            let (weights, frozen) = (&weights[at], [false; 2]);
            layers[at]
                .with(isa, GradientSink::Store { weights, gradient, accumulate: false, frozen })
        });
        let network = Network {
            selection: Gather::ordered(Some(&order), 0),
            encodings,
            input_gradient: Some(gradient.view_mut()),
            ..network(input, End::OutputGradient(delta.view()))
        };
        let result = network.run(&mut with_sinks, pool, isa, &mut Scratch::default());
        (result, [gradient.values, stored.concat()])
    };
    let pool = Pool::new(2).unwrap();
    for (isa, inside) in everywhere(|pool, isa| run(pool, isa, &input, &encodings).1) {
        let mut encoded = Table::poisoned(rows, 32);
        let ld = encoded.values.len() / rows;
        for (encoding, (left, cols)) in encodings.iter().zip([(0, 18), (18, 10), (28, 4)]) {
            let output = MatrixMut::new(&mut encoded.values[left..], rows, cols, ld);
            encoding.run(&pool, isa, input.view(), output);
        }
        let before = run(&pool, isa, &encoded, &[]).1.concat();
        assert_close(
            &inside.concat(),
            &before.into_iter().map(f64::from).collect::<Vec<_>>(),
            0.0,
            isa,
        );
    }

    // The batch reaches the later row first, and no gradient is stored.
    let ld = input.values.len() / rows;
    (input.values[20 * ld], input.values[500 * ld + 2]) = (7.0, f32::NAN);
    let (result, [_, stored]) = run(&pool, Isa::best(), &input, &encodings);
    assert!(matches!(result, Err(Failure::Input(_, Invalid { row: 500, column: 2, .. }))));
    assert_eq!(stored, weights_on(Isa::best(), &layers).concat());
}
