//! The scores of `train` and `predict`.

use crate::samples::{PETS, with_pets};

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
