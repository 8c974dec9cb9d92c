//! Row weights, class weights and the loss's other settings.

use crate::samples::{PETS, assert_close, logged, with_pets};
use crate::sandbox::Sandbox;

/// A linear model that stays at zero, so that a row's loss follows from its label alone.
const AT_ZERO: &str = "train -g -1 --noplot --hidden none --weight-init zeros --lr 0 -e 1";
const LINEAR: &str =
    "train -g -1 --noplot --hidden none --validation 0 --scaling none --lr 0.1 -e 3";

/// The first epoch's training and validation losses.
fn losses(sandbox: &Sandbox, arguments: &str) -> [f64; 2] {
    sandbox.run(arguments);
    ["main/loss", "validation/main/loss"].map(|name| logged(sandbox, "result", name)[0])
}

fn training_losses(sandbox: &Sandbox, arguments: &str) -> Vec<f64> {
    sandbox.run(arguments);
    logged(sandbox, "result", "main/loss")
}

fn npy(values: &[f32]) -> Vec<u8> {
    let header =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},)}}", values.len());
    let mut bytes = b"\x93NUMPY\x01\x00\x76\x00".to_vec();
    bytes.extend(format!("{header:117}\n").bytes());
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    bytes
}

#[test]
fn a_row_of_weight_two_counts_as_that_row_twice() {
    let sandbox = Sandbox::new();
    sandbox.write("weighted.csv", "x,kind,w\n1,a,2\n2,b,1\n9,a,0\n3,b,3\n");
    sandbox.write("repeated.csv", "x,kind\n1,a\n1,a\n2,b\n3,b\n3,b\n3,b\n");
    for flags in ["", "--class-weights balanced", "--class-weights balanced --loss bce"] {
        let weighted = format!("{LINEAR} {flags} --data weighted.csv --row-weights w");
        let repeated = format!("{LINEAR} {flags} --data repeated.csv");
        let [got, wanted] = [weighted, repeated].map(|run| training_losses(&sandbox, &run));
        assert_close(&got, &wanted, 1e-5);
    }
}

#[test]
fn weights_stay_with_their_rows_when_some_are_dropped_held_out_or_cut() {
    // Rows that count have the label 2, and the others 100. Some lack their feature.
    let counts = |row: usize| row * row % 7 < 3;
    let x: Vec<f32> = (0..60).map(|row| if row % 5 == 1 { f32::NAN } else { 0.5 }).collect();
    let y: Vec<f32> = (0..60).map(|row| if counts(row) { 2.0 } else { 100.0 }).collect();
    let w: Vec<f32> = (0..60).map(|row| if counts(row) { 1.0 + row as f32 } else { 0.0 }).collect();
    let rows: String = (0..60).map(|row| format!("{},{},{}\n", w[row], x[row], y[row])).collect();
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", format!("w,x,y\n,1,100\n{rows}"));
    for (name, values) in [("x.npy", &x), ("y.npy", &y), ("w.npy", &w)] {
        sandbox.write(name, npy(values));
    }
    let flags = format!("{AT_ZERO} --loss mse --scaling none --missing drop --limit 30");
    for data in ["table.csv --row-weights w", "x.npy --row-weights w.npy"] {
        assert_close(&losses(&sandbox, &format!("{flags} --data {data}")), &[4.0; 2], 1e-5);
    }

    let flags = format!("{flags} --data table.csv --row-weights 0 --validation other.csv");
    for (other, wanted) in [
        ("y,x,W\n1,0,3\n3,0,1\n", 3.0),
        ("3,0,1\n1,0,3\n", 3.0),
        ("y,x\n1,0\n3,0\n", 5.0),
        ("0,1\n0,3\n", 5.0),
    ] {
        sandbox.write("other.csv", other);
        assert_close(&losses(&sandbox, &flags), &[4.0, wanted], 1e-5);
    }

    let flags = format!("{AT_ZERO} --missing drop --data x.npy --row-weights bad.npy");
    sandbox.write("bad.npy", npy(&w[1..]));
    sandbox.refuse(&flags, 1, "it has 59 weights, but x.npy has 60 rows");
    sandbox.write("bad.npy", npy(&x));
    sandbox.refuse(&flags, 1, "row 1 (counting from 0): the weight is NaN");
}

#[test]
fn predict_needs_no_weight_column() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", "w,x,kind\n2,1,a\n1,2,b\n3,3,b\n");
    let run = sandbox.run(&format!("{LINEAR} --data train.csv --row-weights w"));
    assert!(run.stdout.contains("# row weights: column \"w\"") && run.stderr.contains("1 feature"));
    let predict = "predict -g -1 --model result --data new.csv";
    let outputs = ["x\n1\n3\n", "x,w\n1,-5\n3,\n", "1\n3\n", "7,1,a\n7,3,b\n"].map(|table| {
        sandbox.write("new.csv", table);
        sandbox.run(predict).stdout
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]), "{outputs:?}");
    sandbox.write("new.csv", "1,1\n3,2\n");
    sandbox.refuse(predict, 1, "whether that is the label or the row weight");
}

#[test]
fn a_bad_weight_is_refused_with_its_line() {
    let sandbox = Sandbox::new();
    let flags = format!("{LINEAR} --data t.csv --row-weights w");
    for (cell, words) in [("-1", "-1"), ("", "missing"), ("NaN", "missing"), ("inf", "\"inf\"")] {
        sandbox.write("t.csv", format!("x,w,kind\n1,1,a\n2,{cell},b\n3,1,b\n"));
        for missing in ["error", "fill"] {
            let words = format!("line 3, column \"w\": the weight is {words}");
            sandbox.refuse(&format!("{flags} --missing {missing}"), 1, &words);
        }
    }
    sandbox.write("t.csv", "x,w,kind\n1,0,a\n2,0,b\n");
    sandbox.refuse(&flags, 1, "every training row has weight 0");
    sandbox.refuse(&format!("{flags} --label w"), 1, "both the row weights and a label");
    sandbox.refuse(&format!("{flags} --row-weights v"), 1, "x, w, kind; check --row-weights");
    sandbox.run(&format!("{LINEAR} --data t.csv"));
    sandbox.refuse(&format!("{flags} --init result"), 1, "an input of the saved model");
}

#[test]
fn class_weights_are_balanced_named_or_in_order() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "x,kind\n1,a\n2,a\n3,a\n4,a\n5,b\n");
    sandbox.write("w.csv", "x,kind,w\n1,a,1\n2,a,1\n3,a,1\n4,a,1\n5,b,4\n");
    let wanted = training_losses(&sandbox, &format!("{LINEAR} --data w.csv --row-weights w"));
    let flags = format!("{LINEAR} --data t.csv --class-weights");
    for weights in ["balanced", "b=4", "1,4"] {
        assert_close(&training_losses(&sandbox, &format!("{flags} {weights}")), &wanted, 1e-5);
    }
    // scikit-learn's rows / (classes * count).
    let run = sandbox.run(&format!("{flags} balanced"));
    assert!(run.stdout.contains("# class weights: a=0.625, b=2.5\n"), "{}", run.stdout);
    for (weights, status, words) in [
        ("c=2", 1, "no class \"c\" among the 2: a, b"),
        ("a=2,a=3", 1, "twice"),
        ("1,2,3", 1, "3 weights, but there are 2 classes"),
        ("0,0", 1, "weight 0"),
        ("a=-1", 2, "the weight is -1"),
        ("1,inf", 2, "the weight is inf"),
        ("even", 2, "give balanced"),
    ] {
        sandbox.refuse(&format!("{flags} {weights}"), status, words);
    }
}

#[test]
fn label_smoothing_and_hubers_delta_reach_the_loss() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "x,y\n1,3.5\n2,-3.5\n");
    let flags = format!("{AT_ZERO} --data t.csv --validation t.csv --scaling none");
    let huber = format!("{flags} --loss huber --huber-delta 2");
    assert_close(&losses(&sandbox, &huber), &[2.0 * (3.5 - 1.0); 2], 1e-6);
    sandbox.refuse(&format!("{flags} --huber-delta 2"), 2, "needs `--loss huber`");
    sandbox.refuse(&format!("{flags} --label-smoothing 0.1"), 1, "is for classes");
    sandbox.refuse(&format!("{flags} --class-weights balanced"), 1, "one class a row");

    // The least loss is the entropy of the smoothed target.
    sandbox.write("t.csv", "x,y\n1,a\n-1,b\n");
    let smoothed = format!("{LINEAR} --data t.csv --label-smoothing 0.2 -e 150");
    let entropy = -(0.9 * 0.9_f64.ln() + 0.1 * 0.1_f64.ln());
    assert_close(&training_losses(&sandbox, &smoothed)[149..], &[entropy], 1e-3);
}

#[test]
fn a_resumed_run_notices_other_weights_and_settings() {
    let sandbox = with_pets();
    let rows = format!("{PETS} --row-weights weight");
    let flags = format!("{rows} --class-weights dog=3 --label-smoothing 0.1");
    sandbox.run(&format!("{flags} -e 4 -o whole"));
    sandbox.run(&format!("{flags} -e 2 -o parts"));
    let same = sandbox.run(&format!("{flags} -e 4 -r parts"));
    assert!(!same.stderr.contains("warning"), "{}", same.stderr);
    assert!(sandbox.read("whole/model.safetensors") == sandbox.read("parts/model.safetensors"));
    sandbox.refuse(&format!("{PETS} --ignore weight -r parts"), 1, "--row-weights");
    let unweighted = sandbox.run(&format!("{PETS} -e 1 --init whole")).stderr;
    assert!(unweighted.contains("without --row-weights each row now counts once"), "{unweighted}");
    let changed = sandbox.run(&format!("{rows} -e 5 -r parts --label-smoothing 0.2")).stderr;
    assert!(changed.contains("--class-weights was 1,1,3 and is now unset"), "{changed}");
    assert!(changed.contains("--label-smoothing was 0.1 and is now 0.2"), "{changed}");
    let added = sandbox.run(&format!("{rows} -e 6 -r parts --class-weights 1,2,3")).stderr;
    assert!(added.contains("--class-weights was unset and is now 1,2,3"), "{added}");
}
