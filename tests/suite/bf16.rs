//! The bf16 copies of the weights follow every change of the weights.

use warpmill::selftest::parts::{NetworkCase, RECIPES, TrainingCase, narrow, targets_from};
use warpmill::{
    Activation, Batch, Dataset, Features, LayerWeights, Loss, Mlp, Precision, Result, Scorer, Sgd,
    Stream, Targets, Trainer,
};

use crate::harness::{CARDS, On, Outcome, Suite, assert_tolerable};
use crate::train::next_epoch;

pub fn register(suite: &mut Suite) {
    suite.on(CARDS, updates_keep_the_copies_as_rounding_would_make_them);
    suite.on(CARDS, a_run_sees_weights_that_an_earlier_graph_changes);
    suite.on(CARDS, a_captured_step_sees_every_change_of_weights);
    suite.on(CARDS, bytes_are_gathered_as_their_floats_are);
    suite.on(CARDS, every_kind_of_last_layer_trains);
}

const ROWS: usize = 12;
const WIDTHS: [usize; 4] = [9, 21, 18, 3];

fn case() -> NetworkCase {
    NetworkCase { precision: Precision::Bf16, ..NetworkCase::new(ROWS, &WIDTHS, Activation::Tanh) }
}

fn network(stream: &Stream) -> Result<Mlp> {
    let mut mlp = case().build(stream, &case().reference())?;
    mlp.force_layer_path();
    Ok(mlp)
}

fn batch() -> (Vec<f32>, Vec<u32>) {
    (narrow(&case().input().values), (0..ROWS as u32).map(|row| row % 3).collect())
}

/// An epoch is one step on the [`batch`].
fn trainer(mlp: Mlp) -> Result<(Trainer, Dataset)> {
    let (features, classes) = batch();
    let data = Dataset::new(Features::Floats(features), WIDTHS[0], Targets::Classes(classes))?;
    let trainer = Trainer::new(mlp, Sgd::new(0.5), Loss::CrossEntropy);
    Ok((trainer.batch(ROWS).shuffle(false).epochs(3), data))
}

fn layers(stream: &Stream, mlp: &Mlp) -> Result<Vec<LayerWeights>> {
    (0..mlp.layers().len()).map(|index| mlp.read_layer(stream, index)).collect()
}

/// The weights after `count` steps on the [`batch`] from `start`, each taken by a new network.
fn after_steps(
    stream: &Stream,
    start: Vec<LayerWeights>,
    count: usize,
) -> Result<Vec<LayerWeights>> {
    let (x, y) = (stream.upload(&batch().0)?, stream.upload(&batch().1)?);
    (0..count).try_fold(start, |weights, _| {
        let (mut mlp, mut scorer) = (network(stream)?, Scorer::new(Loss::CrossEntropy));
        weights.iter().enumerate().try_for_each(|(at, it)| mlp.write_layer(stream, at, it))?;
        Sgd::new(0.5).train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &y))?;
        layers(stream, &mlp)
    })
}

fn updates_keep_the_copies_as_rounding_would_make_them(on @ On { stream, .. }: &On) -> Outcome {
    let (trainer, data) = trainer(network(stream)?)?;
    let trained = layers(stream, &trainer.fit(&data, |_| {})?)?;
    if let Some(machine) = on.machine().filter(|_| on.device.supports(Precision::Bf16)) {
        assert_eq!(machine.counters().kernels["round_to_bf16"].runs, 1, "for three epochs");
    }
    assert_eq!(trained, after_steps(stream, layers(stream, &network(stream)?)?, 3)?);
    Ok(())
}

/// The run owns the network, but the graph still has its buffers.
fn a_run_sees_weights_that_an_earlier_graph_changes(On { stream, .. }: &On) -> Outcome {
    let (mut mlp, mut scorer) = (network(stream)?, Scorer::new(Loss::CrossEntropy));
    let (start, mut sgd) = (layers(stream, &mlp)?, Sgd::new(0.5));
    let (x, y) = (stream.upload(&batch().0)?, stream.upload(&batch().1)?);
    let step =
        stream.capture(|| sgd.train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &y)))?;
    let (trainer, data) = trainer(mlp)?;
    let mut session = trainer.start(&data)?;
    while next_epoch(&mut session)?.is_some() {
        stream.replay(&step)?;
    }
    assert_eq!(layers(stream, session.model())?, after_steps(stream, start, 6)?);
    Ok(())
}

fn a_captured_step_sees_every_change_of_weights(On { stream, .. }: &On) -> Outcome {
    let (mut mlp, mut scorer) = (network(stream)?, Scorer::new(Loss::CrossEntropy));
    let (x, y, mut sgd) = (stream.upload(&batch().0)?, stream.upload(&batch().1)?, Sgd::new(0.5));
    let step =
        stream.capture(|| sgd.train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &y)))?;
    let first = mlp.read_layer(stream, 0)?;
    type Change<'a> = &'a dyn Fn(&mut Mlp) -> Result<()>;
    let changes: [Change; 4] = [
        &|_| Ok(()),
        &|mlp| mlp.write_layer(stream, 0, &first),
        &|mlp| {
            let mut views = mlp.parameter_views_mut();
            views.try_for_each(|view| warpmill::ops::scale_in_place(stream, 0.75, view))
        },
        // From a stored gradient, and at another precision.
        &|mlp| {
            let (mut scorer, mut clipped) =
                (Scorer::new(Loss::CrossEntropy), Sgd::new(1.0).clip_norm(1.0));
            mlp.set_precision(Precision::F32);
            clipped.train_step(stream, mlp, &mut scorer, Batch::new(&x, &y))
        },
    ];
    for (index, change) in changes.iter().enumerate() {
        change(&mut mlp)?;
        let before = layers(stream, &mlp)?;
        stream.replay(&step)?;
        assert_eq!(layers(stream, &mlp)?, after_steps(stream, before, 1)?, "change {index}");
    }
    Ok(())
}

fn bytes_are_gathered_as_their_floats_are(On { stream, .. }: &On) -> Outcome {
    let case = TrainingCase { bytes: true, ..TrainingCase::new(case(), 5) };
    let floats = Features::Floats(narrow(&case.tables().0.values));
    let floats = Dataset::new(floats, WIDTHS[0], targets_from(case.loss, &case.tables().1))?;
    let train = |data| layers(stream, &case.trainer(stream)?.fit(data, |_| {})?);
    assert_eq!(train(&case.dataset()?)?, train(&floats)?);
    Ok(())
}

/// Only a narrow last layer with no activation writes its loss's gradient in bf16 itself. The deep
/// network has more layers than one launch takes.
fn every_kind_of_last_layer_trains(on: &On) -> Outcome {
    let deep = [&[6][..], &[12; 17], &[3]].concat();
    for (widths, last, recipe) in [
        (&[9, 21, 18][..], Activation::Identity, 1),
        (&[9, 21, 3], Activation::Sigmoid, 1),
        (&[9, 3], Activation::Identity, 5),
        (&deep, Activation::Identity, 0),
    ] {
        let mut network = NetworkCase::new(20, widths, Activation::Tanh);
        (network.precision, network.activations[widths.len() - 2]) = (Precision::Bf16, last);
        let recipe = RECIPES[recipe].1;
        let case = TrainingCase { recipe, ..TrainingCase::new(network, 12) };
        assert_tolerable(case.check(&on.stream), &case);
    }
    Ok(())
}
