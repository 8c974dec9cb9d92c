//! Loss, accuracy and the loss's gradient.
//!
//! A warp or a part of one takes a row, and its lanes take the columns in turn. Each row adds to
//! totals of its own, so no sum crosses warps and none needs an atomic.

use warpmill_formulas::Criterion;

use crate::Global;
use crate::matrix::Matrix;

/// The rows that a block scores.
pub const ROWS: u32 = 4;
/// The threads of the one block that adds up a batch's weights.
pub const SUM_THREADS: u32 = 512;

/// What a batch's outputs should be, and how much each row counts.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Targets {
    /// For cross-entropy, one column of classes; otherwise absent.
    pub classes: Matrix<u32>,
    /// For the other losses, a target for each output; otherwise absent.
    pub values: Matrix<f32>,
    /// One column, or absent.
    pub row_weights: Matrix<f32>,
    /// Absent, or one row: a weight for each class, or two for one column of `values`.
    pub class_weights: Matrix<f32>,
}

/// Scores each row of `outputs`, for a grid of at least one block.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params {
    /// The network's outputs, with at least one column.
    pub outputs: Matrix<f32>,
    /// Receives the gradient of the mean loss, unless it is absent.
    pub gradient: Matrix<f32>,
    /// What they are scored against.
    pub objective: Objective,
}

/// What outputs are scored against, and where the scores go.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Objective {
    /// The loss and its settings.
    pub criterion: Criterion,
    /// What the outputs should be.
    pub targets: Targets,
    /// The factor that makes the loss a mean, if `divisor` is null.
    pub gradient_scale: f32,
    /// Null, or the sum of weights that the loss is a mean over.
    pub divisor: Global<f64>,
    /// The [`TOTALS`](warpmill_formulas::weighting::TOTALS) of each row.
    pub totals: Global<f64>,
    /// Null, or a counter to add one to.
    pub cursor: Global<u32>,
}

/// Adds up each row's weight times its class weight, for a grid of one block.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct SumWeights {
    /// The batch.
    pub targets: Targets,
    /// Receives the sum.
    pub sum: Global<f64>,
}

crate::kernels! {
    module "loss", sm 52;

    /// Scores rows.
    #[launch_bounds(32 * ROWS)]
    pub kernel score(Params) = gpu::score;
    /// Finds the divisor of a weighted mean.
    #[launch_bounds(SUM_THREADS)]
    pub kernel sum_weights(SumWeights) = gpu::sum_weights;
}

#[cfg(target_arch = "nvptx64")]
#[allow(unused_imports, reason = "only heads and whole networks use it")]
pub(crate) use gpu::ScoredRow;

#[cfg(target_arch = "nvptx64")]
mod gpu {
    use warpmill_formulas::math::exp;
    use warpmill_formulas::weighting::{Mean, RowWeight, TOTALS, binary_class_weight};
    use warpmill_formulas::{Loss, Softmax};

    use super::{Objective, Params, ROWS, SumWeights, Targets};
    use crate::device::block::Reducer;
    use crate::device::hint::anchored;
    use crate::device::thread;
    use crate::device::warp::{WARP_SIZE, lane_id, reduce_groups};

    #[inline(always)]
    pub unsafe fn sum_weights(SumWeights { targets, sum }: SumWeights) {
        let (reducer, mut mine) = (Reducer::reserve(), 0.0);
        // SAFETY: the launch vouches for the operands, the whole block reduces, and one thread writes.
        unsafe {
            for row in thread::grid_stride(targets.classes.rows.max(targets.values.rows) as usize) {
                let row = row as u32;
                mine += targets.row_weight(row).weigh(targets.class_weight_of_row(row).into());
            }
            let all = reducer.reduce(mine, |a, b| a + b);
            if thread::thread_idx_x() == 0 {
                sum.write(all);
            }
        }
    }

    #[inline(always)]
    pub unsafe fn score(p: Params) {
        let row = thread::block_idx_x() * ROWS + thread::thread_idx_x() / WARP_SIZE;
        // SAFETY: the launch vouches for the operands, and the row is this whole warp's.
        unsafe {
            p.objective.advance_cursor();
            if row < p.outputs.rows {
                p.score_row(row, |col| p.outputs.at(row, col).read());
            }
        }
    }

    impl Targets {
        /// # Safety
        /// The operands are live, and have this row.
        #[inline(always)]
        unsafe fn row_weight(&self, row: u32) -> RowWeight {
            let weights = self.row_weights;
            // SAFETY: the caller's promise.
            RowWeight(if weights.rows > 0 { unsafe { weights.at(row, 0).read() } } else { 1.0 })
        }

        /// # Safety
        /// The operands are live.
        #[inline(always)]
        unsafe fn class_weight(&self, class: u32) -> f32 {
            let weights = self.class_weights;
            // SAFETY: the element is inside the matrix.
            if class < weights.cols { unsafe { weights.at(0, class).read() } } else { 1.0 }
        }

        /// # Safety
        /// The operands are live, and have this row.
        #[inline(always)]
        unsafe fn class_weight_of_row(&self, row: u32) -> f32 {
            // SAFETY: the caller's promise.
            unsafe {
                if self.class_weights.cols == 0 {
                    1.0
                } else if self.classes.rows > 0 {
                    self.class_weight(self.classes.at(row, 0).read())
                } else {
                    let both = [self.class_weight(0), self.class_weight(1)];
                    binary_class_weight(both, self.values.at(row, 0).read())
                }
            }
        }
    }

    impl Params {
        /// Scores `row`. Lane `l` asks `output` for columns `l`, `l + 32`, ...
        ///
        /// # Safety
        /// The operands are live, and one whole warp makes this call for the row.
        #[inline(always)]
        pub(crate) unsafe fn score_row(&self, row: u32, output: impl Fn(u32) -> f32) {
            let scored =
                ScoredRow { row, source: row, width: self.outputs.cols, is_padding: false };
            // SAFETY: the caller's promise, and each element of the gradient is one lane's.
            unsafe {
                self.objective.score::<WARP_SIZE>(scored, output, |col, gradient| {
                    if self.gradient.rows > 0 {
                        self.gradient.at(row, col).write(gradient);
                    }
                });
            }
        }
    }

    /// A row of outputs.
    #[derive(Clone, Copy)]
    pub(crate) struct ScoredRow {
        /// Its number in the batch, and so among the totals.
        pub row: u32,
        /// Its row of the targets and their weights.
        pub source: u32,
        pub width: u32,
        /// Whether it only keeps its warp whole. It then has no totals, and a gradient of zero.
        pub is_padding: bool,
    }

    impl Objective {
        /// The first block's last thread does it, while the first warp may still be scoring.
        ///
        /// # Safety
        /// The cursor is null or live, and each thread of the grid calls this at most once.
        #[inline(always)]
        pub(crate) unsafe fn advance_cursor(&self) {
            let is_last = thread::thread_idx_x() == thread::block_dim_x() - 1;
            if thread::block_idx_x() == 0 && is_last && !self.cursor.is_null() {
                // SAFETY: no other thread uses the cursor.
                unsafe { self.cursor.write(self.cursor.read() + 1) }
            }
        }

        /// Scores a row with a group of `LANES` neighbours. The group's lane `l` asks `output` for
        /// columns `l`, `l + LANES`, ..., and gives `store` the gradient of each after its last use.
        ///
        /// # Safety
        /// The operands are live, a whole warp makes this call, and no other group has the row.
        #[inline(always)]
        pub(crate) unsafe fn score<const LANES: u32>(
            &self,
            scored: ScoredRow,
            output: impl Fn(u32) -> f32,
            store: impl Fn(u32, f32),
        ) {
            const { assert!(LANES >= TOTALS as u32) };
            let ScoredRow { row, source, width, is_padding } = scored;
            let lane = anchored(lane_id()) % LANES;
            let columns = || {
                let columns = thread::strided(lane as usize, width as usize, LANES as usize);
                columns.map(|col| (col as u32, output(col as u32)))
            };
            // The first lanes keep one of the row's totals each. Their loads start early.
            let has_total = (lane < TOTALS as u32) & !is_padding;
            let total = self.totals.add(TOTALS * row as usize + lane as usize);
            // SAFETY: the total is this lane's, and nothing writes the other operands.
            let (before, weight, class_weight, mean) = unsafe {
                let mean = match self.divisor.is_null() {
                    true => Mean::Scale(self.gradient_scale),
                    false => Mean::Divisor(self.divisor.read()),
                };
                let before = if has_total { total.read() } else { 0.0 };
                let targets = &self.targets;
                (before, targets.row_weight(source), targets.class_weight_of_row(source), mean)
            };
            let scale = if is_padding { 0.0 } else { weight.gradient_scale(mean) };
            let store_gradient =
                |col, gradient: f32| store(col, if scale == 0.0 { 0.0 } else { gradient * scale });

            let (loss, hit) = if self.criterion.loss == Loss::CrossEntropy {
                // SAFETY: the caller's promise.
                unsafe {
                    self.cross_entropy::<LANES, _>(scored, class_weight, columns, store_gradient)
                }
            } else {
                let mut sums = (0.0, 0.0);
                for (col, output) in columns() {
                    // SAFETY: there is a target for each output.
                    let target = unsafe { self.targets.values.at(source, col).read() };
                    let term = self.criterion.term(output, target);
                    store_gradient(col, term.gradient / width as f32 * class_weight);
                    sums = (sums.0 + term.value, sums.1 + term.hit);
                }
                let (loss, hits) = reduce_groups(LANES, sums, add_pairs);
                (loss / width as f32 * class_weight, hits / width as f32)
            };
            if has_total {
                let (even, odd) = if lane < 2 { (loss, hit) } else { (class_weight, 1.0) };
                let term = if lane & 1 == 0 { even } else { odd };
                // SAFETY: the total is this lane's.
                unsafe { total.write(before + weight.weigh(term.into())) }
            }
        }

        /// A row's loss and hit, from this lane's share of its logits.
        ///
        /// # Safety
        /// As for [`Self::score`].
        #[inline(always)]
        unsafe fn cross_entropy<const LANES: u32, Logits: Iterator<Item = (u32, f32)>>(
            &self,
            ScoredRow { source, width, .. }: ScoredRow,
            label_weight: f32,
            logits: impl Fn() -> Logits,
            store_gradient: impl Fn(u32, f32),
        ) -> (f32, f32) {
            // SAFETY: there is a class for each row.
            let label = unsafe { self.targets.classes.at(source, 0).read() };
            let first_largest = |a: (u32, f32), b: (u32, f32)| {
                if (b.1 > a.1) | ((b.1 == a.1) & (b.0 < a.0)) { b } else { a }
            };
            let mine = logits().fold((u32::MAX, f32::NEG_INFINITY), first_largest);
            let (guess, largest) = reduce_groups(LANES, mine, first_largest);

            let mine = logits().fold((0.0, 0.0), |(sum, at_label), (col, logit)| {
                (sum + exp(logit - largest), if col == label { logit } else { at_label })
            });
            let (sum, at_label) = reduce_groups(LANES, mine, add_pairs);
            let softmax = Softmax { largest, sum };

            // Without smoothing the other classes take no part, even if their logits are infinite.
            let smooths = self.criterion.label_smoothing > 0.0;
            let (kept, spread) =
                if smooths { self.criterion.smoothed_shares(width as usize) } else { (1.0, 0.0) };
            let spread_to = |col| {
                // SAFETY: the operands are live.
                if smooths { spread * unsafe { self.targets.class_weight(col) } } else { 0.0 }
            };
            let label_target = kept * label_weight;
            let mut sums = (label_target * softmax.negative_log(at_label), label_target);
            if smooths {
                let terms = logits().map(|(col, logit)| {
                    (spread_to(col) * softmax.negative_log(logit), spread_to(col))
                });
                sums = add_pairs(
                    sums,
                    reduce_groups(LANES, terms.fold((0.0, 0.0), add_pairs), add_pairs),
                );
            }
            let (loss, all_targets) = sums;

            for (col, logit) in logits() {
                let target = spread_to(col) + if col == label { label_target } else { 0.0 };
                store_gradient(col, softmax.gradient(logit, target, all_targets));
            }
            if label < width { (loss, f32::from(guess == label)) } else { (f32::NAN, 0.0) }
        }
    }

    #[inline(always)]
    fn add_pairs(a: (f32, f32), b: (f32, f32)) -> (f32, f32) {
        (a.0 + b.0, a.1 + b.1)
    }
}
