//! Narrow networks on both paths, against the `f64` reference and against themselves.

use warpmill::Activation::{self, Identity, Relu, Tanh};
use warpmill::selftest::parts::{NetworkCase, RECIPES, Random, TrainingCase, narrow};
use warpmill::{Batch, Device, Loss, Mlp, Precision, Scorer, Sgd, Stream};

use crate::harness::{
    CPUS, EACH_BACKEND, EVERYWHERE, On, Outcome, Suite, TENSOR_CORES, assert_fails,
    assert_tolerable,
};
use crate::parameters::values;

pub fn register(suite: &mut Suite) {
    suite.on(EVERYWHERE, both_paths_agree_with_the_reference);
    suite.on(EVERYWHERE, narrow_networks_take_one_kernel);
    suite.on(EACH_BACKEND, two_runs_give_the_same_bits);
    suite.on(CPUS, threads_do_not_change_the_bits);
    suite.on(EACH_BACKEND, padding_changes_no_result);
    suite.on(TENSOR_CORES, a_backward_pass_keeps_its_forward_passs_precision);
    suite.on(EACH_BACKEND, sampled_rows_are_fair_fresh_and_the_same_on_both_paths);
}

/// Primes, and the sides of vectors and tiles with their neighbours.
const WIDTHS: &[usize] = &[1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 47, 63, 64];
const WIDER: &[usize] = &[65, 96, 127, 128];
const ROWS: &[usize] = &[1, 2, 5, 7, 15, 17, 23, 25, 31, 33, 47, 49, 63, 65, 97, 127, 129];

fn draw_case(random: &mut Random, rows: usize) -> NetworkCase {
    let mut widths: Vec<_> = (0..2 + random.below(5)).map(|_| random.pick(WIDTHS)).collect();
    if random.below(4) == 0 {
        let at = random.below(widths.len());
        widths[at] = random.pick(WIDER);
    }
    let activations = widths[1..].iter().map(|_| random.pick(Activation::ALL)).collect();
    NetworkCase {
        activations,
        offset: random.below(3),
        ..NetworkCase::new(rows, &widths, Identity)
    }
}

fn both_paths_agree_with_the_reference(on: &On) -> Outcome {
    let (mut random, simulated) = (on.random(), on.machine().is_some());
    for index in 0..if simulated { 6 } else { 24 } {
        // The first has several chunks on the CPU, and several blocks on a card.
        let rows = if index == 0 { 521 } else { random.pick(ROWS) };
        let network = draw_case(&mut random, rows);
        let precision = random.pick(&[Precision::F32, Precision::Tf32, Precision::Bf16]);
        let precision = if on.device.supports(precision) { precision } else { Precision::F32 };
        let (dropout, loss) = (random.pick(&[0.0, 0.0, 0.3]), random.pick(Loss::ALL));
        // Adam divides by the gradient's size, which would magnify a small one's rounding.
        let recipe = RECIPES[random.below(3)].1;
        for layer_path in [false, true] {
            let network = NetworkCase { layer_path, ..network.clone() };
            let passes = NetworkCase { dropout, ..network.clone() }.rounded_to(precision);
            assert_tolerable(passes.check(&on.stream), &passes);
            let run = TrainingCase { loss, recipe, ..TrainingCase::new(network, rows * 2 / 3 + 1) };
            assert_tolerable(run.check(&on.stream), &run);
        }
    }
    let empty = NetworkCase { layer_path: false, ..NetworkCase::new(0, &[5, 20, 3], Relu) };
    assert_tolerable(empty.check(&on.stream), &empty);
    Ok(())
}

fn narrow_networks_take_one_kernel(on: &On) -> Outcome {
    let takes = |widths: &[usize], layer_path| {
        NetworkCase { layer_path, ..NetworkCase::new(1, widths, Relu) }.trains_whole(&on.stream)
    };
    let fuses = on.has_whole_network_kernel();
    for widths in [&[32, 64, 64, 64, 3][..], &[13, 64, 64, 1], &[7, 50, 33, 2]] {
        assert!(takes(widths, false)? == fuses && !takes(widths, true)?, "{widths:?}");
    }
    assert!(!takes(&[784, 1000, 1000, 10], false)?);
    Ok(())
}

/// The parameters after a short run with dropout, and then the predictions.
fn train(stream: &Stream, rows: usize) -> Outcome<Vec<Vec<f32>>> {
    let network = NetworkCase::new(rows, &[11, 40, 24, 3], Relu);
    let network = NetworkCase { layer_path: false, dropout: 0.1, ..network };
    let run = TrainingCase::new(network, rows * 2 / 3);
    let mut mlp = run.trainer(stream)?.fit(&run.dataset()?, |_| ())?;
    let (x, mut y) = (stream.upload(&narrow(&run.tables().0.values))?, stream.zeros(3 * rows)?);
    mlp.predict(stream, &x, &mut y)?;
    Ok([values(stream, &mlp)?, vec![stream.download(&y)?]].concat())
}

fn two_runs_give_the_same_bits(on: &On) -> Outcome {
    assert_eq!(train(&on.stream, 700)?, train(&on.stream, 700)?);
    Ok(())
}

fn threads_do_not_change_the_bits(on: &On) -> Outcome {
    let run = |threads| train(&Device::cpu_with_isa(threads, on.target.name())?.stream()?, 6007);
    let alone = run(1)?;
    assert!(alone == run(2)? && alone == run(5)?);
    Ok(())
}

fn padding_changes_no_result(on: &On) -> Outcome {
    let (stream, case) = (&on.stream, NetworkCase::new(9, &[5, 19, 3], Tanh));
    let case = NetworkCase { layer_path: false, ..case };
    let x = stream.upload(&narrow(&case.input().values))?;
    let y = stream.upload(&[0.5f32; 27])?;
    let step = |padding: f32| -> Outcome<Vec<Vec<f32>>> {
        let mut mlp = case.build(stream, &case.reference())?;
        let all: Vec<_> = mlp.parameter_views().map(|view| stream.download(view)).collect();
        for (all, view) in all.into_iter().zip(mlp.parameter_views_mut()) {
            let mut all = all?;
            all.iter_mut().filter(|it| **it == 0.0).for_each(|it| *it = padding);
            stream.copy(&all, view)?;
        }
        let (mut scorer, batch) = (Scorer::new(Loss::Mse), Batch::new(&x, &y));
        Sgd::new(0.1).train_step(stream, &mut mlp, &mut scorer, batch)?;
        Ok(values(stream, &mlp)?)
    };
    assert!(
        values(stream, &case.build(stream, &case.reference())?)?
            .concat()
            .iter()
            .all(|&it| it != 0.0)
    );
    assert_eq!(step(0.0)?, step(1e3)?);
    Ok(())
}

fn a_backward_pass_keeps_its_forward_passs_precision(on: &On) -> Outcome {
    let (stream, case) = (&on.stream, NetworkCase::new(9, &[5, 19, 3], Tanh));
    let x = stream.upload(&narrow(&case.input().values))?;
    for layer_path in [false, true] {
        let gradient = |between| -> Outcome<_> {
            let case = NetworkCase { layer_path, ..case.clone() };
            let (mut mlp, mut y) = (case.build(stream, &case.reference())?, stream.zeros(27)?);
            mlp.forward(stream, &x, &mut y)?;
            mlp.set_precision(between);
            mlp.backward(stream, &y)?;
            Ok(mlp.read_gradient(stream, 0)?)
        };
        assert_eq!(gradient(Precision::F32)?, gradient(Precision::Bf16)?);
    }
    Ok(())
}

/// With one-hot rows and targets far away, each weight's move counts the draws of its row.
fn sampled_rows_are_fair_fresh_and_the_same_on_both_paths(on: &On) -> Outcome {
    const STORED: usize = 8;
    const DRAWN: usize = 512;
    let stream = &on.stream;
    let one_hot: Vec<_> =
        (0..STORED * STORED).map(|at| f32::from(at % (STORED + 1) == 0)).collect();
    let (x, y) = (stream.upload(&one_hot)?, stream.upload(&[1e6f32; STORED])?);
    let weights = stream.upload(&[1.0; STORED])?;
    let draws = |layer_path, batch: Batch| -> Outcome<[Vec<f32>; 2]> {
        let layer = Mlp::builder(STORED).dense(1, Identity).layer_init(warpmill::Init::Zeros);
        let mut mlp = layer.without_bias().build(stream)?;
        if layer_path {
            mlp.force_layer_path();
        }
        let (mut sgd, mut scorer) = (Sgd::new(DRAWN as f64), Scorer::new(Loss::Huber));
        let batch = batch.sample(DRAWN, 0);
        let step = stream.capture(|| sgd.train_step(stream, &mut mlp, &mut scorer, batch))?;
        let after_step =
            || stream.replay(&step).and_then(|()| mlp.read_parameter(stream, "0.weight"));
        let (first, both) = (after_step()?, after_step()?);
        assert_eq!(scorer.take(stream)?.rows, 2.0 * DRAWN as f64);
        let second = both.iter().zip(&first).map(|(both, first)| both - first).collect();
        Ok([first, second])
    };
    let counts = draws(false, Batch::new(&x, &y))?;
    assert_ne!(counts[0], counts[1]);
    // The bound is four standard deviations.
    assert!(counts.concat().iter().all(|count| (count - 64.0).abs() < 30.0), "{counts:?}");
    assert_eq!(counts, draws(true, Batch::new(&x, &y))?);
    assert_eq!(counts, draws(false, Batch::new(&x, &y).weights(&weights))?);

    let (none, mut mlp) =
        (stream.zeros::<f32>(0)?, Mlp::builder(1).dense(1, Identity).build(stream)?);
    let (mut scorer, batch) = (Scorer::new(Loss::Mse), Batch::new(&none, &none).sample(3, 0));
    assert_fails(
        Sgd::new(0.1).train_step(stream, &mut mlp, &mut scorer, batch),
        &["3 rows from 0"],
    );
    Ok(())
}
