//! A plan's run: a session for each member, which advance together an epoch at a time.

mod folds;
mod history;
mod scoring;
mod start;
mod threads;

use std::fmt;
use std::ops::ControlFlow;

use warpmill::store::{Checkpoint, Model};
use warpmill::train::{Epoch, Progress, Session, TrainingState};
use warpmill::{Dataset, Device};

pub use self::folds::{FEWEST_FOLDS, Folds};
use self::threads::Wave;
use crate::text::counted;
use crate::{Recipe, Result};

/// A run that [`Plan::start`](crate::Plan::start) has begun: a [`Session`] for each member.
///
/// The members train side by side, on the CPU's threads or on streams of a card. The same seed,
/// build and device give the same bits, with any number of threads.
pub struct Run {
    /// There is at least one.
    sessions: Vec<Session>,
    waves: Vec<Wave>,
    history: Vec<Epoch>,
    device: Device,
    recipe: Recipe,
    training: Dataset,
    held_out: HeldOut,
}

/// The rows that the members validate on.
enum HeldOut {
    Nothing,
    Shared(Dataset),
    /// Member `k` has fold `k` of the training rows.
    Folds(Folds),
}

impl Run {
    /// Takes every member to the end of the next epoch, and reports their mean.
    ///
    /// Gives `None` if the run [is finished](Self::is_finished), or if `on_step` breaks off before
    /// the end; another call goes on from there. `on_step` is called on this thread for each step of
    /// each member, with their mean progress. Members on other threads hear of a break a few steps
    /// late, so they may still end the epoch. The rest is as in [`Session::next_epoch`].
    pub fn next_epoch(
        &mut self,
        on_step: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Option<Epoch>> {
        let ended = self.history.len();
        threads::advance(&mut self.sessions, &self.waves, ended + 1, on_step)?;
        history::extend(&mut self.history, &self.sessions);
        Ok(self.history[ended..].last().copied())
    }

    /// Whether every member has ended its last epoch, or has stopped early.
    pub fn is_finished(&self) -> bool {
        self.sessions.iter().all(Session::is_finished)
    }

    /// The steps in a member's epoch. With folds, some may have one less.
    pub fn steps_per_epoch(&self) -> usize {
        self.sessions.iter().map(Session::steps_per_epoch).fold(1, usize::max)
    }

    /// The epochs that have ended, each as the mean of the members' own figures. One that has
    /// stopped early counts with its last.
    pub fn history(&self) -> &[Epoch] {
        &self.history
    }

    /// The number of each member's best epoch so far; none unless best epochs are kept.
    pub fn best_epochs(&self) -> Vec<usize> {
        self.sessions.iter().filter_map(Session::best_epoch).collect()
    }

    /// Each member's session, which has its own history and its network as it is now.
    pub fn sessions(&self) -> &[Session] {
        &self.sessions
    }

    /// Adds work of the caller's to the first member's profile, as [`Session::record_saving`] does.
    #[doc(hidden)]
    pub fn record_saving(
        &mut self,
        name: &'static str,
        began: std::time::Instant,
        length: std::time::Duration,
    ) {
        self.sessions[0].record_saving(name, began, length);
    }

    /// Copies the run to the host, for a [`Checkpoint`] or for [`Plan::resume`](crate::Plan::resume).
    pub fn state(&self) -> Result<TrainingState> {
        let states = self.sessions.iter().map(Session::state);
        Ok(TrainingState::ensemble(states.collect::<warpmill::Result<Vec<_>>>()?)?)
    }

    /// The members so far, each at its best epoch if that is kept, with the recipe among the notes.
    pub fn model(&self) -> Result<Model> {
        let mut model = Model::from(Checkpoint::new(self.state()?));
        model.notes = self.recipe.to_notes();
        Ok(model)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (members, epochs) = (self.sessions.len(), self.history.len());
        write!(f, "a run of {} after {}", counted(members, "member"), counted(epochs, "epoch"))
    }
}
