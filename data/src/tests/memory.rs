//! Rows in memory are read as a file of them is.

use std::ops::ControlFlow;

use warpmill::{Dataset, Device, Features, Targets};

use super::{assert_refused, assert_says, load_bytes};
use crate::memory::{Column, Labels, Numbers, Rows};
use crate::poll::Poll;
use crate::{
    Input, Missing, Plan, Predictor, ReadOptions, Result, ScalingChoice, TrainingData,
    TrainingOptions, Validation,
};

fn texts(words: &str) -> Vec<String> {
    words.split(',').map(String::from).collect()
}

fn auto() -> TrainingOptions {
    TrainingOptions { auto: true, ..TrainingOptions::default() }
}

fn as_is() -> TrainingOptions {
    let (scaling, validation) = (ScalingChoice::None, Some(Validation::Share(0.0)));
    TrainingOptions { scaling, validation, ..TrainingOptions::default() }
}

fn from_memory(rows: Rows, options: TrainingOptions) -> Result<TrainingData> {
    TrainingData::from_memory(&rows, &ReadOptions::default(), options)
}

fn contents(data: &Dataset) -> (Vec<f32>, Targets, Option<Vec<f32>>) {
    match data.read_rows(&(0..data.rows() as u32).collect::<Vec<_>>()).unwrap() {
        (Features::Floats(values), targets, weights) => (values, targets, weights),
        other => panic!("{other:?} are not numbers"),
    }
}

#[test]
fn columns_get_the_recipe_the_numbers_and_the_predictions_of_their_file() {
    let ids: Vec<i64> = (2..42).collect();
    let size = |&id: &i64| if id % 7 == 0 { f64::NAN } else { 1.7e9 + (id * id % 17) as f64 / 8.0 };
    let sizes: Vec<f64> = ids.iter().map(size).collect();
    let towns: Vec<i64> = ids.iter().map(|id| id % 4 - 1).collect();
    let days: Vec<i64> = ids.iter().map(|id| id * 5 % 28).collect();
    let dates: Vec<String> = (1..=28).map(|day| format!("2024-02-{day:02}")).collect();
    let indices: Vec<u32> = ids.iter().map(|id| (id % 3 % 2) as u32).collect();
    let (names, town_names, classes) = (texts("n,size,town,day"), texts("a,b,c"), texts("no,yes"));

    let mut file = "n,size,town,day,label\n".to_owned();
    for row in 0..ids.len() {
        let town = usize::try_from(towns[row]).map_or("", |code| &town_names[code]);
        let (day, label) = (&dates[days[row] as usize], &classes[indices[row] as usize]);
        file += &format!("{},{},{town},{day},{label}\n", ids[row], sizes[row]);
    }
    let columns = [
        Column::Integers(&ids),
        Column::Numbers(&sizes),
        Column::Texts { codes: &towns, values: &town_names },
        Column::Texts { codes: &days, values: &dates },
    ];
    let labels = Labels::Classes { indices: &indices, classes: &classes };
    let rows = Rows::columns(&columns).names(&names).labels(labels);
    let (ours, theirs) =
        (from_memory(rows, auto()).unwrap(), load_bytes(&file, "", auto()).unwrap());
    assert_eq!(ours.recipe.columns(), texts("size,town,day"));
    assert_eq!(ours.recipe, theirs.recipe);
    assert_eq!(contents(&ours.training), contents(&theirs.training));

    let plan = Plan { hidden: vec![4], epochs: 1, ..Plan::default() };
    let model = plan.fit(&Device::cpu(), &ours, |_| ()).unwrap();
    let (predictor, mut wanted) = (Predictor::new(&Device::cpu(), &model).unwrap(), Vec::new());
    let input = Input::from_reader("file", std::io::Cursor::new(file)).unwrap();
    let take = |batch: &crate::Predictions| -> Result<()> {
        wanted.extend(batch.clone().into_values());
        Ok(())
    };
    predictor.predict_file(input, &ReadOptions::default(), take).unwrap();
    assert_eq!(predictor.predict_memory(&rows).unwrap().into_values(), wanted);
}

#[test]
fn no_text_is_taken_for_a_gap_a_comment_or_a_header() {
    let (names, words) = (texts("word,store"), texts("NA,#1,word,\"quoted;\nline"));
    let (codes, stores) = ([0, 1, 2, 3, 0, 1], texts("10,20,store,40"));
    let columns = [
        Column::Texts { codes: &codes, values: &words },
        Column::Categories { codes: &codes, values: &stores },
    ];
    let labels = Labels::Values { values: &[1.0; 6], width: 1 };
    let data = from_memory(Rows::columns(&columns).names(&names).labels(labels), as_is()).unwrap();
    assert_eq!(data.training.rows(), 6);
    assert_eq!(data.recipe.categories(0), Some(&words[..]));
    assert_eq!(data.recipe.categories(1), Some(&stores[..]));
}

#[test]
fn classes_keep_their_order_even_with_no_row() {
    let classes = texts("9,10,absent");
    let labels = Labels::Classes { indices: &[1, 0], classes: &classes };
    let rows = Rows::matrix(Numbers::F32(&[1.0, 200.0]), 1).labels(labels).weights(&[1.0, 3.0]);
    let data = from_memory(rows, as_is()).unwrap();
    assert_eq!(data.recipe.classes(), classes);
    let wanted = (vec![1.0, 200.0], Targets::Classes(vec![1, 0]), Some(vec![1.0, 3.0]));
    assert_eq!(contents(&data.training), wanted);
}

#[test]
fn a_dropped_row_takes_its_label_and_weight_along() {
    let labels = Labels::Values { values: &[10.0, 20.0, 30.0], width: 1 };
    let (numbers, read) =
        ([1.0, f64::NAN, 3.0], ReadOptions { missing: Missing::Drop, ..ReadOptions::default() });
    for rows in
        [Rows::matrix(Numbers::F64(&numbers), 1), Rows::columns(&[Column::Numbers(&numbers)])]
    {
        let rows = rows.labels(labels).weights(&[4.0, 5.0, 6.0]);
        let data = TrainingData::from_memory(&rows, &read, as_is()).unwrap();
        let targets = Targets::Values { values: vec![10.0, 30.0], width: 1 };
        assert_eq!(contents(&data.training), (vec![1.0, 3.0], targets, Some(vec![4.0, 6.0])));
        assert_says(&data.notes, "dropped 1 row");
    }
}

#[test]
fn problems_name_the_row_and_the_column() {
    let (names, labels) = (texts("x"), Labels::Values { values: &[1.0, 2.0], width: 1 });
    let load = |rows: Rows| from_memory(rows.names(&names), as_is());
    for (number, words) in [(f64::NAN, "missing"), (f64::INFINITY, "infinity")] {
        let (numbers, place) = ([0.0, number], "row 1 (counting from 0), column \"x\"");
        let columns = [Column::Numbers(&numbers)];
        for rows in [Rows::matrix(Numbers::F64(&numbers), 1), Rows::columns(&columns)] {
            assert_refused(load(rows.labels(labels)), &format!("X: {place}: the value is {words}"));
        }
    }
    let matrix = |numbers| Rows::matrix(Numbers::U8(numbers), 1);
    assert_refused(load(matrix(&[1, 2, 3]).labels(labels)), "y: it has 2 labels");
    assert_refused(load(matrix(&[1, 2]).labels(labels).weights(&[1.0, -1.0])), "row 1");
    assert_refused(load(matrix(&[1, 2])), "no labels");
    let columns = [Column::Texts { codes: &[0, 1], values: &names }];
    assert_refused(load(Rows::columns(&columns).labels(labels)), "the code 1 has no text");
}

#[test]
fn the_caller_can_stop_the_preprocessing_and_the_score() {
    let values = [1.0, 2.0, 4.0, 8.0];
    let labels = Labels::Values { values: &values, width: 1 };
    let rows = Rows::matrix(Numbers::F64(&values), 1).labels(labels);
    let stop = Poll::new(&|| ControlFlow::Break(()));
    assert!(from_memory(rows.polling(stop), auto()).unwrap_err().to_string().contains("stopped"));

    let data = from_memory(rows, auto()).unwrap();
    let run = Plan::auto(&data).start(&Device::cpu_with_threads(1).unwrap(), &data).unwrap();
    assert!(run.score().is_ok() && run.score_polling(stop).is_err());
}
