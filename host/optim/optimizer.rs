//! An optimizer, and its step from stored gradients.

use std::fmt;

use smallvec::SmallVec;

use super::counter::ReplayRate;
use super::counter::Seeds;
use super::entry::{Entries, Entry};
use super::moments::{Participant, describe_updates};
use super::trainable::Owner;
use super::{Moments, Optimized, Settings, Trainable};
use crate::backend::lock;
use crate::{Error, Mlp, Result, Stream};

/// Any of [`Sgd`](super::Sgd), [`Adam`](super::Adam) and [`AdamW`](super::AdamW), for a choice
/// made at run time. Each converts into it, and has all its methods.
///
/// It keeps moments and a count of steps for each network or buffer that it has stepped, on that
/// one's device. A network that it has not seen starts from zero, with two exceptions, so that a
/// copy or a reload goes on where the original stopped: one that was given exactly the weights of a
/// known network, and one that was loaded or copied in place of a dropped network of its shape.
///
/// Every kind of step can be [captured](Stream::capture).
pub struct Optimizer {
    pub(crate) settings: Settings,
    replay_rate: ReplayRate,
    pub(super) entries: Entries,
}

impl Optimizer {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, replay_rate: ReplayRate::default(), entries: Entries::default() }
    }

    /// Updates `mlp` from the gradients of its last [backward pass](Mlp::backward).
    pub fn step(&mut self, stream: &Stream, mlp: &mut Mlp) -> Result<()> {
        self.step_all(stream, [mlp.into()])
    }

    /// Updates several networks and buffers in one step. Clipping goes by the norm of them all.
    ///
    /// ```
    /// use warpmill::{Activation, Adam, Device, Mlp, Trainable};
    ///
    /// let stream = Device::best()?.stream()?;
    /// let mut policy = Mlp::builder(3).dense(2, Activation::Tanh).build(&stream)?;
    /// let (mut log_std, its_gradient) = (stream.zeros(2)?, stream.upload(&[0.5, -0.5])?);
    /// # policy.clear_gradients(&stream)?;
    /// let mut adam = Adam::new(0.01).clip_norm(1.0);
    /// adam.step_all(&stream, [(&mut policy).into(), Trainable::buffer(&mut log_std, &its_gradient)])?;
    /// assert!(stream.download(&log_std)?[0] < 0.0);
    /// # Ok::<(), warpmill::Error>(())
    /// ```
    pub fn step_all<'a>(
        &mut self,
        stream: &Stream,
        all: impl IntoIterator<Item = Trainable<'a>>,
    ) -> Result<()> {
        self.step_each(stream, all.into_iter().collect())
    }

    /// The learning rate.
    pub fn learning_rate(&self) -> f64 {
        self.settings.rate
    }

    /// Changes the learning rate for the steps to come, replayed ones included.
    ///
    /// If a step is captured before the next replay, the rate is that step's alone. So graphs, and
    /// the steps within one, can be captured at different rates, until this is called again.
    pub fn set_learning_rate(&mut self, rate: f64) {
        self.settings.rate = rate;
        *lock(&self.replay_rate) = Some(rate);
    }

    /// Changes the clipping, for languages that have no builders. Graphs that exist keep theirs.
    #[doc(hidden)]
    pub fn set_clip_norm(&mut self, max_norm: Option<f64>) {
        self.settings.clip_norm = max_norm;
    }

    /// The moments for `mlp` and the steps taken with them, for a trainer to go on from.
    pub(crate) fn into_moments(mut self, stream: &Stream, mlp: &Mlp) -> Result<(Moments, u64)> {
        if self.entries.0.is_empty() {
            let packings = mlp.parameters.packings();
            return Ok((Moments::zeros(stream, self.settings.kind(), packings)?, 0));
        }
        let index = self.admit(stream, &[mlp.owner()])?[0];
        let Entry { moments, counter, .. } = self.entries.0.swap_remove(index);
        Ok((moments, stream.download_one(&counter.count)?))
    }

    /// Checks the settings, and gives the index of an entry for each of `owners`.
    pub(super) fn admit(&mut self, stream: &Stream, owners: &[Owner]) -> Result<Indices> {
        self.settings.check()?;
        self.entries.admit(stream, &self.settings, owners)?;
        let fits = |&index: &usize| self.entries.0[index].moments.kind == self.settings.kind();
        let indices = owners.iter().map(|&owner| self.entries.position(owner).filter(fits));
        let problem = "the optimizer has stepped with another rule; make a new one";
        indices.collect::<Option<_>>().ok_or_else(|| Error::invalid(problem))
    }

    /// Like [`Self::admit`], and readies the entries for the step called `name`.
    pub(super) fn begin_step(
        &mut self,
        stream: &Stream,
        name: &'static str,
        owners: &[Owner],
    ) -> Result<Indices> {
        let begun = self.admit(stream, owners).and_then(|indices| {
            for &index in &indices {
                self.entries.0[index].counter.set_rate(
                    stream,
                    &self.settings,
                    &self.replay_rate,
                )?;
            }
            Ok(indices)
        });
        begun.map_err(|error| stream.attribute(name, error))
    }

    fn step_each(&mut self, stream: &Stream, all: SmallVec<[Trainable<'_>; 4]>) -> Result<()> {
        all.iter().try_for_each(|trainable| trainable.check(stream))?;
        let owners: SmallVec<[_; 4]> = all.iter().map(|trainable| trainable.owner).collect();
        let indices = self.begin_step(stream, "step", &owners)?;
        let Some(&first) = indices.first() else { return Ok(()) };
        let buckets = owners.iter().map(|owner| owner.buckets()).sum();
        let squares = &mut self.entries.0[first].moments.squares;
        if squares.len() < buckets {
            *squares = stream.zeros(buckets)?;
        }

        let mut list = stream.command_list("step");
        let mut participants = SmallVec::<[_; 4]>::new();
        for (trainable, index) in all.into_iter().zip(indices) {
            let Entry { moments, counter, .. } = &self.entries.0[index];
            trainable.require_gradient(&mut list);
            let step = counter.describe_advance(&mut list, &self.settings, Seeds::Unused)?;
            participants.push(Participant { trainable, moments, step });
        }
        describe_updates(&mut list, &self.settings, &participants)?;
        list.submit()
    }
}

type Indices = SmallVec<[usize; 4]>;

impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Optimizer").field("settings", &self.settings).finish_non_exhaustive()
    }
}
