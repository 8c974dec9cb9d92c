//! From an input to a training set, a validation set and their recipe.

mod sets;

use flate2::Crc;
use warpmill::Dataset;

use self::sets::{dataset, hold_out};
use crate::findings::Findings;
use crate::frame::{Cells, Frame};
use crate::labels::NO_CLASS;
use crate::locate::Files;
use crate::outputs::Outputs;
use crate::poll::Poll;
use crate::ranges::{Ranges, find_far_values};
use crate::reading::{Purpose, Reading};
use crate::scaling::{Scaling, Standard};
use crate::text::shortened;
use crate::transform::{Learner, find_new_gaps};
use crate::weights::WeightSource;
use crate::{
    Input, Message, OutputKind, ReadOptions, Recipe, Result, ScalingChoice, Setting,
    TrainingOptions, Validation, summary,
};

/// The share that is held out when there is no validation set.
const DEFAULT_VALIDATION_SHARE: f64 = 0.2;

/// Data that is ready to train on.
#[derive(Debug)]
#[non_exhaustive]
pub struct TrainingData {
    /// The rows to train on.
    pub training: Dataset,
    /// The rows to validate on.
    pub validation: Option<Dataset>,
    /// What made them, and belongs in the model's file.
    pub recipe: Recipe,
    /// The training rows of each class, each counted by its weight. Empty if there are no classes.
    pub class_counts: Vec<f64>,
    /// The column or file that the row weights came from.
    #[doc(hidden)]
    pub weights_name: Option<String>,
    /// Of both sets, as the network sees them.
    #[doc(hidden)]
    pub checksum: u32,
    /// What was read, and what was decided about it.
    pub notes: Vec<Message>,
}

impl TrainingData {
    /// Reads `input`, and learns a recipe from its training rows alone.
    pub fn load(input: Input, read: &ReadOptions, options: TrainingOptions) -> Result<Self> {
        let Input { main, held_out } = input;
        let read_main = |reading: &Reading| reading.read(&main.with_labels(read)?, None);
        Self::prepare(read_main, held_out, Some(Crc::new()), read, options, Poll::default())
    }

    /// From the rows that `read_main` gives. With no `sum`, the checksum is 0.
    pub(crate) fn prepare(
        read_main: impl FnOnce(&Reading) -> Result<Frame>,
        held_out: Option<Files>,
        mut sum: Option<Crc>,
        read: &ReadOptions,
        mut options: TrainingOptions,
        poll: Poll,
    ) -> Result<Self> {
        let resumed = options.resumed_recipe.as_ref().filter(|_| options.model_recipe.is_none());
        options.auto |= resumed.is_some_and(Recipe::is_auto);
        let (validation_files, share) =
            validation_source(options.validation.take(), held_out, options.auto)?;
        let (given, limit) = (options.model_recipe.take(), options.limit.unwrap_or(usize::MAX));
        let mut reading =
            Reading::new(read, given.as_ref().map_or(Purpose::NewModel, Purpose::Learning));
        reading.auto = options.auto && given.is_none();
        reading.task = options.implied_task();
        reading.weights = options.row_weights.clone().map(WeightSource::Given);
        reading.revision =
            options.resumed_recipe.as_ref().map_or(reading.revision, |it| it.revision);
        let mut training = read_main(&reading)?;
        let learner = Learner::new(&mut training, &reading)?;
        let mut notes = std::mem::take(&mut training.notes);

        // Classes come from the whole file, so that the limit and the seed do not change them.
        let outputs = match &given {
            Some(recipe) => {
                notes.extend(notes_on_later_file(&training, recipe)?);
                notes.extend(lost_weights_warning(recipe, &options));
                recipe.outputs.clone()
            }
            None => choose_outputs(&training, &options, &mut notes)?,
        };
        let mut validation = hold_out(&mut training, share, options.seed);
        training.truncate(limit);
        let recipe = match given.clone() {
            Some(recipe) => with_wider_ranges(recipe, &training),
            None => {
                let scaling = match has_transforms(&training, &options) {
                    true => {
                        let (held_out, choice) = (validation.as_mut(), options.scaling);
                        let learnt =
                            learner.learn(&mut training, held_out, choice, &mut notes, poll);
                        Scaling::Columns(learnt?)
                    }
                    false => Scaling::learn(&training, options.scaling),
                };
                learn(&mut training, scaling, outputs, &options, reading.revision)
            }
        };

        if let Some(files) = validation_files {
            let column = training.weights.as_ref().and_then(|weights| weights.column.clone());
            let weights = column.map(WeightSource::SameColumn);
            let reading = Reading { purpose: Purpose::Learning(&recipe), weights, ..reading };
            let frame = validation.insert(reading.read(&files, None)?);
            notes.append(&mut frame.notes);
            if training.weights.is_some() && frame.weights.is_none() {
                let note = note!("it has no row weights, so each of its rows counts once");
                notes.push(note.in_file(&frame.name));
            }
            notes.extend(notes_on_later_file(frame, &recipe)?);
        }
        validation.iter_mut().for_each(|frame| frame.truncate(limit));
        notes.extend(summary::of(&recipe, &training, validation.as_ref(), share > 0.0));

        let weights_name = training.weights.as_ref().map(|weights| weights.name.clone());
        let mut prepare = |mut frame: Frame, set: &str| {
            dataset(&mut frame, &recipe, set, sum.as_mut(), poll)
                .map_err(|error| error.in_file(&frame.name))
        };
        let (training, class_counts) = prepare(training, "training")?;
        let validation = validation.map(|frame| prepare(frame, "validation")).transpose()?;
        let (validation, checksum) =
            (validation.map(|(dataset, _)| dataset), sum.map_or(0, |sum| sum.sum()));
        Ok(Self { training, validation, recipe, class_counts, weights_name, checksum, notes })
    }
}

/// The files to validate on, or else the share of the rows to hold out.
fn validation_source(
    choice: Option<Validation>,
    held_out: Option<Files>,
    auto: bool,
) -> Result<(Option<Files>, f64)> {
    Ok(match (choice, held_out) {
        (Some(Validation::Input(input)), _) => (Some(input.into_test_set()), 0.0),
        (Some(Validation::Share(share @ 0.0..1.0)), _) => (None, share),
        (Some(Validation::Share(share)), _) => {
            bail!(Options, "the share to validate on is {share}; give at least 0 and less than 1")
        }
        // An ensemble makes its own folds.
        (None, None) if auto => (None, 0.0),
        (None, None) => (None, DEFAULT_VALIDATION_SHARE),
        (None, Some(Files { features, labels: None, .. })) => {
            bail!(problem!(Layout, "there is {}, but not the labels for it", features.name).advise(
                "add them, or give {} a share of the rows, like 0.2",
                &[Setting::Validation]
            ))
        }
        (None, files) => (files, 0.0),
    })
}

fn choose_outputs(
    frame: &Frame,
    options: &TrainingOptions,
    notes: &mut Vec<Message>,
) -> Result<Outputs> {
    let Some(labels) = &frame.labels else { bail!(Labels, "there are no labels") };
    let (names, mut own) = (frame.schema.as_ref().map(|it| it.labels.as_slice()), Vec::new());
    let outputs = Outputs::choose(labels, &frame.places, names, options, &mut own);
    let outputs = outputs.map_err(|error| error.in_file(&labels.name))?;
    let classes = outputs.classes();
    if !classes.is_empty() && frame.rows >= 20 * classes.len() {
        let (rows, mut counts) = (outputs.classes_of_rows(labels)?, vec![0; classes.len()]);
        for &class in rows.iter().filter(|&&class| class != NO_CLASS) {
            counts[class as usize] += 1;
        }
        if let Some(row) = rows.iter().position(|&class| counts.get(class as usize) == Some(&1)) {
            let class = shortened(&classes[rows[row] as usize]);
            own.push(note!("no other row has the class {class}").at(frame.places.of(row)));
        }
    }
    if frame.is_array && outputs.kind() == OutputKind::Values && labels.width > 1 {
        let note = note!("each of the {} columns of labels is regressed", labels.width);
        own.push(note.advise("{} picks some of them", &[Setting::Label]));
    }
    notes.extend(own.into_iter().map(|note| note.in_file(&labels.name)));
    Ok(outputs)
}

/// Whether each column gets a transform of its own. An image's bytes stay bytes.
fn has_transforms(frame: &Frame, options: &TrainingOptions) -> bool {
    match (options.scaling, &frame.cells) {
        (ScalingChoice::Robust, _) => true,
        (ScalingChoice::Auto | ScalingChoice::None, Cells::Bytes(_)) => false,
        _ => options.auto,
    }
}

/// All that a recipe learns from further `training` rows.
fn with_wider_ranges(mut recipe: Recipe, training: &Frame) -> Recipe {
    if !recipe.ranges.is_empty() {
        recipe.ranges = Ranges::learn(training, &recipe);
    }
    recipe
}

/// The recipe for the `training` rows.
fn learn(
    training: &mut Frame,
    scaling: Scaling,
    mut outputs: Outputs,
    options: &TrainingOptions,
    revision: u32,
) -> Recipe {
    if let Some(labels) =
        training.labels.as_ref().filter(|_| options.scaling != ScalingChoice::None)
    {
        // Without `auto`, every row counts, which keeps the bits of earlier releases.
        let counts = |row| !options.auto || training.has_weight(row);
        outputs.standardize(labels, counts);
    }
    let (schema, auto) = (training.schema.take(), options.auto);
    let mut recipe =
        Recipe { scaling, schema, revision, auto, ..Recipe::plain(training.width, outputs) };
    // A model from elsewhere has learnt from rows that are not known here.
    if revision > 0 && options.model_outputs.is_none() {
        recipe.ranges = Ranges::learn(training, &recipe);
    }
    let numbers = recipe.ranges.constants(&recipe).filter(|it| recipe.categories(it.0).is_none());
    let constants: Vec<_> = numbers.collect();
    if let Scaling::Standard(standards) = &mut recipe.scaling {
        for (column, mean) in constants {
            standards[column] = Standard { mean, deviation: 1.0 };
        }
    }
    recipe
}

/// Warnings about rows that `recipe` was not learnt from.
fn notes_on_later_file(frame: &Frame, recipe: &Recipe) -> Result<Vec<Message>> {
    recipe.check(frame).map_err(|error| error.in_file(&frame.name))?;
    let mut findings = Findings::default();
    find_new_gaps(frame, recipe, &mut findings);
    find_far_values(frame, recipe, &mut findings);
    let notes = summary::other_scale(recipe, frame).into_iter().chain(findings.finish()?);
    Ok(notes.map(|note| note.in_file(&frame.name)).collect())
}

fn lost_weights_warning(recipe: &Recipe, options: &TrainingOptions) -> Option<Message> {
    let column =
        recipe.schema.as_ref()?.weights.as_ref().filter(|_| options.row_weights.is_none())?;
    let column = shortened(column);
    let warning = warning!("the model was trained with the row weights in column \"{column}\"");
    Some(warning.advise("without {} each row now counts once", &[Setting::RowWeights]))
}
