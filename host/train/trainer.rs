//! A run's settings.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::agreement::RankAgreement;
use super::config::RunConfig;
use super::labelled::Labelled;
use super::model_state::ModelState;
use super::parallel_config::ParallelConfig;
use super::profiler::Profiler;
use super::session::StopRule;
use super::{Dataset, Epoch, Position, Session, TrainingState};
use crate::parallel::{Shares, Transport, World};
use crate::{
    Device, Error, Loss, Mlp, Objective, Optimizer, OptimizerState, Precision, Result, Schedule,
};

/// Trains a network on its device, with each step fused and replayed from a graph.
///
/// The same seed, build and device give the same bits.
///
/// ```
/// use warpmill::{Activation, Adam, Dataset, Device, Features, Loss, Mlp, Targets, Trainer};
///
/// let xs: Vec<f32> = (0..200).map(|i| i as f32 / 100.0 - 1.0).collect();
/// let squares = Targets::Values { values: xs.iter().map(|x| x * x).collect(), width: 1 };
/// let data = Dataset::new(Features::Floats(xs), 1, squares)?;
///
/// let stream = Device::best()?.stream()?;
/// let mlp = Mlp::builder(1).dense(32, Activation::Relu).dense(1, Activation::Identity);
/// let mut loss = f64::NAN;
/// let mlp = Trainer::new(mlp.build(&stream)?, Adam::new(0.01), Loss::Mse)
///     .batch(20)
///     .epochs(30)
///     .fit(&data, |epoch| loss = epoch.training.loss)?;
/// assert!(loss < 0.005);
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Trainer {
    mlp: Mlp,
    optimizer: Optimizer,
    objective: Objective,
    schedule: Schedule,
    subset: Option<Arc<Vec<u32>>>,
    validation: Option<Dataset>,
    batch: usize,
    stop: StopRule,
    seed: u64,
    shuffle: bool,
    profile: bool,
    resumed: Option<TrainingState>,
    optimizer_state: Option<OptimizerState>,
    parallel: ParallelConfig,
}

impl Trainer {
    /// 20 epochs in shuffled batches of 100, unless set otherwise.
    pub fn new(mlp: Mlp, optimizer: impl Into<Optimizer>, loss: Loss) -> Self {
        Self::with_objective(mlp, optimizer, loss.into())
    }

    /// Like [`Self::new`], for a loss with settings. The validation set is scored by it too.
    pub fn with_objective(mlp: Mlp, optimizer: impl Into<Optimizer>, objective: Objective) -> Self {
        Self {
            mlp,
            optimizer: optimizer.into(),
            objective,
            schedule: Schedule::constant(),
            subset: None,
            validation: None,
            batch: 100,
            stop: StopRule { epochs: 20, patience: None },
            seed: 0,
            shuffle: true,
            profile: false,
            resumed: None,
            optimizer_state: None,
            parallel: ParallelConfig::default(),
        }
    }

    /// The rows in a step. An epoch uses every row once, so its last batch may be short.
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// The epoch to stop after, counting those of a resumed run.
    pub fn epochs(self, epochs: usize) -> Self {
        Self { stop: StopRule { epochs, ..self.stop }, ..self }
    }

    /// Trains on these `rows` of the data alone, with the bits that a [copy](Dataset::select) of
    /// them would give. They are at least one, and no more than the data has. On the CPU, any number
    /// of such runs share the data's memory.
    pub fn subset(self, rows: Vec<u32>) -> Self {
        Self { subset: Some(Arc::new(rows)), ..self }
    }

    /// Rows to score after each epoch.
    pub fn validation(self, data: &Dataset) -> Self {
        Self { validation: Some(data.clone()), ..self }
    }

    /// Seeds the order of the rows and the dropout.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether each epoch takes the rows in a new order.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Sets the network's [precision](Mlp::set_precision).
    pub fn precision(mut self, precision: Precision) -> Self {
        self.mlp.set_precision(precision);
        self
    }

    /// How the learning rate changes.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Scales the gradients down whenever the norm of them all exceeds `max_norm`.
    ///
    /// The gradients then have to be stored, which makes a step slower.
    pub fn clip_norm(mut self, max_norm: f64) -> Self {
        self.optimizer.settings.clip_norm = Some(max_norm);
        self
    }

    /// Stops after `patience` epochs in a row with no new lowest loss, and ends with the weights
    /// that had it. The loss is the validation set's if there is one.
    pub fn early_stopping(self, patience: usize) -> Self {
        Self { stop: StopRule { patience: Some(patience), ..self.stop }, ..self }
    }

    /// Whether to measure where the time goes, for [`Session::profile`].
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }

    /// Goes on from `state`, whose weights and moments replace those given to [`Self::new`].
    ///
    /// With the same settings and device, the bits are those of a run that never stopped.
    pub fn resume(self, state: TrainingState) -> Self {
        Self { resumed: Some(state), ..self }
    }

    /// Starts the optimizer from `state`, as [`Session::optimizer_state`] gave it.
    #[doc(hidden)]
    pub fn optimizer_state(self, state: Option<OptimizerState>) -> Self {
        Self { optimizer_state: state, ..self }
    }

    /// Follows scikit-learn where its updates differ from PyTorch's: the weight decay is divided by
    /// each batch's rows, and Adam's epsilon is added before the bias correction.
    #[doc(hidden)]
    pub fn scikit_learn_rules(mut self) -> Self {
        self.optimizer.settings.scikit_learn_rules = true;
        self
    }

    /// Trains a copy of the network on each of `devices`, and ends with the first one's.
    ///
    /// They divide each batch and sum their gradients, so the result is that of one device up to
    /// rounding. They are all cards, or all CPU devices of one kind, which take turns.
    pub fn devices(mut self, devices: &[Device]) -> Self {
        self.parallel.devices = Some(devices.to_vec());
        self
    }

    /// Trains with the other ranks of an MPI job, on one device each.
    ///
    /// Every rank has all the data and the same settings, or the run is refused when it starts.
    /// Every rank then makes the same calls, and gets the same losses and the same network.
    pub fn world(mut self, world: &World) -> Self {
        self.parallel.world = Some(world.clone());
        self
    }

    /// How a batch is divided between the devices or ranks.
    pub fn shares(mut self, shares: Shares) -> Self {
        self.parallel.shares = shares;
        self
    }

    /// Insists on a way for gradients to travel between devices, instead of the best that works.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.parallel.transport = Some(transport);
        self
    }

    /// Trains to the end, calls `on_epoch` after each epoch, and gives the trained network.
    pub fn fit(self, data: &Dataset, mut on_epoch: impl FnMut(&Epoch)) -> Result<Mlp> {
        let mut session = self.start(data)?;
        while let Some(epoch) = session.next_epoch(|_| ControlFlow::Continue(()))? {
            on_epoch(&epoch);
        }
        session.finish()
    }

    /// Puts the data on the device, for a caller that runs the epochs one by one.
    pub fn start(self, data: &Dataset) -> Result<Session> {
        self.start_session(data).map_err(|error| error.during("train"))
    }

    fn start_session(self, data: &Dataset) -> Result<Session> {
        let config = self.config(data)?;
        let Self { mut mlp, mut optimizer, stop, profile, resumed, parallel, .. } = self;
        let stream = mlp.device().stream()?;
        if let Some(state) = &self.optimizer_state {
            optimizer.write_state(&stream, &mlp, state)?;
        }
        let (mut moments, updates) = optimizer.into_moments(&stream, &mlp)?;
        if let Some(state) = &resumed {
            state.check_resumable(&mlp, &config)?;
            mlp.parameters.write(&stream, &state.weights)?;
            moments.write(&stream, &state.moments)?;
        }
        let model = ModelState { stream, mlp, moments };
        let fresh = Position { updates, ..Position::default() };
        let position = resumed.as_ref().map_or(fresh, |state| state.position);
        if let Some(world) = &parallel.world {
            let best = resumed.as_ref().and_then(|state| state.best.as_ref());
            let best = best.map(|best| (best.epoch, best.loss));
            RankAgreement {
                config: &config,
                stop,
                parallel: &parallel,
                model: &model,
                position,
                best,
            }
            .agree(world)?;
        }
        let epochs_left = stop.epochs.saturating_sub(position.epochs);
        let steps_left = epochs_left.saturating_mul(config.steps_per_epoch());
        let replicas = parallel.assemble(model, &config, steps_left)?;
        let profiler = if profile { Profiler::on() } else { Profiler::off() };
        let session = Session::new(config, stop, replicas, profiler, position);
        Ok(match resumed {
            Some(state) => session.resumed(state),
            None => session,
        })
    }

    fn config(&self, data: &Dataset) -> Result<RunConfig> {
        if self.batch == 0 {
            return Err(Error::invalid("the batch size is 0; use at least 1"));
        }
        if self.stop.patience == Some(0) {
            return Err(Error::invalid("early stopping's patience is 0 epochs; use at least 1"));
        }
        let rows = self.subset.as_ref().map_or(data.rows(), |rows| rows.len());
        if !(1..=data.rows()).contains(&rows) {
            return Err(Error::invalid(format!(
                "the subset has {rows} rows; use 1 to {}",
                data.rows()
            )));
        }
        self.subset.iter().try_for_each(|rows| data.check_rows(rows))?;
        self.optimizer.settings.check()?;
        self.schedule.check()?;
        self.objective.check(self.mlp.outputs())?;
        let labelled = |name, data| Labelled::new(name, data, &self.mlp, self.objective.loss());
        Ok(RunConfig {
            training: labelled("training", data)?,
            subset: self.subset.clone(),
            validation: self
                .validation
                .as_ref()
                .map(|it| labelled("validation", it))
                .transpose()?,
            objective: self.objective.clone(),
            optimizer: self.optimizer.settings,
            schedule: self.schedule,
            batch: self.batch.min(rows),
            seed: self.seed,
            shuffle: self.shuffle,
        })
    }
}
