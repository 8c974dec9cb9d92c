//! What a network's outputs mean, and how labels become its targets.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use warpmill::{Loss, Targets};

use crate::classes::{classes_of, numbered};
use crate::frame::Places;
use crate::labels::{LabelKind, Labels, NO_CLASS};
use crate::names::Categories;
use crate::scaling::Standard;
use crate::text::{counted, listed, shortened};
use crate::{Message, Result, Setting, Task, TrainingOptions, limits};

/// What a model predicts for a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputKind {
    /// A probability for each class. They sum to 1.
    Classes,
    /// A probability for each of several labels, any number of which may hold.
    Flags,
    /// Quantities, in the labels' own units.
    Values,
}

/// The meaning of the last layer's outputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outputs {
    /// A logit for each of these classes.
    Classes(Vec<String>),
    /// One logit, for the second of two classes.
    Binary([String; 2]),
    /// A logit for each of these, any number of which may hold.
    Flags(Vec<String>),
    /// Standardized numbers.
    Values { names: Vec<String>, scales: Vec<Standard> },
}

impl Outputs {
    /// The outputs for `labels`, which are called `names` if they are a table's columns. Values are
    /// not yet standardized.
    pub fn choose(
        labels: &Labels,
        places: &Places,
        names: Option<&[String]>,
        options: &TrainingOptions,
        notes: &mut Vec<Message>,
    ) -> Result<Self> {
        let names = names.map_or_else(|| numbered(labels.width), <[String]>::to_vec);
        let task = options.implied_task();
        let wants_flags = options.loss == Some(Loss::BinaryCrossEntropy);
        let outputs = if task == Some(Task::Regress) {
            ensure!(labels.kind != LabelKind::Text, Labels, "text labels cannot be regressed");
            Self::unscaled(names)
        } else if labels.width > 1 {
            let are_flags = labels.values.iter().all(|&value| value == 0.0 || value == 1.0);
            let is_one_hot =
                labels.values.chunks(labels.width).all(|row| one_hot_index(row).is_some());
            match (is_one_hot && !wants_flags, are_flags || task.is_some()) {
                (true, _) => Self::Classes(names),
                (false, true) => Self::Flags(names),
                (false, false) => Self::unscaled(names),
            }
        } else if let Some(classes) = classes_of(labels, places, &names[0], options, notes)? {
            let count = classes.len();
            ensure!(
                count > 1,
                problem!(
                    Labels,
                    "every label is {}, so there is nothing to learn",
                    listed(&classes, 1)
                )
                .advise("is {} right?", &[Setting::Label])
            );
            match wants_flags || options.model_outputs == Some(1) && count == 2 {
                false => Self::Classes(classes),
                true => Self::Binary(classes.try_into().map_err(|_| {
                    problem!(
                        Labels,
                        "binary cross-entropy takes two classes, but there are {count}"
                    )
                })?),
            }
        } else {
            Self::unscaled(names)
        };
        let (count, limit) = (outputs.len(), limits::CLASSES);
        ensure!(count <= limit, TooLarge, "{count} classes are past the limit of {limit}");
        Ok(outputs)
    }

    /// The outputs of a model that does not say what they are.
    pub fn anonymous(count: usize, task: Option<Task>) -> Self {
        match (task, count) {
            (Some(Task::Classify), 1) => Self::Binary(["0".into(), "1".into()]),
            (Some(Task::Regress), _) | (None, 1) => Self::unscaled(numbered(count)),
            _ => Self::Classes(numbered(count)),
        }
    }

    fn unscaled(names: Vec<String>) -> Self {
        Self::Values { scales: vec![Standard::IDENTITY; names.len()], names }
    }

    /// Learns the scale of regression targets from each training row that `counts`.
    pub fn standardize(&mut self, labels: &Labels, counts: impl Fn(usize) -> bool) {
        if let Self::Values { scales, .. } = self {
            let rows = labels.values.chunks(labels.width).enumerate();
            let values = rows.filter(|(row, _)| counts(*row)).flat_map(|(_, values)| values);
            *scales = Standard::of_columns(&values.copied().collect::<Vec<_>>(), labels.width);
        }
    }

    /// The number of the network's outputs.
    pub fn len(&self) -> usize {
        match self {
            Self::Classes(names) | Self::Flags(names) => names.len(),
            Self::Binary(_) => 1,
            Self::Values { scales, .. } => scales.len(),
        }
    }

    pub fn kind(&self) -> OutputKind {
        match self {
            Self::Classes(_) | Self::Binary(_) => OutputKind::Classes,
            Self::Flags(_) => OutputKind::Flags,
            Self::Values { .. } => OutputKind::Values,
        }
    }

    /// One for each value of a prediction.
    pub fn names(&self) -> &[String] {
        match self {
            Self::Classes(names) | Self::Flags(names) | Self::Values { names, .. } => names,
            Self::Binary(names) => names,
        }
    }

    /// The classes, if a row has one.
    pub fn classes(&self) -> &[String] {
        if self.kind() == OutputKind::Classes { self.names() } else { &[] }
    }

    /// The loss to train with: `wanted`, which must fit the outputs, or else their default.
    pub fn loss(&self, wanted: Option<Loss>) -> Result<Loss> {
        let (default, what) = match self {
            Self::Classes(_) => (Loss::CrossEntropy, "a logit for each class"),
            Self::Binary(_) | Self::Flags(_) => (Loss::BinaryCrossEntropy, "yes-or-no outputs"),
            Self::Values { .. } => (Loss::Mse, "numbers for outputs"),
        };
        let loss = wanted.unwrap_or(default);
        ensure!(
            loss == default || !loss.classifies() && !default.classifies(),
            problem!(Options, "the loss {} does not suit a model with {what}", loss.name())
                .advise("leave out {}", &[Setting::Loss])
        );
        Ok(loss)
    }

    /// The class of each row: [`NO_CLASS`] where the label is missing or not one of ours.
    pub fn classes_of_rows(&self, labels: &Labels) -> Result<Vec<u32>> {
        if labels.width > 1 {
            self.check_width(labels, self.classes().len())?;
            let rows = labels.values.chunks(labels.width);
            return Ok(rows.map(|row| one_hot_index(row).unwrap_or(NO_CLASS)).collect());
        }
        if labels.kind == LabelKind::Classes {
            let class = |&value: &f64| if value.is_nan() { NO_CLASS } else { value as u32 };
            return Ok(labels.values.iter().map(class).collect());
        }
        let (classes, mut known) = (Categories::new(self.classes()), HashMap::default());
        let look_up = |key| classes.find(&labels.spell(key)).map_or(NO_CLASS, |class| class as u32);
        let keys = (0..labels.values.len()).map(|row| labels.key(row));
        Ok(keys.map(|key| *known.entry(key).or_insert_with(|| look_up(key))).collect())
    }

    /// Refuses labels that are not `width` numbers a row.
    pub fn check_width(&self, labels: &Labels, width: usize) -> Result<()> {
        let given = counted(labels.width, "label");
        let problem = if labels.width != width {
            problem!(Mismatch, "it has {given} a row, but the model has {width}")
                .advise("name the right columns in {}", &[Setting::Label])
        } else if labels.kind == LabelKind::Text {
            problem!(Mismatch, "it has text labels, but the model predicts numbers")
        } else {
            return Ok(());
        };
        bail!(problem.in_file(&labels.name))
    }

    /// What the network is to learn for `labels`.
    pub fn targets(&self, labels: &Labels, places: &Places) -> Result<Targets> {
        let at = |problem: Message, row| problem.in_file(&labels.name).at(places.of(row));
        let classes = || -> Result<Vec<u32>> {
            let classes = self.classes_of_rows(labels)?;
            let Some(row) = classes.iter().position(|&class| class == NO_CLASS) else {
                return Ok(classes);
            };
            ensure!(labels.width == 1, at(problem!(Labels, "the label is not one-hot"), row));
            bail!(at(out_of_range(&labels.spell(labels.key(row)), self.classes()), row))
        };
        let values = match self {
            Self::Classes(_) => return Ok(Targets::Classes(classes()?)),
            Self::Binary(_) => classes()?.into_iter().map(|class| class as f32).collect(),
            Self::Flags(names) => {
                self.check_width(labels, names.len())?;
                if let Some(index) = labels.values.iter().position(|x| !(0.0..=1.0).contains(x)) {
                    let value = labels.values[index];
                    let problem = problem!(Labels, "the label {value} is not from 0 to 1");
                    bail!(at(problem, index / labels.width));
                }
                labels.values.iter().map(|&value| value as f32).collect()
            }
            Self::Values { scales, .. } => {
                self.check_width(labels, scales.len())?;
                let scaled = labels.values.iter().zip(scales.iter().cycle());
                scaled.map(|(&value, scale)| scale.apply(value)).collect()
            }
        };
        Ok(Targets::Values { values, width: self.len() })
    }

    /// Appends what one row of the network's `outputs` says: probabilities, or values in the
    /// labels' units.
    pub fn interpret(&self, outputs: &[f32], values: &mut Vec<f64>) {
        let logits = outputs.iter().map(|&output| f64::from(output));
        let sigmoid = |logit: f64| 1.0 / (1.0 + (-logit).exp());
        match self {
            Self::Classes(_) => {
                let (start, largest) = (values.len(), logits.clone().fold(f64::MIN, f64::max));
                values.extend(logits.map(|logit| (logit - largest).exp()));
                let sum: f64 = values[start..].iter().sum();
                values[start..].iter_mut().for_each(|odds| *odds /= sum);
            }
            Self::Binary(_) => values.extend(logits.flat_map(|x| [sigmoid(-x), sigmoid(x)])),
            Self::Flags(_) => values.extend(logits.map(sigmoid)),
            Self::Values { scales, .. } => {
                values.extend(logits.zip(scales).map(|(x, scale)| scale.undo(x)));
            }
        }
    }
}

/// The problem of a `label` that is none of a model's `classes`.
pub fn out_of_range(label: &str, classes: &[String]) -> Message {
    let (label, count, known) = (shortened(label), classes.len(), listed(classes, 10));
    problem!(Labels, "the label {label} is out of range; the {count} classes are {known}")
}

/// The first class with the highest probability.
pub fn likeliest(probabilities: &[f64]) -> usize {
    let higher = |best: usize, class: usize| {
        if probabilities[class] > probabilities[best] { class } else { best }
    };
    (0..probabilities.len()).fold(0, higher)
}

/// Where the 1 is in a one-hot row.
fn one_hot_index(row: &[f64]) -> Option<u32> {
    let place = row.iter().position(|&value| value == 1.0)?;
    (row.iter().filter(|&&value| value != 0.0).count() == 1).then_some(place as u32)
}
