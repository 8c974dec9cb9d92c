//! Plans, and runs of several members.

use std::ops::ControlFlow::{Break, Continue};

use warpmill::store::{Checkpoint, Model};
use warpmill::{Device, Targets};

use super::input;
use crate::run::Folds;
use crate::{Plan, Predictor, ReadOptions, Run, TrainingData, TrainingOptions, Validation};

/// A table of `x`, a row weight `w` and a label, of which every sixth row is in the class `rare`.
fn table(rows: usize, options: TrainingOptions) -> TrainingData {
    let row = |row: usize| match row % 6 {
        0 => format!("{}.5,{},rare\n", 20 + row % 7, row % 4),
        _ => format!("{}.5,{},common\n", row % 13, row % 4),
    };
    let text = format!("x,w,label\n{}", (0..rows).map(row).collect::<String>());
    TrainingData::load(input(text).unwrap(), &ReadOptions::default(), options).unwrap()
}

fn auto() -> TrainingOptions {
    TrainingOptions { auto: true, ..TrainingOptions::default() }
}

fn small(data: &TrainingData) -> Plan {
    let auto = Plan::auto(data);
    Plan {
        hidden: vec![8],
        epochs: 4,
        batch: 10,
        members: auto.members.min(5),
        dropout: 0.1,
        ..auto
    }
}

fn cpu(threads: usize) -> Device {
    Device::cpu_with_threads(threads).unwrap()
}

fn finish(mut run: Run) -> Run {
    while run.next_epoch(|_| Continue(())).unwrap().is_some() {}
    assert!(run.is_finished());
    run
}

fn losses(run: &Run) -> Vec<[f64; 2]> {
    run.history().iter().map(|it| [it.training.loss, it.validation.unwrap().loss]).collect()
}

#[test]
fn a_seed_gives_the_same_bits_on_any_number_of_threads() {
    // The folds differ in size, and so do the members' epochs in steps.
    let data = table(63, auto());
    let plan = small(&data);
    let first = finish(plan.start(&cpu(1), &data).unwrap());
    for threads in [2, 3, 11] {
        let run = finish(plan.start(&cpu(threads), &data).unwrap());
        assert_eq!((run.model().unwrap(), losses(&run)), (first.model().unwrap(), losses(&first)));
    }
    let other = Plan { seed: 1, ..plan }.fit(&cpu(1), &data, |_| ()).unwrap();
    assert_ne!(other, first.model().unwrap());
    assert_eq!((other.members().len(), first.best_epochs().len()), (5, 5));
}

#[test]
fn a_run_that_is_broken_off_anywhere_resumes_to_the_same_bits() {
    let (data, folder) = (table(63, auto()), tempfile::tempdir().unwrap());
    let (plan, path) = (small(&data), folder.path().join("checkpoint"));
    let whole = finish(plan.start(&cpu(1), &data).unwrap());
    for (threads, steps) in [(1, 3), (1, 40), (2, 31)] {
        let (mut run, mut left) = (plan.start(&cpu(threads), &data).unwrap(), 1..steps);
        while run.next_epoch(|_| left.next().map_or(Break(()), |_| Continue(()))).unwrap().is_some()
        {
        }
        assert!(!run.is_finished());
        Checkpoint::new(run.state().unwrap()).write(&path).unwrap();
        let state = Checkpoint::read(&path).unwrap().state;
        let resumed = finish(plan.resume(&cpu(3), &data, state).unwrap());
        assert_eq!(resumed.model().unwrap(), whole.model().unwrap());
        assert_eq!(losses(&resumed), losses(&whole));
    }
}

#[test]
fn a_break_stops_even_epochs_that_are_one_launch() {
    let data = table(60, auto());
    let mut run = small(&data).start(&cpu(5), &data).unwrap();
    assert_eq!(run.next_epoch(|_| Break(())).unwrap(), None);
    assert!(run.sessions().iter().all(|session| session.history().is_empty()));
}

#[test]
fn members_stop_early_by_themselves_and_the_history_is_their_mean() {
    let data = table(60, auto());
    let plan = Plan { epochs: 40, patience: Some(1), ..small(&data) };
    let run = finish(plan.start(&cpu(2), &data).unwrap());
    let own: Vec<_> = run.sessions().iter().map(|session| session.history()).collect();
    assert!(own.iter().any(|history| history.len() < run.history().len()));
    assert!(own.iter().any(|history| history.len() == run.history().len()));
    for (index, epoch) in run.history().iter().enumerate() {
        let sum: f64 = own.iter().map(|it| it[index.min(it.len() - 1)].training.loss).sum();
        assert_eq!((epoch.number, epoch.training.loss), (index + 1, sum / 5.0));
    }
}

#[test]
fn folds_share_out_each_class_and_weights_follow_their_rows() {
    let data = table(120, TrainingOptions { row_weights: Some("w".into()), ..auto() });
    let folds = Folds::new(&data.training, &data.recipe, None, 5, 0).unwrap();
    let mut seen = Vec::new();
    for (fold, rest) in (0..5).map(|fold| folds.split(fold)) {
        let selected = data.training.select(&fold).unwrap();
        let read = selected.read_rows(&(0..24).collect::<Vec<_>>()).unwrap();
        let (_, Targets::Classes(classes), Some(weights)) = read else { panic!("no classes") };
        assert!(fold.iter().zip(&weights).all(|(row, weight)| (row % 4) as f32 == *weight));
        let rare = classes.iter().zip(&weights).filter(|it| *it.0 == 1 && *it.1 > 0.0);
        assert_eq!((fold.len(), rest.len(), rare.count()), (24, 96, 2));
        seen.extend(fold);
    }
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..120));
}

#[test]
fn an_ensemble_is_one_file_and_predicts_its_members_mean() {
    let (data, device) = (table(60, auto()), cpu(1));
    let model = small(&data).fit(&device, &data, |_| ()).unwrap();
    let read = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
    assert_eq!((&read, &Model::ensemble(model.members()).unwrap()), (&model, &model));
    let error = read.build(&device.stream().unwrap()).unwrap_err().to_string();
    assert!(error.contains("ensemble of 5") && error.contains("Predictor"), "{error}");

    let predict = |model: &Model| -> Vec<f64> {
        let rows = [[3.0.into(), 1.0.into()], [22.0.into(), 2.0.into()]];
        let predictions = Predictor::new(&device, model).unwrap().predict(&rows).unwrap();
        predictions.iter().flat_map(|row| row.unwrap().values()).copied().collect()
    };
    let each: Vec<_> = model.members().map(|member| predict(&member)).collect();
    assert_ne!(each[0], each[1]);
    let mean = (0..4).map(|at| each.iter().map(|values| values[at]).sum::<f64>() / 5.0);
    assert_eq!(predict(&read), mean.collect::<Vec<_>>());

    let other = Plan { hidden: vec![3], ..small(&data) }.fit(&device, &data, |_| ()).unwrap();
    assert!(Model::ensemble([model, other]).unwrap_err().to_string().contains("must be alike"));
}

#[test]
fn the_score_is_of_the_rows_that_were_held_out_at_the_epochs_that_were_kept() {
    let score_of = |data: &TrainingData| {
        let run = finish(small(data).start(&cpu(1), data).unwrap());
        let json: serde_json::Value =
            serde_json::from_str(&run.score().unwrap().to_json()).unwrap();
        (run, json)
    };
    let (run, score) = score_of(&table(60, auto()));
    assert!(score["source"] == "out_of_fold" && score["picked_epoch"] == true);
    let best = run.sessions().iter().zip(run.best_epochs());
    let sum: f64 = best.map(|(it, best)| it.history()[best - 1].validation.unwrap().loss).sum();
    assert!(score["rows"] == 60 && (score["log_loss"].as_f64().unwrap() - sum / 5.0).abs() < 1e-6);

    let validation = Some(Validation::Share(0.2));
    let (_, score) = score_of(&table(60, TrainingOptions { validation, ..auto() }));
    assert!(score["source"] == "validation" && score["rows"] == 12);

    let (run, score) = score_of(&table(10, auto()));
    assert!(score["source"] == "training" && score["picked_epoch"] == false);
    assert!(score["rows"] == 10 && run.best_epochs().is_empty());
}

#[test]
fn members_that_cannot_be_are_refused() {
    let data = table(10, auto());
    for (members, words) in [(0, "1 to 1000 members"), (11, "10 rows cannot be divided into 11")] {
        let plan = Plan { members, folds: true, ..small(&data) };
        let error = plan.start(&cpu(1), &data).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn each_kind_of_tensor_has_its_rate_and_only_weights_decay() {
    let data = table(10, TrainingOptions::default());
    let mut plan = Plan { hidden: vec![16], ..Plan::auto(&data) };
    (plan.rate_factors.scale, plan.rate_factors.bias) = (3.0, 0.5);
    let run = plan.start(&cpu(1), &data).unwrap();
    let all = run.sessions()[0].model().parameters().iter().map(|it| it.settings());
    let got: Vec<_> = all.map(|it| (it.rate_factor, it.weight_decay)).collect();
    let first = 2f32.sqrt().recip();
    assert_eq!(got, [(3.0, false), (first, true), (0.5, false), (0.25, true), (0.5, false)]);
}
