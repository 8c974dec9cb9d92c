//! One pass over one set's files, for one purpose.

use crate::format::Format;
use crate::frame::Frame;
use crate::gaps::GapRule;
use crate::locate::Files;
use crate::recipe::REVISION;
use crate::weights::WeightSource;
use crate::{ReadOptions, Recipe, Result, Task, array, limits, table};

/// Why a file is read.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// To learn a recipe from.
    NewModel,
    /// To train or validate a model that has one.
    Learning(&'a Recipe),
    /// To apply such a model, and score it if there are labels.
    Prediction(&'a Recipe),
}

/// All that the readers are told.
#[derive(Clone)]
pub struct Reading<'a> {
    pub options: &'a ReadOptions,
    pub purpose: Purpose<'a>,
    /// Present if it is known before the labels are seen.
    pub task: Option<Task>,
    pub weights: Option<WeightSource>,
    /// Which [rules](REVISION) to read by.
    pub revision: u32,
    /// Whether a new model takes a table as it comes.
    pub auto: bool,
}

/// Takes the rows as they are read, so that they need not all be in memory.
pub struct Batches<'a> {
    /// The file's rows in a batch, dropped ones included.
    pub rows: usize,
    pub take: &'a mut dyn FnMut(Frame) -> Result<()>,
}

impl<'a> Reading<'a> {
    pub fn new(options: &'a ReadOptions, purpose: Purpose<'a>) -> Self {
        let (task, weights) = (None, None);
        let mut reading = Self { options, purpose, task, weights, revision: REVISION, auto: false };
        reading.revision = reading.recipe().map_or(REVISION, |recipe| recipe.revision);
        reading
    }

    pub fn recipe(&self) -> Option<&'a Recipe> {
        match self.purpose {
            Purpose::NewModel => None,
            Purpose::Learning(recipe) | Purpose::Prediction(recipe) => Some(recipe),
        }
    }

    pub fn gap_rule(&self) -> GapRule {
        GapRule::of(self.options.missing, self.recipe(), self.auto)
    }

    /// The different values that a new model's text column may have.
    pub fn most_texts(&self) -> usize {
        if self.auto { limits::AUTO_CATEGORIES } else { limits::CATEGORIES }
    }

    pub fn predicts(&self) -> bool {
        matches!(self.purpose, Purpose::Prediction(_))
    }

    /// The rows that no batch took, with the notes on the whole file.
    pub fn read(&self, files: &Files, batches: Option<Batches>) -> Result<Frame> {
        let Files { features, labels, .. } = files;
        let name = &features.name;
        let mut frame = features.read(|content| {
            let frame = match (content.format, labels) {
                (Format::Table, None) => table::read(features, content, self, batches)?,
                (Format::Table, Some(_)) => {
                    bail!(Layout, "this is text, but an IDX or NumPy array was expected")
                }
                _ => array::read(files, content, self, batches)?,
            };
            ensure!(frame.labels.is_some() || self.predicts(), Labels, "it has no labels");
            Ok(frame)
        })?;
        frame.notes = frame.notes.into_iter().map(|note| note.in_file(name)).collect();
        Ok(frame)
    }
}
