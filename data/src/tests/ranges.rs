//! Inputs that did not vary in training, and values far from those that it had.

use super::files::{bytes_of, npy, npz};
use super::*;
use crate::{Recipe, ScalingChoice};

/// A table whose column `k` goes through these `values`.
fn with_k(values: &[&str]) -> String {
    let row = |row: usize| format!("{row}.5,{},{}\n", values[row % values.len()], row % 2);
    format!("a,k,label\n{}", (0..12).map(row).collect::<String>())
}

/// Whether the network is given anything else when `k` changes from `one` to `other`.
fn has_effect(data: &TrainingData, one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|k| encode(data, with_k(&[k]), "").unwrap().0);
    one != other
}

#[test]
fn an_input_that_did_not_vary_has_no_effect() {
    let constant: [&[&str]; 6] = [
        &["19990101"],
        &["7", ""],
        &["0.3", "0.30000000000000004"],
        &["0.7", "0.70000005", "0.699999988079071"],
        &["0", "5.5e-17", "-1.1e-16"],
        &["north"],
    ];
    for values in constant {
        let data = load_all(with_k(values), "missing=fill").unwrap();
        assert!(!has_effect(&data, values[0], "19990301"), "{values:?}");
        assert_says(&data.notes, "do not vary in training: k");
    }
    let varied: [&[&str]; 4] = [
        &["19990101", "19990102"],
        &["1e-12", "2e-12"],
        &["1.6e9", "1600000000.5"],
        &["north", ""],
    ];
    for values in varied {
        assert!(has_effect(
            &load_all(with_k(values), "missing=fill").unwrap(),
            values[0],
            "19990301"
        ));
    }
    let unscaled = TrainingOptions { scaling: ScalingChoice::None, ..TrainingOptions::default() };
    let data = load_bytes(with_k(&["2.5"]), "", unscaled).unwrap();
    assert_eq!(encode(&data, "a,k,label\n1,9,0\n", "").unwrap().0, [1.0, 2.5]);

    let images = |pixels: &[u8]| npz(npy("|u1", "2, 2", pixels), npy("|u1", "2", &[0, 1]));
    let data = load_all(images(&[3, 10, 3, 20]), "").unwrap();
    assert_eq!(encode(&data, images(&[0, 1, 255, 2]), "").unwrap().0, [3.0, 1.0, 3.0, 2.0]);
}

#[test]
fn a_text_that_no_training_row_has_is_unknown() {
    let text = "town,a,w,label\nAyr,1,1,x\nEly,,1,y\nRye,2,1,y\nWye,3,0,x\nUsk,4,1,x\n";
    let how =
        TrainingOptions { row_weights: Some("w".into()), limit: Some(3), ..Default::default() };
    let data = load_bytes(text, "missing=drop", how).unwrap();
    let encoded = |town| encode(&data, format!("town,a,label\n{town},1,x\n"), "").unwrap().0;
    for town in ["Ely", "Wye", "Usk"] {
        assert_eq!(encoded(town), encoded("Oz"), "{town}");
    }
    assert_ne!(encoded("Rye"), encoded("Oz"));
    assert_says(&data.notes, "treated as missing: town=Ely, town=Wye, town=Usk");
}

#[test]
fn further_training_frees_what_it_varies() {
    let further = |text: &str, recipe: &Recipe| {
        let (model_recipe, model_outputs) = (Some(recipe.clone()), Some(2));
        load_bytes(text, "", TrainingOptions { model_recipe, model_outputs, ..Default::default() })
            .unwrap()
    };
    let first = load_all(with_k(&["5"]), "").unwrap();
    assert_eq!(further(&with_k(&["5"]), &first.recipe).recipe, first.recipe);
    assert!(has_effect(&further(&with_k(&["6"]), &first.recipe), "5", "6"));

    let first = load_all("a,k,label\n1,p,0\n,q,1\n2,r,1\n", "missing=drop").unwrap();
    let second = further("a,k,label\n1,q,0\n", &first.recipe);
    assert!(
        !has_effect(&first, "q", "z")
            && has_effect(&second, "q", "z")
            && has_effect(&second, "p", "z")
    );
}

#[test]
fn a_validation_file_far_from_the_training_rows_is_warned_about() {
    let notes = |k| {
        let validation = Some(Validation::Input(input(with_k(&[k])).unwrap().into()));
        load_bytes(with_k(&["10", "20"]), "", TrainingOptions { validation, ..Default::default() })
            .unwrap()
            .notes
    };
    assert!(!notes("35").iter().any(Message::is_warning));
    assert_says(
        &notes("1500"),
        "line 2, column \"k\": 1500 is far outside the training range, 10 to 20",
    );
}

/// The checksums are those of release 0.1.0, which a checkpoint of its own must meet again.
#[test]
fn a_run_that_the_release_began_reads_its_rows_as_it_did() {
    let table = "a,k,rate,label\n1,0,5%,x\n2,0,10%,y\n3,0,5%,x\n4,0,10%,y\n5,8,5%,y\n";
    let values = [1e9 + 0.5, 0.1, 1e9 + 70.0, 0.7, 1e9 + 300.0, 0.3, 1e9 + 900.0, 0.9];
    let matrix = npy("<f8", "4, 2", &bytes_of(&values, f64::to_le_bytes));
    for (file, limit, wanted) in [(table.as_bytes(), 4, 3_698_370_353), (&matrix, 3, 3_591_383_242)]
    {
        let load = |resumed_recipe| {
            let validation = Some(Validation::Input(input(file).unwrap().into()));
            let how = TrainingOptions {
                validation,
                resumed_recipe,
                limit: Some(limit),
                ..Default::default()
            };
            load_bytes(file, "", how).unwrap()
        };
        let now = load(None);
        assert_ne!(now.checksum, wanted);
        assert_eq!(load(Some(Recipe { revision: 0, ..now.recipe })).checksum, wanted);
    }
}

#[test]
fn bytes_far_from_the_training_rows_are_warned_about() {
    let images = |pixels: &[u8]| npz(npy("|u1", "2, 2", pixels), npy("|u1", "2", &[0, 1]));
    let validation = Some(Validation::Input(input(images(&[0, 1, 200, 2])).unwrap().into()));
    let how = TrainingOptions { validation, ..Default::default() };
    let notes = load_bytes(images(&[0, 4, 3, 1]), "", how).unwrap().notes;
    assert_says(&notes, "200 is far outside the training range, 0 to 4");
}
