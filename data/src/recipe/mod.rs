//! How a file's rows become a network's inputs, and what its outputs mean.

mod features;

use serde::{Deserialize, Serialize};
use warpmill::store::{Model, Notes, PREPROCESSING_NOTE};
use warpmill::{Encoding, Loss};

use crate::dates::Times;
use crate::frame::Schema;
use crate::message::ColumnName;
use crate::outputs::{OutputKind, Outputs};
use crate::ranges::Ranges;
use crate::scaling::Scaling;
use crate::text::counted;
use crate::transform::{self, Transform};
use crate::{DateOrder, Result, limits};

/// Raised when the same clean file would give a network other numbers than before. At 0, that of
/// release 0.1.0, arrays were rounded to `f32` first, percentages were text, and no ranges were kept.
pub const REVISION: u32 = 1;

/// A model's preprocessing. It is learnt from the training rows, and kept in the model's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The columns that are read, before any is one-hot encoded.
    pub(crate) columns: usize,
    pub(crate) scaling: Scaling,
    /// Present if the model learnt a table.
    pub(crate) schema: Option<Schema>,
    pub(crate) outputs: Outputs,
    #[serde(default, skip_serializing_if = "Ranges::is_empty")]
    pub(crate) ranges: Ranges,
    #[serde(default)]
    pub(crate) revision: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) auto: bool,
}

/// What can be read of a recipe from any release.
#[derive(Deserialize)]
struct Revision {
    revision: u32,
}

impl Recipe {
    /// The recipe among `model`'s notes. A model from elsewhere has none.
    pub fn of(model: &Model) -> Result<Option<Self>> {
        let Some(json) = model.notes.get(PREPROCESSING_NOTE) else { return Ok(None) };
        let recipe = Self::from_json(json)?;
        let fits = (model.inputs(), model.outputs()) == (recipe.inputs(), recipe.outputs());
        ensure!(fits, Damaged, "the model's preprocessing does not fit its layers");
        Ok(Some(recipe))
    }

    /// What to add to the notes of a model or a checkpoint, so that its file has the recipe.
    pub fn to_notes(&self) -> Notes {
        // Only a map whose keys are neither texts nor numbers could fail.
        let json = serde_json::to_string(self).unwrap_or_default();
        Notes::from([(PREPROCESSING_NOTE.to_owned(), json)])
    }

    /// The names of the columns that it reads, in order; none if it learnt an array.
    pub fn columns(&self) -> &[String] {
        self.schema.as_ref().map_or(&[], |schema| &schema.inputs)
    }

    /// The number of the network's inputs.
    pub fn inputs(&self) -> usize {
        match &self.scaling {
            Scaling::Columns(transforms) => transform::width(transforms),
            _ => self.spans().map(|span| span.unwrap_or(1)).sum(),
        }
    }

    /// Whether it was learnt with [`TrainingOptions::auto`](crate::TrainingOptions::auto).
    pub fn is_auto(&self) -> bool {
        self.auto
    }

    /// What the network must begin with. They cover all its inputs, unless there are none.
    pub fn encodings(&self) -> Vec<Encoding> {
        transform::encodings(self.scaling.transforms())
    }

    /// The name of each column that it reads, and in words what is done with it. Those that were
    /// left out as ids come last.
    pub fn describe(&self) -> Vec<(String, String)> {
        let describe = |column| {
            let name = self.columns().get(column).cloned().unwrap_or_else(|| format!("{column}"));
            let words = match (self.scaling.transforms().get(column), self.categories(column)) {
                (Some(transform), _) => transform.to_string(),
                (_, Some(values)) => format!("text, one-hot, {}", counted(values.len(), "value")),
                _ => format!("number, {}", self.scaling),
            };
            (name, words)
        };
        let ids = self.schema.iter().flat_map(|schema| &schema.ids);
        let ids = ids.map(|name| (name.clone(), "left out as an id, and not needed".to_owned()));
        (0..self.columns).map(describe).chain(ids).collect()
    }

    /// The number of the network's outputs.
    pub fn outputs(&self) -> usize {
        self.outputs.len()
    }

    /// What the values of a prediction are.
    pub fn output_kind(&self) -> OutputKind {
        self.outputs.kind()
    }

    /// The name of each value of a prediction: its class, or its label's column.
    pub fn output_names(&self) -> &[String] {
        self.outputs.names()
    }

    /// The classes, in order; none unless each row has exactly one.
    pub fn classes(&self) -> &[String] {
        self.outputs.classes()
    }

    /// The loss to train with: `wanted`, which must suit the outputs, or else their default.
    pub fn loss(&self, wanted: Option<Loss>) -> Result<Loss> {
        self.outputs.loss(wanted)
    }

    /// Whether a prediction's value at `index` has more digits that matter than an `f32` shows.
    #[doc(hidden)]
    pub fn has_large_offset(&self, index: usize) -> bool {
        let Outputs::Values { scales, .. } = &self.outputs else { return false };
        scales.get(index).is_some_and(|scale| scale.has_large_offset())
    }

    /// Whether any column is read as text or as dates, which an array cannot have.
    #[doc(hidden)]
    pub fn takes_text(&self) -> bool {
        self.has_text() || self.schema.is_some() && !Times::of(self).columns.is_empty()
    }

    /// One that reads `columns` numbers as they are.
    pub(crate) fn plain(columns: usize, outputs: Outputs) -> Self {
        let (scaling, ranges) = (Scaling::None, Ranges::default());
        Self { columns, scaling, schema: None, outputs, ranges, revision: REVISION, auto: false }
    }

    /// Checked so that using it cannot go wrong.
    pub(crate) fn from_json(json: &str) -> Result<Self> {
        let damaged = |why| problem!(Damaged, "the model's preprocessing is damaged: {why}");
        let recipe = serde_json::from_str::<Self>(json);
        let revision = match &recipe {
            Ok(recipe) => recipe.revision,
            Err(_) => serde_json::from_str(json).map_or(0, |it: Revision| it.revision),
        };
        ensure!(
            revision <= REVISION,
            Unsupported,
            "the model's preprocessing is from a newer warpmill; use that one"
        );
        let recipe = recipe.map_err(|error| damaged(error.to_string()))?;
        let fits_column = |(column, transform): (usize, &Transform)| {
            transform.fits(recipe.categories(column).map(<[String]>::len))
        };
        let scales_fit = match &recipe.scaling {
            Scaling::Columns(transforms) => {
                transforms.len() == recipe.columns && transforms.iter().enumerate().all(fits_column)
            }
            Scaling::Standard(standards) => standards.len() == recipe.columns,
            _ => true,
        };
        let outputs_fit = match &recipe.outputs {
            Outputs::Values { names, scales } => names.len() == scales.len(),
            _ => true,
        };
        let schema_fits = recipe.schema.as_ref().is_none_or(|schema| {
            schema.inputs.len() == recipe.columns
                && schema.categories.keys().all(|&column| column < recipe.columns)
        });
        let fits = scales_fit && outputs_fit && schema_fits && recipe.ranges.fit(&recipe);
        ensure!(
            fits && (1..=limits::COLUMNS).contains(&recipe.columns),
            damaged("the numbers of columns disagree".into())
        );
        Ok(recipe)
    }

    /// The values of `column`, if it is text.
    pub(crate) fn categories(&self, column: usize) -> Option<&[String]> {
        self.schema.as_ref()?.categories.get(&column).map(Vec::as_slice)
    }

    /// If `column` has dates, their order as far as training showed it.
    pub(crate) fn date_order(&self, column: usize) -> Option<Option<DateOrder>> {
        Some(self.scaling.transforms().get(column)?.as_date()?.order)
    }

    pub(crate) fn column_name(&self, column: usize) -> ColumnName {
        self.schema.as_ref().map_or(ColumnName::Index(column), |it| it.column_name(column))
    }

    /// What to take off each column before it is rounded to `f32`: its centre in training, or 0 if
    /// it is not scaled. Bins may tell values near 0 apart, so there only a large offset is taken.
    pub(crate) fn origins(&self) -> Vec<f64> {
        let origin = |(column, span): (usize, Option<usize>)| {
            let standard = self.scaling.standard(column);
            let is_centred = span.is_none() && (!self.auto || standard.has_large_offset());
            if is_centred { standard.mean } else { 0.0 }
        };
        self.spans().enumerate().map(origin).collect()
    }

    fn has_text(&self) -> bool {
        self.schema.as_ref().is_some_and(|schema| !schema.categories.is_empty())
    }

    /// For each column, the number of its values if it is text. It takes an input even with none.
    fn spans(&self) -> impl Iterator<Item = Option<usize>> {
        (0..self.columns).map(|column| self.categories(column).map(|values| values.len().max(1)))
    }
}
