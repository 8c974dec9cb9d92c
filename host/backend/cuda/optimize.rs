//! Optimizer steps from stored gradients, and the counting of steps.

use warpmill_formulas::random::Sequence;
use warpmill_formulas::{Step, StepFormula};
use warpmill_kernels_gpu::matrix::Matrix;
use warpmill_kernels_gpu::optimize::{self, Squares, THREADS};
use warpmill_kernels_gpu::{Global, epilogue};

use super::Cuda;
use super::launch::extent;
use crate::Result;
use crate::backend::Span;
use crate::backend::command::{Advance, Execute, Optimize, StepSource, SumSquares, Update};

/// The elements that a block takes at a time.
const BLOCK_LEN: usize = 4 * THREADS as usize;

impl Execute<Cuda> for Optimize {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        let squares = self.clip.map_or(Span::new(0, 0), |clip| clip.squares);
        let weights = Matrix { data: self.weights.global(), ..Matrix::NONE };
        let params = optimize::Params {
            gradient: self.gradient.global(),
            len: self.weights.len,
            bias_start: self.layout.map_or(self.weights.len, |layout| layout.inputs * layout.panel),
            update: self.update.params(weights, 0),
            squares: squares.global(),
            layers: squares.len,
            max_norm: self.clip.map_or(0.0, |clip| clip.max_norm),
        };
        let blocks = extent(params.len.div_ceil(BLOCK_LEN))?;
        let is_whole =
            |span: &Span<f32>| span.len.is_multiple_of(4) && span.global().is_aligned_to(16);
        let kernel =
            match [self.weights, self.gradient].iter().chain(&self.update.moments).all(is_whole) {
                true => optimize::optimize,
                false => optimize::optimize_unaligned,
            };
        // SAFETY: every operand is this command's, and is as aligned as the kernel needs.
        unsafe { cuda.launch(kernel, [blocks, 1, 1], &params) }
    }
}

impl Execute<Cuda> for SumSquares {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        // At most a partial sum for each thread of the second launch. The count does not depend on
        // the card, so neither does the result.
        let blocks = self.values.len.div_ceil(4 * BLOCK_LEN).clamp(1, THREADS as usize);
        let (values, len, sum) = (self.values.global(), self.values.len, self.sum.global());
        let partials = if blocks == 1 { sum } else { cuda.scratch(blocks)? };
        let first = Squares { values, len, partials, partials_len: 0, sums: partials };
        // SAFETY: the values are this command's, and there is a sum for each block.
        unsafe {
            cuda.launch(optimize::sum_squares, [blocks as u32, 1, 1], &first)?;
            if blocks > 1 {
                let second = Squares { len: 0, partials_len: blocks, sums: sum, ..first };
                cuda.launch(optimize::sum_squares, [1, 1, 1], &second)?;
            }
        }
        Ok(())
    }
}

impl Execute<Cuda> for Advance {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        let Self { optimizer, seed, step } = *self;
        let params = optimize::Advance {
            formula: optimizer.map_or(StepFormula::default(), |counter| counter.formula),
            rate: optimizer.map_or(Global::NULL, |counter| counter.rate.global()),
            updates: optimizer.map_or(Global::NULL, |counter| counter.count.global()),
            seeds: seed.map_or(Sequence::new(0), |counter| counter.seeds),
            passes: seed.map_or(Global::NULL, |counter| counter.count.global()),
            step: step.global(),
        };
        // SAFETY: every operand is this command's, and the kernel's block is one thread.
        unsafe { cuda.launch(optimize::advance, [1, 1, 1], &params) }
    }
}

impl Update {
    pub(super) fn params(self, weights: Matrix<f32>, weight_rows: u32) -> epilogue::Update {
        let Self { rule, tensors, .. } = self;
        let (moments, step) = (self.moments.map(Span::global), self.step.params());
        epilogue::Update { weights, moments, rule, step, weight_rows, tensors }
    }
}

impl StepSource {
    pub(super) fn params(self) -> epilogue::StepSource {
        match self {
            Self::Fixed(fixed) => epilogue::StepSource { device: Global::NULL, fixed },
            Self::Device(step) => {
                epilogue::StepSource { device: step.global(), fixed: Step::default() }
            }
        }
    }
}
