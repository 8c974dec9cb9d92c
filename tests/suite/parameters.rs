//! Named parameters: their first values, their settings, and working on them where they lie.

use warpmill::Activation::{Identity, Relu, Sine, Tanh};
use warpmill::{
    AdamW, Batch, Init, Loss, Mlp, MlpBuilder, Optimizer, ParameterSettings, Result, Scorer, Sgd,
    Stream, ops,
};

use crate::harness::{EACH_BACKEND, H100, On, Outcome, PORTABLE, Suite, assert_fails};

pub fn register(suite: &mut Suite) {
    suite.on(EACH_BACKEND, tensors_are_read_and_written_by_name);
    suite.on(&[PORTABLE], first_weights_have_their_spread);
    suite.on(EACH_BACKEND, each_tensor_follows_its_settings);
    suite.on(&[H100], frozen_layers_cost_no_backward_kernels);
    suite.on(EACH_BACKEND, networks_are_copied_and_blended_on_the_device);
    suite.on(EACH_BACKEND, padding_changes_no_result);
}

/// Every parameter, in order.
pub fn values(stream: &Stream, mlp: &Mlp) -> Result<Vec<Vec<f32>>> {
    mlp.parameters().iter().map(|it| mlp.read_parameter(stream, it.name())).collect()
}

pub fn gradients(stream: &Stream, mlp: &Mlp) -> Result<Vec<Vec<f32>>> {
    mlp.parameters().iter().map(|it| mlp.read_parameter_gradient(stream, it.name())).collect()
}

/// Fails unless the tensors are equal up to rounding.
#[track_caller]
pub fn assert_close(found: &[Vec<f32>], expected: &[Vec<f32>]) {
    assert!(found.iter().map(Vec::len).eq(expected.iter().map(Vec::len)));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let size = expected.iter().fold(1f32, |most, value| most.max(value.abs()));
        let close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5 * size);
        assert!(close, "tensor {index} is {found:?}, not {expected:?}");
    }
}

fn layers() -> MlpBuilder {
    let branch = |it: MlpBuilder| it.layer_norm().dense(18, Identity).without_bias();
    Mlp::builder(3).scale().dense(18, Tanh).residual(branch).dense(2, Identity)
}

fn tensors_are_read_and_written_by_name(On { stream, .. }: &On) -> Outcome {
    let mut mlp = layers().build(stream)?;
    let listed: Vec<_> = mlp.parameters().iter().map(|it| (it.name(), it.shape())).collect();
    let expected: [(&str, &[usize]); 8] = [
        ("0.weight", &[3]),
        ("2.weight", &[18, 3]),
        ("2.bias", &[18]),
        ("4.weight", &[18]),
        ("4.bias", &[18]),
        ("6.weight", &[18, 18]),
        ("10.weight", &[2, 18]),
        ("10.bias", &[2]),
    ];
    assert_eq!(listed, expected);
    assert_eq!(mlp.read_parameter(stream, "0.weight")?, [1.0; 3]);
    mlp.write_parameter(stream, "4.bias", &[0.5; 18])?;
    assert_eq!(values(stream, &mlp)?[3..5], [[1.0; 18], [0.5; 18]]);
    let unbiased = mlp.read_layer(stream, 1)?;
    assert_eq!((&unbiased.weight, &unbiased.bias), (&values(stream, &mlp)?[5], &Vec::new()));
    mlp.write_layer(stream, 1, &unbiased)?;

    let biased = warpmill::LayerWeights { bias: vec![1.0; 18], ..unbiased };
    assert_fails(mlp.write_layer(stream, 1, &biased), &["with no bias", "18 biases"]);
    assert_fails(mlp.read_parameter(stream, "6.bias"), &["\"6.bias\"", "\"10.bias\""]);
    assert_fails(mlp.write_parameter(stream, "2.weight", &[0.0]), &["[18, 3]", "1 values"]);
    let backward = ParameterSettings::new().rate_factor(-1.0);
    assert_fails(mlp.set_parameter_settings("2.bias", backward), &["\"2.bias\" is -1"]);
    Ok(())
}

fn first_weights_have_their_spread(On { stream, .. }: &On) -> Outcome {
    let layers = Mlp::builder(100).dense(200, Sine).dense(50, Sine).dense(400, Identity);
    let uniform = |bound: f32| bound / 3f32.sqrt();
    let cases = [
        (Init::LeCun, [100f32, 200.0, 50.0].map(|inputs| (1.0 / inputs).sqrt())),
        (Init::He, [100f32, 200.0, 50.0].map(|inputs| (2.0 / inputs).sqrt())),
        (Init::Xavier, [300f32, 250.0, 450.0].map(|both| uniform((6.0 / both).sqrt()))),
        (Init::Zeros, [0.0; 3]),
        (
            Init::Siren { frequency: 30.0 },
            [0.3, 0.03f32.sqrt(), 0.12f32.sqrt() / 30.0].map(uniform),
        ),
    ];
    for (init, deviations) in cases {
        let mlp = layers.clone().init(init).build(stream)?;
        for (index, expected) in deviations.into_iter().enumerate() {
            let weight = mlp.read_layer(stream, index)?.weight;
            let mean =
                |power| weight.iter().map(|it| it.powi(power)).sum::<f32>() / weight.len() as f32;
            let fits = (mean(2).sqrt() - expected).abs().max(mean(1).abs()) <= 0.03 * expected;
            assert!(fits, "{init:?}, layer {index}: {} and {}", mean(1), mean(2).sqrt());
        }
    }
    let (plain, zeroed) = (layers.clone().build(stream)?, layers.clone().layer_init(Init::Zeros));
    let (plain, zeroed) = (values(stream, &plain)?, values(stream, &zeroed.build(stream)?)?);
    assert!(zeroed[..4] == plain[..4] && zeroed[4].iter().all(|weight| *weight == 0.0));
    assert_fails(layers.clone().init(Init::Siren { frequency: 0.0 }).build(stream), &["frequency"]);
    assert_fails(layers.scale().layer_init(Init::He).build(stream), &["follow a dense layer"]);
    Ok(())
}

/// A first step moves a tensor by `rate * factor * (direction + decay * value)`.
fn each_tensor_follows_its_settings(On { stream, .. }: &On) -> Outcome {
    let plain = ParameterSettings::new();
    let kinds = [plain.frozen(true), plain.rate_factor(6.0), plain.weight_decay(false), plain];
    let (x, y) =
        (stream.upload(&[1.0, -2.0, 0.5, 0.3, 1.0, 2.0])?, stream.upload(&[3f32, -1.0, 2.0, 0.5])?);
    for (turn, is_adam, is_fused) in
        [(0, false, true), (1, true, false), (2, true, true), (3, false, false)]
    {
        let (mut mlp, mut scorer) = (layers().build(stream)?, Scorer::new(Loss::Mse));
        let names: Vec<_> = mlp.parameters().iter().map(|it| it.name().to_owned()).collect();
        for name in ["2.bias", "4.bias"] {
            mlp.write_parameter(stream, name, &[0.25; 18])?;
        }
        let (mut output, mut gradient) = (stream.zeros(4)?, stream.zeros(4)?);
        mlp.forward(stream, &x, &mut output)?;
        scorer.gradient(stream, output.matrix(2, 2)?, &y, &mut gradient)?;
        mlp.backward(stream, &gradient)?;
        let (before, slopes) = (values(stream, &mlp)?, gradients(stream, &mlp)?);
        let settings: Vec<_> = (0..names.len()).map(|index| kinds[(index + turn) % 4]).collect();
        names
            .iter()
            .zip(&settings)
            .try_for_each(|(name, it)| mlp.set_parameter_settings(name, *it))?;

        let mut optimizer: Optimizer = match is_adam {
            true => AdamW::new(0.01).epsilon(0.1).weight_decay(0.5).into(),
            false => Sgd::new(0.01).weight_decay(0.5).into(),
        };
        if is_fused {
            optimizer.train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &y))?;
        } else {
            mlp.backward(stream, &gradient)?;
            for (found, settings) in gradients(stream, &mlp)?.iter().zip(&settings) {
                assert_eq!(found.iter().all(|it| *it == 0.0), settings.frozen);
            }
            optimizer.step(stream, &mut mlp)?;
        }
        let expected = before.iter().zip(&slopes).zip(&settings).map(|((values, slopes), it)| {
            let rate = if it.frozen { 0.0 } else { 0.01 * it.rate_factor };
            let decay = if it.weight_decay { 0.5 } else { 0.0 };
            let direction = |slope: f32| if is_adam { slope / (slope.abs() + 0.1) } else { slope };
            values.iter().zip(slopes).map(|(w, g)| w - rate * (direction(*g) + decay * w)).collect()
        });
        assert_close(&values(stream, &mlp)?, &expected.collect::<Vec<_>>());
    }
    Ok(())
}

fn frozen_layers_cost_no_backward_kernels(on: &On) -> Outcome {
    let (stream, machine) = (&on.stream, on.machine().ok_or("no simulator")?);
    let mut mlp = Mlp::builder(3).dense(8, Relu).dense(8, Relu).dense(1, Identity).build(stream)?;
    mlp.force_layer_path();
    for name in ["0.weight", "0.bias", "2.weight", "2.bias"] {
        mlp.set_parameter_settings(name, ParameterSettings::new().frozen(true))?;
    }
    let mut output = stream.zeros(1)?;
    mlp.forward(stream, &stream.upload(&[1.0, 2.0, 3.0])?, &mut output)?;
    stream.synchronize()?;
    machine.take_counters();
    mlp.backward(stream, &output)?;
    assert_eq!(machine.counters().launches, 1);
    assert!(mlp.gradient_views().map(|it| it.is_some()).eq([false, false, true]));
    // What is unfrozen has no gradient until the next backward pass.
    mlp.set_parameter_settings("2.bias", ParameterSettings::new())?;
    assert_fails(Sgd::new(0.1).step(stream, &mut mlp), &["call `backward` first"]);
    Ok(())
}

fn networks_are_copied_and_blended_on_the_device(on: &On) -> Outcome {
    let stream = &on.stream;
    let (mut target, online) = (layers().seed(1).build(stream)?, layers().seed(2).build(stream)?);
    let (ours, theirs) = (values(stream, &target)?, values(stream, &online)?);
    let blend = stream.capture(|| target.blend_from(stream, &online, 0.25))?;
    stream.replay(&blend)?;
    let mixed = ours.iter().zip(&theirs).map(|(ours, theirs)| {
        ours.iter().zip(theirs).map(|(a, b)| 0.75 * a + 0.25 * b).collect::<Vec<_>>()
    });
    assert_eq!(values(stream, &target)?, mixed.collect::<Vec<_>>());
    stream.replay(&stream.capture(|| target.copy_from(stream, &online))?)?;
    assert_eq!(values(stream, &target)?, theirs);

    let other = layers().layer_norm().build(stream)?;
    assert_fails(target.copy_from(stream, &other), &["copy_from", "the other is"]);
    assert_fails(target.blend_from(stream, &online, 1.5), &["1.5"]);
    Ok(())
}

fn padding_changes_no_result(On { stream, .. }: &On) -> Outcome {
    let mut noisy = layers().build(stream)?;
    for (seed, view) in (0..).zip(noisy.parameter_views_mut()) {
        ops::fill_normal(stream, seed, 0.0, 0.5, view)?;
    }
    let (x, gradient) = (stream.upload(&[1.0, -2.0, 0.5])?, stream.upload(&[1.0, 2.0])?);
    let results = [noisy.copy_to(stream)?, noisy].map(|mut mlp| {
        let (mut output, mut input_gradient) = (stream.zeros(2)?, stream.zeros(3)?);
        mlp.forward(stream, &x, &mut output)?;
        mlp.backward_to_input(stream, &gradient, &mut input_gradient)?;
        let whole = mlp.gradient_views().flatten().map(|view| stream.download(view));
        whole
            .chain([&output, &input_gradient].map(|it| stream.download(it)))
            .collect::<Result<Vec<_>>>()
    });
    let [clean, noisy] = results;
    assert_eq!(clean?, noisy?);
    Ok(())
}
