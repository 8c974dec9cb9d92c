use warpmill::Loss;

use super::files::{bytes_of, floats, idx, npy, npz};
use super::*;
use crate::outputs::Outputs;

/// The outputs for a table whose rows have these `labels`.
fn outputs(labels: &str, how: TrainingOptions) -> Result<Outputs> {
    let rows: String = labels.split(' ').map(|label| format!("1,{label}\n")).collect();
    Ok(load_bytes(format!("a,label\n{rows}").as_bytes(), "", how)?.recipe.outputs)
}

fn of_idx(labels: &[u8], how: TrainingOptions) -> Result<Outputs> {
    let rows = labels.len() as u32;
    let file = npz(idx(0x08, &[rows], labels), idx(0x08, &[rows], labels));
    Ok(load_bytes(&file, "", how)?.recipe.outputs)
}

#[test]
fn classes_are_told_from_quantities() {
    let classes = |labels| outputs(labels, TrainingOptions::default()).unwrap().classes().join(" ");
    assert_eq!(classes("dog cat dog"), "cat dog");
    assert_eq!(classes("3 1 2"), "1 2 3");
    assert_eq!(classes("1 -1 1 -1"), "-1 1");
    assert_eq!(classes("100 20 100 20"), "20 100");
    assert_eq!(classes("7 A 8 B"), "7 8 A B");
    assert_eq!(classes("0.5 1.5 0.5 1.5"), "");
    assert_eq!(classes("120 450 300 90"), "");
    let ranks = (1..=30).map(|rank| rank.to_string()).collect::<Vec<_>>().join(" ");
    let twice = format!("{ranks} {ranks}");
    assert_eq!((classes(&ranks).as_str(), classes(&twice)), ("", ranks.clone()));
    let told = |task, labels| outputs(labels, for_task(task));
    assert_eq!(told(Task::Classify, "0.5 1.5").unwrap().classes(), ["0.5", "1.5"]);
    assert!(matches!(told(Task::Regress, "0 1").unwrap(), Outputs::Values { .. }));
    assert_refused(told(Task::Regress, "cat dog"), "is text, which cannot be regressed");
    assert_refused(outputs("cat cat", TrainingOptions::default()), "nothing to learn");
}

#[test]
fn regression_targets_are_standardized_and_restored() {
    let text = b"a,y,z\n0,10,0.5\n1,30,1.5\n";
    let data = load_all(text, "label=y,z").unwrap();
    let targets = Targets::Values { values: vec![-1.0, -1.0, 1.0, 1.0], width: 2 };
    assert_eq!(encode(&data, text, "").unwrap().1, targets);
    let mut values = Vec::new();
    data.recipe.outputs.interpret(&[1.0, -1.0], &mut values);
    assert_eq!(values, [30.0, 0.5]);
}

#[test]
fn rows_of_labels_are_one_hot_flags_or_values() {
    let load = |labels| load_all(npz(floats("2", &[0.0, 1.0]), labels), "").unwrap();
    let one_hot = load(npy("|b1", "2, 2", &[0, 1, 1, 0]));
    assert_eq!(one_hot.checksum, load(npy("|u1", "2", &[1, 0])).checksum);
    assert!(matches!(load(npy("|u1", "2, 2", &[1, 1, 0, 1])).recipe.outputs, Outputs::Flags(_)));
    assert!(matches!(
        load(npy("|u1", "2, 2", &[1, 2, 0, 1])).recipe.outputs,
        Outputs::Values { .. }
    ));
}

#[test]
fn binary_cross_entropy_takes_two_classes() {
    let how =
        || TrainingOptions { loss: Some(Loss::BinaryCrossEntropy), ..TrainingOptions::default() };
    assert_eq!(outputs("yes no", how()).unwrap(), Outputs::Binary(["no".into(), "yes".into()]));
    assert_refused(outputs("a b c", how()), "takes two classes");
}

#[test]
fn a_stray_idx_label_is_out_of_range() {
    let digits: Vec<u8> = (0..20).map(|row| row % 10).collect();
    let with = |more: &[u8]| [&digits, more].concat();
    assert_eq!(of_idx(&[7, 2], TrainingOptions::default()).unwrap().len(), 8);
    assert_eq!(of_idx(&with(&[10, 10]), TrainingOptions::default()).unwrap().len(), 11);
    assert_refused(
        of_idx(&with(&[10]), TrainingOptions::default()),
        "row 20 (counting from 0): the label 10 is out",
    );
    assert_refused(
        of_idx(&with(&[200, 200]), TrainingOptions::default()),
        "the label 200 is out of range",
    );
    let declared =
        |classes| TrainingOptions { classes: Some(classes), ..TrainingOptions::default() };
    assert_eq!(of_idx(&with(&[10]), declared(12)).unwrap().len(), 12);
    assert_refused(of_idx(&digits, declared(9)), "the label 9 is out of range; the 9 classes");
    let ten_outputs = TrainingOptions { model_outputs: Some(10), ..TrainingOptions::default() };
    assert_refused(of_idx(&with(&[10, 10]), ten_outputs), "the label 10 is out of range");
}

#[test]
fn options_that_would_do_nothing_for_arrays_are_refused() {
    let file = npz(floats("2", &[0.0, 1.0]), npy("|u1", "2", &[1, 0]));
    assert_refused(read(&file, "label=0"), "leave out `label`");
    assert_refused(read(&file, "ignore=0"), "`ignore` is for tables");
}

#[test]
fn classes_keep_their_spelling_and_are_never_merged() {
    let cases = [
        ("007 7 08 7 08 007", "007 7 08"),
        ("2.0 10.0 2.0 10.0", "2.0 10.0"),
        ("9007199254740993 9007199254740992 5 5", "5 9007199254740992 9007199254740993"),
    ];
    for (labels, classes) in cases {
        assert_eq!(
            outputs(labels, TrainingOptions::default()).unwrap().classes().join(" "),
            classes
        );
    }
    let spaced = load_all("a,label\n1,4\n2, 4\n3,5 \n4,5\n", "").unwrap();
    assert_eq!(spaced.recipe.classes(), ["4", "5"]);
    let text = "a,label\n1,3.1\n2,3.10\n,9.5\n3,3.2\n4,3.1\n";
    let data = load_bytes(text, "missing=drop", for_task(Task::Classify)).unwrap();
    assert_eq!(data.recipe.classes(), ["3.1", "3.10", "3.2"]);
    assert_eq!(data.class_counts, [2.0, 1.0, 1.0]);
    assert_says(&data.notes, "\"3.1\" and \"3.10\" are taken to be two classes");

    let ids = bytes_of(&[(1 << 62) + 1, 1 << 62, (1 << 62) + 1, 1 << 62], i64::to_le_bytes);
    let file = npz(floats("4", &[0.0, 1.0, 2.0, 3.0]), npy("<i8", "4", &ids));
    let data = load_all(&file, "").unwrap();
    assert_eq!(data.recipe.classes(), ["4611686018427387904", "4611686018427387905"]);
    assert_eq!(encode(&data, &file, "").unwrap().1, Targets::Classes(vec![1, 0, 1, 0]));
}

#[test]
fn another_file_may_spell_a_category_otherwise_where_that_is_unambiguous() {
    let text = "shop,open,label\n4,True,<=9\n12,False,>9\n2.1,True,>9\n2.10,True,>9\n";
    let data = load_all(text, "categorical=shop").unwrap();
    let encoded = |row: &str| encode(&data, format!("shop,open,label\n{row}\n"), "").unwrap();
    assert_eq!(encoded("4.0,TRUE,<=9."), encoded("4,True,<=9"));
    assert_eq!(encoded("012,false.,>9"), encoded("12,False,>9"));
    assert_eq!(encoded("2.10,True,>9").0[..4], [0.0, 0.0, 0.0, 1.0]);
    assert_eq!(encoded("2.100,True,>9").0[..4], [0.0; 4]);

    let data = load_all("a,label\n1,0.0\n2,1.0\n", "").unwrap();
    assert_eq!(encode(&data, "a,label\n1,1\n1,0\n", "").unwrap().1, Targets::Classes(vec![1, 0]));
    assert_refused(
        encode(&data, "a,label\n1,1\n1,2\n", ""),
        "line 3, column \"label\": the label 2 is out",
    );

    let validation = Some(Validation::Input(input("1, yes.\n2, no.\n").unwrap().into()));
    let how = TrainingOptions { validation, ..TrainingOptions::default() };
    let notes = load_bytes("1, yes\n2, no\n", "", how).unwrap().notes;
    assert_says(
        &notes,
        "\"yes.\" is read as \"yes\", as the training data spells it (the first of 2)",
    );
}

#[test]
fn whole_numbers_that_were_taken_for_classes_are_pointed_out() {
    let hints =
        |text, how| lines(&load_bytes(text, "", how).unwrap().notes).concat().contains("Regress");
    assert!(hints("a,visits\n1,0\n2,1\n3,2\n", TrainingOptions::default()));
    assert!(!hints("a,visits\n1,0\n2,1\n3,2\n", for_task(Task::Classify)));
    assert!(!hints("a,sick\n1,0\n2,1\n3,1\n", TrainingOptions::default()));
}
