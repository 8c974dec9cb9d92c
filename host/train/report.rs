//! What a run tells its caller.

use std::fmt;
use std::time::Duration;

use crate::{Loss, Totals};

/// How one epoch went. It displays as one line.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Epoch {
    /// The epoch's number, from 1.
    pub number: usize,
    /// Over the training rows, each as it was when its batch was trained on.
    pub training: Metrics,
    /// Over the validation set after the epoch, if there is one.
    pub validation: Option<Metrics>,
    /// From the start of training to the end of this epoch.
    pub elapsed: Duration,
}

/// Means over rows, each by its weight.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metrics {
    /// The loss.
    pub loss: f64,
    /// The share that was classified correctly, if the loss [classifies](Loss::classifies).
    pub accuracy: Option<f64>,
}

/// How far an epoch has got. The device may not yet have done the steps counted here: a card works
/// behind the host, and short steps are launched several at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The epoch's number, from 1.
    pub epoch: usize,
    /// The steps taken in it.
    pub step: usize,
    /// The steps in an epoch.
    pub steps: usize,
}

impl Epoch {
    /// The loss that early stopping watches.
    pub(super) fn watched_loss(&self) -> f64 {
        self.validation.unwrap_or(self.training).loss
    }
}

impl Metrics {
    pub(super) fn mean(totals: Totals, loss: Loss) -> Self {
        Self { loss: totals.mean_loss(), accuracy: loss.classifies().then(|| totals.accuracy()) }
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "loss {:.4}", self.loss)?;
        self.accuracy.map_or(Ok(()), |accuracy| write!(f, ", accuracy {accuracy:.4}"))
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "epoch {}: {}", self.number, self.training)?;
        if let Some(validation) = self.validation {
            write!(f, "; validation {validation}")?;
        }
        write!(f, "; {:.2} s", self.elapsed.as_secs_f64())
    }
}
