//! Gathering, scoring and optimizing.

use warpmill_formulas::weighting::{Mean, TOTALS};
use warpmill_formulas::{Criterion, Loss, Rule, RuleKind, Step, TensorRule};
use warpmill_kernels_cpu::dense::Layout;
use warpmill_kernels_cpu::gather::Gather;
use warpmill_kernels_cpu::loss::{Score, Targets, Weights};
use warpmill_kernels_cpu::optimize::{Update, sum_squares};
use warpmill_kernels_cpu::{Isa, Matrix};

use crate::support::{Table, assert_close, everywhere};

#[test]
fn gather_takes_rows_in_order() {
    let (rows, cols) = (101, 787);
    let bytes = (0..200 * cols).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    let order = (0..200).map(|row| row * 7 % 200).collect::<Vec<_>>();
    for order in [None, Some(&order[..])] {
        let source = |row: usize| order.map_or(99 + row, |order| order[99 + row] as usize);
        let expected =
            Table::from_fn(rows, cols, |r, c| f64::from(bytes[source(r) * cols + c]) / 4.0);
        let results = everywhere(|pool, isa| {
            let (from, mut batch) =
                (Matrix::new(&bytes, 200, cols, cols), Table::poisoned(rows, cols));
            Gather::ordered(order, 99).bytes(pool, isa, from, 0.25, batch.view_mut());
            [batch.values]
        });
        results.iter().for_each(|(isa, [batch])| assert_close(batch, &expected.values, 0.0, isa));
    }
}

/// The gradient at a scale of a half, and totals that started at one.
fn score(loss: Loss, outputs: &Table, targets: Targets<'_>) -> Vec<(Isa, [Vec<f64>; 2])> {
    everywhere(|pool, isa| {
        let (mut gradient, mut totals) =
            (Table::poisoned(outputs.rows, outputs.cols), vec![1.0; TOTALS * outputs.rows]);
        let (outputs, view) = (outputs.view(), Some(gradient.view_mut()));
        let (criterion, weights, mean) =
            (Criterion::plain(loss), Weights::default(), Mean::Scale(0.5));
        Score { criterion, outputs, targets, weights, gradient: view, mean, totals: &mut totals }
            .run(pool, isa);
        [gradient.values.into_iter().map(f64::from).collect(), totals]
    })
}

#[test]
fn cross_entropy_matches_plain_loops() {
    for (rows, cols, size) in
        [(0, 3, 1.0), (3, 1, 1.0), (100, 10, 1e4), (100, 10, 3.0), (67, 49, 3.0)]
    {
        let random = Table::<f32>::random(rows, cols, 0.5, 1);
        let logits = Table::from_fn(rows, cols, |r, c| (random.get(r, c) * size).min(0.5 * size));
        let classes = (0..rows).map(|row| (row % cols) as u32).collect::<Vec<_>>();
        let best = |r| {
            (0..cols)
                .fold(0, |best, c| if logits.get(r, c) > logits.get(r, best) { c } else { best })
        };
        let shifted = |r, c| logits.get(r, c) - logits.get(r, best(r));
        let sums =
            (0..rows).map(|r| (0..cols).map(|c| shifted(r, c).exp()).sum()).collect::<Vec<f64>>();
        let gradient = Table::from_fn(rows, cols, |r, c| {
            0.5 * (shifted(r, c).exp() / sums[r] - f64::from(c == r % cols))
        });
        let totals = (0..rows).flat_map(|r| {
            [
                1.0 + sums[r].ln() - shifted(r, r % cols),
                1.0 + f64::from(best(r) == r % cols),
                2.0,
                2.0,
            ]
        });
        let totals = totals.collect::<Vec<_>>();
        for (isa, [got_gradient, got_totals]) in
            score(Loss::CrossEntropy, &logits, Targets::Classes(Matrix::new(&classes, rows, 1, 1)))
        {
            assert_close(&got_gradient, &gradient.values, 1e-6, (isa, rows, cols));
            assert_close(&got_totals, &totals, 1e-6, (isa, rows, cols));
        }
    }
}

#[test]
fn a_bad_logit_or_class_gives_no_finite_loss() {
    let logits =
        Table::from_fn(3, 5, |r, c| if c == 4 { [f64::NAN, f64::INFINITY, 0.0][r] } else { 0.0 });
    for (isa, [_, totals]) in
        score(Loss::CrossEntropy, &logits, Targets::Classes(Matrix::new(&[1, 1, 5], 3, 1, 1)))
    {
        assert_close(&totals, &[f64::NAN, 1.0, 2.0, 2.0].repeat(3), 0.0, isa);
    }
}

#[test]
fn an_elementwise_loss_is_averaged_over_the_row() {
    let (outputs, targets) = (Table::random(90, 37, 1.0, 1), Table::random(90, 37, 1.0, 2));
    let error = |r, c| outputs.get(r, c) - targets.get(r, c);
    let gradient = Table::from_fn(90, 37, |r, c| error(r, c) / 37.0);
    let totals = (0..90).flat_map(|r| {
        [1.0 + (0..37).map(|c| error(r, c).powi(2) / 37.0).sum::<f64>(), 1.0, 2.0, 2.0]
    });
    let totals = totals.collect::<Vec<_>>();
    for (isa, [got_gradient, got_totals]) in
        score(Loss::Mse, &outputs, Targets::Values(targets.view()))
    {
        assert_close(&got_gradient, &gradient.values, 1e-6, isa);
        assert_close(&got_totals, &totals, 1e-6, isa);
    }
}

#[test]
fn each_tensor_keeps_its_rule_wherever_the_threads_cut_the_layer() {
    let layout = Layout { inputs: 36, outputs: 2000, panel: 32, bias: true };
    let len = 63 * 37 * 32;
    let rule = Rule {
        kind: RuleKind::Sgd,
        first_decay: 0.0,
        first_gain: 1.0,
        second_decay: 0.0,
        second_gain: 1.0,
        weight_decay: 0.5,
    };
    let step = Step { rate: 0.25, shrink: 1.0, ..Step::default() };
    let bias = TensorRule { rate_factor: 2.0, decay_factor: 0.0, ..TensorRule::DEFAULT };
    let results = everywhere(|pool, isa| {
        let (mut weights, tensors) = (vec![1.0; len], [TensorRule::DEFAULT, bias]);
        let update = Update { rule, step, moments: [&mut [], &mut []], tensors };
        update.run(pool, isa, &mut weights, Some(layout), &vec![1.0; len], 1.0);
        [weights]
    });
    let expected: Vec<f32> =
        (0..len).map(|at| if at / 32 % 37 < 36 { 0.625 } else { 0.5 }).collect();
    results.iter().for_each(|(isa, [weights])| assert!(*weights == expected, "{isa}"));
}

#[test]
fn adam_matches_a_plain_loop() {
    let len = 16 * 2503;
    let [weights, gradient] = [1, 2].map(|seed| Table::<f32>::random(1, len, 1.0, seed));
    let rule = Rule {
        kind: RuleKind::Adam,
        first_decay: 0.9,
        first_gain: 0.1,
        second_decay: 0.99,
        second_gain: 0.01,
        weight_decay: 0.25,
    };
    let step = Step { rate: 0.1, epsilon: 1e-3, shrink: 0.5, ..Step::default() };
    let expected = (0..len).map(|at| {
        let g = 0.5 * gradient.get(0, at) + 0.25 * weights.get(0, at);
        0.5 * weights.get(0, at) - 0.1 * (0.9 + 0.1 * g) / ((0.99 + 0.01 * g * g).sqrt() + 1e-3)
    });
    let expected = expected.collect::<Vec<_>>();
    let results = everywhere(|pool, isa| {
        let (mut weights, mut first, mut second) =
            (weights.values[..len].to_vec(), vec![1.0; len], vec![1.0; len]);
        let update =
            Update { rule, step, moments: [&mut first, &mut second], tensors: Default::default() };
        update.run(pool, isa, &mut weights, None, &gradient.values[..len], 0.5);
        [weights]
    });
    results.iter().for_each(|(isa, [weights])| assert_close(weights, &expected, 1e-6, isa));
}

#[test]
fn squares_are_summed_in_double_precision() {
    for len in [0, 33, 300_007] {
        let values = &Table::<f32>::random(1, len, 1.0, 1).values[..len];
        let expected = values.iter().map(|&x| f64::from(x).powi(2)).sum();
        for (isa, [sum]) in everywhere(|pool, isa| [vec![sum_squares(pool, isa, values)]]) {
            assert_close(&sum, &[expected], 1e-12, (isa, len));
        }
    }
}
