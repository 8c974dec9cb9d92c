//! Loss, accuracy and the loss's gradient.

use warpmill_kernels_gpu::matrix::Matrix;
use warpmill_kernels_gpu::{Global, loss};

use super::Cuda;
use super::launch::optional;
use crate::Result;
use crate::backend::command::{
    Divisor, Execute, LossOperands, LossWeights, Score, SumWeights, Targets,
};
use crate::backend::{MatrixSpan, Span};

impl Execute<Cuda> for Score {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        let params = self.params()?;
        // The cursor advances even if there are no rows.
        let blocks = params.outputs.rows.div_ceil(loss::ROWS).max(1);
        // SAFETY: every operand is this command's.
        unsafe { cuda.launch(loss::score, [blocks, 1, 1], &params) }
    }
}

impl Execute<Cuda> for SumWeights {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        self.check_class_weights()?;
        let targets = self.targets.params(self.weights)?;
        let params = loss::SumWeights { targets, sum: self.sum.global() };
        // SAFETY: every operand is this command's.
        unsafe { cuda.launch(loss::sum_weights, [1, 1, 1], &params) }
    }
}

impl Score {
    pub(super) fn params(&self) -> Result<loss::Params> {
        let objective = self.loss.params(self.outputs.cols)?;
        Ok(loss::Params {
            outputs: self.outputs.params()?,
            gradient: optional(self.gradient)?,
            objective,
        })
    }
}

impl LossOperands {
    /// The kernels' form of it, for rows of `outputs`.
    pub(super) fn params(self, outputs: usize) -> Result<loss::Objective> {
        let Self { criterion, targets, weights, divisor, totals, cursor } = self;
        self.check_class_weights(outputs)?;
        let (gradient_scale, divisor) = match divisor {
            Divisor::Rows(rows) => (Divisor::scale_for(rows), Global::NULL),
            Divisor::Weight(sum) => (0.0, sum.global()),
        };
        Ok(loss::Objective {
            criterion,
            targets: targets.params(weights)?,
            gradient_scale,
            divisor,
            totals: totals.global(),
            cursor: cursor.map_or(Global::NULL, Span::global),
        })
    }
}

impl Targets {
    fn params(self, weights: LossWeights) -> Result<loss::Targets> {
        let (classes, values) = match self {
            Self::Classes(classes) => (classes.params()?, Matrix::NONE),
            Self::Values(values) => (Matrix::NONE, values.params()?),
        };
        let one_row = |span: Span<f32>| MatrixSpan { span, rows: 1, cols: span.len, ld: span.len };
        let row_weights = optional(weights.rows)?;
        let class_weights = optional(weights.classes.map(one_row))?;
        Ok(loss::Targets { classes, values, row_weights, class_weights })
    }
}
