//! Scores, against scikit-learn's values from `fixtures/scores.py` and against plain loops.

use serde_json::{Value, json};
use warpmill::Targets;

use crate::outputs::Outputs;
use crate::scaling::Standard;
use crate::score::{Source, Tally};
use crate::{ErrorKind, Metrics, Score};

fn names(count: usize) -> Vec<String> {
    (0..count).map(|at| format!("c{at}")).collect()
}

fn quantities(count: usize) -> Outputs {
    Outputs::Values { names: names(count), scales: vec![Standard::IDENTITY; count] }
}

/// Tallied in two batches.
fn score(outputs: &Outputs, targets: &Targets, weights: Option<&[f32]>, values: &[f64]) -> Score {
    let (mut tally, width) = (Tally::new(outputs), outputs.names().len());
    let (first, rest) = values.split_at(width);
    tally.add_targets(outputs, targets, weights, 0..1, first).unwrap();
    tally.add_targets(outputs, targets, weights, 1.., rest).unwrap();
    tally.finish(Source::Validation, true)
}

fn of_classes(count: usize, classes: &[u32], values: &[f64]) -> Score {
    score(&Outputs::Classes(names(count)), &Targets::Classes(classes.to_vec()), None, values)
}

fn of_quantity(labels: &[f32], values: &[f64]) -> Score {
    score(&quantities(1), &Targets::Values { values: labels.to_vec(), width: 1 }, None, values)
}

fn as_json(score: &Score) -> Value {
    serde_json::from_str(&score.to_json()).unwrap()
}

/// Every number of `wanted` is in `got`, at the same place.
fn assert_has(got: &Value, wanted: &Value, place: &str) {
    match wanted {
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(key, it)| assert_has(&got[key], it, &format!("{place} {key}")));
        }
        Value::Array(all) => {
            assert_eq!(got.as_array().map(Vec::len), Some(all.len()), "{place}");
            all.iter().enumerate().for_each(|(at, it)| assert_has(&got[at], it, place));
        }
        _ => {
            let error = got.as_f64().zip(wanted.as_f64()).map(|(got, wanted)| got - wanted);
            assert!(error.is_some_and(|it| it.abs() < 1e-9), "{place}: {got} is not {wanted}");
        }
    }
}

#[test]
fn the_figures_and_their_baselines_are_scikit_learns() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("fixtures/scores.json")).unwrap();
    assert_eq!(cases.len(), 6);
    for case in cases {
        let floats = |key| serde_json::from_value::<Vec<f32>>(case[key].clone()).unwrap();
        let (labels, weights) = (floats("labels"), floats("weights"));
        let values: Vec<f64> = serde_json::from_value(case["values"].clone()).unwrap();
        let width = values.len() / weights.len();
        let (outputs, targets) = match case["kind"].as_str().unwrap() {
            "classes" => {
                let classes = labels.iter().map(|&class| class as u32).collect();
                (Outputs::Classes(names(width)), Targets::Classes(classes))
            }
            "binary" => {
                let outputs = Outputs::Binary(names(2).try_into().unwrap());
                (outputs, Targets::Values { values: labels, width: 1 })
            }
            "flags" => (Outputs::Flags(names(width)), Targets::Values { values: labels, width }),
            _ => {
                let scale = Standard { mean: 8.0, deviation: 4.0 };
                let values = labels.iter().map(|&label| scale.apply(label.into())).collect();
                let outputs = Outputs::Values { names: names(width), scales: vec![scale; width] };
                (outputs, Targets::Values { values, width })
            }
        };
        for (key, weights) in [("plain", None), ("weighted", Some(&weights[..]))] {
            let score = score(&outputs, &targets, weights, &values);
            assert_has(&as_json(&score), &case[key], &format!("{} {key}", case["name"]));
            assert_eq!(serde_json::from_str::<Score>(&score.to_json()).unwrap(), score);
        }
    }
}

#[test]
fn what_is_undefined_is_absent() {
    let one_class = of_classes(2, &[0, 0], &[0.9, 0.1, 0.8, 0.2]);
    assert_eq!((one_class.metrics().accuracy, one_class.metrics().auc), (Some(1.0), None));
    assert_eq!((one_class.baseline().log_loss, one_class.warning()), (Some(0.0), None));
    assert!(as_json(&one_class).get("auc").is_none());

    let constant = of_quantity(&[0.1; 3], &[0.1, 1.0, 2.0]);
    assert_eq!((&constant.metrics().r2[..], constant.warning()), (&[None][..], None));
    assert_eq!(constant.baseline().rmse, [0.0]);

    for outputs in [Outputs::Classes(names(3)), Outputs::Flags(names(2)), quantities(1)] {
        let empty = Tally::new(&outputs).finish(Source::Given, false);
        assert_eq!((empty.metrics(), empty.baseline()), (&Metrics::default(), &Metrics::default()));
    }
    let (outputs, targets) = (quantities(1), Targets::Values { values: vec![1.0], width: 1 });
    let refused = Tally::new(&outputs).add_targets(&outputs, &targets, None, 0..1, &[f64::NAN]);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::NotFinite);
}

#[test]
fn a_model_that_adds_nothing_is_called_so() {
    let classes = [0, 0, 0, 1];
    let warning = |chances: [f64; 4]| {
        let values: Vec<f64> = chances.iter().flat_map(|&it| [1.0 - it, it]).collect();
        of_classes(2, &classes, &values).warning().unwrap_or_default().to_owned()
    };
    assert_eq!(
        warning([0.25; 4]),
        "the model answers \"c0\" for every row; it is no better than the baseline by any figure"
    );
    assert!(warning([0.1, 0.1, 0.1, 0.4]).ends_with("does beat the baseline in log loss and AUC"));
    assert!(warning([0.9, 0.1, 0.1, 0.8]).starts_with("the model is no more accurate than"));
    assert_eq!(warning([0.1, 0.1, 0.1, 0.8]), "");

    let warning = |values: &[f64]| of_quantity(&[1.0, 3.0], values).warning().map(str::to_owned);
    assert_eq!(warning(&[2.5, 2.5]).unwrap(), "the model answers 2.5 for every row");
    assert!(warning(&[3.0, 1.0]).unwrap().ends_with("no better than always answering the mean"));
    assert_eq!(warning(&[1.5, 2.5]), None);
}

#[test]
fn it_displays_as_tables() {
    let score = of_classes(2, &[0, 0, 1], &[0.75, 0.25, 0.5, 0.5, 0.25, 0.75]);
    let wanted = "\
score on 3 validation rows, which also picked the epoch, so new rows may score worse:
            accuracy  log loss  AUC     macro F1
  model     1.0000    0.4228    1.0000  1.0000
  baseline  0.6667    0.6365    0.5000  0.4000    always \"c0\"
  true \\ predicted  c0  c1
  c0                2   0
  c1                0   1";
    assert_eq!(score.to_string(), wanted);
}

#[test]
fn many_classes_take_few_lines_and_little_room() {
    let of = |count: usize| {
        // The classes 0, 1 and 1 are taken for 0, 1 and 2.
        let values: Vec<f64> =
            (0..3 * count).map(|at| f64::from(at % count == at / count)).collect();
        of_classes(count, &[0, 1, 1], &values)
    };
    assert!(of(50).to_string().contains("commonest mistakes: \"c1\" taken for \"c2\" (1)"));
    let huge = of(50_000);
    assert_has(&as_json(&huge), &json!({"accuracy": 2.0 / 3.0, "macro_f1": 5.0 / 9.0}), "");
    assert!(huge.to_json().len() < 1000 && huge.to_string().lines().count() <= 5);
}

/// 200 outputs share the room, so that each keeps 5,000 rows one by one.
#[test]
fn rows_past_the_exact_limit_go_into_fine_bins() {
    let (width, rows) = (200, 5_500);
    let uniform = |row: usize| (row as f64 * 0.618_033_988_749_895).fract();
    // Only the first output varies, over a narrow range.
    let matrix = |first: &dyn Fn(usize) -> f64, rows: usize| -> Vec<f64> {
        let mut values = vec![0.0; rows * width];
        (0..rows).for_each(|row| values[row * width] = first(row));
        values
    };
    let targets = |first: &dyn Fn(usize) -> f64| {
        let values = matrix(first, rows).into_iter().map(|it| it as f32).collect();
        Targets::Values { values, width }
    };
    let holds = |row: usize| uniform(row) + (row % 7) as f64 / 7.0 > 1.2;
    let chances = matrix(&|row| 0.05 + 0.001 * uniform(row), rows);
    let flags = Outputs::Flags(names(width));
    let got = as_json(&score(&flags, &targets(&|row| holds(row).into()), None, &chances));
    let mut order: Vec<usize> = (0..rows).collect();
    order.sort_by(|&one, &other| uniform(one).total_cmp(&uniform(other)));
    let ranks = order.iter().zip(1..).filter(|(row, _)| holds(**row)).map(|it| f64::from(it.1));
    let (positives, sum) = (ranks.clone().count() as f64, ranks.sum::<f64>());
    let auc = (sum - positives * (positives + 1.0) / 2.0) / (positives * (rows as f64 - positives));
    assert!(
        got["approximate"] == true && (got["auc"].as_f64().unwrap() - auc).abs() < 1e-4,
        "{got}"
    );

    let labels = targets(&|row| 100.0 * uniform(row) - 20.0);
    let mae = score(&quantities(width), &labels, None, &chances).baseline().mae[0];
    assert!((mae - 25.0).abs() < 0.02, "{mae}");
}
