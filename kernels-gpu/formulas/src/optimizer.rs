//! PyTorch's update rules for one parameter.

use crate::Real;
use crate::math::{exp, ln};

/// Which update an optimizer makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum RuleKind {
    /// Plain gradient descent.
    Sgd,
    /// Gradient descent with momentum.
    Momentum,
    /// Gradient descent with Nesterov's momentum.
    Nesterov,
    /// Adam, and AdamW through [`Step::shrink`].
    Adam,
}

impl RuleKind {
    /// How many running values the rule keeps for each parameter.
    #[inline(always)]
    pub const fn moments(self) -> usize {
        match self {
            Self::Sgd => 0,
            Self::Momentum | Self::Nesterov => 1,
            Self::Adam => 2,
        }
    }
}

/// The part of an update that stays the same from step to step.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Rule {
    /// The update.
    pub kind: RuleKind,
    /// The momentum, or Adam's beta 1.
    pub first_decay: f32,
    /// One minus beta 1, subtracted before rounding to `f32`.
    pub first_gain: f32,
    /// Adam's beta 2.
    pub second_decay: f32,
    /// One minus beta 2, likewise.
    pub second_gain: f32,
    /// The weight's share that is added to its gradient.
    pub weight_decay: f32,
}

/// What changes from step to step. It can live in device memory, where a replayed graph finds it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Step {
    /// The learning rate, with both of Adam's bias corrections folded in.
    pub rate: f32,
    /// Adam's epsilon, with the second bias correction folded in.
    pub epsilon: f32,
    /// AdamW's factor on the weight; 1 for the other optimizers.
    pub shrink: f32,
    /// The seed of this step's dropout masks.
    pub seed: u32,
    /// Where this step's batch starts in the order of rows.
    pub first_row: u32,
}

/// The settings from which an optimizer's [`Step`] follows, on the host or on a card.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct StepFormula {
    /// Adam's beta 1 and beta 2. Zeros for the other rules, which have no bias correction.
    pub betas: [f64; 2],
    /// Adam's epsilon.
    pub epsilon: f64,
    /// AdamW's weight decay; 0 for the other optimizers.
    pub decoupled_decay: f64,
}

impl StepFormula {
    /// The step that follows `taken` others, at the learning rate `rate`. Its seed and row are zero.
    #[inline(always)]
    pub fn step(&self, rate: f64, taken: u64) -> Step {
        let correction = |beta: f64| 1.0 - exp((taken as f64 + 1.0) * ln(beta));
        let (first, second) = (correction(self.betas[0]), Real::sqrt(correction(self.betas[1])));
        Step {
            rate: (rate * second / first) as f32,
            epsilon: (self.epsilon * second) as f32,
            shrink: (1.0 - rate * self.decoupled_decay) as f32,
            seed: 0,
            first_row: 0,
        }
    }
}

/// How an optimizer treats one tensor: as a PyTorch parameter group with `lr * rate_factor` and
/// `weight_decay * decay_factor`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct TensorRule {
    /// The factor on the learning rate.
    pub rate_factor: f32,
    /// The factor on the weight decay: 1, or 0 to spare the tensor.
    pub decay_factor: f32,
    /// Whether the tensor's values and moments are left as they are.
    pub frozen: bool,
    /// Whether an element whose gradient is exactly zero keeps its value and moments. For tables.
    pub sparse: bool,
}

impl TensorRule {
    /// The optimizer's own settings.
    pub const DEFAULT: Self =
        Self { rate_factor: 1.0, decay_factor: 1.0, frozen: false, sparse: false };

    /// The rule and the step for this tensor. [`Self::DEFAULT`] changes no bit of them.
    #[inline(always)]
    pub fn adjust(&self, rule: Rule, step: Step) -> (Rule, Step) {
        let factor = self.rate_factor * self.decay_factor;
        let shrink = if factor == 1.0 { step.shrink } else { 1.0 - (1.0 - step.shrink) * factor };
        (
            Rule { weight_decay: rule.weight_decay * self.decay_factor, ..rule },
            Step { rate: step.rate * self.rate_factor, shrink, ..step },
        )
    }
}

impl Default for TensorRule {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Rule {
    /// The new weight. Moments that the rule does not keep are neither read nor written.
    ///
    /// A weight, gradient and moments of zero stay zero, so padding can be updated with the rest.
    #[inline(always)]
    pub fn update(
        &self,
        step: &Step,
        weight: f32,
        gradient: f32,
        first: &mut f32,
        second: &mut f32,
    ) -> f32 {
        self.update_with(step, weight, gradient, [first, second], Real::sqrt, |a, b| a / b)
    }

    /// [`Self::update`] with the caller's own square root and division, for Adam's direction.
    #[inline(always)]
    pub fn update_with(
        &self,
        step: &Step,
        weight: f32,
        gradient: f32,
        [first, second]: [&mut f32; 2],
        sqrt: impl Fn(f32) -> f32,
        divide: impl Fn(f32, f32) -> f32,
    ) -> f32 {
        let gradient = gradient + self.weight_decay * weight;
        let direction = match self.kind {
            RuleKind::Sgd => gradient,
            RuleKind::Momentum => {
                *first = self.first_decay * *first + gradient;
                *first
            }
            RuleKind::Nesterov => {
                *first = self.first_decay * *first + gradient;
                gradient + self.first_decay * *first
            }
            RuleKind::Adam => {
                *first = self.first_decay * *first + self.first_gain * gradient;
                *second = self.second_decay * *second + self.second_gain * gradient * gradient;
                divide(*first, sqrt(*second) + step.epsilon)
            }
        };
        step.shrink * weight - step.rate * direction
    }

    /// The factor that brings gradients whose squares sum to `squares` within `max_norm`.
    #[inline(always)]
    pub fn clip_factor(squares: f64, max_norm: f32) -> f32 {
        let factor = max_norm / (Real::sqrt(squares) as f32 + 1e-6);
        if factor > 1.0 { 1.0 } else { factor }
    }
}
