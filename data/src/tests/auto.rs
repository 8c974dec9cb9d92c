//! Tables as they come: numbers, gaps, text and ids.

use warpmill::store::Model;
use warpmill::{Activation, Device, Encoding, Features, Mlp};

use super::files::{floats, npy};
use super::*;
use crate::{ErrorKind, OutputKind, Predictor, Recipe, ScalingChoice, Value};

pub fn auto() -> TrainingOptions {
    TrainingOptions { auto: true, ..TrainingOptions::default() }
}

/// These columns, and a label that is a quantity.
pub fn table(header: &str, rows: usize, row: impl Fn(usize) -> String) -> String {
    let rows = (0..rows).map(|at| format!("{},{}.5\n", row(at), at % 7));
    format!("{header},y\n{}", rows.collect::<String>())
}

pub fn load_auto(table: impl AsRef<[u8]>, words: &str) -> TrainingData {
    load_bytes(table, words, auto()).unwrap()
}

/// The network's inputs for one row of these columns.
pub fn inputs(data: &TrainingData, header: &str, row: &str) -> Vec<f32> {
    encode(data, format!("{header},y\n{row},0.5\n"), "").unwrap().0
}

/// One with the recipe of `data`, through its JSON, and random weights.
pub fn predictor(data: &TrainingData) -> Predictor {
    let (stream, recipe) = (Device::cpu().stream().unwrap(), &data.recipe);
    let builder = recipe
        .encodings()
        .into_iter()
        .fold(Mlp::builder(recipe.inputs()), |it, encoding| it.encode(encoding));
    let mlp = builder.dense(recipe.outputs(), Activation::Identity).build(&stream).unwrap();
    let mut model = Model::of(&mlp, &stream).unwrap();
    model.notes = recipe.to_notes();
    Predictor::new(&Device::cpu(), &model).unwrap()
}

fn clipped(z: f64) -> f32 {
    (z / (1.0 + (z / 3.0).powi(2)).sqrt()) as f32
}

/// Has a column of each kind. Each tenth row has gaps, and each of the last 20 a rare town.
fn mixed() -> String {
    table("id,size,when,kind,town,k", 120, |at| {
        let town = if at < 100 { at % 20 } else { at };
        match at % 10 {
            9 => format!("{at},,,,t{town},1"),
            _ => format!(
                "{at},{},2024-0{}-1{},{},t{town},1",
                at % 13,
                1 + at % 9,
                at % 7,
                ["a", "b"][at % 2]
            ),
        }
    })
}

#[test]
fn numbers_are_scaled_by_their_quartiles_and_clipped() {
    // The second has two values, and the third is mostly 0 with an outlier.
    let rows = [
        "1,0,0",
        "2,0,0",
        "3,0,0",
        "4,0,0",
        "5,1,0",
        "6,1,0",
        "7,0,0",
        "8,0,0",
        "9,0,0",
        "10,0,0",
        "11,0,4",
        "12,0,6",
        "1e6,1,1e9",
    ];
    let table = table("a,b,c", rows.len(), |at| rows[(at * 5) % rows.len()].into());
    let data = load_auto(&table, "");
    assert_eq!(inputs(&data, "a,b,c", "19,1,3"), [2.0, 1.0, 0.5].map(clipped));
    assert_eq!(inputs(&data, "a,b,c", "1e38,0,-1e38"), [3.0, 0.0, -3.0]);
    assert!(
        data.validation.is_none() && data.recipe.is_auto() && data.recipe.encodings().is_empty()
    );

    let scaled = |scaling, auto| {
        let how = TrainingOptions { scaling, auto, ..TrainingOptions::default() };
        inputs(&load_bytes(&table, "", how).unwrap(), "a,b,c", "19,1,3")
    };
    assert_eq!(scaled(ScalingChoice::None, true), [19.0, 1.0, 3.0]);
    assert_eq!(scaled(ScalingChoice::Robust, false), [2.0, 1.0, 0.5].map(clipped));
    let pairs =
        scaled(ScalingChoice::Standard, true).into_iter().zip(scaled(ScalingChoice::Auto, false));
    pairs.for_each(|(one, other)| assert!((one - other).abs() < 1e-6, "{one} {other}"));
}

#[test]
fn numbers_get_bins_between_their_quantiles() {
    // The squares from 0 to 36² in 3 bins, and a column of two values, which needs none.
    let table = table("a,b", 37, |at| format!("{},{}", (at * 5 % 37).pow(2), at % 2));
    let data = load_auto(&table, "");
    let bins = |a: &str| inputs(&data, "a,b", &format!("{a},1"))[1..4].to_vec();
    assert_eq!(data.recipe.inputs(), 1 + 3 + 1);
    assert_eq!(bins("-7"), [-0.5, -0.5, -0.5]);
    assert_eq!(bins("36"), [-0.25, -0.5, -0.5]);
    assert_eq!(bins("144"), [0.5, -0.5, -0.5]);
    assert_eq!(bins("936"), [0.5, 0.5, 0.0]);
    assert_eq!([bins("1296"), bins("1e30")], [[0.5; 3]; 2]);
    assert_eq!(bins(""), bins("324"));

    let without = TrainingOptions { scaling: ScalingChoice::Robust, ..auto() };
    assert_eq!(load_bytes(&table, "", without).unwrap().recipe.inputs(), 2);
    let json = serde_json::to_string(&data.recipe).unwrap().replace("144.0,576.0", "576.0,144.0");
    assert_refused(Recipe::from_json(&json), "damaged");
}

#[test]
fn training_and_later_rows_keep_the_digits_that_bins_need() {
    // Probabilities of which a third are tiny, stand-ins in the first rows, and times.
    let row = |at: usize| {
        let small =
            if at % 3 == 2 { 10f64.powi(-((at / 4) as i32)) } else { 0.3 + at as f64 / 500.0 };
        let marked = if at < 4 { 999_999_999.0 } else { (at * 7 % 120) as f64 / 100.0 };
        format!("{small:e},{marked},{}.5", 1_700_000_000 + at * 11 % 120)
    };
    let data = load_auto(table("p,q,t", 120, row), "");
    for at in [5, 50, 92, 119] {
        let (Features::Floats(trained), ..) = data.training.read_rows(&[at as u32]).unwrap() else {
            unreachable!()
        };
        let later = inputs(&data, "p,q,t", &row(at));
        assert!(
            trained.iter().zip(&later).all(|(x, y)| (x - y).abs() < 1e-4),
            "{trained:?} {later:?}"
        );
    }
    assert_ne!(inputs(&data, "p,q,t", "1e-25,1,17e8"), inputs(&data, "p,q,t", "1e-12,1,17e8"));
}

#[test]
fn arrays_have_gaps_too_and_bytes_stay_bytes() {
    let values = [1.0, 5.0, 0.5, f32::NAN, 5.0, 1.5, 3.0, 5.0, 2.5];
    let matrix = floats("3, 3", &values);
    let data = load_auto(&matrix, "");
    assert_eq!(
        encode(&data, &matrix, "").unwrap().0,
        [clipped(-0.5), 0.0, 0.0, 1.0, clipped(0.5), 0.0]
    );
    let bytes = load_auto(npy("|u1", "2, 3", &[0, 255, 0, 9, 3, 1]), "");
    assert_says(&bytes.notes, "2 features (divided by 255)");
}

#[test]
fn a_gap_is_an_input_unless_the_caller_says_otherwise() {
    let table = "a,b,c,y\n1,1,x,0.5\n,2,,1.5\n3,3,z,2.5\n4,4,x,\n";
    let data = load_auto(table, "");
    assert_says(&data.notes, "dropped 1 row for missing values: 1 in y");
    assert_says(&data.notes, "gaps are marked for the model in a, c");
    assert_eq!(inputs(&data, "a,b,c", ",,"), [0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    assert_eq!(inputs(&data, "a,b,c", "2,2,z"), [0.0, 0.0, 0.0, 0.0, 1.0, 0.0]);

    let row = [[Value::Missing; 3]];
    let notes = lines(predictor(&data).predict(&row).unwrap().notes());
    assert!(
        notes.len() == 1 && notes[0].contains("column \"b\": training had no gap"),
        "{notes:?}"
    );
    assert!(predictor(&data).missing(Missing::Error).predict(&row).is_err());
    assert_eq!(load_bytes(table, "missing=error", auto()).unwrap_err().problems().len(), 3);
    assert_says(&load_auto(table, "missing=drop").notes, "read 2 rows");
    assert_refused(load_bytes("a;y\n1,234;0\n5;1\n", "", auto()), "is ambiguous");
    assert_refused(load_bytes("a,y\n1,0\n5,1\n6,1\nTotal,2\n", "", auto()), "row of totals");
}

#[test]
fn text_is_one_hot_or_embedded_with_its_rare_values_pooled() {
    let data = load_auto(mixed(), "");
    let (header, width) = ("size,when,kind,town,k", data.recipe.inputs());
    assert_eq!(data.recipe.columns(), header.split(',').collect::<Vec<_>>());
    assert_eq!(width, 11 + 6 + 3 + 1);
    assert_eq!(
        data.recipe.encodings(),
        [Encoding::identity(0..20), Encoding::embedding(20, 21, 8)]
    );
    let id = |town| inputs(&data, header, &format!("1,2024-01-10,a,{town},1"))[width - 1];
    assert_eq!(["t0", "T19", "t110", "new", ""].map(id), [0.0, 19.0, 20.0, 20.0, 20.0]);
    assert_eq!(data.notes.iter().filter(|it| !it.to_string().contains("label is")).count(), 8);
    assert_eq!(data.recipe.describe().len(), 6);

    let two = load_auto("a,y\nyes,0.5\nno,1.5\n", "");
    assert_eq!(["yes", "no", "maybe"].map(|it| inputs(&two, "a", it)), [[-1.0], [1.0], [0.0]]);
    // With no rare value, an entry of their own would never be trained.
    let even = load_auto(table("a", 69, |at| format!("v{}", at % 17 + usize::from(at == 5))), "");
    assert_eq!(even.recipe.encodings(), [Encoding::embedding(0, 17, 8)]);
    assert_eq!(inputs(&even, "a", "new"), inputs(&even, "a", "v5"));
}

#[test]
fn rows_files_and_training_get_the_same_inputs() {
    let data = load_auto(mixed(), "");
    let again =
        TrainingOptions { model_recipe: Some(data.recipe.clone()), ..TrainingOptions::default() };
    let again = load_bytes(mixed(), "", again).unwrap();
    assert_eq!((again.checksum, &again.recipe), (data.checksum, &data.recipe));
    let resumed =
        TrainingOptions { resumed_recipe: Some(data.recipe.clone()), ..TrainingOptions::default() };
    assert_eq!(load_bytes(mixed(), "", resumed).unwrap().checksum, data.checksum);

    let (predictor, table) = (predictor(&data), mixed());
    let mut lines = table.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let names = lines.next().unwrap();
    let rows: Vec<Vec<Value>> =
        lines.map(|row| row.into_iter().map(Value::Text).collect()).collect();
    let values =
        |it: &crate::Predictions| it.iter().map(|it| it.unwrap().values()[0]).collect::<Vec<_>>();
    let mut from_file = Vec::new();
    let take = |batch: &crate::Predictions| -> Result<()> {
        from_file.extend(values(batch));
        Ok(())
    };
    predictor.predict_file(input(&table).unwrap(), &options(""), take).unwrap();
    assert_eq!(values(&predictor.predict_named(&names, &rows).unwrap()), from_file);
}

#[test]
fn only_training_rows_are_learnt_from() {
    let later = format!("{}500,1e9,1999-01-01 10:00,c,t500,2,1e9\n", mixed());
    let limited = TrainingOptions { limit: Some(120), ..auto() };
    assert_eq!(load_bytes(later, "", limited).unwrap().recipe, load_auto(mixed(), "").recipe);
    let held_out = TrainingOptions { validation: Some(Validation::Share(0.5)), ..auto() };
    let data = load_bytes(mixed(), "", held_out).unwrap();
    assert_says(&data.notes, "left out as ids: id");
    assert_says(&data.notes, "60 held out");
}

#[test]
fn ids_are_left_out_and_measurements_are_not() {
    let header = "n,customerID,name,year,day,height,store_id,price_index";
    let table = table(header, 30, |at| {
        let (scattered, day) = (1000 + at * 37 % 101, at + 1);
        format!(
            "{at},{scattered},p{at},{},{day},{},{},{scattered}",
            1990 + at,
            150 + 2 * at,
            at % 4
        )
    });
    let data = load_auto(&table, "");
    assert_says(&data.notes, "left out as ids: n, customerID, name; `include`");
    assert_says(&data.notes, "column \"year\": it could be an id");
    assert_eq!(load_auto(&table, "include=n,name,1").recipe.columns().len(), 8);
    assert_refused(load_bytes(&table, "include=absent", auto()), "no column \"absent\"");
    assert_eq!(
        load_auto(super::auto::table("x", 30, |at| at.to_string()), "").recipe.columns(),
        ["x"]
    );
    // Past the limit of one-hot encoding.
    let long = super::auto::table("name,x", 1200, |at| format!("p{at},{}", at % 5));
    assert_eq!(load_auto(long, "").recipe.columns(), ["x"]);
}

#[test]
fn a_nameless_table_that_may_lack_its_id_gets_a_warning() {
    let predictor = predictor(&load_auto(table("id,a", 30, |at| format!("{at},{}", at % 5)), ""));
    let warns = |rows: &str| {
        let take = |_: &crate::Predictions| -> Result<()> { Ok(()) };
        let report = predictor.predict_file(input(rows).unwrap(), &options(""), take).unwrap();
        lines(&report.notes).iter().any(|line| line.contains("to have the id (id) and no label"))
    };
    assert_eq!(["3,2\n", "3\n", "7,3,2.5\n", "a,y\n3,2\n"].map(warns), [true, false, false, false]);
}

#[test]
fn numbers_with_one_unit_are_numbers() {
    let table = |row: &dyn Fn(usize) -> String| -> String {
        (0..30).fold("fee,mass,price\n".into(), |all, at| all + &row(at * at % 31 + at) + "\n")
    };
    let data = load_auto(table(&|x| format!("-${x},{x}.5 kg,€{x}.25")), "");
    assert_says(&data.notes, "with a unit: fee ($), mass (kg), price (€)");
    assert_eq!(data.checksum, load_auto(table(&|x| format!("-{x},{x}.5,{x}.25")), "").checksum);
    let predict = |row: [Value; 2]| predictor(&data).predict(&[row]).unwrap();
    let [spelt, bare] = [["$-3".into(), "4kg".into()], [(-3.0).into(), 4.0.into()]].map(predict);
    assert_eq!(spelt.get(0).unwrap().values(), bare.get(0).unwrap().values());
    assert_says(predict(["$-3".into(), "4 lb".into()]).notes(), "\"4 lb\" is not a number");
    for units in [["kg", "lb", "kg"], ["k", "k", ""], ["-", "-", "-"]] {
        let mixed = load_auto(table(&|x| format!("{},{x}{},0.{x}", x % 4, units[x % 3])), "");
        assert_says(&mixed.notes, "different units or signs, so it is taken as text");
    }
}

#[test]
fn a_comma_in_dollars_sets_off_thousands() {
    let load = |cell: fn(usize) -> String| load_bytes(table("fee", 30, cell), "", auto());
    let data = load(|at| format!("\"${},250\"", at * at + 1)).unwrap();
    assert_eq!(data.checksum, load(|at| format!("{}250", at * at + 1)).unwrap().checksum);
    let predictions = predictor(&data).predict(&[["$5,000".into()], [5000.0.into()]]).unwrap();
    assert_eq!(predictions.get(0).unwrap().values(), predictions.get(1).unwrap().values());
    assert_refused(load(|at| format!("\"{},250 kg\"", at * at + 1)), "is ambiguous");
}

#[test]
fn a_count_is_told_from_classes() {
    let load = |name: &str, rows: &[usize], how| {
        let labels = rows.iter().enumerate().flat_map(|(label, &rows)| vec![label; rows]);
        let rows: String = labels.map(|label| format!("0.{label},{label}\n")).collect();
        load_bytes(format!("x,{name}\n{rows}"), "", how).unwrap()
    };
    let (count, flat, ragged) = ([20, 50, 40, 20, 8, 2], [30; 6], [90, 5, 80, 5, 40, 5]);
    for (name, rows) in [("y", count), ("rating", flat), ("species_count", flat), ("n_types", flat)]
    {
        let data = load(name, &rows, auto());
        assert_eq!(data.recipe.output_kind(), OutputKind::Values);
        assert_says(&data.notes, "for classes, use `Task::Classify`");
    }
    let plain = TrainingOptions::default();
    for (name, rows, how) in [
        ("y", flat, auto()),
        ("y", ragged, auto()),
        ("class_number", count, auto()),
        ("y", count, plain),
    ] {
        let data = load(name, &rows, how);
        assert_eq!(data.recipe.classes().len(), 6);
        assert_says(&data.notes, "use `Task::Regress`");
    }
}

#[test]
fn a_table_with_little_to_learn_gives_a_result_or_one_line() {
    assert_refused(load_bytes("x,y\n1,\n2,NA\n", "", auto()), "column \"y\": no row has a label");
    assert_refused(load_bytes("x,y\n1,a\n2,a\n", "", auto()), "every label is a");
    assert!(
        load_bytes(mixed().replace("id,", "n,"), "", TrainingOptions { limit: Some(0), ..auto() })
            .is_err()
    );
    let data = load_auto("x,e,t,y\n1,,a,0.5\n1,,a,1.5\n", "");
    assert_says(&data.notes, "no column varies");
    assert_eq!(inputs(&data, "x,e,t", "2,3,b"), [0.0]);
}

#[test]
fn a_damaged_recipe_is_refused_or_harmless() {
    let recipe = load_auto(mixed(), "").recipe;
    let json = serde_json::to_string(&recipe).unwrap();
    assert_eq!(Recipe::from_json(&json).unwrap(), recipe);
    assert!(json.contains(r#""scaling":{"columns":[{"kind":"number","centre":"#), "{json}");
    for (from, to) in [
        (r#""values":2"#, r#""values":18446744073709551615"#),
        (r#""values":20"#, r#""values":19"#),
        (r#""others":20"#, r#""others":21"#),
        (r#""features":8"#, r#""features":0"#),
        (r#""scale":"#, r#""scale":-"#),
        (r#""clip":true"#, r#""clip":true,"new":1"#),
        (r#""columns":5"#, r#""columns":6"#),
        (r#""categories":{"2""#, r#""categories":{"1""#),
    ] {
        assert!(json.contains(from), "{from}");
        let error = Recipe::from_json(&json.replacen(from, to, 1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged, "{to}");
    }
    let newer = json.replace("one-hot", "other").replace(r#""revision":1"#, r#""revision":2"#);
    assert_refused(Recipe::from_json(&newer), "from a newer warpmill");
}
