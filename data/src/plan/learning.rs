//! A plan's optimizer, schedule and objective.

use warpmill::{Adam, AdamW, Mlp, Objective, Optimizer, Schedule, Sgd, Trainer};

use super::{OptimizerKind, Plan, ScheduleKind};
use crate::{Result, TrainingData};

/// The epochs between a schedule's steps, unless the plan says.
const STEP_EPOCHS: usize = 10;

impl Plan {
    /// What trains `mlp` on rows of `data`, with no validation set yet.
    #[doc(hidden)]
    pub fn trainer(&self, mut mlp: Mlp, data: &TrainingData, seed: u64) -> Result<Trainer> {
        self.configure_parameters(&mut mlp)?;
        let mut trainer = Trainer::with_objective(mlp, self.new_optimizer(), self.objective(data)?)
            .batch(self.batch)
            .epochs(self.epochs)
            .seed(seed)
            .shuffle(self.shuffle)
            .schedule(self.new_schedule())
            .precision(self.precision);
        if let Some(norm) = self.clip_norm {
            trainer = trainer.clip_norm(norm);
        }
        if let Some(patience) = self.patience {
            trainer = trainer.early_stopping(patience);
        }
        Ok(trainer)
    }

    /// The epochs between the schedule's steps, or in its whole curve.
    pub(super) fn period(&self) -> usize {
        let usual = if self.schedule == ScheduleKind::Step { STEP_EPOCHS } else { self.epochs };
        self.schedule_epochs.unwrap_or(usual)
    }

    fn new_optimizer(&self) -> Optimizer {
        let Self { rate, betas: (first, second), epsilon, weight_decay: decay, .. } = *self;
        match self.optimizer {
            OptimizerKind::Adam => {
                Adam::new(rate).betas(first, second).epsilon(epsilon).weight_decay(decay).into()
            }
            OptimizerKind::AdamW => {
                AdamW::new(rate).betas(first, second).epsilon(epsilon).weight_decay(decay).into()
            }
            OptimizerKind::Sgd => {
                let sgd = Sgd::new(rate).momentum(self.momentum);
                sgd.nesterov(self.nesterov).weight_decay(decay).into()
            }
        }
    }

    fn new_schedule(&self) -> Schedule {
        let schedule = match self.schedule {
            ScheduleKind::Constant => Schedule::constant(),
            ScheduleKind::Step => Schedule::step(self.period(), self.schedule_factor),
            ScheduleKind::Cosine => Schedule::cosine(self.period()),
            ScheduleKind::Coslog => Schedule::coslog(self.period()),
        };
        schedule.warmup(self.warmup)
    }

    fn objective(&self, data: &TrainingData) -> Result<Objective> {
        let objective = Objective::new(data.recipe.loss(self.loss)?);
        let objective =
            objective.label_smoothing(self.label_smoothing).huber_delta(self.huber_delta);
        Ok(match &self.class_weights {
            Some(weights) => objective.class_weights(weights.resolve(data)?),
            None => objective,
        })
    }
}
