//! `fit` and `partial_fit`: from arrays and settings to a new model. The old one is not changed.

use std::cell::RefCell;

use pyo3::prelude::*;
use warpmill::store::Model;
use warpmill::{Loss, OptimizerState};
use warpmill_data::memory::Labels;
use warpmill_data::{Plan, ReadOptions, ScalingChoice, TrainingData, TrainingOptions, Validation};

use super::console::{Console, exception, worded};
use super::fitted::FittedModel;
use super::input::{Data, Examples};
use super::settings::{Settings, SklearnSettings};
use super::sklearn;
use crate::device::Device;
use crate::error::Result;
use crate::gil;

/// What one call leaves to the next, beside the model.
#[derive(Clone, Default, FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct Progress {
    pub rows_seen: u64,
    pub best_loss: Option<f64>,
    pub best_score: Option<f64>,
    /// The latest epochs in a row that gained less than the tolerance.
    pub stalled_epochs: u64,
    /// The learning rate, once a rule has changed it.
    pub rate: Option<f64>,
}

/// How this call went.
#[derive(Default, IntoPyObject)]
pub struct Report {
    pub progress: Progress,
    pub losses: Vec<f64>,
    /// On the validation rows, with scikit-learn's early stopping.
    pub scores: Vec<f64>,
    pub is_unconverged: bool,
    notes: Vec<String>,
}

/// What both recipes work from.
pub struct Job<'a> {
    pub settings: &'a Settings,
    pub device: warpmill::Device,
    pub examples: Examples<'a>,
    pub data: TrainingData,
    /// The model to go on from.
    pub start: Option<&'a FittedModel>,
    pub console: Console<'a>,
    pub report: Report,
}

/// Trains a new model, or one that goes on from `start`. It gives that and a report.
#[pyfunction]
pub fn fit<'py>(
    py: Python<'py>,
    data: Data<'py>,
    settings: &Bound<'py, PyAny>,
    device: &Bound<'py, PyAny>,
    start: Option<(Bound<'py, FittedModel>, Option<Progress>)>,
    warn: Py<PyAny>,
) -> Result<(FittedModel, Report)> {
    let (given, settings) = (settings, settings.extract::<Settings>()?);
    let own = (!settings.is_auto()).then(|| given.extract::<SklearnSettings>()).transpose()?;
    let (device, cells) = (Device::new(py, Some(device), None)?, data.features.cells()?);
    let examples = data.examples(&cells, settings.classifies)?;
    let progress = start.as_ref().and_then(|it| it.1.clone()).unwrap_or_default();
    let start = start.as_ref().map(|it| it.0.get());
    gil::detach(py, || {
        let (device, console) = (device.get()?, Console::new(settings.verbose, &warn));
        let data = console.polling(|poll| {
            load(Examples { rows: examples.rows.polling(poll), ..examples }, &settings, start)
        })?;
        console.tell(&data.notes)?;
        let notes = data.notes.iter().map(worded).collect();
        let report = Report { progress, notes, ..Report::default() };
        let mut job = Job { settings: &settings, device, examples, data, start, console, report };
        let (mut model, optimizers) = match &own {
            Some(own) => sklearn::train(&mut job, own)?,
            None => train_auto(&mut job)?,
        };
        model.notes.extend(job.data.recipe.to_notes());
        Ok((FittedModel::new(model, job.data.recipe, optimizers), job.report))
    })
}

impl Job<'_> {
    /// Gives a row's weight times that of its class.
    pub fn weight_of_row(&self, plan: &Plan) -> Result<impl Fn(u32) -> f64> {
        let of_classes = plan.class_weights.as_ref().map(|it| it.resolve(&self.data));
        let of_classes = of_classes.transpose().map_err(exception)?;
        Ok(move |row: u32| {
            let class = self.examples.class(row).zip(of_classes.as_ref());
            self.examples.weights.map_or(1.0, |weights| weights[row as usize])
                * class.map_or(1.0, |(class, weights)| weights[class].into())
        })
    }

    /// The state of each member's optimizer, if this call goes on with them.
    pub fn optimizers(&self) -> impl Iterator<Item = OptimizerState> + use<> {
        let start = self.start.filter(|_| self.settings.is_partial);
        start.map(|it| it.optimizers.clone()).unwrap_or_default().into_iter()
    }
}

fn load(
    examples: Examples,
    settings: &Settings,
    start: Option<&FittedModel>,
) -> warpmill_data::Result<TrainingData> {
    let mut options = TrainingOptions::default();
    (options.validation, options.seed) = (Some(Validation::Share(0.0)), settings.seed);
    let outputs = match examples.labels {
        Labels::Classes { classes: [_, _], .. } if !settings.is_auto() => 1,
        Labels::Classes { classes, .. } => classes.len(),
        Labels::Flags { width, .. } | Labels::Values { width, .. } => width,
        _ => 0,
    };
    options.loss = (settings.classifies && outputs == 1).then_some(Loss::BinaryCrossEntropy);
    match start {
        Some(start) => options.model_recipe = Some(start.recipe.clone()),
        None if settings.preprocesses => options.auto = true,
        // As for a model from elsewhere, nothing is learnt about the features.
        None => (options.scaling, options.model_outputs) = (ScalingChoice::None, Some(outputs)),
    }
    TrainingData::from_memory(&examples.rows, &ReadOptions::default(), options)
}

fn train_auto(job: &mut Job) -> Result<(Model, Vec<OptimizerState>)> {
    let (mut plan, optimizers) =
        (job.settings.auto_plan(&job.data), RefCell::new(job.optimizers()));
    let weights = (0..job.data.training.rows() as u32).map(job.weight_of_row(&plan)?);
    let with_weight = weights.filter(|&weight| weight > 0.0).count();
    plan.folds &= with_weight >= plan.members;
    let Job { settings, device, data, start, console, report, .. } = job;
    if let Some(start) = start {
        plan.members = start.model.members().len();
    } else if console.verbose {
        let is_table = !data.recipe.columns().is_empty();
        for (name, words) in data.recipe.describe().into_iter().filter(|_| is_table) {
            console.say(format_args!("column {name}: {words}"))?;
        }
        console.say(&plan)?;
    }
    let model = start.map(|it| &it.model);
    let mut run = console.polling(|poll| {
        plan.start_with(device, data, model, None, |trainer| {
            poll.check().map(|()| trainer.optimizer_state(optimizers.borrow_mut().next()))
        })
    })?;
    while !run.is_finished() {
        let epoch = run.next_epoch(|_| console.poll()).map_err(exception)?;
        console.check()?;
        epoch.map_or(Ok(()), |epoch| console.say(epoch))?;
    }
    report.losses = run.history().iter().map(|epoch| epoch.training.loss).collect();
    let progress = &mut report.progress;
    progress.rows_seen += (report.losses.len() * data.training.rows()) as u64;
    progress.best_loss = report.losses.iter().copied().chain(progress.best_loss).reduce(f64::min);

    let mut model = run.model().map_err(exception)?;
    if settings.is_partial {
        let states = run.sessions().iter().map(|session| session.optimizer_state());
        return Ok((model, states.collect::<warpmill::Result<_>>()?));
    }
    let score = console.polling(|poll| run.score_polling(poll))?;
    console.say(&score)?;
    model.notes.extend(score.to_notes());
    // The moments are those of the last epoch, and the weights those of the best.
    Ok((model, Vec::new()))
}
