//! The forward pass.

use std::ops::Range;

use warpmill_formulas::{Activation, Dropout};

use super::sparse_forward::SparseForward;
use super::{Layout, worth_skipping};
use crate::activation::{Mask, activate_masked};
use crate::gemm::product::{Product, Right};
use crate::partition::{TaskPartition, pieces};
use crate::scratch::ScratchLayout;
use crate::simd::{Compress, with_vector};
use crate::{Isa, Matrix, MatrixMut, OutOfMemory, Pool, Scratch};

/// `output = activation(input * weights + bias + addend) * mask`.
#[derive(Debug)]
pub struct Forward<'a> {
    /// A row for each example.
    pub input: Matrix<'a, f32>,
    /// The weights and bias.
    pub weights: &'a [f32],
    /// How they are stored.
    pub layout: Layout,
    /// Shaped as the output.
    pub addend: Option<Matrix<'a, f32>>,
    /// The function applied to the pre-activations.
    pub activation: Activation,
    /// Gives the mask.
    pub dropout: Dropout,
    /// This step's seed for it.
    pub seed: u32,
    /// A row for each example.
    pub output: MatrixMut<'a, f32>,
    /// Receives the activation's slope times the mask.
    pub slope: Option<MatrixMut<'a, f32>>,
}

impl Forward<'_> {
    /// Runs the pass.
    ///
    /// # Errors
    /// `scratch` could not grow.
    ///
    /// # Panics
    /// The shapes do not agree.
    pub fn run(self, pool: &Pool, isa: Isa, scratch: &mut Scratch) -> Result<(), OutOfMemory> {
        let shape = (self.input.rows, self.layout.outputs);
        self.layout.check(self.weights.len());
        assert!(self.input.cols == self.layout.inputs && self.output.shape() == shape);
        assert!(self.slope.as_ref().is_none_or(|slope| slope.shape() == shape));
        assert!(self.addend.is_none_or(|addend| addend.shape() == shape));
        // SAFETY: `isa` proves its own vector, and the shapes agree.
        with_vector!(isa, V = F32 => unsafe { self.run_with::<V>(pool, isa, scratch) })
    }

    unsafe fn run_with<V: Compress>(
        &self,
        pool: &Pool,
        isa: Isa,
        scratch: &mut Scratch,
    ) -> Result<(), OutOfMemory> {
        let Self { input, layout, .. } = *self;
        let weights = layout.view(self.weights);
        let finish = |sums: MatrixMut<'_, f32>, rows: Range<usize>, cols: Range<usize>| {
            for panel in pieces(cols.clone(), layout.panel) {
                let within = panel.start - cols.start..panel.end - cols.start;
                // SAFETY: one panel's part is alive at a time.
                self.finish(isa, unsafe { sums.part(0..rows.len(), within) }, rows.clone(), panel);
            }
        };
        let product = Product {
            a: input,
            transpose_a: false,
            b: Right::Weights(weights),
            // SAFETY: nothing else touches the output.
            c: unsafe { self.output.part(0..input.rows, 0..layout.outputs) },
            alpha: 1.0,
            beta: 0.0,
            finish: &finish,
        };
        // With few rows, the time goes to reading the weights.
        let partition =
            TaskPartition::flushing(pool, isa, (input.rows + 2) * layout.row_work::<V>());
        // Both ways are planned, so that a change in the data never allocates.
        let mut arrays = ScratchLayout::new(partition.threads());
        let blocking = product.arrays::<V>(partition, scratch.caches, &mut arrays);
        let sparse = layout.can_skip::<V>().then(|| {
            SparseForward::arrays(input.rows, layout, partition, scratch.caches, &mut arrays)
        });
        let memory = scratch.provide(&arrays)?;
        // SAFETY: the caller vouches for `V` and the shapes, and `memory` follows the scratch layout.
        unsafe {
            match sparse.filter(|_| worth_skipping(isa, input, layout)) {
                Some(sparse) => {
                    sparse.run::<V>(partition, memory, input, self.weights, &product.c, &finish)
                }
                None => product.run::<V>(partition, &blocking, memory),
            }
        }
        Ok(())
    }

    /// Turns the pre-activations of a part of one panel into outputs.
    fn finish(
        &self,
        isa: Isa,
        mut sums: MatrixMut<'_, f32>,
        rows: Range<usize>,
        cols: Range<usize>,
    ) {
        let Self { layout, activation, dropout, seed, .. } = *self;
        if let Some(addend) = self.addend {
            add(isa, sums.reborrow(), addend.part(rows.clone(), cols.clone()));
        }
        let bias = layout.bias.then(|| {
            layout.view(self.weights).block(layout.inputs..layout.inputs + 1, cols.clone()).row(0)
        });
        let mask = Mask { dropout, seed, corner: (rows.start, cols.start) };
        // SAFETY: the task that finishes a part of the output has the same part of the slope.
        let slopes = self.slope.as_ref().map(|all| unsafe { all.part(rows, cols) });
        activate_masked(isa, sums, bias, activation, mask, slopes);
    }
}

/// `sums += addend`.
pub(super) fn add(isa: Isa, mut sums: MatrixMut<'_, f32>, addend: Matrix<'_, f32>) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for row in 0..addend.rows {
                sums.row(row).iter_mut().zip(addend.row(row)).for_each(|(sum, term)| *sum += term);
            }
        },
    );
}
