//! A block of rows on its way through the layers and back.
//!
//! ```text
//! forward    output = activation(input * weights + bias) * mask
//! backward   sums  += [input, 1]^T * delta
//!            input  = delta * weights^T * (the slope of the layer before), which is its delta
//! ```
//!
//! Products read and write rows in whole vectors. Past its last column a delta is zero, so the
//! padding of the weights has no gradient. Whatever that padding holds reaches no result.

use std::cell::Cell;
use std::ops::Range;

use warpmill_formulas::Activation;

use super::batch::{Batch, write_rows};
use super::plan::{Area, Plan, Stage};
use super::product::{Finish, Product, Products, Rows};
use crate::activation::{Mask, activate_masked};
use crate::dense::{Derivative, Layout};
use crate::gemm::tile::{self, Factors};
use crate::partition::{Cut, pieces};
use crate::simd::MAX_LANES;
use crate::{Isa, Matrix, MatrixMut, transpose};

/// What one task works with.
///
/// # Safety
/// Each method needs `areas` and `sums` to be as large as the plan says, and to be this task's alone,
/// as are the batch's rows that it is given. No weight may change meanwhile.
pub(super) struct Block<'a> {
    pub plan: &'a Plan<'a>,
    pub batch: &'a Batch<'a>,
    pub products: Products,
    pub isa: Isa,
    pub areas: *mut f32,
    pub sums: *mut f32,
    /// The first row that was not yet asked for, and the end of the next block.
    pub upcoming: Cell<(usize, usize)>,
}

impl Block<'_> {
    /// Makes the thread's own transposed weights, which is quicker than fetching another's, while the
    /// first block of `chunk` comes from memory.
    pub unsafe fn prepare_thread(&self, chunk: Range<usize>) {
        self.batch.prefetch(chunk.start..chunk.end.min(chunk.start + self.plan.block_rows));
        for stage in self.plan.stages {
            let Some(area) = stage.transposed else { continue };
            let layout @ Layout { inputs, outputs, panel: width, .. } = stage.layout;
            // SAFETY: the area has a row for each output, and the panels are inside the weights.
            unsafe {
                if self.padded(inputs) > inputs {
                    self.fill_after(area, outputs, inputs, 0.0);
                }
                let transposed = self.matrix(area, outputs, inputs);
                for (panel, outputs) in pieces(0..outputs, width).enumerate() {
                    let start = stage.sinks.parameters.add(layout.offset(panel, 0));
                    let weights = Matrix::from_raw(start, inputs, outputs.len(), width);
                    transpose::tile(self.isa, weights, transposed.part(outputs, 0..inputs));
                }
            }
        }
    }

    /// Runs the passes for `chunk`, and leaves its gradients in the sums. The weights are transposed.
    pub unsafe fn run_chunk(&self, chunk: Range<usize>) {
        let block_rows = Cut::evenly(chunk.len(), self.plan.block_rows, tile::ROWS).size;
        let block_rows = block_rows.min(self.plan.block_rows);
        // SAFETY: the same contract, and no block has more rows than the areas do.
        unsafe {
            self.clear_padding(chunk.is_empty());
            for rows in pieces(chunk.clone(), block_rows) {
                // A thread's next chunk is most often the one after this.
                self.upcoming.set((rows.end, self.batch.network.rows.min(rows.end + block_rows)));
                self.forward(rows.clone());
                if self.plan.goes_backward() {
                    self.backward(rows.clone(), rows.start == chunk.start);
                }
            }
            if !chunk.is_empty() {
                self.gather_narrow_sums();
            }
        }
    }

    /// Ends with the gradient with respect to the last layer's output, if there is a backward pass.
    unsafe fn forward(&self, rows: Range<usize>) {
        let (Plan { stages, last_delta, .. }, count) = (self.plan, rows.len());
        let last = self.plan.last();
        // SAFETY: the same contract. Each area is written before it is read.
        unsafe {
            let mut input = self.read_input(rows.clone());
            for stage in *stages {
                self.apply_layer(stage, input, rows.clone());
                input = self.rows(stage.output);
            }
            let width = last.layout.outputs;
            let gradient = self.plan.goes_backward().then(|| {
                self.fill_after(*last_delta, count, width, 0.0);
                self.matrix(*last_delta, count, width)
            });
            let outputs = self.matrix(last.output, count, width);
            self.batch.finish(self.isa, rows, outputs.shared(), gradient);
        }
    }

    /// The first layer's input.
    unsafe fn read_input(&self, rows: Range<usize>) -> Rows {
        let (first, count) = (&self.plan.stages[0], rows.len());
        // SAFETY: the same contract.
        unsafe {
            let area = self.matrix(first.input, count, first.layout.inputs);
            let Some(unencoded) = self.plan.unencoded else {
                // A backward pass through the first layer writes to its input.
                let input = self.batch.select(rows, area, self.plan.lowest > 0);
                return Rows::new(input.at(0, 0), input.ld);
            };
            let unencoded = self.matrix(unencoded, count, self.batch.network.input.cols);
            let selected = self.batch.select(rows.clone(), unencoded, true);
            self.batch.encode(self.isa, rows.start, selected, area);
            self.rows(first.input)
        }
    }

    unsafe fn apply_layer(&self, stage: &Stage<'_>, input: Rows, rows: Range<usize>) {
        let Stage { layout, activation, dropout, output, .. } = *stage;
        let weights = |panel, row| stage.sinks.parameters.wrapping_add(layout.offset(panel, row));
        let has_relu = stage.is_plain(Activation::Relu) && !stage.is_narrow;
        let product = |panel: usize, cols: usize, b: Rows| Product {
            factors: input.times(b, layout.inputs),
            c: self.rows(output).skip(panel * layout.panel),
            shape: (rows.len(), cols),
            addend: layout.bias.then(|| Rows::new(weights(panel, layout.inputs), 0)),
            finish: if has_relu { Finish::Relu } else { Finish::None },
        };
        // SAFETY: the areas and the panels have whole vectors, and the input was written.
        unsafe {
            if let Some(transposed) = stage.transposed.filter(|_| stage.is_narrow) {
                self.products.dot(&product(0, layout.outputs, self.rows(transposed)));
            } else {
                for (panel, cols) in pieces(0..layout.outputs, layout.panel).enumerate() {
                    let b = Rows::new(weights(panel, 0), layout.panel);
                    self.multiply(&product(panel, cols.len(), b));
                }
            }
            if !has_relu {
                // With the padding, the activation's loop has no remainder.
                let view = |area| self.matrix(area, rows.len(), self.padded(layout.outputs));
                let mask = Mask { dropout, seed: self.batch.network.seed, corner: (rows.start, 0) };
                let slopes = stage.slopes.map(view);
                activate_masked(self.isa, view(output), None, activation, mask, slopes);
            }
        }
    }

    /// The first block of a chunk overwrites the sums.
    unsafe fn backward(&self, rows: Range<usize>, is_first: bool) {
        let (Plan { stages, lowest, last_delta, .. }, count) = (self.plan, rows.len());
        let (last, wanted) = (self.plan.last(), &self.batch.network.input_gradient);
        // SAFETY: the same contract. The forward pass wrote the areas of every stage from `lowest`.
        unsafe {
            let cols = last.layout.outputs;
            let view = |area| self.matrix(area, count, cols);
            let (output, slopes) = (view(last.output), last.slopes.map(view));
            let derivative = match &slopes {
                Some(slopes) => Derivative::Stored(slopes.shared()),
                None => Derivative::FromOutput(last.activation),
            };
            derivative.apply(self.isa, output.shared(), view(*last_delta), 0..count, 0..cols);

            let mut delta = self.rows(*last_delta);
            for (number, stage) in stages.iter().enumerate().skip(*lowest).rev() {
                if !stage.sums.is_empty() {
                    self.add_weight_gradient(stage, delta, count, is_first);
                }
                if number > *lowest || wanted.is_some() {
                    self.replace_input(stage, stages[..number].last(), delta, count);
                }
                delta = self.rows(stage.input);
            }
            if let Some(wanted) = wanted {
                let gradient = self.matrix(stages[0].input, count, stages[0].layout.inputs);
                write_rows(gradient.shared(), wanted, rows);
            }
        }
    }

    unsafe fn add_weight_gradient(
        &self,
        stage: &Stage<'_>,
        delta: Rows,
        count: usize,
        is_first: bool,
    ) {
        let (layout, input) = (stage.layout, self.rows(stage.input));
        let product = |factors: Factors<f32>, c: Rows, shape| Product {
            factors,
            c,
            shape,
            addend: (!is_first).then_some(c),
            finish: Finish::None,
        };
        // SAFETY: the areas and the panels have whole vectors, and the ones fill the input's last.
        unsafe {
            // A column of ones makes the bias one more row of the product.
            // It lasts from block to block, unless the input's vectors or other layers reach it.
            if is_first || self.padded(layout.inputs) > layout.inputs || self.plan.lowest > 0 {
                self.fill_after(stage.input, count, layout.inputs, 1.0);
            }
            if let Some(sums) = stage.transposed_sums {
                let factors = delta.transposed_times(input, count);
                let shape = (layout.outputs, layout.rows());
                return self.multiply(&product(factors, self.rows(sums), shape));
            }
            for (panel, cols) in pieces(0..layout.outputs, layout.panel).enumerate() {
                let factors = input.transposed_times(delta.skip(cols.start), count);
                let sums = self.sums.add(stage.sums.start + layout.offset(panel, 0));
                let sums = Rows::new(sums, layout.panel);
                self.multiply(&product(factors, sums, (layout.rows(), cols.len())));
            }
        }
    }

    /// Replaces the input of `stage` with the delta of the layer `before` it.
    unsafe fn replace_input(
        &self,
        stage: &Stage<'_>,
        before: Option<&Stage<'_>>,
        delta: Rows,
        count: usize,
    ) {
        let Some(transposed) = stage.transposed else { return };
        let Layout { inputs, outputs, .. } = stage.layout;
        let product = Product {
            factors: delta.times(self.rows(transposed), outputs),
            c: self.rows(stage.input),
            shape: (count, inputs),
            addend: None,
            finish: match before {
                Some(&Stage { slopes: Some(slopes), .. }) => Finish::Times(self.rows(slopes)),
                Some(before) if before.is_plain(Activation::Relu) => Finish::TimesReluSlope,
                _ => Finish::None,
            },
        };
        // SAFETY: these areas were written in whole vectors.
        unsafe {
            self.multiply(&product);
            if matches!(product.finish, Finish::Times(_)) && self.padded(inputs) > inputs {
                // Slopes in the padding come from the weights', and need not be finite.
                self.fill_after(stage.input, count, inputs, 0.0);
            }
        }
    }

    /// Makes `product`, while a few rows of the next block come from memory. Asking for all of them at
    /// once would stall until most had come.
    unsafe fn multiply(&self, product: &Product) {
        let (start, end) = self.upcoming.get();
        let rows = start..end.min(start + self.plan.prefetched_rows);
        self.upcoming.set((rows.end, end));
        self.batch.prefetch(rows);
        // SAFETY: the caller vouches for the operands.
        unsafe { self.products.multiply(product) };
    }

    /// Zeros each layer's last panel of sums if no product will fill it, or else `all` the sums.
    unsafe fn clear_padding(&self, all: bool) {
        for Stage { layout, sums, is_narrow, .. } in self.plan.stages {
            if sums.is_empty() {
                continue;
            }
            let is_filled = !is_narrow && self.padded(layout.outputs).is_multiple_of(layout.panel);
            let len = match (all, is_filled) {
                (true, _) => sums.len(),
                (false, true) => 0,
                (false, false) => layout.offset(1, 0),
            };
            // SAFETY: that is no more than the layer's sums.
            unsafe { self.sums.add(sums.end - len).write_bytes(0, len) };
        }
    }

    /// Moves the narrow layers' gradients into the sums, in their layouts.
    unsafe fn gather_narrow_sums(&self) {
        for Stage { layout, sums, transposed_sums, .. } in self.plan.stages {
            let Some(area) = *transposed_sums else { continue };
            // SAFETY: the first block wrote the area, and a narrow layer has one panel.
            unsafe {
                let mut from = self.matrix(area, layout.outputs, layout.rows());
                for output in 0..layout.outputs {
                    for (input, sum) in from.row(output).iter().enumerate() {
                        *self.sums.add(sums.start + layout.offset(0, input) + output) = *sum;
                    }
                }
            }
        }
    }

    /// Writes a vector of `value` after the first `cols` columns of each of `rows` rows.
    unsafe fn fill_after(&self, area: Area, rows: usize, cols: usize, value: f32) {
        for row in 0..rows {
            let place = self.rows(area).at(row, cols).cast::<[f32; MAX_LANES]>();
            // SAFETY: an area's rows have room for it.
            unsafe { place.write([value; MAX_LANES]) };
        }
    }

    /// `cols`, up to whole vectors.
    fn padded(&self, cols: usize) -> usize {
        (cols + self.products.lanes - 1) & !(self.products.lanes - 1)
    }

    fn rows(&self, area: Area) -> Rows {
        Rows::new(self.areas.wrapping_add(area.offset), area.stride)
    }

    /// # Safety
    /// The area is that large, and no other view of it is in use.
    unsafe fn matrix(&self, area: Area, rows: usize, cols: usize) -> MatrixMut<'_, f32> {
        // SAFETY: the caller's promise.
        unsafe { MatrixMut::from_raw(self.areas.add(area.offset), rows, cols, area.stride) }
    }
}
