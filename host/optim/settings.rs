//! An optimizer's numbers, and what the kernels are given for them.

use warpmill_formulas::{Rule, RuleKind, Step, StepFormula};

use crate::nn::Sink;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Settings {
    pub method: Method,
    pub rate: f64,
    /// SGD's momentum, or Adam's beta 1; then Adam's beta 2.
    pub decays: [f64; 2],
    pub epsilon: f64,
    pub weight_decay: f64,
    pub clip_norm: Option<f64>,
    /// See [`Trainer::scikit_learn_rules`](crate::Trainer::scikit_learn_rules).
    pub scikit_learn_rules: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Sgd,
    Nesterov,
    Adam,
    AdamW,
}

impl Settings {
    pub fn new(method: Method, rate: f64) -> Self {
        let decays =
            if matches!(method, Method::Adam | Method::AdamW) { [0.9, 0.999] } else { [0.0; 2] };
        let weight_decay = if method == Method::AdamW { 0.01 } else { 0.0 };
        let (clip_norm, scikit_learn_rules) = (None, false);
        Self { method, rate, decays, epsilon: 1e-8, weight_decay, clip_norm, scikit_learn_rules }
    }

    pub fn check(&self) -> Result<()> {
        let largest = f64::from(f32::MAX);
        let first_decay = if self.kind() == RuleKind::Adam { "beta 1" } else { "the momentum" };
        let (not_negative, fraction) = ("0 or more", "at least 0 and less than 1");
        // A zero epsilon would divide zero by zero wherever a gradient has always been zero.
        let (positive, smallest) = ("more than 0", 1e-30);
        let ranges = [
            ("the learning rate", self.rate, 0.0..largest, not_negative),
            ("the weight decay", self.weight_decay, 0.0..largest, not_negative),
            (first_decay, self.decays[0], 0.0..1.0, fraction),
            ("beta 2", self.decays[1], 0.0..1.0, fraction),
            ("epsilon", self.epsilon, smallest..largest, "1e-30 or more"),
            ("the clipping norm", self.clip_norm.unwrap_or(1.0), smallest..largest, positive),
        ];
        if let Some((name, value, _, wanted)) =
            ranges.iter().find(|(_, x, range, _)| !range.contains(x))
        {
            return Err(Error::invalid(format!("{name} is {value}; use {wanted}")));
        }
        match self.method == Method::Nesterov && self.decays[0] == 0.0 {
            true => Err(Error::invalid("Nesterov's method needs a momentum above 0")),
            false => Ok(()),
        }
    }

    pub fn kind(&self) -> RuleKind {
        match self.method {
            Method::Sgd if self.decays[0] == 0.0 => RuleKind::Sgd,
            Method::Sgd => RuleKind::Momentum,
            Method::Nesterov => RuleKind::Nesterov,
            Method::Adam | Method::AdamW => RuleKind::Adam,
        }
    }

    /// Clipping needs every gradient before any update, so they have to be stored.
    pub fn sink(&self) -> Sink {
        if self.clip_norm.is_some() { Sink::Store } else { Sink::Update }
    }

    pub fn rule(&self) -> Rule {
        let [first, second] = self.decays;
        Rule {
            kind: self.kind(),
            first_decay: first as f32,
            first_gain: (1.0 - first) as f32,
            second_decay: second as f32,
            second_gain: (1.0 - second) as f32,
            weight_decay: if self.method == Method::AdamW { 0.0 } else { self.weight_decay as f32 },
        }
    }

    pub fn formula(&self) -> StepFormula {
        StepFormula {
            betas: if self.kind() == RuleKind::Adam { self.decays } else { [0.0; 2] },
            epsilon: self.epsilon,
            decoupled_decay: if self.method == Method::AdamW { self.weight_decay } else { 0.0 },
        }
    }

    /// The step after `taken` others, at `factor` times the learning rate.
    pub fn step(&self, taken: u64, factor: f64) -> Step {
        let step = self.formula().step(self.rate * factor, taken);
        if self.scikit_learn_rules { Step { epsilon: self.epsilon as f32, ..step } } else { step }
    }

    /// The settings for a step on `rows` rows.
    pub fn for_batch(&self, rows: usize) -> Self {
        let divisor = if self.scikit_learn_rules { rows as f64 } else { 1.0 };
        Self { weight_decay: self.weight_decay / divisor, ..*self }
    }
}
