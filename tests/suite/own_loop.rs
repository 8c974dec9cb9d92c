//! A loop of the caller's own: fused steps, graphs of them, and an optimizer's state.

use warpmill::Activation::{Gelu, Identity, Relu};
use warpmill::selftest::parts::Random;
use warpmill::{
    Adam, AdamW, Batch, Buffer, Dataset, Device, Features, Loss, Mlp, MlpBuilder, Optimizer,
    OptimizerState, Result, Scorer, Sgd, Stream, Targets, Trainable, Trainer, ops,
};

use crate::harness::{CPUS, EACH_BACKEND, H100, On, Outcome, Suite, assert_fails};
use crate::parameters::{assert_close, gradients, values};

pub fn register(suite: &mut Suite) {
    suite.on(EACH_BACKEND, a_fused_step_has_the_trainers_bits);
    suite.on(CPUS, a_fused_step_has_the_trainers_bits_on_wide_sparse_layers);
    suite.on(EACH_BACKEND, a_backward_step_is_a_backward_pass_and_a_step);
    suite.on(EACH_BACKEND, replays_count_steps_draw_masks_and_follow_the_rate);
    suite.on(&[H100], a_replayed_step_is_one_launch);
    suite.on(EACH_BACKEND, gradients_accumulate);
    suite.on(EACH_BACKEND, networks_and_buffers_are_clipped_together);
    suite.on(EACH_BACKEND, a_state_is_cloned_saved_and_restored_exactly);
    suite.on(EACH_BACKEND, steps_that_cannot_be_change_nothing);
}

const ROWS: usize = 6;

fn layers() -> MlpBuilder {
    Mlp::builder(3).dense(20, Gelu).layer_norm().dense(2, Identity)
}

/// Features and targets for [`layers`].
fn batch(stream: &Stream, seed: u64) -> Result<[Buffer<f32>; 2]> {
    let [mut x, mut y] = [stream.zeros(ROWS * 3)?, stream.zeros(ROWS * 2)?];
    ops::fill_normal(stream, seed, 0.0, 1.0, &mut x)?;
    ops::fill_normal(stream, seed + 100, 0.0, 1.0, &mut y)?;
    Ok([x, y])
}

fn train(stream: &Stream, optimizer: &mut Optimizer, mlp: &mut Mlp, seed: u64) -> Result<()> {
    let [x, y] = batch(stream, seed)?;
    optimizer.train_step(stream, mlp, &mut Scorer::new(Loss::Mse), Batch::new(&x, &y))
}

fn compare_with_trainer(
    stream: &Stream,
    layers: &MlpBuilder,
    optimizer: impl Fn() -> Optimizer,
    (features, rows): (Vec<f32>, usize),
) -> Outcome {
    let mut mlp = layers.clone().build(stream)?;
    let (width, all_rows) = (mlp.inputs(), features.len() / mlp.inputs());
    let classes: Vec<_> = (0..all_rows).map(|row| (row % mlp.outputs()) as u32).collect();
    let (x, y) = (stream.upload(&features)?, stream.upload(&classes)?);
    let data = Dataset::new(Features::Floats(features), width, Targets::Classes(classes))?;
    let (trainer, mut loss) =
        (Trainer::new(mlp.copy_to(stream)?, optimizer(), Loss::CrossEntropy), 0.0);
    let trainer = trainer.batch(rows).epochs(1).shuffle(false);
    let trained = trainer.fit(&data, |epoch| loss = epoch.training.loss)?;

    let (mut optimizer, mut scorer) = (optimizer(), Scorer::new(Loss::CrossEntropy));
    for (x, y) in x.view().chunks(rows * width).zip(y.view().chunks(rows)) {
        optimizer.train_step(stream, &mut mlp, &mut scorer, Batch::new(x, y))?;
    }
    assert!(values(stream, &mlp)? == values(stream, &trained)?, "{mlp:?}");
    assert_eq!(scorer.take(stream)?.mean_loss(), loss);
    Ok(())
}

/// Numbers of which one in `one_in` is not zero.
fn features(random: &mut Random, len: usize, one_in: usize) -> Vec<f32> {
    let mut draw =
        || f32::from(random.below(one_in) == 0) * (random.below(201) as f32 / 100.0 - 1.0);
    (0..len).map(|_| draw()).collect()
}

fn a_fused_step_has_the_trainers_bits(on: &On) -> Outcome {
    let optimizers: [fn() -> Optimizer; 3] = [
        || Adam::new(0.01).into(),
        || AdamW::new(0.01).clip_norm(0.1).into(),
        || Sgd::new(0.1).momentum(0.9).into(),
    ];
    let narrow = Mlp::builder(13).dense(64, Relu).dense(64, Relu).dense(3, Identity);
    let nodes = Mlp::builder(13).scale().residual(|it| it.layer_norm().dense(13, Identity));
    for (optimizer, layers) in optimizers.into_iter().zip([&narrow, &nodes, &nodes]) {
        let features = features(&mut on.random(), 70 * 13, 1);
        compare_with_trainer(&on.stream, layers, optimizer, (features, 32))?;
    }
    Ok(())
}

fn a_fused_step_has_the_trainers_bits_on_wide_sparse_layers(on: &On) -> Outcome {
    let mnist = Mlp::builder(784).dense(1000, Relu).dense(1000, Relu).dense(10, Identity);
    let features = features(&mut on.random(), 200 * 784, 5);
    compare_with_trainer(&on.stream, &mnist, || Adam::default().into(), (features, 100))
}

fn a_backward_step_is_a_backward_pass_and_a_step(On { stream, .. }: &On) -> Outcome {
    for clip_norm in [None, Some(0.5)] {
        let sgd = || clip_norm.into_iter().fold(Sgd::new(0.1).momentum(0.9), Sgd::clip_norm);
        let (mut fused, mut fused_sgd) = (layers().build(stream)?, sgd());
        let (mut apart, mut apart_sgd) = (layers().build(stream)?, sgd());
        let [mut out, mut found, mut expected] =
            [stream.zeros(ROWS * 2)?, stream.zeros(ROWS * 3)?, stream.zeros(ROWS * 3)?];
        for seed in 0..2 {
            let [x, gradient] = batch(stream, seed)?;
            fused.forward(stream, &x, &mut out)?;
            fused_sgd.backward_step_to_input(stream, &mut fused, &gradient, &mut found)?;
            apart.forward(stream, &x, &mut out)?;
            apart.backward_to_input(stream, &gradient, &mut expected)?;
            apart_sgd.step(stream, &mut apart)?;
            assert_close(&[stream.download(&found)?], &[stream.download(&expected)?]);
            let again = fused_sgd.backward_step(stream, &mut fused, &gradient);
            assert_fails(again, &["weights have changed"]);
        }
        assert_close(&values(stream, &fused)?, &values(stream, &apart)?);
    }
    Ok(())
}

fn replays_count_steps_draw_masks_and_follow_the_rate(On { stream, .. }: &On) -> Outcome {
    let layers = Mlp::builder(3).dense(20, Relu).dropout(0.5).dense(2, Identity);
    let ([x, y], mut out) = (batch(stream, 0)?, stream.zeros(ROWS * 2)?);
    let mut scorer = Scorer::new(Loss::Mse);
    let mut both_steps = |adam: &mut Adam, mlp: &mut Mlp| {
        adam.train_step(stream, mlp, &mut scorer, Batch::new(&x, &y))?;
        mlp.forward(stream, &x, &mut out)?;
        mlp.backward(stream, &y)?;
        adam.step(stream, mlp)
    };
    let (mut direct, mut direct_adam) = (layers.clone().build(stream)?, Adam::new(1.0));
    let (mut replayed, mut replayed_adam) = (layers.build(stream)?, Adam::new(1.0));
    let graph = stream.capture(|| both_steps(&mut replayed_adam, &mut replayed))?;
    let mut first_gradients = Vec::new();
    for rate in [0.0, 0.0, 0.01, 0.003] {
        direct_adam.set_learning_rate(rate);
        both_steps(&mut direct_adam, &mut direct)?;
        replayed_adam.set_learning_rate(rate);
        stream.replay(&graph)?;
        first_gradients.push(replayed.read_gradient(stream, 0)?);
    }
    assert_eq!(values(stream, &replayed)?, values(stream, &direct)?);
    assert_ne!(first_gradients[0], first_gradients[1], "the same weights, and so the same masks");
    assert_eq!(replayed_adam.read_state(stream, &replayed)?.steps(), 8);
    replayed_adam.set_learning_rate(f64::NAN);
    assert_fails(stream.replay(&graph), &["the learning rate is NaN"]);
    assert_eq!(values(stream, &replayed)?, values(stream, &direct)?);
    Ok(())
}

fn a_replayed_step_is_one_launch(on: &On) -> Outcome {
    let (stream, machine) = (&on.stream, on.machine().ok_or("no simulator")?);
    let mut mlp = Mlp::builder(3).dense(20, Relu).dropout(0.1).dense(2, Identity).build(stream)?;
    mlp.force_layer_path();
    let ([x, y], mut adam, mut scorer) =
        (batch(stream, 0)?, Adam::default(), Scorer::new(Loss::Mse));
    let step = || adam.train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &y));
    let graph = stream.capture(step)?;
    stream.replay(&graph)?;
    stream.synchronize()?;
    machine.take_counters();
    stream.replay(&graph)?;
    let calls = machine.counters();
    assert_eq!((calls.graph_launches, calls.launches), (1, 0));
    assert_eq!((calls.allocations, calls.host_synchronizations, calls.bytes_to_device), (0, 0, 0));
    stream.synchronize()?;
    // The counters, the first layer, the head, and both layers' gradients and updates.
    assert_eq!(machine.counters().kernel_runs(), 4);
    Ok(())
}

fn gradients_accumulate(On { stream, .. }: &On) -> Outcome {
    let (mut mlp, [x, gradient]) = (layers().build(stream)?, batch(stream, 0)?);
    mlp.forward(stream, &x, &mut stream.zeros(ROWS * 2)?)?;
    mlp.backward(stream, &gradient)?;
    let whole = gradients(stream, &mlp)?;
    mlp.clear_gradients(stream)?;
    for (x, gradient) in x.view().chunks(2 * 3).zip(gradient.view().chunks(2 * 2)) {
        mlp.forward(stream, x, &mut stream.zeros(2 * 2)?)?;
        mlp.accumulate(stream, gradient)?;
    }
    assert_close(&gradients(stream, &mlp)?, &whole);
    Ok(())
}

fn networks_and_buffers_are_clipped_together(On { stream, .. }: &On) -> Outcome {
    let bias_only = |gradient: f32| -> Result<Mlp> {
        let mut mlp = Mlp::builder(1).dense(1, Identity).build(stream)?;
        mlp.forward(stream, &stream.zeros(1)?, &mut stream.zeros(1)?)?;
        mlp.backward(stream, &stream.upload(&[gradient])?).map(|()| mlp)
    };
    let (mut first, mut second) = (bias_only(2.0)?, bias_only(-4.0)?);
    let (mut own, gradient) = (stream.upload(&[1.0; 3])?, stream.upload(&[9.0, 5.0, 0.0, 6.0])?);
    // The norm is 9, so every gradient is divided by 3.
    let all = [
        (&mut first).into(),
        (&mut second).into(),
        Trainable::buffer(&mut own, gradient.slice(1..)?),
    ];
    Sgd::new(1.5).clip_norm(3.0).step_all(stream, all)?;
    let found = [first.read_layer(stream, 0)?.bias, second.read_layer(stream, 0)?.bias];
    assert_close(&found, &[vec![-1.0], vec![2.0]]);
    assert_close(&[stream.download(&own)?], &[vec![-1.5, 1.0, -2.0]]);
    Ok(())
}

fn a_state_is_cloned_saved_and_restored_exactly(On { stream, .. }: &On) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("adam.safetensors");
    let (mut mlp, mut adam) = (layers().build(stream)?, Adam::new(0.01));
    let (mut own, gradient) = (stream.zeros(3)?, stream.upload(&[1.0, -2.0, 3.0])?);
    (0..2).try_for_each(|seed| train(stream, &mut adam, &mut mlp, seed))?;
    adam.step_all(stream, [Trainable::buffer(&mut own, &gradient)])?;
    let (state, of_own) = (adam.read_state(stream, &mlp)?, adam.read_state(stream, &own)?);
    for state in [&of_own, &state] {
        state.write(&path)?;
        assert!(OptimizerState::read(&path)? == *state);
    }

    let (mut cloned, mut clone) = (mlp.copy_to(stream)?, adam.try_clone()?);
    let (mut restored, mut fresh) = (mlp.copy_to(stream)?, Adam::new(0.01));
    fresh.write_state(stream, &restored, &OptimizerState::read(&path)?)?;
    assert!(clone.read_state(stream, &own)? == of_own && of_own.steps() == 1);
    // The original goes first, so its weights have moved on when the clone meets the copy.
    train(stream, &mut adam, &mut mlp, 2)?;
    train(stream, &mut clone, &mut cloned, 2)?;
    train(stream, &mut fresh, &mut restored, 2)?;
    assert_eq!(values(stream, &cloned)?, values(stream, &mlp)?);
    assert_eq!(values(stream, &restored)?, values(stream, &mlp)?);

    // Any device takes it.
    let cpu = Device::cpu().stream()?;
    let elsewhere = mlp.copy_to(&cpu)?;
    fresh.write_state(&cpu, &elsewhere, &state)?;
    assert!(fresh.read_state(&cpu, &elsewhere)? == state);

    assert_fails(adam.write_state(stream, &own, &state), &["0.weight [20, 3]", "values [3]"]);
    assert_fails(Sgd::new(0.1).write_state(stream, &mlp, &state), &["Adam", "Sgd"]);
    let mut bytes = std::fs::read(&path)?;
    *bytes.last_mut().ok_or("an empty file")? ^= 1;
    std::fs::write(&path, bytes)?;
    assert_fails(OptimizerState::read(&path), &["checksum"]);
    mlp.save(stream, &path)?;
    assert_fails(OptimizerState::read(&path), &["not an optimizer's state"]);
    Ok(())
}

fn steps_that_cannot_be_change_nothing(On { stream, .. }: &On) -> Outcome {
    let (mut mlp, [x, y]) = (layers().build(stream)?, batch(stream, 0)?);
    let (before, mut sgd, mut scorer) =
        (values(stream, &mlp)?, Sgd::new(0.1), Scorer::new(Loss::Mse));
    let (classes, weights) =
        (stream.zeros::<u32>(ROWS)?, stream.upload(&[1., 1., 1., -1., 1., 1.])?);
    let mut step = |batch| sgd.train_step(stream, &mut mlp, &mut scorer, batch);
    assert_fails(step(Batch::new(x.slice(1..)?, &y)), &["train_step", "rows of 3"]);
    assert_fails(step(Batch::new(&x, y.slice(2..)?)), &["6x2", "`targets` has 10"]);
    assert_fails(step(Batch::new(&x, &classes)), &["mse", "`f32`"]);
    assert_fails(step(Batch::new(&x, &y).weights(&y)), &["6x2", "`weights` has 12"]);
    step(Batch::new(&x, &y).weights(&weights))?;
    assert_fails(scorer.take(stream), &["row 3", "negative or not finite"]);
    let mut own = stream.zeros(5)?;
    assert_fails(sgd.step_all(stream, [Trainable::buffer(&mut own, &y)]), &["has 5", "has 12"]);
    let with_no_gradient = [Trainable::buffer(&mut own, y.slice(..5)?), (&mut mlp).into()];
    assert_fails(sgd.step_all(stream, with_no_gradient), &["call `backward` first"]);
    assert_eq!((values(stream, &mlp)?, stream.download(&own)?), (before, vec![0.0; 5]));
    Ok(())
}
