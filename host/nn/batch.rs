//! Rows on the device, with what a loss needs to know about them.

use crate::{Element, Matrix, View};

/// What outputs are scored against: a `u32` class a row for cross-entropy, else an `f32` an output.
pub trait Target: Element {
    #[doc(hidden)]
    const IS_CLASS: bool;

    #[doc(hidden)]
    fn from_words(words: &mut [u32]) -> &mut [Self];
}

impl Target for u32 {
    const IS_CLASS: bool = true;

    fn from_words(words: &mut [u32]) -> &mut [Self] {
        words
    }
}

impl Target for f32 {
    const IS_CLASS: bool = false;

    fn from_words(words: &mut [u32]) -> &mut [Self] {
        bytemuck::cast_slice_mut(words)
    }
}

/// The rows of one [training step](crate::Optimizer::train_step), on the network's device.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Batch<'a> {
    pub(crate) features: View<'a, f32>,
    pub(crate) targets: Targets<'a>,
    /// The rows to draw, and the seed.
    pub(crate) sample: Option<(usize, u64)>,
}

/// Targets and weights as a caller gave them, not yet checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Targets<'a> {
    /// Classes, or the bits of values.
    pub words: View<'a, u32>,
    pub are_classes: bool,
    pub weights: Option<View<'a, f32>>,
}

/// Targets and weights that fit a scorer and its outputs.
#[derive(Clone, Copy)]
pub(crate) struct Labels<'a> {
    /// A class, or the bits of a value for each output.
    pub targets: Matrix<'a, u32>,
    /// One column.
    pub weights: Option<Matrix<'a, f32>>,
}

impl<'a> Batch<'a> {
    /// `features` and `targets` each hold their rows one after another.
    pub fn new<T: Target>(
        features: impl Into<View<'a, f32>>,
        targets: impl Into<View<'a, T>>,
    ) -> Self {
        Self {
            features: features.into(),
            targets: Targets::new(targets.into(), None),
            sample: None,
        }
    }

    /// Gives each row a weight: one of 2 counts as that row twice.
    ///
    /// The host does not see them. If one is negative or not finite, the batch's gradient is zero,
    /// and [`Scorer::take`](crate::Scorer::take) names the row.
    pub fn weights(mut self, weights: impl Into<View<'a, f32>>) -> Self {
        self.targets.weights = Some(weights.into());
        self
    }

    /// Makes each step train on `rows` of these rows, drawn at random on the device, with
    /// replacement. `seed` and the optimizer's count of steps decide which, and any dropout. So a
    /// replayed step draws new ones, and a resumed run those that it would have drawn.
    pub fn sample(self, rows: usize, seed: u64) -> Self {
        Self { sample: Some((rows, seed)), ..self }
    }
}

impl<'a> Targets<'a> {
    pub fn new<T: Target>(targets: View<'a, T>, weights: Option<View<'a, f32>>) -> Self {
        Self { words: targets.cast(), are_classes: T::IS_CLASS, weights }
    }
}
