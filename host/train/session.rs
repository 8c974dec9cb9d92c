//! A run in progress, an epoch at a time.

use std::fmt;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::config::RunConfig;
use super::data_parallel::DataParallel;
use super::model_state::ModelState;
use super::profiler::{Label, Profiler};
use super::{Best, Epoch, Metrics, Phase, Position, Profile, Progress, TrainingState};
use crate::parallel::{Group, Transport, Warning};
use crate::{Error, ErrorKind, Mlp, OptimizerState, Result, Totals};

/// A run that [`Trainer::start`](super::Trainer::start) has begun.
///
/// ```
/// # use warpmill::*;
/// # let data = Dataset::new(Features::Floats(vec![-1.0, 1.0]), 1, Targets::Classes(vec![0, 1]))?;
/// # let mlp = Mlp::builder(1).dense(2, Activation::Identity).build(&Device::best()?.stream()?)?;
/// use std::ops::ControlFlow;
///
/// let mut session = Trainer::new(mlp, Adam::default(), Loss::CrossEntropy).epochs(3).start(&data)?;
/// while let Some(epoch) = session.next_epoch(|_progress| ControlFlow::Continue(()))? {
///     println!("{epoch}");
///     let checkpoint = session.state()?;
/// }
/// let mlp = session.finish()?;
/// # Ok::<(), warpmill::Error>(())
/// ```
pub struct Session {
    config: RunConfig,
    stop: StopRule,
    replicas: DataParallel,
    profiler: Profiler,
    position: Position,
    /// The order of the rows that the next steps take, if it has been drawn.
    order: Option<Vec<u32>>,
    history: Vec<Epoch>,
    best: Option<Best>,
    /// The time that a resumed run had already taken, and when this part of it began.
    elapsed_before: Duration,
    began: Instant,
    /// Whether an epoch has failed, which leaves the weights at no known step.
    failed: bool,
}

/// When to stop.
#[derive(Clone, Copy, Debug)]
pub(super) struct StopRule {
    pub epochs: usize,
    pub patience: Option<usize>,
}

impl Session {
    pub(super) fn new(
        config: RunConfig,
        stop: StopRule,
        replicas: DataParallel,
        profiler: Profiler,
        position: Position,
    ) -> Self {
        let (history, elapsed_before, began) = (Vec::new(), Duration::ZERO, Instant::now());
        Self {
            config,
            stop,
            replicas,
            profiler,
            position,
            order: None,
            history,
            best: None,
            elapsed_before,
            began,
            failed: false,
        }
    }

    pub(super) fn resumed(self, state: TrainingState) -> Self {
        let TrainingState { history, best, elapsed, .. } = state;
        let best = best.filter(|_| self.stop.patience.is_some());
        Self { history, best, elapsed_before: elapsed, ..self }
    }

    /// Trains for the rest of an epoch, validates, and reports.
    ///
    /// Gives `None` if the run [is finished](Self::is_finished), or if `on_step`, which is called
    /// for each step, breaks off before the last. The run then stops after exactly that step, and
    /// another call goes on from there. If one MPI rank breaks off, all do, at the same step.
    /// Steps are queued several at a time, so a call may come up to 15 steps before its step runs.
    ///
    /// A loss or a weight that is not finite is an [`ErrorKind::Diverged`].
    pub fn next_epoch(
        &mut self,
        mut on_step: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Option<Epoch>> {
        self.check_not_failed()?;
        if self.is_finished() {
            return Ok(None);
        }
        self.failed = true;
        let stepped = self.take_steps(&mut on_step);
        stepped.map_err(|error| self.replicas.diagnose(error).during("train"))?;
        let whole = self.position.step == self.config.steps_per_epoch();
        let epoch = whole.then(|| self.end_epoch()).transpose();
        let epoch = epoch.map_err(|error| self.replicas.diagnose(error))?;
        self.failed = false;
        Ok(epoch)
    }

    /// Whether the last epoch has ended, or early stopping has ended the run.
    pub fn is_finished(&self) -> bool {
        let since_best =
            self.best.as_ref().map(|best| self.position.epochs.saturating_sub(best.epoch));
        let out_of_patience = since_best.zip(self.stop.patience).is_some_and(|(n, most)| n >= most);
        self.position.epochs >= self.stop.epochs || out_of_patience
    }

    /// The steps in an epoch.
    pub fn steps_per_epoch(&self) -> usize {
        self.config.steps_per_epoch()
    }

    /// The epochs that have ended, those of a resumed run included.
    pub fn history(&self) -> &[Epoch] {
        &self.history
    }

    /// With early stopping, the number of the epoch whose weights [`Self::finish`] gives.
    pub fn best_epoch(&self) -> Option<usize> {
        self.best.as_ref().map(|best| best.epoch)
    }

    /// The network as it is now. [`Mlp::predict_with`] works on it.
    pub fn model(&self) -> &Mlp {
        &self.replicas.first().mlp
    }

    /// The network on each of this process's devices. They hold the same bits.
    pub fn replicas(&self) -> impl Iterator<Item = &Mlp> {
        self.replicas.local.iter().map(|replica| &replica.model.mlp)
    }

    /// The rows of a full batch that each device, or each rank, takes.
    pub fn shares(&self) -> Vec<usize> {
        let split = &self.replicas.split;
        (0..split.members()).map(|member| split.part(member, self.config.batch).len()).collect()
    }

    /// How gradients travel, if there are several devices or ranks.
    pub fn transport(&self) -> Option<Transport> {
        self.replicas.group.as_ref().map(Group::transport)
    }

    /// What was found at the start that makes several devices slower than they could be.
    pub fn warnings(&self) -> &[Warning] {
        &self.replicas.warnings
    }

    /// Copies the run to the host.
    pub fn state(&self) -> Result<TrainingState> {
        self.check_not_failed()?;
        let ModelState { stream, mlp, moments } = self.replicas.first();
        Ok(TrainingState {
            architecture: mlp.architecture.clone(),
            weights: mlp.parameters.read(stream)?,
            rule: moments.kind,
            moments: moments.read(stream)?,
            rows: self.config.rows(),
            batch: self.config.batch,
            position: self.position,
            elapsed: self.elapsed(),
            history: self.history.clone(),
            best: self.best.clone(),
            others: Vec::new(),
        })
    }

    /// Copies the optimizer's moments and count of steps to the host.
    #[doc(hidden)]
    pub fn optimizer_state(&self) -> Result<OptimizerState> {
        self.check_not_failed()?;
        let ModelState { stream, mlp, moments } = self.replicas.first();
        Ok(OptimizerState {
            rule: moments.kind,
            shapes: mlp.architecture.tensors().collect(),
            moments: moments.read(stream)?,
            steps: self.position.updates,
        })
    }

    /// Changes the learning rate, which is above 0, for the steps to come. The velocity of SGD's
    /// momentum is kept: the new rate applies only to new gradients.
    #[doc(hidden)]
    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        let factor = std::mem::replace(&mut self.config.optimizer.rate, rate) / rate;
        self.replicas.local.iter_mut().try_for_each(|replica| {
            replica.model.moments.scale_momentum(&replica.model.stream, factor as f32)
        })
    }

    /// Where the time has gone so far, if [`Trainer::profile`](super::Trainer::profile) asked.
    pub fn profile(&self) -> Option<Profile> {
        self.profiler.report(&self.replicas.local[0].training.pass.program.instructions)
    }

    /// Adds work of the caller's, such as writing a checkpoint, to the [profile](Self::profile)'s
    /// [`Phase::Saving`]. It may have run on another thread, beside the steps.
    pub fn record_saving(&mut self, name: &'static str, began: Instant, length: Duration) {
        self.profiler.add_timed(Label::new(Phase::Saving, name), began, length);
    }

    /// Ends the run, and gives the network: with early stopping the best one, even after a failure.
    pub fn finish(self) -> Result<Mlp> {
        if self.best.is_none() {
            self.check_not_failed()?;
        }
        let ModelState { stream, mut mlp, .. } = self.replicas.into_first();
        if let Some(best) = &self.best {
            mlp.parameters.write(&stream, &best.weights)?;
        }
        Ok(mlp)
    }

    fn take_steps(&mut self, on_step: &mut dyn FnMut(Progress) -> ControlFlow<()>) -> Result<()> {
        let Self { config, replicas, profiler, position, .. } = self;
        let (epoch, steps) = (position.epochs + 1, config.steps_per_epoch());
        let order = self.order.take().map_or_else(|| config.order(position.epochs), Ok)?;
        let launches = replicas.begin_epoch(config, position, &order, profiler)?;
        profiler.begin_epoch(replicas.local.iter().map(|replica| &replica.model.stream))?;
        for launch in launches {
            // The caller may stop after any step, so it hears of all but the last beforehand.
            let mut breaks_off = |step| on_step(Progress { epoch, step, steps }).is_break();
            let stop = (launch.steps.start + 1..launch.steps.end).find(|&step| breaks_off(step));
            let launch = if let Some(end) = stop { launch.until(end) } else { launch };
            profiler.begin_launch(&replicas.first().stream, &launch);
            replicas.queue(config, &order, &launch, profiler)?;
            profiler.end_launch(&replicas.first().stream, &launch)?;
            position.step = launch.steps.end;
            position.updates += launch.steps.len() as u64;
            if stop.is_some() || replicas.stops(breaks_off(position.step))? {
                break;
            }
        }
        self.order = (position.step < steps).then_some(order);
        if self.order.is_none() && epoch < self.stop.epochs {
            // A card is still busy, so this is the time to shuffle for the next epoch.
            self.order = Some(config.order(epoch)?);
        }
        position.totals = position.totals + replicas.take_totals()?;
        profiler.end_epoch()?;
        self.check_finite("training", self.position.totals)?;
        self.replicas.local[0].model.divergence()?.map_or(Ok(()), |cause| Err(self.diverged(cause)))
    }

    fn end_epoch(&mut self) -> Result<Epoch> {
        let mut validation = None;
        if let Some(rows) = self.config.validation.as_ref().map(|data| data.rows()) {
            let label = Label::new(Phase::Validation, "validation");
            let device = self.model().device().clone();
            let totals =
                self.profiler.awaited(Some(device), label, || self.replicas.validate(rows))?;
            self.check_finite("validation", totals)?;
            validation = Some(self.metrics("validation", totals)?);
        }
        let number = self.position.epochs + 1;
        let training = self.metrics("training", self.position.totals)?;
        let epoch = Epoch { number, training, validation, elapsed: self.elapsed() };
        let loss = epoch.watched_loss();
        if self.stop.patience.is_some() && self.best.as_ref().is_none_or(|best| loss < best.loss) {
            let weights = self.model().parameters.read(&self.replicas.first().stream)?;
            self.best = Some(Best { epoch: number, loss, weights });
        }
        self.position =
            Position { epochs: number, updates: self.position.updates, ..Position::default() };
        self.history.push(epoch);
        Ok(epoch)
    }

    fn metrics(&self, name: &str, totals: Totals) -> Result<Metrics> {
        if totals.weight > 0.0 {
            return Ok(Metrics::mean(totals, self.config.objective.loss()));
        }
        let problem =
            format!("every row of the {name} set has weight 0, counting its class's weight");
        Err(Error::invalid(problem).during("train"))
    }

    fn check_finite(&mut self, name: &str, Totals { loss, .. }: Totals) -> Result<()> {
        if loss.is_finite() {
            return Ok(());
        }
        let weights = self.replicas.local[0].model.divergence()?;
        let weights =
            weights.as_deref().unwrap_or("the weights are finite, so an output overflowed");
        Err(self.diverged(format!("the {name} loss is {loss}, and {weights}")))
    }

    fn diverged(&self, cause: String) -> Error {
        let rate = self.config.optimizer.rate;
        let rate = if rate < 1e6 { rate.to_string() } else { format!("{rate:e}") };
        let remedy =
            format!("lower the learning rate ({rate}), clip the gradients or scale the data");
        ErrorKind::Diverged { epoch: self.position.epochs + 1, cause: format!("{cause}; {remedy}") }
            .into()
    }

    fn check_not_failed(&self) -> Result<()> {
        let problem = "an epoch of this run has failed; resume from an earlier state";
        if self.failed { Err(Error::invalid(problem).during("train")) } else { Ok(()) }
    }

    fn elapsed(&self) -> Duration {
        self.elapsed_before.saturating_add(self.began.elapsed())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a run of {:?} after {} epochs", self.model(), self.position.epochs)
    }
}
