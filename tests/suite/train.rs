//! Whole runs: learning, stopping, resuming, and the ways that data arrives.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use approx::assert_relative_eq;
use warpmill::selftest::parts::{Data, Random, narrow};
use warpmill::sim::Machine;
use warpmill::train::{Epoch, Metrics, Session};
use warpmill::{
    Activation, Adam, Dataset, Device, Error, ErrorKind, Features, LayerWeights, Loss, Mlp,
    Precision, Schedule, Sgd, Stream, Targets, Trainer,
};

use crate::harness::{
    CARDS, EACH_BACKEND, On, Outcome, Suite, TENSOR_CORES, assert_fails, card, simulate,
};

pub fn register(suite: &mut Suite) {
    suite.on(TENSOR_CORES, lower_precisions_learn_as_well_as_f32);
    suite.on(CARDS, a_card_trains_as_the_cpu_does);
    suite.on(EACH_BACKEND, each_epoch_takes_every_row_once_in_a_new_order);
    suite.on(EACH_BACKEND, the_seed_decides_every_bit);
    suite.on(EACH_BACKEND, resuming_gives_the_same_bits);
    suite.on(CARDS, a_run_moves_between_devices);
    suite.on(EACH_BACKEND, early_stopping_keeps_the_best_weights);
    suite.on(EACH_BACKEND, divergence_stops_the_run_and_spares_the_last_state);
    suite.on(EACH_BACKEND, a_bad_weight_behind_zero_inputs_is_noticed);
    suite.on(EACH_BACKEND, a_loaders_error_ends_the_run);
    suite.on(EACH_BACKEND, runs_that_cannot_work_are_refused);
    suite.once(data_too_large_for_the_card_is_streamed);
}

const WIDTH: usize = 6;

/// Points, each with the number of the largest of its first three coordinates.
fn points(rows: usize) -> (Vec<f32>, Vec<u32>) {
    let values = narrow(&Random::new(rows as u64).values(rows * WIDTH, Data::Dense));
    let largest =
        |row: &[f32]| (0..3).fold(0, |best, at| if row[at] > row[best] { at } else { best });
    let classes = values.chunks(WIDTH).map(|row| largest(row) as u32).collect();
    (values, classes)
}

/// A task that a small network learns in a few dozen steps.
pub fn task(rows: usize) -> warpmill::Result<Dataset> {
    let (values, classes) = points(rows);
    Dataset::new(Features::Floats(values), WIDTH, Targets::Classes(classes))
}

/// The same from a loader, which first shows `watch` the rows that it was asked for.
pub fn loaded_task(
    rows: usize,
    watch: impl Fn(&[u32]) -> warpmill::Result<()> + Send + Sync + 'static,
) -> warpmill::Result<Dataset> {
    let (values, classes) = points(rows);
    let loader = Features::loader(move |rows, batch| {
        for (&row, place) in rows.iter().zip(batch.chunks_mut(WIDTH)) {
            place.copy_from_slice(&values[row as usize * WIDTH..][..WIDTH]);
        }
        watch(rows)
    });
    Dataset::new(loader, WIDTH, Targets::Classes(classes))
}

fn network(stream: &Stream, dropout: f32) -> warpmill::Result<Mlp> {
    let hidden = Mlp::builder(WIDTH).dense(24, Activation::Relu).dropout(dropout);
    hidden.dense(3, Activation::Identity).build(stream)
}

/// A run on [`task`] in which every step differs: by its rows, its dropout and its rate.
pub fn trainer(stream: &Stream) -> warpmill::Result<Trainer> {
    let trainer = Trainer::new(network(stream, 0.2)?, Adam::new(0.02), Loss::CrossEntropy);
    Ok(trainer.batch(10).epochs(3).schedule(Schedule::cosine(4).warmup(2)).validation(&task(9)?))
}

/// All that a run leaves but for its times.
#[derive(Debug, PartialEq)]
pub struct Ending {
    pub layers: Vec<LayerWeights>,
    pub history: Vec<(Metrics, Option<Metrics>)>,
}

impl Ending {
    pub fn of(trainer: Trainer, data: &Dataset) -> warpmill::Result<Self> {
        let mut session = trainer.start(data)?;
        while next_epoch(&mut session)?.is_some() {}
        let history = session.history().iter().map(|it| (it.training, it.validation)).collect();
        Ok(Self { layers: layers_of(&session.finish()?)?, history })
    }

    /// The two differ by no more than rounding.
    #[track_caller]
    pub fn assert_near(&self, other: &Self) {
        for (ours, theirs) in self.layers.iter().zip(&other.layers) {
            assert_relative_eq!(ours.weight[..], theirs.weight[..], epsilon = 2e-5);
            assert_relative_eq!(ours.bias[..], theirs.bias[..], epsilon = 2e-5);
        }
        assert_eq!(self.history.len(), other.history.len());
        for ((ours, _), (theirs, _)) in self.history.iter().zip(&other.history) {
            assert_relative_eq!(ours.loss, theirs.loss, max_relative = 1e-5);
            assert_eq!(ours.accuracy, theirs.accuracy);
        }
    }
}

pub fn next_epoch(session: &mut Session) -> warpmill::Result<Option<Epoch>> {
    session.next_epoch(|_| ControlFlow::Continue(()))
}

fn layers_of(mlp: &Mlp) -> warpmill::Result<Vec<LayerWeights>> {
    let stream = mlp.device().stream()?;
    (0..mlp.layers().len()).map(|index| mlp.read_layer(&stream, index)).collect()
}

fn lower_precisions_learn_as_well_as_f32(on: &On) -> Outcome {
    let run = |precision, layer_path| -> Outcome<Metrics> {
        let mlp = Mlp::builder(WIDTH).dense(32, Activation::Relu).dense(32, Activation::Relu);
        let mut mlp = mlp.dense(3, Activation::Identity).build(&on.stream)?;
        if layer_path {
            mlp.force_layer_path();
        }
        let trainer = Trainer::new(mlp, Adam::new(0.02), Loss::CrossEntropy).precision(precision);
        let trainer =
            trainer.batch(32).epochs(4).schedule(Schedule::cosine(4)).validation(&task(200)?);
        Ok(Ending::of(trainer, &task(320)?)?.history[3].1.ok_or("no validation")?)
    };
    let exact = run(Precision::F32, false)?;
    assert!(exact.accuracy > Some(0.93), "{exact}");
    // Layer by layer, bf16 is also what memory holds.
    for (precision, layer_path) in
        [(Precision::Tf32, false), (Precision::Bf16, false), (Precision::Bf16, true)]
    {
        let rounded = run(precision, layer_path)?;
        assert!(
            rounded.accuracy > Some(0.93) && rounded.loss < 1.05 * exact.loss,
            "{rounded}; f32 {exact}"
        );
        assert_eq!(rounded != exact, on.device.supports(precision), "{precision:?} must be used");
    }
    Ok(())
}

fn a_card_trains_as_the_cpu_does(on: &On) -> Outcome {
    let run = |stream| Ending::of(trainer(stream)?, &task(37)?);
    run(&on.stream)?.assert_near(&run(&Device::cpu().stream()?)?);
    Ok(())
}

fn each_epoch_takes_every_row_once_in_a_new_order(on: &On) -> Outcome {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let data = loaded_task(37, move |rows| {
        log.lock().unwrap().push(rows.to_vec());
        Ok(())
    })?;
    let loaded = Ending::of(trainer(&on.stream)?, &data)?;
    let batches = asked.lock().unwrap().clone();
    assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 10, 7].repeat(3));
    let orders: Vec<_> = batches.chunks(4).map(<[_]>::concat).collect();
    assert!(orders[0] != orders[1] && orders[1] != orders[2]);
    for mut order in orders {
        assert!(!order.is_sorted());
        order.sort_unstable();
        assert!(order.into_iter().eq(0..37));
    }
    // So rows that are gathered on the device come in that order too.
    assert_eq!(Ending::of(trainer(&on.stream)?, &task(37)?)?, loaded);
    Ok(())
}

fn the_seed_decides_every_bit(on: &On) -> Outcome {
    let run = |seed, shuffle| {
        Ending::of(trainer(&on.stream)?.epochs(1).seed(seed).shuffle(shuffle), &task(37)?)
    };
    assert_eq!(run(1, true)?, run(1, true)?);
    assert_ne!(run(1, false)?, run(2, false)?, "the dropout follows the seed");
    Ok(())
}

fn resuming_gives_the_same_bits(on: &On) -> Outcome {
    let (data, fresh) = (task(37)?, || trainer(&on.stream));
    let unbroken = Ending::of(fresh()?, &data)?;
    // After an epoch, and before the short batch of the next.
    for steps in [4, 3] {
        let mut session = fresh()?.epochs(2).start(&data)?;
        if steps < 4 {
            next_epoch(&mut session)?;
        }
        session.next_epoch(|at| {
            if at.step == steps { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        assert_eq!(
            Ending::of(fresh()?.resume(session.state()?), &data)?,
            unbroken,
            "after {steps} steps"
        );
    }
    Ok(())
}

fn a_run_moves_between_devices(on: &On) -> Outcome {
    let (data, cpu) = (task(37)?, Device::cpu().stream()?);
    let mut session = trainer(&cpu)?.start(&data)?;
    next_epoch(&mut session)?;
    let mut session = trainer(&on.stream)?.resume(session.state()?).start(&data)?;
    next_epoch(&mut session)?;
    Ending::of(trainer(&cpu)?.resume(session.state()?), &data)?
        .assert_near(&Ending::of(trainer(&cpu)?, &data)?);
    Ok(())
}

fn early_stopping_keeps_the_best_weights(on: &On) -> Outcome {
    // The weight climbs toward the training set's 1, past the validation set's 0.5.
    let line = |slope| {
        Dataset::new(
            Features::Floats(vec![1.0, -1.0]),
            1,
            Targets::Values { values: vec![slope, -slope], width: 1 },
        )
    };
    let start = || -> Outcome<Trainer> {
        let mut mlp = Mlp::builder(1).dense(1, Activation::Identity).build(&on.stream)?;
        mlp.write_layer(&on.stream, 0, &LayerWeights { weight: vec![0.0], bias: vec![0.0] })?;
        Ok(Trainer::new(mlp, Sgd::new(0.1), Loss::Mse).validation(&line(0.5)?).early_stopping(2))
    };
    let ending = Ending::of(start()?, &line(1.0)?)?;
    assert_eq!(ending.history.len(), 5);
    assert_relative_eq!(ending.layers[0].weight[0], 1.0 - 0.8f32.powi(3), max_relative = 1e-6);

    let mut session = start()?.start(&line(1.0)?)?;
    (0..4).try_for_each(|_| next_epoch(&mut session).map(drop))?;
    assert_eq!(session.best_epoch(), Some(3));
    assert_eq!(Ending::of(start()?.resume(session.state()?), &line(1.0)?)?, ending, "when resumed");
    Ok(())
}

fn divergence_stops_the_run_and_spares_the_last_state(on: &On) -> Outcome {
    let linear = || {
        Mlp::builder(WIDTH)
            .dense(20, Activation::Identity)
            .dense(3, Activation::Identity)
            .build(&on.stream)
    };
    let data = task(10)?;
    let mut session = Trainer::new(linear()?, Sgd::new(50.0), Loss::Mse).start(&data)?;
    let mut last = None;
    let error = loop {
        match next_epoch(&mut session) {
            Ok(epoch) => last = Some((epoch.ok_or("it never diverged")?.number, session.state()?)),
            Err(error) => break error,
        }
    };
    let (sound, state) = last.ok_or("no epoch was sound")?;
    assert!(
        matches!(error.kind(), ErrorKind::Diverged { epoch, .. } if *epoch == sound + 1),
        "{error}"
    );
    assert_fails(Err::<(), _>(error), &["lower the learning rate (50)"]);
    assert_fails(session.state(), &["has failed"]);
    assert_fails(session.finish(), &["has failed"]);

    let kept = Ending::of(
        Trainer::new(linear()?, Sgd::new(50.0), Loss::Mse).epochs(sound).resume(state),
        &data,
    )?;
    assert!(kept.layers.iter().flat_map(|layer| &layer.weight).all(|weight| weight.is_finite()));
    Ok(())
}

/// The CPU skips zero inputs, so such a weight need never reach a loss.
fn a_bad_weight_behind_zero_inputs_is_noticed(on: &On) -> Outcome {
    let mlp = Mlp::builder(64).dense(256, Activation::Relu).dense(2, Activation::Identity);
    let mut mlp = mlp.build(&on.stream)?;
    let mut layer = mlp.read_layer(&on.stream, 0)?;
    layer.weight[64 * 200 + 63] = f32::NAN;
    mlp.write_layer(&on.stream, 0, &layer)?;
    let first_only = (0..4 * 64).map(|index| f32::from(index % 64 == 0)).collect();
    let data = Dataset::new(Features::Floats(first_only), 64, Targets::Classes(vec![0, 1, 0, 1]))?;
    let run = Trainer::new(mlp, Adam::default(), Loss::CrossEntropy).fit(&data, |_| {});
    assert_fails(run, &["diverged in epoch 1", "layer 0"]);
    Ok(())
}

fn a_loaders_error_ends_the_run(on: &On) -> Outcome {
    let data = loaded_task(37, |rows| {
        if rows.len() < 10 { Err(Error::invalid("the disk is gone")) } else { Ok(()) }
    })?;
    assert_fails(trainer(&on.stream)?.fit(&data, |_| {}), &["the disk is gone"]);
    Ok(())
}

fn runs_that_cannot_work_are_refused(on: &On) -> Outcome {
    let (data, fresh) = (task(37)?, || trainer(&on.stream));
    let one_row = |width, class| {
        Dataset::new(Features::Floats(vec![0.0; width]), width, Targets::Classes(vec![class]))
    };
    assert_fails(fresh()?.batch(0).start(&data), &["batch size is 0"]);
    assert_fails(fresh()?.start(&one_row(WIDTH, 3)?), &["row 0", "training", "label 3"]);
    assert_fails(
        fresh()?.validation(&one_row(5, 0)?).start(&data),
        &["validation", "5 features", "6 inputs"],
    );
    assert_fails(
        Dataset::new(Features::Floats(vec![f32::NAN]), 1, Targets::Classes(vec![0])),
        &["NaN"],
    );
    let state = fresh()?.start(&data)?.state()?;
    let other = Trainer::new(network(&on.stream, 0.2)?, Sgd::default(), Loss::CrossEntropy);
    assert_fails(other.resume(state).start(&data), &["cannot be resumed", "Adam"]);
    Ok(())
}

fn data_too_large_for_the_card_is_streamed() -> Outcome {
    const MEMORY: usize = 256 << 10;
    let (rows, width) = (1100, 250);
    let mut random = Random::new(0);
    let bytes: Vec<u8> = (0..rows * width).map(|_| random.below(256) as u8).collect();
    assert!(bytes.len() > MEMORY);
    let classes = Targets::Classes((0..rows).map(|_| random.below(3) as u32).collect());
    let data = Dataset::new(Features::Bytes { values: bytes, scale: 1.0 / 255.0 }, width, classes)?;
    let run = |card| {
        simulate(Machine::new(vec![card]), |simulator| {
            let mlp = Mlp::builder(width)
                .dense(3, Activation::Identity)
                .build(&simulator.device(0)?.stream()?)?;
            Ok(Ending::of(
                Trainer::new(mlp, Adam::default(), Loss::CrossEntropy).batch(64).epochs(1),
                &data,
            )?)
        })
    };
    assert_eq!(run(card("gtx1050ti").with_memory(MEMORY))?, run(card("gtx1050ti"))?);
    Ok(())
}
