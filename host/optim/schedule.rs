//! How the learning rate changes over a run.

use std::f64::consts::PI;

use crate::{Error, Result};

/// A factor on the learning rate for each step of a [`Trainer`](crate::Trainer). Constant by default.
///
/// ```
/// let schedule = warpmill::Schedule::cosine(20).warmup(100);
/// assert_eq!(schedule.factor(49, 600), 0.5);
/// assert_eq!(schedule.factor(20 * 600, 600), 0.0);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Schedule {
    decay: Decay,
    warmup_steps: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Decay {
    #[default]
    None,
    Step {
        epochs: u64,
        factor: f64,
    },
    Cosine {
        epochs: u64,
    },
    Coslog {
        epochs: u64,
    },
}

impl Schedule {
    /// Keeps the learning rate.
    pub fn constant() -> Self {
        Self::default()
    }

    /// Multiplies the learning rate by `factor` after every `epochs` epochs.
    pub fn step(epochs: usize, factor: f64) -> Self {
        Self { decay: Decay::Step { epochs: epochs as u64, factor }, warmup_steps: 0 }
    }

    /// Follows half a cosine from the end of the warm-up down to zero at the end of epoch `epochs`.
    pub fn cosine(epochs: usize) -> Self {
        Self { decay: Decay::Cosine { epochs: epochs as u64 }, warmup_steps: 0 }
    }

    /// RealMLP's `0.5 - 0.5 cos(2π log₂(1 + 15 t))`, where `t` goes from 0 at the end of the warm-up
    /// to 1 at the end of epoch `epochs`: four cycles from zero to zero, each twice as long as the
    /// last (Holzmüller et al., 2024).
    ///
    /// ```
    /// let schedule = warpmill::Schedule::coslog(15);
    /// assert!([0, 100, 300, 700, 1500].iter().all(|&step| schedule.factor(step, 100) < 1e-9));
    /// assert!([41, 183, 466, 1031].iter().all(|&step| schedule.factor(step, 100) > 0.999));
    /// ```
    pub fn coslog(epochs: usize) -> Self {
        Self { decay: Decay::Coslog { epochs: epochs as u64 }, warmup_steps: 0 }
    }

    /// Rises linearly at first: the `n`th step takes `n / steps` of the rate.
    pub fn warmup(self, steps: usize) -> Self {
        Self { warmup_steps: steps as u64, ..self }
    }

    /// The factor for the step that follows `taken` others.
    pub fn factor(&self, taken: u64, steps_per_epoch: usize) -> f64 {
        let steps_in = |epochs: u64| epochs.saturating_mul(steps_per_epoch as u64);
        let progress = |epochs: u64| {
            let length = steps_in(epochs).saturating_sub(self.warmup_steps).max(1);
            (taken.saturating_sub(self.warmup_steps).min(length) as f64, length as f64)
        };
        let decay = match self.decay {
            Decay::None => 1.0,
            Decay::Step { epochs, factor } => factor.powf((taken / steps_in(epochs).max(1)) as f64),
            Decay::Cosine { epochs } => {
                let (done, length) = progress(epochs);
                0.5 + 0.5 * (PI * done / length).cos()
            }
            Decay::Coslog { epochs } => {
                let (done, length) = progress(epochs);
                0.5 - 0.5 * (2.0 * PI * (1.0 + 15.0 * done / length).log2()).cos()
            }
        };
        decay * ((taken as f64 + 1.0) / self.warmup_steps as f64).min(1.0)
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.decay {
            Decay::Step { epochs: 0, .. }
            | Decay::Cosine { epochs: 0 }
            | Decay::Coslog { epochs: 0 } => {
                Err(Error::invalid("a schedule's period is 0 epochs; use at least 1"))
            }
            Decay::Step { factor, .. } if !(0.0..f64::INFINITY).contains(&factor) => {
                Err(Error::invalid(format!("the schedule's factor is {factor}; use 0 or more")))
            }
            _ => Ok(()),
        }
    }
}
