//! Networks with encodings, as a user meets them: on both paths, in files, and on several devices.

use std::ops::ControlFlow;

use approx::assert_abs_diff_eq;
use warpmill::Activation::{Identity, Relu, Tanh};
use warpmill::sim::Machine;
use warpmill::store::Checkpoint;
use warpmill::{
    Adam, Batch, Dataset, Device, Encoding, Features, HashGrid, Loss, Mlp, MlpBuilder, Optimizer,
    ParameterSettings, Result, Scorer, Sgd, Stream, Targets, Trainer,
};
use warpmill_workloads::image::{self, Picture, Settings};

use crate::group::machine;
use crate::harness::{CPUS, EACH_BACKEND, On, Outcome, Suite, assert_fails, card, simulate};
use crate::parameters::{gradients, values};

pub fn register(suite: &mut Suite) {
    suite.on(EACH_BACKEND, both_paths_give_the_same_results);
    suite.on(EACH_BACKEND, a_saved_run_resumes_to_the_same_bits);
    suite.on(EACH_BACKEND, a_sampled_loop_resumes_to_the_same_bits);
    suite.on(EACH_BACKEND, bad_rows_are_reported_on_both_paths);
    suite.on(CPUS, a_picture_is_fitted_with_the_same_bits_each_time);
    suite.once(two_devices_train_as_one_does);
    suite.once(wrong_settings_are_refused_by_name);
    suite.once(a_table_too_large_for_the_card_is_refused_with_its_size);
}

const ROWS: usize = 37;
const INPUTS: usize = 5;

/// Two coordinates, a number, a column that nothing reads, and an id.
fn encoded() -> MlpBuilder {
    let grid = HashGrid::new().levels(4).table_size(64).base_resolution(3).growth(1.7);
    Mlp::builder(INPUTS)
        .encode(Encoding::hash_grid(0..2, grid.smoothstep(true)))
        .encode(Encoding::frequency(1..3, 2))
        .encode(Encoding::embedding(4, 6, 3))
        .encode(Encoding::identity(0..3))
}

fn narrow() -> MlpBuilder {
    encoded().dense(20, Tanh).dense(2, Identity)
}

fn rows() -> [Vec<f32>; 2] {
    let mut random = fastrand::Rng::with_seed(5);
    let cell = |at| if at % INPUTS == 4 { f32::from(random.u8(..6)) } else { random.f32() };
    let features: Vec<_> = (0..ROWS * INPUTS).map(cell).collect();
    let targets = features.chunks(INPUTS).flat_map(|row| [row[0] - row[2], 0.2 * row[4]]).collect();
    [features, targets]
}

fn data() -> Result<Dataset> {
    let [features, values] = rows();
    Dataset::new(Features::Floats(features), INPUTS, Targets::Values { values, width: 2 })
}

fn build(stream: &Stream, builder: MlpBuilder, layer_path: bool) -> Result<Mlp> {
    let mut mlp = builder.build(stream)?;
    if layer_path {
        mlp.force_layer_path();
    }
    Ok(mlp)
}

/// Each network also runs on the CPU's layer path, whose kernels are held to the reference.
fn both_paths_give_the_same_results(on: &On) -> Outcome {
    let run = |stream: &Stream, builder: &MlpBuilder, layer_path, frozen: &str| -> Result<_> {
        let mut mlp = build(stream, builder.clone(), layer_path)?;
        mlp.set_parameter_settings(frozen, ParameterSettings::new().frozen(true))?;
        let [x, targets] = rows().map(|it| stream.upload(&it));
        let (x, targets) = (x?, targets?);
        let (mut y, mut dx) = (stream.zeros(targets.len())?, stream.zeros(x.len())?);
        mlp.forward(stream, &x, &mut y)?;
        mlp.backward_to_input(stream, &targets, &mut dx)?;
        mlp.accumulate(stream, &y)?;
        let found = [vec![stream.download(&dx)?], gradients(stream, &mlp)?].concat();
        let (mut sgd, mut scorer) = (Sgd::new(0.1).momentum(0.5), Scorer::new(Loss::Mse));
        for batch in [Batch::new(&x, &targets), Batch::new(&x, &targets).sample(21, 0)] {
            sgd.train_step(stream, &mut mlp, &mut scorer, batch)?;
        }
        mlp.predict(stream, &x, &mut y)?;
        Ok([found, values(stream, &mlp)?, vec![stream.download(&y)?]].concat().concat())
    };
    let wide = encoded().dense(600, Tanh).dense(2, Identity);
    let scaled = encoded().scale().dense(9, Tanh).dense(2, Identity);
    let residual = encoded().residual(|it| it.dense(22, Tanh)).dense(2, Identity);
    let cases = [(narrow(), "8.bias"), (narrow(), "0.weight"), (wide, "8.bias")];
    for (builder, frozen) in cases.into_iter().chain([scaled, residual].map(|it| (it, "4.weight")))
    {
        let expected = run(&Device::cpu().stream()?, &builder, true, frozen)?;
        let found = run(&on.stream, &builder, false, frozen)?;
        approx::assert_relative_eq!(found[..], expected[..], epsilon = 1e-4, max_relative = 1e-4);
    }
    Ok(())
}

fn a_saved_run_resumes_to_the_same_bits(on: &On) -> Outcome {
    let (stream, data, folder) = (&on.stream, data()?, tempfile::tempdir()?);
    let trainer = || -> Result<_> {
        let mut mlp = narrow().build(stream)?;
        mlp.set_parameter_settings("0.weight", ParameterSettings::new().sparse(true))?;
        Ok(Trainer::new(mlp, Adam::new(0.02), Loss::Mse).batch(16).epochs(3))
    };
    let mut losses = Vec::new();
    let whole = trainer()?.fit(&data, |epoch| losses.push(epoch.training.loss))?;
    assert!(losses[2] < 0.7 * losses[0], "{losses:?}");

    let (mut session, path) = (trainer()?.start(&data)?, folder.path().join("run"));
    session.next_epoch(|_| ControlFlow::Continue(()))?;
    Checkpoint::new(session.state()?).write(&path)?;
    let resumed = trainer()?.resume(Checkpoint::read(&path)?.state).fit(&data, |_| ())?;
    assert_eq!(values(stream, &resumed)?, values(stream, &whole)?);

    whole.save(stream, &path)?;
    let loaded = Mlp::load(stream, &path)?;
    assert_eq!((loaded.nodes(), loaded.inputs()), (whole.nodes(), INPUTS));
    assert_eq!(values(stream, &loaded)?, values(stream, &whole)?);
    Ok(())
}

fn a_sampled_loop_resumes_to_the_same_bits(on: &On) -> Outcome {
    let (stream, folder, [x, y]) = (&on.stream, tempfile::tempdir()?, rows());
    let (x, y, path) = (stream.upload(&x)?, stream.upload(&y)?, folder.path().join("model"));
    let two_steps = |mlp: &mut Mlp, adam: &mut Optimizer| {
        let (batch, mut scorer) = (Batch::new(&x, &y).sample(9, 7), Scorer::new(Loss::Mse));
        (0..2).try_for_each(|_| adam.train_step(stream, mlp, &mut scorer, batch))
    };
    let builder = encoded().dense(20, Tanh).dropout(0.2).dense(2, Identity).seed(3);
    let (mut mlp, mut adam) = (builder.build(stream)?, Optimizer::from(Adam::new(0.02)));
    two_steps(&mut mlp, &mut adam)?;
    mlp.save(stream, &path)?;
    let (mut loaded, mut resumed) = (Mlp::load(stream, &path)?, Optimizer::from(Adam::new(0.02)));
    resumed.write_state(stream, &loaded, &adam.read_state(stream, &mlp)?)?;
    two_steps(&mut mlp, &mut adam)?;
    two_steps(&mut loaded, &mut resumed)?;
    assert_eq!(values(stream, &loaded)?, values(stream, &mlp)?);
    Ok(())
}

fn bad_rows_are_reported_on_both_paths(on: &On) -> Outcome {
    let stream = &on.stream;
    for (layer_path, (column, bad)) in [false, true].into_iter().flat_map(|layer_path| {
        [(1, f32::NAN), (4, 6.0), (4, -1.0), (4, 0.5)].map(|bad| (layer_path, bad))
    }) {
        let ([mut x, _], mlp) = (rows(), build(stream, narrow(), layer_path)?);
        x[29 * INPUTS + column] = bad;
        let (x, mut y) = (stream.upload(&x)?, stream.zeros(2 * ROWS)?);
        // Layer by layer, the bad row is in the second part.
        let predicted = mlp.predict_with(stream, &mut mlp.workspace(stream, 20)?, &x, &mut y);
        let predicted = predicted.and_then(|()| stream.download(&y));
        assert_fails(predicted, &["row 29"]);
    }
    Ok(())
}

fn a_picture_is_fitted_with_the_same_bits_each_time(on: &On) -> Outcome {
    let (picture, settings) =
        (Picture::computed(24)?, Settings { steps: 40, batch: 512, ..Default::default() });
    let fit = |device: &Device| image::fit(device, &picture, settings, |_, _| ()).map(|it| it.psnr);
    let psnr = fit(&on.device)?;
    assert!(psnr > 20.0, "{psnr}");
    assert_eq!(psnr, fit(&Device::cpu_with_isa(1, on.target.name())?)?);
    Ok(())
}

fn two_devices_train_as_one_does() -> Outcome {
    let train = |devices: &[Device]| -> Outcome<_> {
        let mut mlp = narrow().build(&Device::cpu().stream()?)?;
        mlp.set_parameter_settings("0.weight", ParameterSettings::new().sparse(true))?;
        let trainer = Trainer::new(mlp, Sgd::new(0.1).momentum(0.9), Loss::Mse);
        let mlp = trainer.batch(9).epochs(2).devices(devices).fit(&data()?, |_| ())?;
        Ok(values(&mlp.device().stream()?, &mlp)?.concat())
    };
    let alone = train(&[Device::cpu()])?;
    assert_abs_diff_eq!(train(&[Device::cpu(), Device::cpu()])?[..], alone[..], epsilon = 1e-5);
    let cards = simulate(machine(&["gtx1080"; 2]), |it| train(&it.devices()?))?;
    assert_abs_diff_eq!(cards[..], alone[..], epsilon = 1e-5);
    Ok(())
}

fn wrong_settings_are_refused_by_name() -> Outcome {
    let (stream, grid) = (&Device::cpu().stream()?, HashGrid::new());
    let one = |encoding| Mlp::builder(INPUTS).encode(encoding);
    for (builder, words) in [
        (one(Encoding::identity(3..6)), "encoding 0 reads the columns 3..6"),
        (one(Encoding::identity(2..2)), "at least one"),
        (one(Encoding::embedding(usize::MAX, 3, 3)), "at least one"),
        (one(Encoding::frequency(0..1, 0)), "0 frequencies"),
        (one(Encoding::embedding(0, 1 << 25, 2)), "33554432 entries"),
        (one(Encoding::embedding(0, 1 << 24, 512)), "32 GiB"),
        (one(Encoding::hash_grid(0..5, grid)), "5 dimensions"),
        (one(Encoding::hash_grid(0..2, grid.table_size(1000))), "power of two"),
        (one(Encoding::hash_grid(0..2, grid.growth(f32::NAN))), "growth of NaN"),
        (one(Encoding::hash_grid(0..2, grid.levels(30))), "fewer levels"),
        (one(Encoding::hash_grid(0..4, grid.table_size(1 << 30))), "128 GiB"),
        (encoded().activation(Relu), "encoding 3 cannot have an activation"),
        (encoded().scale().add_skip(1), "before the last encoding"),
        (encoded().scale().encode(Encoding::identity(0..1)), "encoding 4 must come before"),
    ] {
        assert_fails(builder.dense(1, Identity).build(stream), &[words]);
    }
    let sparse = ParameterSettings::new().sparse(true);
    assert_fails(narrow().build(stream)?.set_parameter_settings("8.weight", sparse), &["table"]);
    Ok(())
}

fn a_table_too_large_for_the_card_is_refused_with_its_size() -> Outcome {
    simulate(Machine::new(vec![card("gtx1080")]), |simulator| {
        let stream = simulator.device(0)?.stream()?;
        let builder = Mlp::builder(1).encode(Encoding::embedding(0, 1 << 24, 160));
        assert_fails(builder.dense(1, Identity).build(&stream), &["10737418240 bytes"]);
        Ok(narrow().build(&stream).map(drop)?)
    })
}
