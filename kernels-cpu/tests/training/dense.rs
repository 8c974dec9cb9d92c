//! A dense layer's passes, on data that takes the dense path and data that takes the sparse one.

use std::hint::black_box;

use warpmill_formulas::{Activation, Dropout, Rule, RuleKind, Step};
use warpmill_kernels_cpu::dense::{
    Backward, Derivative, Forward, GradientSink, InputGradient, Layout, panel_width,
};
use warpmill_kernels_cpu::optimize::Update;
use warpmill_kernels_cpu::{Isa, Pool, Scratch};

use crate::support::{Table, assert_close, everywhere};

const TOLERANCE: f64 = 5e-5;
pub const STEP: Step = Step { rate: 0.1, epsilon: 1e-3, shrink: 0.99, seed: 7, first_row: 0 };

/// Rows, inputs, outputs, and the share of inputs that are not zero.
fn cases() -> impl Iterator<Item = (usize, usize, usize, f64)> {
    let shapes = [
        (0, 5, 70),
        (3, 0, 70),
        (3, 5, 0),
        (1, 1, 1),
        (1, 150, 129),
        (7, 33, 10),
        (13, 65, 31),
        (37, 97, 64),
        (131, 70, 250),
        (300, 50, 100),
        (17, 530, 190),
        (5, 20, 600),
    ];
    shapes.into_iter().flat_map(|(rows, inputs, outputs)| {
        [1.0, 0.15].map(|density| (rows, inputs, outputs, density))
    })
}

fn layout(isa: Isa, inputs: usize, outputs: usize) -> Layout {
    Layout { inputs, outputs, panel: panel_width(isa, outputs), bias: true }
}

/// A row for each input and one for the bias, in panels.
pub fn in_panels<T: warpmill_formulas::Real>(weights: &Table<T>, layout: Layout) -> Vec<T> {
    let mut values = Vec::new();
    for first in (0..layout.outputs).step_by(layout.panel) {
        for input in 0..layout.inputs + usize::from(layout.bias) {
            let weight = |output| {
                T::of(if output < layout.outputs { weights.get(input, output) } else { 0.0 })
            };
            values.extend((first..first + layout.panel).map(weight));
        }
    }
    values
}

pub fn rule(kind: RuleKind) -> Rule {
    Rule {
        kind,
        first_decay: 0.9,
        first_gain: 0.1,
        second_decay: 0.99,
        second_gain: 0.01,
        weight_decay: 0.0,
    }
}

fn forward(
    pool: &Pool,
    isa: Isa,
    input: &Table,
    weights: &Table,
    activation: Activation,
    dropout: Dropout,
    slope: Option<&mut Table>,
) -> Vec<f32> {
    let layout = layout(isa, input.cols, weights.cols);
    let mut output = Table::poisoned(input.rows, weights.cols);
    let forward = Forward {
        input: input.view(),
        weights: &in_panels(weights, layout),
        layout,
        addend: None,
        activation,
        dropout,
        seed: STEP.seed,
        output: output.view_mut(),
        slope: slope.map(Table::view_mut),
    };
    forward.run(pool, isa, &mut Scratch::default()).unwrap();
    output.values
}

#[test]
fn forward_matches_plain_loops() {
    for case @ (rows, inputs, outputs, density) in cases() {
        let (input, weights) =
            (Table::random(rows, inputs, density, 1), Table::random(inputs + 1, outputs, 1.0, 2));
        let sums = Table::<f64>::from_fn(rows, outputs, |r, j| {
            (0..inputs).map(|i| input.get(r, i) * weights.get(i, j)).sum::<f64>()
                + weights.get(inputs, j)
        });
        let dropout = Dropout::new(0.25, 1, 5);
        let masked = |function: fn(f64) -> f64| {
            let mask = |r, j| f64::from(dropout.row(STEP.seed, r as u32).factor(j as u32));
            Table::from_fn(rows, outputs, |r, j| function(sums.get(r, j)) * mask(r, j))
        };
        let expected = [
            Table::from_fn(rows, outputs, |r, j| sums.get(r, j).max(0.0)),
            masked(|x| x),
            masked(f64::tanh),
            masked(|x| x.cosh().powi(-2)),
        ];
        let results = everywhere(|pool, isa| {
            let mut slope = Table::poisoned(rows, outputs);
            [
                forward(pool, isa, &input, &weights, Activation::Relu, Dropout::NONE, None),
                forward(pool, isa, &input, &weights, Activation::Identity, dropout, None),
                forward(pool, isa, &input, &weights, Activation::Tanh, dropout, Some(&mut slope)),
                slope.values,
            ]
        });
        for (isa, results) in results {
            for (number, (got, expected)) in results.iter().zip(&expected).enumerate() {
                assert_close(got, &expected.values, TOLERANCE, (isa, case, number));
            }
        }
    }
}

#[test]
fn a_nan_among_zeros_reaches_the_output() {
    let input = Table::from_fn(20, 100, |r, i| if (r, i) == (1, 77) { f64::NAN } else { 0.0 });
    let weights = Table::from_fn(101, 128, |_, _| -1.0);
    let expected = Table::from_fn(20, 128, |r, _| if r == 1 { f64::NAN } else { 0.0 });
    let relu = |pool: &Pool, isa| {
        [forward(pool, isa, &input, &weights, Activation::Relu, Dropout::NONE, None)]
    };
    for (isa, [output]) in everywhere(relu) {
        assert_close(&output, &expected.values, 0.0, isa);
    }
}

#[test]
fn backward_matches_plain_loops() {
    for case @ (rows, inputs, outputs, density) in cases() {
        let (input, delta) =
            (Table::random(rows, inputs, density, 1), Table::random(rows, outputs, 0.5, 3));
        let weights = Table::<f32>::random(inputs + 1, outputs, 1.0, 2);
        let gradient = Table::<f64>::from_fn(inputs + 1, outputs, |i, j| {
            (0..rows)
                .map(|r| delta.get(r, j) * if i < inputs { input.get(r, i) } else { 1.0 })
                .sum()
        });
        let sums = Table::<f64>::from_fn(rows, inputs, |r, i| {
            (0..outputs).map(|j| delta.get(r, j) * weights.get(i, j)).sum()
        });
        let slopes = [|x| f64::from(x > 0.0), |x| 1.0 - x * x, |x| 2.0 * x, |x| x + 0.5].map(
            |slope: fn(f64) -> f64| Table::from_fn(rows, inputs, |r, i| slope(input.get(r, i))),
        );
        let derivatives = [
            Derivative::FromOutput(Activation::Relu),
            Derivative::FromOutput(Activation::Tanh),
            Derivative::Stored(slopes[2].view()),
            Derivative::Stored(slopes[3].view()),
        ];
        for (number, (derivative, slope)) in derivatives.into_iter().zip(&slopes).enumerate() {
            let results = everywhere(|pool, isa| {
                let layout = layout(isa, inputs, outputs);
                let weights = &in_panels(&weights, layout);
                let (mut gradient, mut before) =
                    (vec![f32::NAN; weights.len()], Table::poisoned(rows, inputs));
                let backward = Backward {
                    input: input.view(),
                    delta: delta.view(),
                    layout,
                    input_gradient: Some(InputGradient {
                        delta: before.view_mut(),
                        derivative,
                        addend: None,
                    }),
                    sink: GradientSink::Store {
                        weights,
                        gradient: &mut gradient,
                        accumulate: false,
                        frozen: [false; 2],
                    },
                };
                backward.run(pool, isa, &mut Scratch::default()).unwrap();
                [gradient, before.values]
            });
            let before = Table::from_fn(rows, inputs, |r, i| sums.get(r, i) * slope.get(r, i));
            for (isa, [got_gradient, got_before]) in results {
                let gradient = in_panels(&gradient, layout(isa, inputs, outputs));
                assert_close(&got_gradient, &gradient, TOLERANCE, (isa, case, number));
                assert_close(&got_before, &before.values, TOLERANCE, (isa, case, number));
            }
        }
    }
}

#[test]
fn a_fused_update_has_the_bits_of_a_stored_one() {
    let kinds =
        [RuleKind::Adam, RuleKind::Sgd, RuleKind::Momentum, RuleKind::Nesterov, RuleKind::Adam];
    for (number, (rows, inputs, outputs, density)) in cases().enumerate() {
        let (input, delta) =
            (Table::random(rows, inputs, density, 1), Table::random(rows, outputs, 0.5, 3));
        let (start, rule) = (Table::random(inputs + 1, outputs, 1.0, 2), rule(kinds[number % 5]));
        everywhere(|pool, isa| {
            let layout = layout(isa, inputs, outputs);
            let [stored, fused] = [false, true].map(|fused| {
                let mut weights = in_panels(&start, layout);
                let mut first = weights.clone();
                let mut second =
                    weights.iter().map(|weight: &f32| weight * weight).collect::<Vec<_>>();
                let (mut gradient, mut before) =
                    (weights.clone(), Table::from_fn(rows, inputs, |_, _| 0.0));
                let update = Update {
                    rule,
                    step: STEP,
                    moments: [&mut first, &mut second],
                    tensors: Default::default(),
                };
                let derivative = Derivative::FromOutput(Activation::Relu);
                let input_gradient = (number % 3 > 0).then(|| InputGradient {
                    delta: before.view_mut(),
                    derivative,
                    addend: None,
                });
                let backward = |sink| Backward {
                    input: input.view(),
                    delta: delta.view(),
                    layout,
                    input_gradient,
                    sink,
                };
                let scratch = &mut Scratch::default();
                if fused {
                    backward(GradientSink::Update { weights: &mut weights, update })
                        .run(pool, isa, scratch)
                        .unwrap();
                } else {
                    backward(GradientSink::Store {
                        weights: &weights,
                        gradient: &mut gradient,
                        accumulate: false,
                        frozen: [false; 2],
                    })
                    .run(pool, isa, scratch)
                    .unwrap();
                    update.run(pool, isa, &mut weights, None, &gradient, 1.0);
                }
                before.values.retain(|value| !value.is_nan());
                [weights, first, second, before.values]
            });
            assert!(stored == fused, "{isa}, case {number}");
            fused
        });
    }
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn moments_never_become_denormal_and_the_callers_mode_is_kept() {
    let (input, delta) = (Table::random(50, 200, 0.1, 1), Table::from_fn(50, 256, |_, _| 0.0));
    let results = everywhere(|pool, isa| {
        let [mut weights, mut first, mut second] =
            [(); 3].map(|()| vec![f32::MIN_POSITIVE; 201 * 256]);
        let update = Update {
            rule: rule(RuleKind::Adam),
            step: STEP,
            moments: [&mut first, &mut second],
            tensors: Default::default(),
        };
        let backward = Backward {
            input: input.view(),
            delta: delta.view(),
            layout: layout(isa, 200, 256),
            input_gradient: None,
            sink: GradientSink::Update { weights: &mut weights, update },
        };
        backward.run(pool, isa, &mut Scratch::default()).unwrap();
        pool.run(|_| assert!((black_box(f32::MIN_POSITIVE) / 2.0).is_subnormal()));
        [first, second]
    });
    assert!(results.iter().all(|(_, moments)| moments.concat().iter().all(|x| x.to_bits() == 0)));
}

#[test]
fn a_layout_whose_size_wraps_is_refused() {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    let (pool, isa) = (Pool::new(1).unwrap(), Isa::available().next().unwrap());
    // Each layout's size is zero in wrapping arithmetic.
    for (rows, inputs, panel) in [(1, 1, 1 << (usize::BITS - 1)), (0, usize::MAX, 16)] {
        let (input, mut output) = ([1.0], Table::<f32>::poisoned(rows, 1));
        let forward = Forward {
            addend: None,
            input: warpmill_kernels_cpu::Matrix::new(&input, rows, inputs, inputs),
            weights: &[],
            layout: Layout { panel, ..layout(isa, inputs, 1) },
            activation: Activation::Identity,
            dropout: Dropout::NONE,
            seed: 0,
            output: output.view_mut(),
            slope: None,
        };
        let run = AssertUnwindSafe(|| forward.run(&pool, isa, &mut Scratch::default()));
        let message = catch_unwind(run).unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains("does not describe 0 parameters"), "{message}");
    }
}
