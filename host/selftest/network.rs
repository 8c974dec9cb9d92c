//! Narrow networks as the device chooses to run them: in one kernel, where it has one.

use warpmill_formulas::random::{Sequence, draw_row};

use super::dense::{NetworkCase, compare_parameters, narrow};
use super::gemm::precisions;
use super::loss::targets_for;
use super::optimize::{RECIPES, optimizer_for};
use super::reference::{Descent, Table};
use super::train::TrainingCase;
use super::{CheckList, Deviation};
use crate::{Activation, Batch, Loss, Result, Scorer, Stream};

pub(super) fn list(checks: &mut CheckList) {
    let case = |rows, widths: &[usize], hidden| NetworkCase {
        layer_path: false,
        ..NetworkCase::new(rows, widths, hidden)
    };
    for &activation in Activation::ALL {
        let case = NetworkCase { offset: 1, ..case(13, &[19, 35, 6], activation) };
        checks.add(activation.name(), move |stream| case.check(stream));
    }
    let dropping = NetworkCase { dropout: 0.25, ..case(9, &[8, 33, 20, 3], Activation::Silu) };
    checks.add("dropout", move |stream| dropping.check(stream));
    for (&(name, recipe), &loss) in RECIPES.iter().zip(Loss::ALL.iter().cycle()) {
        let network = case(19, &[21, 35, 5], Activation::Relu);
        let run = TrainingCase { loss, recipe, ..TrainingCase::new(network, 8) };
        checks.add(format!("{name}, {}", loss.name()), move |stream| run.check(stream));
    }
    for (label, precision) in precisions(&checks.device) {
        for widths in [[32, 64, 64, 64, 3].as_slice(), &[30, 128, 100, 2]] {
            let network = NetworkCase { precision, ..case(70, widths, Activation::Tanh) };
            checks.add(format!("{} wide, {label}", widths[1]), move |stream| {
                let trained = TrainingCase::new(network.clone(), 70).check(stream)?;
                Ok(trained.worse(network.rounded_to(precision).check(stream)?))
            });
        }
    }
    for (name, layer_path) in [("sampled rows", false), ("sampled rows, layer by layer", true)] {
        let network = NetworkCase { layer_path, ..case(50, &[5, 20, 2], Activation::Tanh) };
        checks.add(name, move |stream| check_sampled_steps(stream, &network, 11));
    }
}

/// Two steps, each on `rows` rows that the device draws from the case's.
fn check_sampled_steps(stream: &Stream, case: &NetworkCase, rows: usize) -> Result<Deviation> {
    let (start, recipe) = (case.reference(), RECIPES[3].1);
    let (mut mlp, mut end) = (case.build(stream, &start)?, start.clone());
    let all = [case.input(), targets_for(Loss::Mse, [case.rows, mlp.outputs()])];
    let (x, y) = (stream.upload(&narrow(&all[0].values))?, stream.upload(&narrow(&all[1].values))?);
    let (mut optimizer, mut scorer) = (optimizer_for(recipe), Scorer::new(Loss::Mse));
    let mut descent = Descent::new(recipe);
    for step in 0..2 {
        optimizer.train_step(stream, &mut mlp, &mut scorer, Batch::new(&x, &y).sample(rows, 0))?;
        let seed = Sequence::new(0).bits(step) as u32;
        let drawn = |row| draw_row(seed, row as u32, case.rows as u32) as usize;
        let batch =
            all.each_ref().map(|it| Table::from_fn(rows, it.cols, |r, c| it.at(drawn(r), c)));
        descent.epoch(&mut end, Loss::Mse, batch.each_ref(), rows);
    }
    compare_parameters(stream, &mlp, [&start, &end])
}
