//! Predicting a matrix or columns that the caller has in memory.

use super::{Predictions, Predictor};
use crate::findings::{Findings, Topic};
use crate::frame::Frame;
use crate::gaps::Gaps;
use crate::memory::{NAME, Rows};
use crate::message::Place;
use crate::reading::{Batches, Purpose, Reading};
use crate::scaling::Scaling;
use crate::{ReadOptions, Result, summary};

impl Predictor {
    /// The predictions for `rows`. Columns are matched by name, or by position where there are no
    /// names. A model with no preprocessing takes the numbers as they are, even bytes.
    pub fn predict_memory(&self, rows: &Rows) -> Result<Predictions> {
        let mut predictions = self.predict_all(rows).map_err(|error| error.in_file(NAME))?;
        predictions.notes = predictions.notes.into_iter().map(|it| it.in_file(NAME)).collect();
        Ok(predictions)
    }

    fn predict_all(&self, rows: &Rows) -> Result<Predictions> {
        let options = ReadOptions { missing: self.missing, ..ReadOptions::default() };
        let reading = Reading::new(&options, Purpose::Prediction(&self.recipe));
        let Some(numbers) = rows.numbers_for(Some(&self.recipe)) else {
            return self.predict_table(rows, &reading);
        };
        let mut gaps = Gaps::new(reading.gap_rule(), false);
        let (count, batch) = (rows.count()?, self.batch_rows());
        let centres = self.recipe.scaling.centres();
        let mut predict_from = |first: usize| {
            let span = first..count.min(first + batch);
            let mut frame = rows.read_matrix(numbers, span, &reading, centres, &mut gaps)?;
            if first == 0 {
                self.check_scale(&frame, &mut gaps.findings);
            }
            self.apply(&self.recipe, &mut frame, &mut gaps.findings)
        };
        let mut all = predict_from(0)?;
        for first in (batch..count).step_by(batch) {
            rows.poll.check()?;
            all.append(predict_from(first)?);
        }
        all.notes = gaps.finish()?;
        Ok(all)
    }

    fn predict_table(&self, rows: &Rows, reading: &Reading) -> Result<Predictions> {
        let empty = &mut Frame::new(NAME, rows.width, Place::Row);
        let (mut all, mut findings) =
            (Predictions::new(self.recipe.clone(), Vec::new(), empty), Findings::default());
        let mut take = |mut frame: Frame| {
            self.apply(&self.recipe, &mut frame, &mut findings).map(|batch| all.append(batch))
        };
        let batches = Batches { rows: self.batch_rows(), take: &mut take };
        let mut last = rows.read_table(reading, Some(batches))?;
        let notes = std::mem::take(&mut last.notes);
        take(last)?;
        all.notes = [notes, findings.finish()?].concat();
        Ok(all)
    }

    /// Bytes in memory are just small whole numbers, so only a model that learnt an image's can
    /// be given the wrong scale.
    fn check_scale(&self, frame: &Frame, findings: &mut Findings) {
        if self.recipe.scaling == Scaling::Bytes
            && let Some(warning) = summary::other_scale(&self.recipe, frame)
        {
            findings.add(Topic::OtherScale, 0, || warning);
        }
    }
}
