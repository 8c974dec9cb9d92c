//! The flags for the optimizer and its schedule.

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};
use warpmill_data::{OptimizerKind, Plan, RateFactors, ScheduleKind};

use super::options::{above_zero, fraction, not_negative};
use crate::console::positive;
use crate::flags::PrecisionChoice;

const SGD_RATE: f64 = 0.01;
const ADAMW_DECAY: f64 = 0.01;

/// A checkpoint keeps these by their flags' names, so that a resumed run can say which changed.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Learning")]
#[serde(rename_all = "kebab-case")]
pub struct Learning {
    /// The rows in a step [default: 100]
    #[arg(short, long, value_name = "N", value_parser = positive, visible_alias = "batch-size")]
    pub batchsize: Option<usize>,
    /// The rule that updates the weights [default: adam]
    #[arg(long, value_enum)]
    pub optimizer: Option<OptimizerChoice>,
    /// The learning rate [default: 0.001; 0.01 for sgd]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    pub lr: Option<f64>,
    /// sgd's momentum, or Adam's first beta [default: 0; 0.9 for Adam]
    #[arg(long, value_name = "X", value_parser = fraction)]
    pub momentum: Option<f64>,
    /// Make sgd's momentum Nesterov's
    #[arg(long, requires = "momentum")]
    pub nesterov: bool,
    /// How strongly weights are drawn toward zero [default: 0; 0.01 for adamw]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    pub weight_decay: Option<f64>,
    /// Scale the gradients down whenever their norm exceeds X
    #[arg(long, value_name = "X", value_parser = above_zero)]
    pub clip_norm: Option<f64>,
    /// How the learning rate changes [default: constant]
    #[arg(long, value_enum)]
    pub schedule: Option<ScheduleChoice>,
    /// The epochs between steps, or in the whole curve [default: 10; --epoch for a curve]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub schedule_epochs: Option<usize>,
    /// What each step of the schedule multiplies the rate by [default: 0.1]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    pub schedule_factor: Option<f64>,
    /// Raise the learning rate linearly over the first STEPS batches [default: 0]
    #[arg(long, value_name = "STEPS")]
    pub warmup: Option<usize>,
    /// Stop after N epochs with no lower validation loss, and keep the best model
    #[arg(long, value_name = "N", value_parser = positive, alias = "patience")]
    pub early_stopping: Option<usize>,
    /// How the factors of matrix products are rounded
    #[arg(long, value_enum, default_value_t = PrecisionChoice::F32)]
    pub precision: PrecisionChoice,
    /// Seeds the first weights, the order of the rows, dropout and the held-out rows
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Take the rows in the file's order
    #[arg(long)]
    pub no_shuffle: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerChoice {
    Adam,
    Adamw,
    Sgd,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ScheduleChoice {
    Constant,
    Step,
    Cosine,
    Coslog,
}

impl Learning {
    /// Sets the parts of `plan` that a flag gave, but for the precision, which goes by the devices.
    pub fn overrule(&self, plan: &mut Plan) {
        let optimizer = self.optimizer.map(|choice| match choice {
            OptimizerChoice::Adam => OptimizerKind::Adam,
            OptimizerChoice::Adamw => OptimizerKind::AdamW,
            OptimizerChoice::Sgd => OptimizerKind::Sgd,
        });
        // Another rule brings its own defaults, as one's numbers mean little to the next.
        if let Some(optimizer) = optimizer.filter(|&kind| kind != plan.optimizer) {
            plan.optimizer = optimizer;
            plan.weight_decay = if optimizer == OptimizerKind::AdamW { ADAMW_DECAY } else { 0.0 };
            if optimizer == OptimizerKind::Sgd {
                (plan.rate, plan.rate_factors) = (SGD_RATE, RateFactors::default());
            }
        }
        if let Some(momentum) = self.momentum {
            (plan.momentum, plan.betas.0) = (momentum, momentum);
        }
        plan.schedule = self.schedule.map_or(plan.schedule, |choice| match choice {
            ScheduleChoice::Constant => ScheduleKind::Constant,
            ScheduleChoice::Step => ScheduleKind::Step,
            ScheduleChoice::Cosine => ScheduleKind::Cosine,
            ScheduleChoice::Coslog => ScheduleKind::Coslog,
        });
        plan.batch = self.batchsize.unwrap_or(plan.batch);
        plan.rate = self.lr.unwrap_or(plan.rate);
        plan.nesterov |= self.nesterov;
        plan.weight_decay = self.weight_decay.unwrap_or(plan.weight_decay);
        plan.clip_norm = self.clip_norm.or(plan.clip_norm);
        plan.schedule_epochs = self.schedule_epochs.or(plan.schedule_epochs);
        plan.schedule_factor = self.schedule_factor.unwrap_or(plan.schedule_factor);
        plan.warmup = self.warmup.unwrap_or(plan.warmup);
        plan.patience = self.early_stopping.or(plan.patience);
        plan.shuffle &= !self.no_shuffle;
        plan.seed = self.seed;
    }

    /// Why a flag would have no effect on `plan`, if so.
    pub fn problem(&self, plan: &Plan) -> Option<&'static str> {
        if self.nesterov && plan.optimizer != OptimizerKind::Sgd {
            Some("--nesterov needs `--optimizer sgd`")
        } else if self.schedule_epochs.is_some() && plan.schedule == ScheduleKind::Constant {
            Some("--schedule-epochs needs `--schedule step`, `cosine` or `coslog`")
        } else if self.schedule_factor.is_some() && plan.schedule != ScheduleKind::Step {
            Some("--schedule-factor needs `--schedule step`")
        } else {
            None
        }
    }

    /// The flags as a checkpoint keeps them. Those that always have a value have `plan`'s.
    pub fn to_json(&self, plan: &Plan) -> Result<Value> {
        let mut flags = serde_json::to_value(self)?;
        flags["batchsize"] = json!(plan.batch);
        flags["optimizer"] = json!(format!("{:?}", plan.optimizer).to_lowercase());
        flags["schedule"] = json!(format!("{:?}", plan.schedule).to_lowercase());
        flags["warmup"] = json!(plan.warmup);
        if matches!(plan.schedule, ScheduleKind::Cosine | ScheduleKind::Coslog) {
            flags["schedule-epochs"] = json!(plan.schedule_epochs.unwrap_or(plan.epochs));
        }
        Ok(flags)
    }
}
