use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use warpmill::store::Model;
use warpmill::{Activation, Device, Encoding, LayerWeights, Mlp};

use super::files::{floats, gzip, npy};
use super::*;
use crate::{Error, ErrorKind, Predictions, Predictor, Report, Value};

/// `size` has the mean 20 and the deviation 10, and `price` 300 and 100.
const HOUSES: &str = "size,town,price\n10,Ayr,200\n30,Rye,400\n";

/// A linear model with these weights and no bias.
fn linear(weight: &[f32]) -> Model {
    let stream = Device::cpu().stream().unwrap();
    let mut mlp = Mlp::builder(weight.len()).dense(1, Activation::Identity).build(&stream).unwrap();
    mlp.write_layer(&stream, 0, &LayerWeights { weight: weight.to_vec(), bias: vec![0.0] })
        .unwrap();
    Model::of(&mlp, &stream).unwrap()
}

fn with_recipe(mut model: Model, table: &str) -> Model {
    model.notes = load_all(table, "").unwrap().recipe.to_notes();
    model
}

fn predictor(model: &Model) -> Predictor {
    Predictor::new(&Device::cpu(), model).unwrap()
}

/// The price is 100 + 10 size, and 50 more in Rye.
fn houses() -> Predictor {
    predictor(&with_recipe(linear(&[1.0, 0.0, 0.5]), HOUSES))
}

fn values(predictions: &Predictions) -> Vec<Option<f64>> {
    predictions.iter().map(|row| row.map(|row| row.values()[0].round())).collect()
}

/// Each row as its kept cells and its value, like `a7:300`.
fn run(predictor: &Predictor, file: impl AsRef<[u8]>, words: &str) -> Result<(String, Report)> {
    let mut rows = Vec::new();
    let report = predictor.predict_file(input(file)?, &options(words), |batch| {
        for (row, value) in values(batch).into_iter().enumerate() {
            let value = value.map_or("-".into(), |value| value.to_string());
            rows.push([batch.kept(row), &[value]].concat().join(":"));
        }
        Ok::<_, Error>(())
    })?;
    assert_eq!(report.rows, rows.len());
    Ok((rows.join(" "), report))
}

#[test]
fn raw_rows_are_taken_by_position_or_name_from_several_threads() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (folder.path().join("first"), folder.path().join("second"));
    with_recipe(linear(&[1.0, 0.0, 0.5]), HOUSES).write(&first).unwrap();
    let stream = Device::cpu().stream().unwrap();
    Mlp::load(&stream, &first).unwrap().copy_to(&stream).unwrap().save(&stream, &second).unwrap();
    let predictor = &Predictor::load(&Device::cpu(), &second).unwrap();
    assert_eq!(predictor.recipe().columns(), ["size", "town"]);
    std::thread::scope(|scope| {
        for size in [5.0, 15.0, 25.0] {
            scope.spawn(move || {
                let wanted = [Some(100.0 + 10.0 * size), Some(150.0 + 10.0 * size)];
                let text = size.to_string();
                let rows = [[size.into(), "Ayr".into()], [Value::Text(&text), " RYE".into()]];
                assert_eq!(values(&predictor.predict(&rows).unwrap()), wanted);
                let rows = rows.map(|[size, town]| [town, Value::Missing, size]);
                let named = predictor.predict_named(&["Town", "other", "size"], &rows);
                assert_eq!(values(&named.unwrap()), wanted);
            });
        }
    });
}

#[test]
fn a_raw_row_that_is_wrong_is_an_error_or_a_note() {
    let rows = [[Value::Missing, "Rye".into()], [30.0.into(), "Oz".into()]];
    assert_refused(
        houses().predict(&rows),
        "row 0 (counting from 0), column \"size\": the value is missing",
    );
    let filled = houses().missing(Missing::Fill).predict(&rows).unwrap();
    assert_eq!(values(&filled), [Some(350.0), Some(400.0)]);
    assert_says(filled.notes(), "\"Oz\" was not in the training data");
    assert_eq!(
        values(&houses().missing(Missing::Drop).predict(&rows).unwrap()),
        [None, Some(400.0)]
    );
    assert_refused(houses().predict(&[[1.0.into()]]), "it has 1 value, not 2");
    assert_refused(houses().predict(&[[f64::INFINITY.into(), "Ayr".into()]]), "is not a number");
    assert_refused(houses().predict_named(&["size"], &[[1.0.into()]]), "the model needs: town");
}

#[test]
fn every_record_has_its_row() {
    let text = "id,size,town\n,,\n007,10,Ayr\n\n# remark\n , ,\n\"b,\",30,Rye\nc,,Rye\n,,\n";
    let dropped = run(&houses(), text, "keep=id missing=drop").unwrap().0;
    assert_eq!(dropped, ":- 007:200 :- b,:450 c:- :-");
    let filled = run(&houses(), text, "keep=2 missing=fill").unwrap().0;
    assert_eq!(filled, ":300 Ayr:200 :300 Rye:450 Rye:350 :300");
    let (rows, report) = run(&houses(), "10,Ayr\n,\n30,Ayr\n", "").unwrap();
    assert_eq!(rows, "200 - 400");
    assert_says(&report.notes, "line 2: the row is empty");

    let one_column = predictor(&with_recipe(linear(&[1.0]), "size,price\n10,200\n30,400\n"));
    assert_eq!(run(&one_column, "size\n\n10\n\n\n30\n\"\"\n\n", "").unwrap().0, "- 200 - - 400 -");
    assert_refused(
        run(&houses(), "size,town\n10,Ayr\nsize,town\n30,Rye\n", ""),
        "line 3: the header is repeated",
    );
}

#[test]
fn a_kept_column_does_not_shift_those_that_are_matched_by_position() {
    assert_eq!(
        run(&houses(), "k1,10,Ayr,200\nk2,30,Rye,400\n", "keep=0").unwrap().0,
        "k1:200 k2:450"
    );
    assert_refused(
        run(&houses(), "7,10,Ayr\n8,30,Rye\n", "keep=0"),
        "could be an input or an extra one",
    );
    let plain = predictor(&linear(&[1.0, 10.0]));
    assert_eq!(run(&plain, "id,a,b\n7,1,2\n", "keep=id").unwrap().0, "7:21");
    assert_eq!(run(&plain, "a,b\n1,2\n", "keep=a").unwrap().0, "1:21");
    assert_refused(run(&plain, "id,a\n7,1\n", "ignore=id"), "the model takes 2");
}

#[test]
fn far_values_are_warned_about_and_a_prediction_is_finite() {
    let (_, report) = run(&houses(), "size,town\n35,Ayr\n4000,Ayr\n-900,Rye\n", "").unwrap();
    let warning = "warning: file: line 3, column \"size\": 4000 is far outside the training range, \
                   10 to 30 (the first of 2)";
    assert_eq!(lines(&report.notes), [warning]);
    let error = run(&predictor(&linear(&[100.0])), "a\n1\n1e37\n", "").unwrap_err();
    assert_eq!((error.kind(), error.problems()[0].line()), (ErrorKind::NotFinite, Some(3)));
}

/// Counts the bytes that have been read.
struct Counted(Cursor<Vec<u8>>, Arc<AtomicUsize>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count, Ordering::Relaxed))
    }
}

#[test]
fn a_pipe_is_predicted_as_it_comes() {
    // The model is wide, so that a batch is short.
    let predictor = predictor(&linear(&[1.0; 1024]));
    let table = ("1,".repeat(1023) + "1\n").repeat(3000).into_bytes();
    for file in [table, npy("|u1", "3000, 1024", &[255].repeat(3000 * 1024))] {
        let (size, taken) = (file.len(), Arc::new(AtomicUsize::new(0)));
        let input = Input::from_reader("pipe", Counted(Cursor::new(file), taken.clone())).unwrap();
        let stopped = predictor.predict_file(input, &options(""), |batch| {
            assert_eq!(values(batch), [Some(1024.0); 1024]);
            Err(Box::<dyn std::error::Error>::from("enough"))
        });
        assert_eq!(stopped.unwrap_err().to_string(), "enough");
        assert!(taken.load(Ordering::Relaxed) < size / 2);
    }
}

#[test]
fn rows_and_labels_stay_together_across_batches() {
    let row = |row: usize| {
        if row % 1000 == 999 { format!("{row},,1\n") } else { format!("{row},{row},{row}\n") }
    };
    let text = format!("id,a,label\n{}", (0..33_000).map(row).collect::<String>());
    let (rows, report) =
        run(&predictor(&linear(&[1.0])), gzip(text.as_bytes()), "keep=id missing=drop").unwrap();
    let wanted = (0..33_000)
        .map(|row| if row % 1000 == 999 { format!("{row}:-") } else { format!("{row}:{row}") });
    assert!(rows.split(' ').eq(wanted));
    let score = report.score.unwrap();
    assert_eq!((score.rows(), score.metrics().rmse.clone()), (32_967, vec![0.0]));

    let pairs: Vec<f32> = (0..33_000).flat_map(|row| [row as f32; 2]).collect();
    let score =
        run(&predictor(&linear(&[1.0])), floats("33000, 2", &pairs), "").unwrap().1.score.unwrap();
    assert_eq!((score.rows(), score.metrics().mae.clone()), (33_000, vec![0.0]));
}

#[test]
fn a_model_with_an_embedding_is_given_its_ids_as_they_are() {
    let stream = Device::cpu().stream().unwrap();
    let builder = Mlp::builder(1).encode(Encoding::embedding(0, 3, 1));
    let mut mlp = builder.dense(1, Activation::Identity).without_bias().build(&stream).unwrap();
    mlp.write_parameter(&stream, "0.weight", &[5.0, 6.0, 7.0]).unwrap();
    mlp.write_parameter(&stream, "2.weight", &[1.0]).unwrap();
    let predictor = predictor(&Model::of(&mlp, &stream).unwrap());
    assert_eq!(run(&predictor, "id\n2\n0\n", "").unwrap().0, "7 5");
    assert_eq!(run(&predictor, npy("|u1", "2", &[1, 2]), "").unwrap().0, "6 7");
    assert_eq!(run(&predictor, "id\n3\n", "").unwrap_err().kind(), ErrorKind::Backend);
}

#[test]
fn an_unnamed_index_can_be_kept() {
    let (rows, _) = run(&houses(), ",size,town\nr7,10,Ayr\n", "keep=index,town").unwrap();
    assert_eq!(rows, "r7:Ayr:200");
}

#[test]
fn a_file_of_only_empty_records_has_its_rows() {
    assert_eq!(run(&houses(), ",\n,\n", "").unwrap().0.matches('-').count(), 2);
}
