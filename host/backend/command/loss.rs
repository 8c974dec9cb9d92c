//! Loss, accuracy and the loss's gradient.

use warpmill_formulas::{Criterion, Loss};

use crate::backend::{MatrixSpan, Span};
use crate::{Error, Result};

/// Scores each row of `outputs`. An elementwise loss and its hits are averaged over the row.
///
/// With `w` a row's weight, `c` its class weight and `loss` its loss, class weights included:
///
/// ```text
/// totals[4 row..] += [w loss, w hit, w c, w]
/// gradient[row]    = w / divisor * (the derivative of loss with respect to outputs[row])
/// ```
///
/// The mean loss is the first total over the third, and the accuracy the second over the fourth.
/// A row of weight 0 adds nothing, whatever it holds. A weight that is negative or not finite makes
/// all of the row's totals NaN. Either row's gradient is zero.
pub(crate) struct Score {
    /// At least one column.
    pub outputs: MatrixSpan<f32>,
    pub gradient: Option<MatrixSpan<f32>>,
    pub loss: LossOperands,
}

/// What outputs are scored against, and where the scores go.
#[derive(Clone, Copy)]
pub(crate) struct LossOperands {
    pub criterion: Criterion,
    pub targets: Targets,
    pub weights: LossWeights,
    pub divisor: Divisor,
    /// Each row has totals of its own, so no sum crosses threads.
    pub totals: Span<f64>,
    /// A step cursor to add one to; see [`Position::Cursor`](super::Position::Cursor).
    pub cursor: Option<Span<u32>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Targets {
    /// For cross-entropy, one column of classes. The hit is whether the class has the first largest
    /// logit. A class out of range gives a NaN loss and no hit, and has a class weight of 1.
    Classes(MatrixSpan<u32>),
    /// For the other losses, shaped as the outputs.
    Values(MatrixSpan<f32>),
}

/// A weight that is absent is 1.
#[derive(Clone, Copy, Default)]
pub(crate) struct LossWeights {
    /// One column.
    pub rows: Option<MatrixSpan<f32>>,
    /// For cross-entropy, one for each output. For binary cross-entropy with one output, two: a
    /// row with target `t` has `classes[0] (1 - t) + classes[1] t`. No other loss has any.
    pub classes: Option<Span<f32>>,
}

/// What the loss is a mean over, in the whole batch on all devices.
#[derive(Clone, Copy)]
pub(crate) enum Divisor {
    /// This many rows, or one if there are none.
    Rows(usize),
    /// One element, from [`SumWeights`]. Zero, a negative number or NaN gives a zero gradient.
    Weight(Span<f64>),
}

/// `sum[0] = Σ row weight * class weight`, in an order that only the number of rows decides. It is
/// NaN if any row's weight is negative or not finite.
pub(crate) struct SumWeights {
    pub targets: Targets,
    pub weights: LossWeights,
    pub sum: Span<f64>,
}

impl LossOperands {
    /// Refuses class weights that the kernels would ignore, or read past the end of.
    pub(in crate::backend) fn check_class_weights(&self, outputs: usize) -> Result<()> {
        let wanted = match (self.criterion.loss, outputs) {
            (Loss::CrossEntropy, classes) => Some(classes),
            (Loss::BinaryCrossEntropy, 1) => Some(2),
            _ => None,
        };
        self.weights.check_classes(wanted)
    }
}

impl SumWeights {
    /// As [`LossOperands::check_class_weights`], as far as the targets tell.
    pub(in crate::backend) fn check_class_weights(&self) -> Result<()> {
        match self.targets {
            Targets::Classes(_) => Ok(()),
            Targets::Values(values) => self.weights.check_classes((values.cols == 1).then_some(2)),
        }
    }
}

impl LossWeights {
    fn check_classes(&self, wanted: Option<usize>) -> Result<()> {
        match (self.classes.map(|classes| classes.len), wanted) {
            (Some(given), Some(wanted)) if given != wanted => {
                Err(Error::invalid(format!("there are {given} class weights for {wanted} classes")))
            }
            (Some(_), None) => Err(Error::invalid(
                "class weights need cross-entropy, or binary cross-entropy with one output",
            )),
            _ => Ok(()),
        }
    }
}

impl Divisor {
    /// The factor on the gradient that [`Self::Rows`] stands for.
    pub(in crate::backend) fn scale_for(rows: usize) -> f32 {
        (rows.max(1) as f32).recip()
    }
}
