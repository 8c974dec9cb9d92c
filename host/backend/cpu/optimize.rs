//! Optimizer updates, and the counting of steps.

use warpmill_formulas::{Rule, Step};
use warpmill_kernels_cpu::optimize;

use super::Cpu;
use crate::Result;
use crate::backend::command::{Advance, Execute, Layout, Optimize, SumSquares, Update};

impl Update {
    /// # Safety
    /// It belongs to the CPU command being executed, which has no other live view of its moments.
    pub(super) unsafe fn on_cpu<'a>(self) -> optimize::Update<'a> {
        // SAFETY: the command writes the moments, which are separate buffers.
        let (step, moments) =
            unsafe { (self.step.read(), self.moments.map(|moment| moment.slice_mut())) };
        optimize::Update { rule: self.rule, step, moments, tensors: self.tensors }
    }
}

impl Execute<Cpu> for Optimize {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: only the weights and moments are written, and they overlap nothing.
        unsafe {
            let factor = self.clip.map_or(1.0, |clip| {
                Rule::clip_factor(clip.squares.slice().iter().sum(), clip.max_norm)
            });
            let (weights, gradient) = (self.weights.slice_mut(), self.gradient.slice());
            let layout = self.layout.map(Layout::on_cpu);
            self.update.on_cpu().run(&cpu.pool, cpu.isa, weights, layout, gradient, factor);
        }
        Ok(())
    }
}

impl Execute<Cpu> for SumSquares {
    unsafe fn execute(&self, cpu: &mut Cpu) -> Result<()> {
        // SAFETY: only the sum is written, and it does not overlap the values.
        let (values, sum) = unsafe { (self.values.slice(), self.sum.slice_mut()) };
        sum.fill(optimize::sum_squares(&cpu.pool, cpu.isa, values));
        Ok(())
    }
}

impl Execute<Cpu> for Advance {
    unsafe fn execute(&self, _: &mut Cpu) -> Result<()> {
        // SAFETY: the command writes the counts and the step, and one view is live at a time.
        unsafe {
            let updates = self.optimizer.map(|counter| (counter, counter.count.slice()[0]));
            let passes = self.seed.map(|counter| (counter, counter.count.slice()[0]));
            let mut step = Step::default();
            if let Some((counter, taken)) = updates {
                step = counter.formula.step(counter.rate.slice()[0], taken);
                counter.count.slice_mut()[0] = taken.wrapping_add(1);
            }
            if let Some((counter, taken)) = passes {
                step.seed = counter.seeds.bits(taken) as u32;
                counter.count.slice_mut()[0] = taken.wrapping_add(1);
            }
            self.step.slice_mut()[0] = step;
        }
        Ok(())
    }
}
