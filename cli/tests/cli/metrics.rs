//! The scores of `train` and `predict`.

use crate::samples::{PETS, assert_close, logged, numbers, with_pets};
use crate::sandbox::Sandbox;

#[test]
fn train_scores_the_epoch_that_it_keeps_and_says_that_the_rows_picked_it() {
    let sandbox = with_pets();
    let run = sandbox.run(&format!("{PETS} -e 30 --lr 0.3 --early-stopping 2"));
    let losses = logged(&sandbox, "result", "validation/main/loss");
    let lowest = losses.iter().copied().fold(f64::MAX, f64::min);
    assert!(losses[losses.len() - 1] > lowest + 1e-3, "{losses:?}");
    let score = sandbox.json("result/metrics.json");
    assert_close(&[score["log_loss"].as_f64().unwrap()], &[lowest], 1e-5);
    assert!(score["source"] == "validation" && score["picked_epoch"] == true);
    let shown = sandbox.run("inspect result").stdout;
    let shown = &shown[shown.find("score on 24 validation rows, which also picked").unwrap()..];
    assert!(run.stderr.contains(shown), "{shown}{}", run.stderr);

    let run = sandbox.run(&format!("{PETS} -e 1 --validation 0"));
    assert!(run.stderr.contains("score on 120 training rows, which the model learnt from"));
    assert_eq!(sandbox.json("result/previous-1/metrics.json"), score);
    assert!(sandbox.json("result/metrics.json")["picked_epoch"] == false);
}

#[test]
fn train_and_predict_agree_in_the_labels_units() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 2 --label price --ignore label --validation pets.csv"));
    sandbox.run("predict --model result --data pets.csv --metrics predicted.json");
    let [trained, predicted] = ["result/metrics.json", "predicted.json"].map(|it| sandbox.json(it));
    for key in ["rmse", "mae", "r2"] {
        assert_close(&numbers(&trained[key]), &numbers(&predicted[key]), 1e-3);
    }
    assert_close(&numbers(&trained["baseline"]["mean"]), &[1975.5], 1e-3);
}

#[test]
fn a_model_with_one_answer_is_pointed_out_even_when_quiet() {
    let sandbox = Sandbox::new();
    let row = |row: usize| format!("{},{}\n", row % 7, if row % 20 == 3 { "bad" } else { "good" });
    sandbox.write("loans.csv", "x,label\n".to_owned() + &(0..140).map(row).collect::<String>());
    let run = sandbox
        .run("train --data loans.csv --validation loans.csv -u 4 --lr 0.05 -e 10 --noplot --quiet");
    assert!(run.stderr.starts_with("warning: the model answers \"good\" for every row"), "{run:?}");
    let score = sandbox.json("result/metrics.json");
    assert!(score["accuracy"] == 0.95 && score["baseline"]["accuracy"] == 0.95);
}

#[test]
fn a_resumed_run_that_diverges_leaves_no_score_of_its_earlier_model() {
    let sandbox = with_pets();
    let flags = format!("{PETS} --label price --optimizer sgd");
    sandbox.run(&format!("{flags} -e 1"));
    assert!(sandbox.path("result/metrics.json").exists());
    sandbox.refuse(&format!("{flags} -e 9 -r result --lr 1e20"), 1, "checkpoint");
    assert!(!sandbox.path("result/metrics.json").exists());
    assert!(sandbox.run("inspect result").stdout.contains("warning: the run diverged"));
}

#[test]
fn predict_shows_its_score_and_writes_it() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 15"));
    let table = "weight,coat,price,label\n3,long,1150,cat\n35,long,2750,dog\n4,long,1200,dog\n\
        5,long,1250,fox\n6,long,1300,\n";
    sandbox.write("new.csv", table);
    let run = sandbox.run("predict --model result --data new.csv -o out.csv --metrics score.json");
    assert!(run.stderr.contains("accuracy 0.5 on 4 labelled rows, 1 of them of a class"));
    assert!(run.stderr.contains("log loss") && run.stderr.contains("always \"dog\""));
    let score = sandbox.json("score.json");
    let confusion = serde_json::json!([[0.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 1.0, 1.0]]);
    assert_eq!(score["confusion"], confusion);
    assert!(score["rows"] == 4 && score["unknown_class_rows"] == 1 && score["source"] == "given");
    assert!(score["accuracy"] == 0.5 && score["baseline"]["accuracy"] == 0.5);
    let piped = sandbox.run("predict --model result --data new.csv -o out.csv --metrics -");
    assert_eq!(piped.stdout.as_bytes(), sandbox.read("score.json"));
}

#[test]
fn the_metrics_file_replaces_nothing_by_mistake() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 1"));
    let refuse = |flags: &str, status, words| {
        sandbox.refuse(&format!("predict --model result {flags}"), status, words);
    };
    refuse("--data pets.csv --metrics pets.csv", 1, "would overwrite an input");
    refuse("--data pets.csv --metrics result/model.safetensors", 1, "would overwrite a model");
    refuse("--data pets.csv --metrics -", 2, "the same place");
    refuse("--data pets.csv --metrics both -o result/../both", 2, "the same place");
    sandbox.write("new.csv", "weight,coat,price\n3,long,1150\n");
    sandbox.write("old.json", "old");
    refuse("--data new.csv --metrics old.json", 1, "no row of new.csv has a label");
    assert_eq!(sandbox.read("old.json"), b"old");
}
