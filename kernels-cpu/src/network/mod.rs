//! Any encodings and a chain of narrow dense layers as one kernel, with denormals flushed to zero.
//!
//! A thread takes a block of rows through every layer and back before it starts on the next, so
//! activations never leave its cache. It adds the weight gradients into the sums of the block's
//! chunk. A second parallel region adds the chunks' sums in order, and stores or applies the total.
//!
//! ```text
//! batch  |--------- chunk 0 ---------|--------- chunk 1 ---------|
//!        | block | block | block | b | block | block | block | b |
//!                 sums 0              +           sums 1            ->  update
//! ```
//!
//! Only the shapes decide where chunks begin, so the number of threads changes no bits. Each output
//! is summed in the same order wherever its row lies, so the batch does not change a prediction.

mod batch;
mod block;
mod plan;
mod product;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;
use warpmill_formulas::encoding::Encoder;
use warpmill_formulas::weighting::Mean;
use warpmill_formulas::{Activation, Criterion, Dropout};

use crate::dense::{GradientSink, Layout, PartialSums};
use crate::encoding::{Encoding, Invalid};
use crate::gather::Gather;
use crate::loss::{Targets, Weights};
use crate::partition::TaskPartition;
use crate::scratch::ScratchLayout;
use crate::simd::{MAX_LANES, with_vector};
use crate::{Isa, Matrix, MatrixMut, OutOfMemory, Pool, Scratch};
use batch::Batch;
use block::Block;
use plan::{Plan, Stage};
use product::Products;

/// The layers whose plans fit on the stack. A deeper network allocates, which its work dwarfs.
const INLINE_LAYERS: usize = 16;

/// A forward pass, and a backward pass if the end gives a gradient and anything wants one.
///
/// Every gradient comes from the weights as they were before any update.
#[derive(Debug)]
pub struct Network<'a> {
    /// The batch's rows. Dropout, the totals and all that is written are numbered by these.
    pub rows: usize,
    /// A row for each example of the data.
    pub input: Matrix<'a, f32>,
    /// Which rows of the input, the targets and the row weights make the batch.
    pub selection: Gather<'a>,
    /// Receives the batch's rows of the input.
    pub input_copy: Option<MatrixMut<'a, f32>>,
    /// If there are any, the first layer reads their outputs side by side.
    pub encodings: &'a [Encoding<'a>],
    /// This step's seed for dropout.
    pub seed: u32,
    /// What follows the last layer.
    pub end: End<'a>,
    /// Receives the gradient with respect to the first layer's input.
    pub input_gradient: Option<MatrixMut<'a, f32>>,
}

/// `activation(input * weights + bias) * mask`.
#[derive(Debug)]
pub struct Layer<'a> {
    /// How the weights are stored.
    pub layout: Layout,
    /// The function applied to the pre-activations.
    pub activation: Activation,
    /// Gives the mask.
    pub dropout: Dropout,
    /// The weights, and what becomes of their gradient.
    pub sink: GradientSink<'a>,
}

/// What follows the last layer.
#[derive(Debug)]
pub enum End<'a> {
    /// Receives its output. There is no backward pass.
    Output(MatrixMut<'a, f32>),
    /// The loss's gradient with respect to its output.
    OutputGradient(Matrix<'a, f32>),
    /// Its output is scored.
    Loss(Objective<'a>),
}

/// A [`Score`](crate::loss::Score) whose outputs and gradient stay inside the kernel.
#[derive(Debug)]
pub struct Objective<'a> {
    /// The loss and its settings.
    pub criterion: Criterion,
    /// A row for each of the input's.
    pub targets: Targets<'a>,
    /// How much each of those rows, and each class, counts.
    pub weights: Weights<'a>,
    /// What the loss is a mean over.
    pub mean: Mean,
    /// Each of the batch's rows adds to its own [`TOTALS`](warpmill_formulas::weighting::TOTALS).
    pub totals: &'a mut [f64],
}

/// Why a network's passes changed no weight.
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// The scratch memory could not grow.
    Memory(OutOfMemory),
    /// This encoder cannot encode that value, the batch's first such. Its row is the input's.
    Input(Encoder, Invalid),
}

impl<'a> Network<'a> {
    /// Runs the passes through `layers`.
    ///
    /// # Errors
    /// `scratch` could not grow, or an input is not valid for its encoding.
    ///
    /// # Panics
    /// There is no layer, a width is zero, the shapes do not agree, or a row is out of range.
    pub fn run(
        self,
        layers: &mut dyn Iterator<Item = Layer<'a>>,
        pool: &Pool,
        isa: Isa,
        scratch: &mut Scratch,
    ) -> Result<(), Failure> {
        // SAFETY: `isa` proves its own vector.
        let products = with_vector!(isa, V = F32 => unsafe { Products::new::<V>() });
        self.run_with(products, layers, pool, isa, scratch)
    }

    fn run_with(
        self,
        products: Products,
        layers: &mut dyn Iterator<Item = Layer<'a>>,
        pool: &Pool,
        isa: Isa,
        scratch: &mut Scratch,
    ) -> Result<(), Failure> {
        let mut stages = SmallVec::<[Stage<'_>; INLINE_LAYERS]>::new();
        stages.extend(layers.map(Stage::from));
        let plan = Plan::new(&self, &mut stages, products.lanes);
        let batch = Batch::new(self, &plan);
        let partition = TaskPartition::flushing(pool, isa, plan.work);
        let chunks = plan.chunks(partition);
        // With no rows, one empty chunk makes the zeros.
        let count = chunks.count().max(1);

        let mut arrays = ScratchLayout::new(partition.threads());
        let (areas, is_ready) = (arrays.private(plan.areas_len), arrays.private::<bool>(1));
        let sums = arrays.shared::<f32>(count.saturating_mul(plan.sums_len));
        let memory = scratch.provide(&arrays).map_err(Failure::Memory)?;
        for thread in 0..partition.threads() {
            // SAFETY: no task runs yet.
            unsafe { memory.get(is_ready, thread).write(false) };
        }
        partition.for_each(count, &|thread, chunk| {
            let (areas, sums) = (memory.get(areas, thread), memory.get(sums, thread));
            let sums = sums.wrapping_add(chunk * plan.sums_len);
            let block = Block {
                plan: &plan,
                batch: &batch,
                products,
                isa,
                areas,
                sums,
                upcoming: Default::default(),
            };
            // SAFETY: the areas and the flag are this thread's, and the rows and their sums this
            // task's. No weight changes until these tasks have ended.
            unsafe {
                if !memory.get(is_ready, thread).replace(true) {
                    block.prepare_thread(chunks.get(chunk));
                }
                block.run_chunk(chunks.get(chunk));
            }
        });
        if let Some((encoder, invalid)) = batch.into_invalid() {
            return Err(Failure::Input(encoder, invalid));
        }

        partition.for_each_range(plan.sums_len, MAX_LANES, &|range| {
            for stage in plan.stages.iter().filter(|stage| !stage.sums.is_empty()) {
                let start = stage.sums.start;
                let inside = |at: usize| at.clamp(start, stage.sums.end) - start;
                let range = inside(range.start)..inside(range.end);
                let first = memory.get(sums, 0).wrapping_add(start);
                let parts = PartialSums { first, stride: plan.sums_len, count };
                // SAFETY: every chunk's sums were filled, and this range of them and of the
                // parameters is this task's.
                unsafe { stage.sinks.put_total(isa, stage.layout, range, parts) };
            }
        });
        Ok(())
    }
}
