//! Loss, accuracy and the loss's gradient.

use warpmill_formulas::weighting::Mean;
use warpmill_kernels_cpu::loss;

use super::Cpu;
use crate::Result;
use crate::backend::command::{
    Divisor, Execute, LossOperands, LossWeights, Score, SumWeights, Targets,
};

impl Execute<Cpu> for Score {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        let LossOperands { criterion, targets, weights, divisor, totals, cursor } = self.loss;
        self.loss.check_class_weights(self.outputs.cols)?;
        // SAFETY: only the gradient, the totals and the cursor are written, and they overlap nothing.
        unsafe {
            let score = loss::Score {
                criterion,
                outputs: self.outputs.matrix(),
                targets: targets.on_cpu(),
                weights: weights.on_cpu(),
                gradient: self.gradient.map(|gradient| gradient.matrix_mut()),
                mean: match divisor {
                    Divisor::Rows(rows) => Mean::Scale(Divisor::scale_for(rows)),
                    Divisor::Weight(sum) => Mean::Divisor(sum.slice()[0]),
                },
                totals: totals.slice_mut(),
            };
            score.run(&cpu.pool, cpu.isa);
            if let Some(cursor) = cursor {
                cursor.slice_mut()[0] += 1;
            }
        }
        Ok(())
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
