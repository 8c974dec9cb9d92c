//! Predicting a file's rows as they are read.

use warpmill::NodeKind;

use super::{Predictions, Predictor};
use crate::findings::{Findings, Topic};
use crate::frame::{Cells, Frame};
use crate::reading::{Batches, Purpose, Reading};
use crate::scaling::Scaling;
use crate::score::{Source, Tally};
use crate::{Error, Input, Message, ReadOptions, Recipe, Result, Score, summary};

/// What is known once a file has been predicted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What messages call the file.
    pub name: String,
    /// Its rows, dropped ones included.
    pub rows: usize,
    /// Present if it has labels.
    pub score: Option<Score>,
    /// What was decided about it, filled in, dropped or found to be unlike the training data.
    pub notes: Vec<Message>,
}

/// The state of one pass over a file.
struct Pass<'a> {
    predictor: &'a Predictor,
    recipe: Recipe,
    findings: Findings,
    tally: Option<Tally>,
    report: Report,
}

impl Predictor {
    /// Gives `take` the predictions for every row of `input`, a batch at a time as they are read,
    /// so that memory does not grow with the file. Of a training and a test set, it reads the test
    /// set.
    ///
    /// Columns are matched by name, or by position where there are no names. Once a problem is met
    /// no more batches come, and the rest of the file is only searched for others. An error from
    /// `take` ends the reading at once.
    pub fn predict_file<E: From<Error>>(
        &self,
        input: Input,
        options: &ReadOptions,
        mut take: impl FnMut(&Predictions) -> Result<(), E>,
    ) -> Result<Report, E> {
        let mut failure = None;
        let report = self.read_and_predict(input, options, &mut |predictions| {
            failure = take(predictions).err();
            ensure!(failure.is_none(), Options, "the caller stopped the reading");
            Ok(())
        });
        failure.map_or_else(|| Ok(report?), Err)
    }

    fn read_and_predict(
        &self,
        input: Input,
        options: &ReadOptions,
        take: &mut dyn FnMut(&Predictions) -> Result<()>,
    ) -> Result<Report> {
        let files = input.into_test_set().with_labels(options)?;
        let name = files.features.name.clone();
        let report = Report { name: name.clone(), rows: 0, score: None, notes: Vec::new() };
        let (recipe, findings) = (Recipe::clone(&self.recipe), Findings::default());
        let mut pass = Pass { predictor: self, recipe, findings, tally: None, report };
        let batches = Batches { rows: self.batch_rows(), take: &mut |frame| pass.add(frame, take) };
        let last =
            Reading::new(options, Purpose::Prediction(&self.recipe)).read(&files, Some(batches));
        let notes = last.and_then(|mut frame| {
            let notes = std::mem::take(&mut frame.notes);
            pass.add(frame, take).map(|()| notes)
        });
        let mut notes = notes.map_err(|it| it.after(pass.findings.problems()).in_file(&name))?;
        let found = pass.findings.finish().map_err(|error| error.in_file(&name))?;
        notes.extend(found.into_iter().map(|note| note.in_file(&name)));
        if !self.has_recipe {
            let scaled = &pass.recipe.scaling;
            notes.push(note!("the model has no preprocessing, so the features are {scaled}"));
        }
        let score = pass.tally.map(|tally| tally.finish(Source::Given, false));
        Ok(Report { notes, score, ..pass.report })
    }

    /// Whether the network takes ids or coordinates, which no scaling must touch.
    fn has_encodings(&self) -> bool {
        use NodeKind::{Add, Dense, LayerNorm, Scale};
        let is_plain = |kind| matches!(kind, Dense { .. } | LayerNorm { .. } | Scale | Add { .. });
        !self.networks.first().nodes().iter().all(|node| is_plain(node.kind))
    }
}

impl Pass<'_> {
    fn add(
        &mut self,
        mut frame: Frame,
        take: &mut dyn FnMut(&Predictions) -> Result<()>,
    ) -> Result<()> {
        let Self { predictor, recipe, findings, tally, report } = self;
        if report.rows == 0 && predictor.has_recipe {
            if let Some(warning) = summary::other_scale(recipe, &frame) {
                findings.add(Topic::OtherScale, 0, || warning);
            }
        } else if !predictor.has_recipe
            && matches!(frame.cells, Cells::Bytes(_))
            && !predictor.has_encodings()
        {
            recipe.scaling = Scaling::Bytes;
        }
        let predictions = predictor.apply(recipe, &mut frame, findings)?;
        if let Some(labels) = &frame.labels {
            let tally = tally.get_or_insert_with(|| Tally::new(&recipe.outputs));
            tally.add(&recipe.outputs, labels, &predictions.values)?;
        }
        report.rows += predictions.len();
        if findings.has_problems() || predictions.is_empty() { Ok(()) } else { take(&predictions) }
    }
}
