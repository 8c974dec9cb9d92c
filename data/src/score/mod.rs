//! How well predictions match the labels that came with the data.

mod answers;
mod display;
mod histogram;
mod quantities;
mod tally;

use serde::{Deserialize, Serialize};
use warpmill::store::{Model, Notes};

pub use self::tally::Tally;
use crate::Result;

/// The key of a model's note that has its score.
const SCORE_NOTE: &str = "score";

/// How good a model is on some labelled rows, beside a baseline that ignores their features.
///
/// It displays as a few lines for a person. `docs/formats.md` defines each figure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Score {
    source: Source,
    /// Whether these rows also chose the epoch whose weights were kept.
    picked_epoch: bool,
    rows: usize,
    unknown_class_rows: usize,
    weighted: bool,
    /// Whether an AUC or a baseline's MAE comes from bins.
    approximate: bool,
    #[serde(flatten)]
    metrics: Metrics,
    baseline: Baseline,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    /// Those of the quantities, or of the confusion matrix's rows and columns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    confusion: Vec<Vec<f64>>,
}

/// The figures of a model or of its baseline, as scikit-learn defines them. All are finite: one
/// that does not apply, or that the rows leave undefined, is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Metrics {
    /// The share of the rows, or of all their yes-or-no labels, that is right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// The mean negative natural logarithm of the right answer's probability.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_loss: Option<f64>,
    /// The area under the ROC curve; for more than two classes, the mean of each against the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auc: Option<f64>,
    /// The mean F1 of the classes or yes-or-no labels that occur or are predicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub macro_f1: Option<f64>,
    /// The root of the mean squared error of each quantity, in its own units.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rmse: Vec<f64>,
    /// The mean absolute error of each quantity, in its own units.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mae: Vec<f64>,
    /// The share of each quantity's variance that is explained. A constant has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub r2: Vec<Option<f64>>,
}

/// Gives every row the commonest answer among the scored rows, or their mean.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Baseline {
    #[serde(skip_serializing_if = "Option::is_none")]
    class: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mean: Vec<f64>,
    #[serde(flatten)]
    metrics: Metrics,
}

/// Which rows were scored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Rows that the model did not learn from.
    Validation,
    /// The training rows, each predicted by the member that did not learn from it.
    OutOfFold,
    /// Rows that the model learnt from.
    Training,
    /// Rows that were given to a predictor.
    #[default]
    #[serde(other)]
    Given,
}

impl Score {
    /// The score among `model`'s notes, which its training left there.
    pub fn of(model: &Model) -> Result<Option<Self>> {
        let Some(json) = model.notes.get(SCORE_NOTE) else { return Ok(None) };
        let damaged = |error| problem!(Damaged, "the model's score is damaged: {error}").into();
        serde_json::from_str(json).map(Some).map_err(damaged)
    }

    /// What to add to the notes of a model, so that its file has the score.
    pub fn to_notes(&self) -> Notes {
        // Only a map whose keys are neither texts nor numbers could fail.
        Notes::from([(SCORE_NOTE.to_owned(), serde_json::to_string(self).unwrap_or_default())])
    }

    /// The text of a `metrics.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// The rows that have a label.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The rows of a class that the model does not have. They count as wrong in the accuracy, and
    /// are left out of the other figures.
    pub fn unknown_class_rows(&self) -> usize {
        self.unknown_class_rows
    }

    /// The model's figures.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// The figures of always giving these rows' commonest answer, with each answer's share as its
    /// probability, or their mean.
    pub fn baseline(&self) -> &Metrics {
        &self.baseline.metrics
    }

    /// For each true class, the weight of its rows that were predicted as each class. Empty unless
    /// the model has classes, and at most 100.
    pub fn confusion(&self) -> &[Vec<f64>] {
        &self.confusion
    }

    /// A sentence, if the model is no better than the baseline or gives every row one answer.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }
}

fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}
