//! The score of a run's model, on the rows that say most about it.

use warpmill::Dataset;
use warpmill::store::Model;

use super::{HeldOut, Run, folds};
use crate::poll::Poll;
use crate::predictor::Networks;
use crate::score::{Source, Tally};
use crate::{Result, Score};

impl Run {
    /// How good [`Self::model`] is: on the validation set; with folds, on each member's fold as that
    /// member alone predicts it; or else on the training rows. The score says which, and whether
    /// those rows also picked the epoch.
    pub fn score(&self) -> Result<Score> {
        self.score_polling(Poll::default())
    }

    /// The same, unless `poll` stops it.
    #[doc(hidden)]
    pub fn score_polling(&self, poll: Poll) -> Result<Score> {
        let (model, mut tally) = (self.model()?, Tally::new(&self.recipe.outputs));
        let mut add_all = |data: &Dataset| {
            self.add(&mut tally, &model, data, &(0..data.rows() as u32).collect::<Vec<_>>(), poll)
        };
        let source = match &self.held_out {
            HeldOut::Nothing => add_all(&self.training).map(|()| Source::Training)?,
            HeldOut::Shared(validation) => add_all(validation).map(|()| Source::Validation)?,
            HeldOut::Folds(folds) => {
                for (fold, member) in model.members().enumerate() {
                    self.add(&mut tally, &member, &self.training, &folds.split(fold).0, poll)?;
                }
                if self.sessions.len() > 1 { Source::OutOfFold } else { Source::Validation }
            }
        };
        Ok(tally.finish(source, !self.best_epochs().is_empty()))
    }

    fn add(
        &self,
        tally: &mut Tally,
        model: &Model,
        data: &Dataset,
        rows: &[u32],
        poll: Poll,
    ) -> Result<()> {
        let (networks, outputs) = (Networks::new(&self.device, model)?, &self.recipe.outputs);
        for rows in folds::parts(data, rows).flat_map(|part| part.chunks(networks.batch_rows())) {
            poll.check()?;
            let (features, targets, weights) = data.read_rows(rows)?;
            // The tally refuses values that are not finite.
            let values = networks.predict(outputs, &features, |_| ())?;
            tally.add_targets(outputs, &targets, weights.as_deref(), 0..rows.len(), &values)?;
        }
        Ok(())
    }
}
