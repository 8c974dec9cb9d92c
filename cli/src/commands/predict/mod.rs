//! `warpmill predict`.

mod output;
mod writer;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use warpmill::Activation;
use warpmill_data::internal::{counted, shortened};
use warpmill_data::{Predictor, Recipe, Score, Task};

use self::output::Output;
use self::writer::PredictionWriter;
use crate::console::{Usage, notice, six_digits};
use crate::devices::DeviceOptions;
use crate::reading::{self, ReadFlags};
use crate::{flags, model};

#[derive(clap::Args)]
pub struct Options {
    /// A model or checkpoint file, or a folder of results
    #[arg(long, value_name = "MODEL")]
    model: PathBuf,
    /// A file or folder of IDX, NumPy or CSV data, or - for standard input. Of a training and a
    /// test set, the test set
    #[arg(long, value_name = "PATH|mnist")]
    data: PathBuf,
    /// The CSV file to write [default: -, standard output]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A JSON file to write the score to, or - for standard output. The data must have labels
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
    /// Columns to copy to the output, such as ids
    #[arg(long, value_name = "COLUMNS", allow_negative_numbers = true)]
    keep: Vec<String>,
    /// For a model from PyTorch: what follows each hidden layer [default: relu]
    #[arg(long, value_name = "NAME", value_parser = flags::activation())]
    activation: Option<Activation>,
    /// For a model from PyTorch: what its outputs are [default: classify, unless there is one]
    #[arg(long, value_parser = flags::task())]
    task: Option<Task>,
    #[command(flatten)]
    reading: ReadFlags,
}

pub fn run(options: Options, devices: &DeviceOptions) -> Result<()> {
    let out = options.out.as_deref().unwrap_or(Path::new("-"));
    if options.metrics.as_deref().is_some_and(|metrics| output::is_same_place(metrics, out)) {
        let problem = "--metrics and --out name the same place; give each a file of its own";
        return Err(Usage(problem.into()).into());
    }
    let device = devices.open_one("predict")?;
    let (mut model, recipe) = model::read(&options.model)?;
    if let Some(activation) = options.activation {
        model = model::with_activation(model, activation)?;
    }
    let predictor = Predictor::new(&device, &model);
    let mut predictor = predictor.with_context(|| options.model.display().to_string())?;
    drop(model);
    if let Some(task) = options.task {
        if recipe.is_some() {
            notice!("warning: the model says what its outputs are, so --task has no effect");
        }
        predictor = predictor.task(task);
    }
    reading::show(predictor.notes());

    let (input, mut read) = (reading::open(&options.data)?, options.reading.options());
    read.keep = options.keep;
    let sources = [&options.data, &options.model].into_iter().chain(&read.labels);
    let sources: Vec<&Path> = sources.map(PathBuf::as_path).chain(input.paths()).collect();
    let mut output = Output::open(out, &sources)?;
    let metrics = options.metrics.map(|path| Output::open(&path, &sources)).transpose()?;
    let mut writer = PredictionWriter::new(predictor.recipe(), output.is_terminal());
    let report = predictor.predict_file(input, &read, |batch| output.write(writer.text(batch)?))?;
    reading::show(&report.notes);
    let json = report.score.as_ref().filter(|score| score.rows() > 0).map(Score::to_json);
    ensure!(
        metrics.is_none() || json.is_some(),
        "no row of {} has a label, so there is no score; leave out --metrics",
        report.name
    );
    output.finish()?;
    if let Some((mut metrics, json)) = metrics.zip(json) {
        metrics.write(&json)?;
        metrics.finish()?;
    }
    notice!("predicted {} of {} on {device}", counted(report.rows, "row"), report.name);
    report.score.iter().for_each(|score| show_score(score, predictor.recipe()));
    Ok(())
}

fn show_score(score: &Score, recipe: &Recipe) {
    if score.rows() == 0 {
        return notice!("no row has a label, so there is no score");
    }
    let (rows, names) = (counted(score.rows(), "labelled row"), recipe.output_names());
    if let Some(accuracy) = score.metrics().accuracy {
        let unknown = match score.unknown_class_rows() {
            0 => String::new(),
            count => format!(", {count} of them of a class that the model does not have"),
        };
        notice!("accuracy {} on {rows}{unknown}", six_digits(accuracy));
    }
    for ((name, &rmse), &mae) in names.iter().zip(&score.metrics().rmse).zip(&score.metrics().mae) {
        let of = if names.len() > 1 { format!("{}: ", shortened(name)) } else { String::new() };
        notice!("{of}RMSE {}, MAE {} on {rows}", six_digits(rmse), six_digits(mae));
    }
    notice!("{score}");
}
