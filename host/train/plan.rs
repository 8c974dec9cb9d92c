//! Dividing an epoch into launches.

use std::iter;
use std::ops::Range;

use crate::Mlp;

/// With this many steps in a graph, launching it costs little beside even the smallest of them.
const MOST_STEPS: usize = 16;
/// A launch cannot be interrupted, so its forward passes get only about this many multiply-adds.
/// Two cores take a few tenths of a second over the whole steps.
const MOST_MULTIPLY_ADDS: usize = 1 << 32;
/// Updating a parameter takes about as long as using it for this many rows.
const UPDATE_ROWS: usize = 16;

/// Consecutive steps that are queued together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Launch {
    /// Their numbers in the epoch.
    pub steps: Range<usize>,
    /// Whether the launch before has gathered the first one's batch.
    pub is_gathered: bool,
    /// Whether to gather the batch that follows the last.
    pub gathers_next: bool,
    /// Whether it is one step that a profile times kernel by kernel, and so is no graph.
    pub is_sampled: bool,
}

/// How far the device can go without the host.
#[derive(Clone, Copy, Debug)]
pub(super) struct LaunchPlan {
    steps_per_launch: usize,
    gathers_ahead: bool,
}

impl LaunchPlan {
    /// The host must come between steps if it loads their rows, or if their sums are `shared`.
    pub fn new(mlp: &Mlp, batch: usize, is_resident: bool, shared: bool) -> Self {
        let weights: usize = mlp.layers().iter().map(|layer| layer.inputs * layer.outputs).sum();
        let parameters: usize = mlp.parameter_views().map(|view| view.len()).sum();
        let step = weights.saturating_mul(batch).saturating_add(parameters * UPDATE_ROWS).max(1);
        let most = if is_resident && !shared { MOST_STEPS } else { 1 };
        let steps_per_launch = (MOST_MULTIPLY_ADDS / step).clamp(1, most);
        Self { steps_per_launch, gathers_ahead: is_resident }
    }

    /// The launches that take `steps`, which are the rest of an epoch.
    pub fn launches(
        self,
        mut steps: Range<usize>,
        is_sampled: impl Fn(usize) -> bool + Clone,
    ) -> impl Iterator<Item = Launch> + Clone {
        let mut is_gathered = false;
        iter::from_fn(move || {
            let (first, end) = (steps.next()?, steps.end);
            let follows = |step| step < end && !is_sampled(step - 1) && !is_sampled(step);
            while steps.start - first < self.steps_per_launch && follows(steps.start) {
                steps.start += 1;
            }
            let gathers_next = self.gathers_ahead && follows(steps.start);
            Some(Launch {
                steps: first..steps.start,
                is_gathered: std::mem::replace(&mut is_gathered, gathers_next),
                gathers_next,
                is_sampled: is_sampled(first),
            })
        })
    }
}

impl Launch {
    /// Only the steps before `end`.
    pub fn until(self, end: usize) -> Self {
        Self { steps: self.steps.start..end, gathers_next: false, ..self }
    }
}
