//! Dense layers and their gradients.

use approx::{assert_abs_diff_eq, assert_relative_eq};
use warpmill::selftest::parts::reference::score;
use warpmill::selftest::parts::{
    Data, NetworkCase, narrow, parameters_of, score_on_device, targets_for,
};
use warpmill::{Activation, Device, Loss, Mlp, Precision, Scorer, Stream};

use crate::harness::{CPUS, EACH_BACKEND, EVERYWHERE, On, Outcome, Suite, assert_tolerable};

pub fn register(suite: &mut Suite) {
    suite.on(EVERYWHERE, awkward_shapes_and_options);
    suite.on(EACH_BACKEND, an_empty_batch_has_zero_gradients);
    suite.on(EACH_BACKEND, batches_and_layers_past_every_block);
    suite.on(CPUS, sparse_layers_around_every_panel);
    suite.on(EACH_BACKEND, gradients_match_finite_differences);
    suite.on(EACH_BACKEND, dropout_is_fair_fresh_and_scaled);
    suite.on(EACH_BACKEND, first_weights_are_lecun_normal_on_every_device);
}

/// Primes, and each tile's and panel's side with its neighbours.
pub const WIDTHS: &[usize] = &[1, 2, 3, 7, 10, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129];

fn check(on: &On, case: &NetworkCase) {
    assert_tolerable(case.check(&on.stream), case);
}

fn awkward_shapes_and_options(on: &On) -> Outcome {
    let mut random = on.random();
    for _ in 0..16 {
        let widths: Vec<_> = (0..2 + random.below(3)).map(|_| random.pick(WIDTHS)).collect();
        let case = NetworkCase {
            activations: widths[1..].iter().map(|_| random.pick(Activation::ALL)).collect(),
            dropout: random.pick(&[0.0, 0.0, 0.5]),
            data: random.pick(&[Data::Dense, Data::Sparse]),
            offset: random.below(3),
            ..NetworkCase::new(random.pick(&WIDTHS[..11]), &widths, Activation::Identity)
        };
        let precision =
            random.pick(&[Precision::F32, Precision::F32, Precision::Tf32, Precision::Bf16]);
        check(on, &if on.device.supports(precision) { case.rounded_to(precision) } else { case });
    }
    Ok(())
}

fn an_empty_batch_has_zero_gradients(on: &On) -> Outcome {
    check(on, &NetworkCase::new(0, &[5, 70, 3], Activation::Relu));
    Ok(())
}

/// Inference takes these rows in parts, and a card splits the long sums.
fn batches_and_layers_past_every_block(on: &On) -> Outcome {
    check(on, &NetworkCase::new(2051, &[3, 18, 2], Activation::Tanh));
    check(
        on,
        &NetworkCase {
            dropout: 0.25,
            ..NetworkCase::new(3, &[2053, 17, 2050, 3], Activation::Silu)
        },
    );
    Ok(())
}

fn sparse_layers_around_every_panel(on: &On) -> Outcome {
    let shapes: [(usize, &[usize]); 5] = [
        (1, &[301, 257, 129, 10]),
        (2, &[17, 128, 256, 64]),
        (33, &[97, 191, 65, 130]),
        (131, &[49, 64, 127, 3]),
        (257, &[15, 129, 33]),
    ];
    for (index, (rows, widths)) in shapes.into_iter().enumerate() {
        let dropout = [0.0, 0.25][index % 2];
        check(
            on,
            &NetworkCase {
                data: Data::Sparse,
                dropout,
                ..NetworkCase::new(rows, widths, Activation::Relu)
            },
        );
    }
    Ok(())
}

/// The differences use only the reference's forward pass, so this shares no derivative with anything.
fn gradients_match_finite_differences(on: &On) -> Outcome {
    const NUDGE: f64 = 1e-6;
    for (&activation, &loss) in Activation::ALL.iter().zip(Loss::ALL.iter().cycle()) {
        let case = NetworkCase::new(3, &[4, 17, 3], activation);
        let (network, input, targets) = (case.reference(), case.input(), targets_for(loss, [3, 3]));
        let (stream, mut mlp) = (&on.stream, case.build(&on.stream, &network)?);
        let (mut output, mut gradient) = (stream.zeros(9)?, stream.zeros(9)?);
        mlp.forward(stream, &stream.upload(&narrow(&input.values))?, &mut output)?;
        let scorer = (&mut Scorer::new(loss), loss);
        score_on_device(stream, scorer, output.matrix(3, 3)?, &targets, gradient.view_mut())?;
        mlp.backward(stream, &gradient)?;

        for layer in 0..2 {
            for (index, found) in
                parameters_of(mlp.read_gradient(stream, layer)?).into_iter().enumerate()
            {
                let [above, below] = [NUDGE, -NUDGE].map(|nudge| {
                    let mut nudged = network.clone();
                    nudged.0[layer].parameters[index] += nudge;
                    score(loss, &nudged.forward(&input).output, &targets).loss / 3.0
                });
                let difference = (above - below) / (2.0 * NUDGE);
                assert_relative_eq!(found, difference, epsilon = 1e-6, max_relative = 1e-5);
            }
        }
    }
    Ok(())
}

fn dropout_is_fair_fresh_and_scaled(on: &On) -> Outcome {
    const SIDE: usize = 96;
    let stream = &on.stream;
    let mut mlp = Mlp::builder(1).dense(SIDE, Activation::Sigmoid).dropout(0.25).build(stream)?;
    let (zeros, mut output) = (stream.zeros(SIDE)?, stream.zeros(SIDE * SIDE)?);
    mlp.predict(stream, &zeros, &mut output)?;
    assert!(stream.download(&output)?.iter().all(|&value| value == 0.5), "inference drops nothing");

    let mut dropped = || -> Outcome<Vec<bool>> {
        mlp.forward(stream, &zeros, &mut output)?;
        let values = stream.download(&output)?;
        for &kept in values.iter().filter(|value| **value != 0.0) {
            assert_relative_eq!(kept, 0.5 / 0.75);
        }
        Ok(values.iter().map(|&value| value == 0.0).collect())
    };
    let (first, second) = (dropped()?, dropped()?);
    let share_in_both = |left: &[bool], right: &[bool]| {
        left.iter().zip(right).filter(|(left, right)| **left && **right).count() as f64
            / right.len() as f64
    };
    // Each bound is about four standard deviations.
    assert_abs_diff_eq!(share_in_both(&first, &first), 0.25, epsilon = 0.018);
    for independent in [&second[..], &first[1..], &first[SIDE..]] {
        assert_abs_diff_eq!(share_in_both(&first, independent), 0.0625, epsilon = 0.012);
    }
    Ok(())
}

fn first_weights_are_lecun_normal_on_every_device(on: &On) -> Outcome {
    let first = |stream: &Stream, seed| {
        Mlp::builder(100)
            .dense(100, Activation::Relu)
            .seed(seed)
            .build(stream)?
            .read_layer(stream, 0)
    };
    let layer = first(&on.stream, 7)?;
    assert_eq!(layer, first(&Device::cpu().stream()?, 7)?);
    assert_ne!(layer, first(&on.stream, 8)?);
    assert_eq!(layer.bias, [0.0; 100]);
    let moment =
        |power| layer.weight.iter().map(|&x| (10.0 * f64::from(x)).powi(power)).sum::<f64>() / 1e4;
    assert_abs_diff_eq!(moment(1), 0.0, epsilon = 0.04);
    assert_abs_diff_eq!(moment(2), 1.0, epsilon = 0.06);
    assert_abs_diff_eq!(moment(4), 3.0, epsilon = 0.4);
    Ok(())
}
