//! Starting a plan: a network, rows and a session for each member.

use std::ops::ControlFlow;

use warpmill::store::{Checkpoint, Model};
use warpmill::train::{Epoch, TrainingState};
use warpmill::{Device, NodeKind, Trainer};
use warpmill_formulas::random::Sequence;

use super::{FEWEST_FOLDS, Folds, HeldOut, Run, history, threads};
use crate::text::counted;
use crate::{Plan, Result, Setting, TrainingData};

/// Far above any use, so that a slip of the finger cannot exhaust the memory.
const MOST_MEMBERS: usize = 1000;

impl Plan {
    /// Trains to the end, calls `on_epoch` after each epoch, and gives [`Run::model`].
    pub fn fit(
        &self,
        device: &Device,
        data: &TrainingData,
        mut on_epoch: impl FnMut(&Epoch),
    ) -> Result<Model> {
        let mut run = self.start(device, data)?;
        while let Some(epoch) = run.next_epoch(|_| ControlFlow::Continue(()))? {
            on_epoch(&epoch);
        }
        run.model()
    }

    /// Makes new networks, for a caller that runs the epochs one by one.
    pub fn start(&self, device: &Device, data: &TrainingData) -> Result<Run> {
        self.start_with(device, data, None, None, Ok)
    }

    /// Starts from the layers and weights of `model`, whose recipe `data` was
    /// [loaded with](crate::TrainingOptions::model_recipe). An ensemble keeps its number of members;
    /// of one network, [`Self::members`] copies are trained.
    pub fn start_from(&self, device: &Device, data: &TrainingData, model: &Model) -> Result<Run> {
        self.start_with(device, data, Some(model), None, Ok)
    }

    /// Goes on from a [`Run::state`], which gives the layers and the number of members. With the
    /// same plan, data and device, the bits are those of a run that never stopped.
    pub fn resume(
        &self,
        device: &Device,
        data: &TrainingData,
        state: TrainingState,
    ) -> Result<Run> {
        let model = Model::from(Checkpoint::new(state.clone()));
        self.start_with(device, data, Some(&model), Some(state), Ok)
    }

    /// Any of those, with each member's trainer as `adjust` leaves it.
    #[doc(hidden)]
    pub fn start_with(
        &self,
        device: &Device,
        data: &TrainingData,
        model: Option<&Model>,
        state: Option<TrainingState>,
        adjust: impl Fn(Trainer) -> Result<Trainer>,
    ) -> Result<Run> {
        model.map_or(Ok(()), |model| check_fit(model, data))?;
        let models: Vec<Model> = model.iter().flat_map(|model| model.members()).collect();
        let states: Vec<TrainingState> = state.iter().flat_map(TrainingState::members).collect();
        let members = match (states.len(), models.len()) {
            (0, 0 | 1) => self.members,
            (0, given) | (given, _) => given,
        };
        let is_in_range = (1..=MOST_MEMBERS).contains(&members);
        ensure!(is_in_range, Options, "an ensemble has 1 to {MOST_MEMBERS} members, not {members}");
        let held_out = self.hold_out(data, members)?;
        let (devices, waves) = threads::divide(device, members)?;

        let (mut models, mut states) = (models.iter().cycle(), states.into_iter());
        let mut sessions = Vec::new();
        for (member, device) in devices.iter().enumerate() {
            let (stream, seed) = (device.stream()?, self.seed_of(member));
            let mlp = match models.next() {
                Some(model) => model.build(&stream)?,
                None => self.network(&stream, &data.recipe, seed)?,
            };
            let mut trainer = self.trainer(mlp, data, seed)?;
            let validation = match &held_out {
                HeldOut::Nothing => None,
                HeldOut::Shared(validation) => Some(validation.clone()),
                HeldOut::Folds(folds) => {
                    let (fold, rest) = folds.split(member);
                    trainer = trainer.subset(rest);
                    Some(data.training.select(&fold)?)
                }
            };
            if let Some(validation) = &validation {
                trainer = trainer.validation(validation);
                if self.keep_best && self.patience.is_none() {
                    trainer = trainer.early_stopping(usize::MAX);
                }
            }
            if let Some(state) = states.next() {
                trainer = trainer.resume(state);
            }
            sessions.push(adjust(trainer)?.start(&data.training)?);
        }
        let mut history = Vec::new();
        history::extend(&mut history, &sessions);
        let (device, recipe, training) =
            (device.clone(), data.recipe.clone(), data.training.clone());
        Ok(Run { sessions, waves, history, device, recipe, training, held_out })
    }

    /// The first member is the network that a plan of one member trains.
    fn seed_of(&self, member: usize) -> u64 {
        let seeds = Sequence::new(self.seed).branch(u64::from_le_bytes(*b"a member"));
        if member == 0 { self.seed } else { seeds.bits(member as u64) }
    }

    fn hold_out(&self, data: &TrainingData, members: usize) -> Result<HeldOut> {
        if data.validation.is_some() || !self.folds {
            return Ok(data.validation.clone().map_or(HeldOut::Nothing, HeldOut::Shared));
        }
        let weights = self.class_weights.as_ref().map(|it| it.resolve(data)).transpose()?;
        let (count, needed) = (members.max(FEWEST_FOLDS), members.max(2));
        let folds = Folds::new(&data.training, &data.recipe, weights.as_deref(), count, self.seed)?;
        if folds.count() < needed {
            let which = if folds.count() < data.training.rows() { " with any weight" } else { "" };
            let rows = counted(folds.count(), "row");
            let problem = problem!(Options, "{rows}{which} cannot be divided into {needed} folds");
            bail!(problem.advise("train fewer networks, or set {} to 0", &[Setting::Validation]));
        }
        Ok(HeldOut::Folds(folds))
    }
}

fn check_fit(model: &Model, data: &TrainingData) -> Result<()> {
    let (inputs, outputs) = (data.recipe.inputs(), data.recipe.outputs());
    ensure!(
        (model.inputs(), model.outputs()) == (inputs, outputs),
        Mismatch,
        "the saved model has {} and {}, but the data needs {inputs} and {outputs}",
        counted(model.inputs(), "input"),
        counted(model.outputs(), "output")
    );
    // Without them the network would take ids for quantities.
    let mut encodings = data.recipe.encodings().into_iter().enumerate();
    let has = |(at, it): (usize, _)| {
        model.nodes().get(at).is_some_and(|node| node.kind == NodeKind::Encode(it))
    };
    ensure!(
        encodings.all(has),
        Mismatch,
        "the saved model lacks the embeddings that the data needs"
    );
    Ok(())
}
