//! The readers and the predictor, on files that the tests write.

mod arrays;
mod auto;
mod comments;
mod damage;
mod dates;
mod ensembles;
mod files;
mod folders;
mod labels;
mod memory;
mod predictor;
mod problems;
mod ranges;
mod scores;
mod tables;

use std::io::Cursor;
use std::path::Path;

use warpmill::{Features, Targets};

use crate::frame::Frame;
use crate::locate::Files;
use crate::reading::{Purpose, Reading};
use crate::source::Source;
use crate::{
    Input, Message, Missing, ReadOptions, Result, Task, TrainingData, TrainingOptions, Validation,
};

/// The options in `words`, such as `label=a missing=fill`.
fn options(words: &str) -> ReadOptions {
    let mut options = ReadOptions::default();
    for word in words.split_whitespace() {
        match word.split_once('=').unwrap() {
            ("label", column) => options.label.push(column.into()),
            ("ignore", column) => options.ignore.push(column.into()),
            ("categorical", column) => options.categorical.push(column.into()),
            ("include", column) => options.include.push(column.into()),
            ("keep", column) => options.keep.push(column.into()),
            ("missing", "error") => options.missing = Missing::Error,
            ("missing", "fill") => options.missing = Missing::Fill,
            ("missing", "drop") => options.missing = Missing::Drop,
            ("header", answer) => options.header = Some(answer == "yes"),
            ("decimal", mark) => options.decimal = mark.chars().next(),
            _ => panic!("{word} is no option"),
        }
    }
    options
}

/// A table, a matrix or an archive. It is a pipe if it is long.
fn input(bytes: impl AsRef<[u8]>) -> Result<Input> {
    Input::from_reader("file", Cursor::new(bytes.as_ref().to_vec()))
}

fn read(bytes: impl AsRef<[u8]>, words: &str) -> Result<Frame> {
    Reading::new(&options(words), Purpose::NewModel).read(&input(bytes)?.main, None)
}

/// Reads features and labels that are in memory.
fn read_pair(features: &[u8], labels: &[u8]) -> Result<Frame> {
    let (features, labels) = (Source::memory("x", features), Some(Source::memory("y", labels)));
    let files = Files { features, labels, only_features: false };
    Reading::new(&ReadOptions::default(), Purpose::NewModel).read(&files, None)
}

fn load(path: &Path, words: &str) -> Result<TrainingData> {
    TrainingData::load(Input::open(path)?, &options(words), TrainingOptions::default())
}

/// Loads `bytes`, with every row for training unless `how` has others to validate on.
fn load_bytes(bytes: impl AsRef<[u8]>, words: &str, how: TrainingOptions) -> Result<TrainingData> {
    let validation = how.validation.or(Some(Validation::Share(0.0)));
    TrainingData::load(input(bytes)?, &options(words), TrainingOptions { validation, ..how })
}

fn load_all(bytes: impl AsRef<[u8]>, words: &str) -> Result<TrainingData> {
    load_bytes(bytes, words, TrainingOptions::default())
}

fn for_task(task: Task) -> TrainingOptions {
    TrainingOptions { task: Some(task), ..TrainingOptions::default() }
}

/// What the network is given for the rows in `bytes`, by the recipe of `data`.
fn encode(
    data: &TrainingData,
    bytes: impl AsRef<[u8]>,
    words: &str,
) -> Result<(Vec<f32>, Targets)> {
    let options = options(words);
    let reading = Reading::new(&options, Purpose::Learning(&data.recipe));
    Ok(
        match data
            .recipe
            .examples(&mut reading.read(&input(bytes)?.main, None)?, Default::default())?
        {
            (Features::Floats(values), targets) => (values, targets),
            (Features::Bytes { values, .. }, targets) => {
                (values.into_iter().map(f32::from).collect(), targets)
            }
            other => panic!("{other:?} are not in memory"),
        },
    )
}

/// The features, as the file had them.
fn numbers(frame: &Frame) -> Vec<f64> {
    (0..frame.rows * frame.width)
        .map(|at| frame.value(at / frame.width, at % frame.width))
        .collect()
}

/// The labels, as the file had them.
fn spelt_labels(frame: &Frame) -> Vec<String> {
    let labels = frame.labels.as_ref().unwrap();
    (0..labels.values.len()).map(|at| labels.spell(labels.key(at))).collect()
}

fn lines(messages: &[Message]) -> Vec<String> {
    messages.iter().map(Message::to_string).collect()
}

#[track_caller]
fn assert_says(messages: &[Message], words: &str) {
    let lines = lines(messages);
    assert!(lines.iter().any(|line| line.contains(words)), "wanted {words:?}: {lines:#?}");
}

/// The file has one problem, with these `words`.
#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let Err(error) = outcome else { panic!("wanted an error with {words:?}") };
    let message = error.to_string();
    assert!(message.contains(words) && !message.contains('\n'), "wanted {words:?}: {message}");
}
