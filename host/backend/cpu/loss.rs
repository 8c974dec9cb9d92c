//! Loss, accuracy and the loss's gradient.

use warpmill_formulas::weighting::Mean;
use warpmill_kernels_cpu::loss;
use warpmill_kernels_cpu::network::Objective;

use super::Cpu;
use crate::Result;
use crate::backend::command::{
    Divisor, Execute, LossOperands, LossWeights, Score, SumWeights, Targets,
};

impl Execute<Cpu> for Score {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        self.loss.check_class_weights(self.outputs.cols)?;
        // SAFETY: only the gradient, the totals and the cursor are written, and they overlap nothing.
        unsafe {
            let Objective { criterion, targets, weights, mean, totals } = self.loss.on_cpu();
            let outputs = self.outputs.matrix();
            let gradient = self.gradient.map(|gradient| gradient.matrix_mut());
            let score =
                loss::Score { criterion, outputs, targets, weights, gradient, mean, totals };
            score.run(&cpu.pool, cpu.isa);
            self.loss.advance_on_cpu();
        }
        Ok(())
    }
}

impl LossOperands {
    /// # Safety
    /// They belong to the CPU command being executed, which has no other live view of the totals.
    pub(super) unsafe fn on_cpu<'a>(self) -> Objective<'a> {
        // SAFETY: the command writes the totals, and only reads the rest.
        unsafe {
            Objective {
                criterion: self.criterion,
                targets: self.targets.on_cpu(),
                weights: self.weights.on_cpu(),
                mean: match self.divisor {
                    Divisor::Rows(rows) => Mean::Scale(Divisor::scale_for(rows)),
                    Divisor::Weight(sum) => Mean::Divisor(sum.slice()[0]),
                },
                totals: self.totals.slice_mut(),
            }
        }
    }

    /// Adds one to the cursor.
    ///
    /// # Safety
    /// They belong to the CPU command being executed.
    pub(super) unsafe fn advance_on_cpu(self) {
        if let Some(cursor) = self.cursor {
            // SAFETY: the command writes the cursor, and it overlaps nothing.
            unsafe { cursor.slice_mut()[0] += 1 };
        }
    }
}

impl Execute<Cpu> for SumWeights {
    unsafe fn execute(&self, _: &mut Cpu) -> Result<()> {
        self.check_class_weights()?;
        // SAFETY: only the sum is written, and it overlaps nothing.
        unsafe { self.sum.slice_mut()[0] = self.weights.on_cpu().sum(self.targets.on_cpu()) };
        Ok(())
    }
}

impl Targets {
    /// # Safety
    /// They belong to the CPU command being executed.
    unsafe fn on_cpu<'a>(self) -> loss::Targets<'a> {
        // SAFETY: no command that reads targets writes them.
        unsafe {
            match self {
                Self::Classes(classes) => loss::Targets::Classes(classes.matrix()),
                Self::Values(values) => loss::Targets::Values(values.matrix()),
            }
        }
    }
}

impl LossWeights {
    /// # Safety
    /// They belong to the CPU command being executed.
    unsafe fn on_cpu<'a>(self) -> loss::Weights<'a> {
        // SAFETY: no command that reads these weights writes them.
        unsafe {
            loss::Weights {
                rows: self.rows.map(|rows| rows.matrix()),
                classes: self.classes.map(|classes| classes.slice()),
            }
        }
    }
}
