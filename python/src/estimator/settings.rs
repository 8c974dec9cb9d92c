//! The estimator's parameters as a [`Plan`].

use pyo3::prelude::*;
use warpmill::Activation;
use warpmill_data::{ClassWeights, OptimizerKind, Plan, ScheduleKind, TrainingData};

use super::sklearn::Factors;

/// The rows in a batch for scikit-learn's `batch_size="auto"`.
const SKLEARN_BATCH: usize = 200;
/// The automatic rate is the peak of a schedule. `partial_fit` has none, and stays at this share.
const PARTIAL_RATE_SHARE: f64 = 0.1;

/// The parameters under their names in Python. With scikit-learn's recipe, all are present.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    recipe: String,
    pub classifies: bool,
    /// Whether a new model gets the automatic preprocessing.
    pub preprocesses: bool,
    pub is_partial: bool,
    pub seed: u64,
    pub verbose: bool,
    class_weights: Option<Vec<f32>>,
    is_balanced: bool,
    hidden_layer_sizes: Option<Vec<usize>>,
    activation: Option<String>,
    batch_size: Option<usize>,
    learning_rate_init: Option<f64>,
    max_iter: Option<usize>,
    shuffle: Option<bool>,
    beta_1: Option<f64>,
    beta_2: Option<f64>,
    epsilon: Option<f64>,
    alpha: Option<f64>,
    n_iter_no_change: Option<f64>,
}

/// The parameters that only scikit-learn's recipe has.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct SklearnSettings {
    solver: String,
    learning_rate: String,
    momentum: f64,
    nesterovs_momentum: bool,
    pub alpha: f64,
    pub power_t: f64,
    pub tol: f64,
    pub early_stopping: bool,
    pub validation_fraction: f64,
    pub n_iter_no_change: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RateRule {
    Constant,
    InverseScaling,
    Adaptive,
}

impl Settings {
    pub fn is_auto(&self) -> bool {
        self.recipe == "auto"
    }

    pub fn auto_plan(&self, data: &TrainingData) -> Plan {
        let mut plan = Plan::auto(data);
        if self.is_partial {
            (plan.schedule, plan.folds) = (ScheduleKind::Constant, false);
            plan.rate *= PARTIAL_RATE_SHARE;
        }
        let mut plan = self.overrule(plan);
        if let Some(alpha) = self.alpha {
            let rows = plan.batch.min(data.training.rows()) as f64;
            plan.weight_decay = Factors::of(&data.recipe).gain * alpha / rows;
            (plan.optimizer, plan.decay_weights_only) = (OptimizerKind::Adam, true);
        }
        plan.patience = self.n_iter_no_change.map(|epochs| epochs as usize).or(plan.patience);
        plan
    }

    /// With no weight decay yet, as that depends on the rows.
    pub fn sklearn_plan(&self, own: &SklearnSettings) -> Plan {
        let mut plan = Plan::default();
        plan.optimizer = if own.is_sgd() { OptimizerKind::Sgd } else { OptimizerKind::Adam };
        (plan.momentum, plan.nesterov) =
            (own.momentum, own.nesterovs_momentum && own.momentum > 0.0);
        (plan.batch, plan.decay_weights_only) = (SKLEARN_BATCH, true);
        self.overrule(plan)
    }

    fn overrule(&self, mut plan: Plan) -> Plan {
        plan.hidden = self.hidden_layer_sizes.clone().unwrap_or(plan.hidden);
        let is_named = |it: &&Activation| Some(name_of(**it)) == self.activation.as_deref();
        plan.activation = *Activation::ALL.iter().find(is_named).unwrap_or(&plan.activation);
        plan.batch = self.batch_size.unwrap_or(plan.batch);
        plan.rate = self.learning_rate_init.unwrap_or(plan.rate);
        plan.epochs = if self.is_partial { 1 } else { self.max_iter.unwrap_or(plan.epochs) };
        plan.shuffle = self.shuffle.unwrap_or(plan.shuffle);
        plan.betas = (self.beta_1.unwrap_or(plan.betas.0), self.beta_2.unwrap_or(plan.betas.1));
        plan.epsilon = self.epsilon.unwrap_or(plan.epsilon);
        plan.class_weights = match self.is_balanced {
            true => Some(ClassWeights::Balanced),
            false => self.class_weights.clone().map(ClassWeights::InOrder),
        };
        plan.seed = self.seed;
        plan
    }
}

impl SklearnSettings {
    pub fn is_sgd(&self) -> bool {
        self.solver == "sgd"
    }

    /// Adam's rate stays as it is, whatever was asked for.
    pub fn rate_rule(&self) -> RateRule {
        match self.learning_rate.as_str() {
            "invscaling" if self.is_sgd() => RateRule::InverseScaling,
            "adaptive" if self.is_sgd() => RateRule::Adaptive,
            _ => RateRule::Constant,
        }
    }
}

/// What scikit-learn calls an activation.
pub fn name_of(activation: Activation) -> &'static str {
    if activation == Activation::Sigmoid { "logistic" } else { activation.name() }
}
