//! `warpmill inspect`.

use warpmill::store::Model;

use crate::samples::{PETS, fixture, with_pets};
use crate::sandbox::Sandbox;

/// Its output has each of `lines`, however they are spaced.
#[track_caller]
fn assert_shows(sandbox: &Sandbox, arguments: &str, lines: &[&str]) {
    let shown = sandbox.run(&format!("inspect {arguments}")).stdout;
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    lines.iter().for_each(|line| assert!(words.contains(line), "wanted {line:?}:\n{shown}"));
}

#[test]
fn a_run_shows_its_layers_columns_and_format_with_no_device() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 2 --dropout 0.25"));
    let lines = [
        "format: warpmill model, version 1",
        "network: 5 inputs, 147 parameters",
        "0 dense 8 48 relu, dropout 0.25 1 dense 8 72 relu, dropout 0.25 2 dense 3 27 inputs:",
        "3 columns of a table weight number",
        "one-hot, 3 values",
        "outputs: 3 classes (=snake, cat, dog)",
    ];
    assert_shows(&sandbox, "result --gpu 7", &lines);
    let lines = ["checkpoint after 2 epochs, version 1", "score: none is stored"];
    assert_shows(&sandbox, "result/checkpoint.safetensors", &lines);

    let model = Model::read(sandbox.path("result/model.safetensors")).unwrap();
    Model::ensemble([model.clone(), model]).unwrap().write(sandbox.path("two")).unwrap();
    let lines = ["version 3", "2 networks, each with 5 inputs and 147 parameters (294 in all)"];
    assert_shows(&sandbox, "two", &lines);
    sandbox.refuse("inspect pets.csv", 1, "not a safetensors file");
}

#[test]
fn files_from_pytorch_and_from_the_release_are_shown() {
    let sandbox = Sandbox::new();
    sandbox.write("torch", fixture("pytorch.safetensors"));
    let lines = ["PyTorch", "4 inputs, 83 parameters", "a guess", "with no preprocessing"];
    assert_shows(&sandbox, "torch", &lines);
    sandbox.write("old", fixture("format-1/model.safetensors"));
    assert_shows(&sandbox, "old", &["warpmill model, version 1", "score: none is stored"]);
}
