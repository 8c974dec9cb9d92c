//! Loss, accuracy and the loss's gradient, a row at a time.

use std::slice;

use warpmill_formulas::math::exp;
use warpmill_formulas::weighting::{Mean, RowWeight, TOTALS, binary_class_weight};
use warpmill_formulas::{Criterion, Softmax};

use crate::partition::TaskPartition;
use crate::simd::MAX_LANES;
use crate::{Isa, Matrix, MatrixMut, Pool, Selection};

/// What scoring one output costs, in multiply-adds.
const OUTPUT_WORK: usize = 20;

/// Scores each row of `outputs`. An elementwise loss and its hits are averaged over the row.
#[derive(Debug)]
pub struct Score<'a> {
    /// The loss and its settings.
    pub criterion: Criterion,
    /// At least one column.
    pub outputs: Matrix<'a, f32>,
    /// What they should be.
    pub targets: Targets<'a>,
    /// How much each row and each class counts.
    pub weights: Weights<'a>,
    /// Receives the gradient of the mean loss.
    pub gradient: Option<MatrixMut<'a, f32>>,
    /// What that is a mean over.
    pub mean: Mean,
    /// Each row adds to its own [`TOTALS`] elements.
    pub totals: &'a mut [f64],
}

/// What a batch's outputs should be.
#[derive(Clone, Copy, Debug)]
pub enum Targets<'a> {
    /// For cross-entropy, one column of classes. One that is out of range gives a NaN loss and no hit.
    Classes(Matrix<'a, u32>),
    /// For the other losses, shaped as the outputs.
    Values(Matrix<'a, f32>),
}

/// How much each row and each class counts. A weight that is absent is 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weights<'a> {
    /// One column.
    pub rows: Option<Matrix<'a, f32>>,
    /// One for each class, or two for one column of binary targets.
    pub classes: Option<&'a [f32]>,
}

impl Weights<'_> {
    /// The sum over the rows of the row's weight times its class weight.
    ///
    /// # Panics
    /// The shapes do not agree.
    pub fn sum(self, targets: Targets<'_>) -> f64 {
        let rows = match targets {
            Targets::Classes(classes) => classes.rows,
            Targets::Values(values) => values.rows,
        };
        let weight = |row| self.of_row(row).weigh(self.of_target(targets, row).into());
        (0..rows).fold(0.0, |sum, row| sum + weight(row))
    }

    #[inline(always)]
    fn of_row(self, row: usize) -> RowWeight {
        RowWeight(self.rows.map_or(1.0, |rows| rows.row(row)[0]))
    }

    #[inline(always)]
    fn of_class(self, class: usize) -> f32 {
        self.classes.and_then(|classes| classes.get(class).copied()).unwrap_or(1.0)
    }

    /// The class weight of `row`.
    #[inline(always)]
    fn of_target(self, targets: Targets<'_>, row: usize) -> f32 {
        match (self.classes, targets) {
            (None, _) => 1.0,
            (Some(_), Targets::Classes(classes)) => self.of_class(classes.row(row)[0] as usize),
            (Some(both), Targets::Values(values)) => {
                binary_class_weight([both[0], both[1]], values.row(row)[0])
            }
        }
    }
}

impl Score<'_> {
    /// Scores the rows.
    ///
    /// # Panics
    /// The shapes do not agree.
    pub fn run(self, pool: &Pool, isa: Isa) {
        let Self { criterion, outputs, targets, weights, gradient, mean, totals } = self;
        let (rows, cols) = outputs.shape();
        assert!(gradient.as_ref().is_none_or(|gradient| gradient.shape() == (rows, cols)));
        let totals = MatrixMut::new(totals, rows, TOTALS, TOTALS);
        let partition = TaskPartition::flushing(pool, isa, rows * cols * OUTPUT_WORK);
        partition.for_each_range(rows, 1, &|rows| {
            // SAFETY: the tasks' rows are disjoint.
            let (totals, gradient) = unsafe {
                let totals = totals.part(rows.clone(), 0..TOTALS).at(0, 0);
                let gradient = gradient.as_ref().map(|all| all.part(rows.clone(), 0..cols));
                (slice::from_raw_parts_mut(totals, rows.len() * TOTALS), gradient)
            };
            let outputs = outputs.part(rows.clone(), 0..cols);
            let part = Score { criterion, outputs, targets, weights, gradient, mean, totals };
            part.run_selected(isa, Selection::ALL, rows.start);
        });
    }

    /// Scores, on this thread, outputs that are a batch's rows from `first` on. `selection` finds
    /// their targets and weights.
    pub(crate) fn run_selected(self, isa: Isa, selection: Selection<'_>, first: usize) {
        let Self { criterion, outputs, targets, weights, mut gradient, mean, totals } = self;
        let (totals, _) = totals.as_chunks_mut::<TOTALS>();
        isa.vectorize(
            #[inline(always)]
            move || {
                for at in 0..outputs.rows {
                    let row = selection.get(first + at);
                    let (weight, class_weight) =
                        (weights.of_row(row), weights.of_target(targets, row));
                    let (outputs, scale) = (outputs.row(at), weight.gradient_scale(mean));
                    let mut gradient = gradient.as_mut().map(|gradient| gradient.row(at));
                    if scale == 0.0 {
                        gradient.take().unwrap_or_default().fill(0.0);
                    }
                    let (loss, hit) = match targets {
                        Targets::Classes(classes) => {
                            let class = classes.row(row)[0] as usize;
                            classify(criterion, outputs, class, weights, gradient, scale)
                        }
                        Targets::Values(values) => {
                            let scale = scale * class_weight;
                            let (loss, hit) =
                                compare(criterion, outputs, values.row(row), gradient, scale);
                            (loss * f64::from(class_weight), hit)
                        }
                    };
                    let terms = [loss, hit, class_weight.into(), 1.0];
                    for (total, term) in totals[at].iter_mut().zip(terms) {
                        *total += weight.weigh(term);
                    }
                }
            },
        );
    }
}

/// One row's cross-entropy and hit.
#[inline(always)]
fn classify(
    criterion: Criterion,
    logits: &[f32],
    class: usize,
    weights: Weights<'_>,
    gradient: Option<&mut [f32]>,
    scale: f32,
) -> (f64, f64) {
    // Rows are often shorter than a vector, so the rest is padded with logits that weigh nothing.
    let (chunks, rest) = logits.as_chunks::<MAX_LANES>();
    let rest = padded(rest);
    let larger = |most: f32, logit: f32| if logit > most { logit } else { most };
    let mut lanes = rest.map(|logit| larger(f32::NEG_INFINITY, logit));
    for chunk in chunks {
        for (most, logit) in lanes.iter_mut().zip(chunk) {
            *most = larger(*most, *logit);
        }
    }
    let largest = lanes.into_iter().fold(f32::NEG_INFINITY, larger);

    let mut sums = [0.0; MAX_LANES];
    for chunks in [chunks, &[rest]] {
        for chunk in chunks {
            for (sum, logit) in sums.iter_mut().zip(chunk) {
                *sum += exp(logit - largest);
            }
        }
    }
    let softmax = Softmax { largest, sum: sums.into_iter().sum() };

    let label_logit = logits.get(class).copied().unwrap_or(f32::NAN);
    let (kept, spread) = criterion.smoothed_shares(logits.len());
    let label_target = kept * weights.of_class(class);
    let mut loss = f64::from(label_target * softmax.negative_log(label_logit));
    let mut all_targets = f64::from(label_target);
    // Without smoothing the other classes take no part, even if their logits are infinite.
    let smoothed = if spread > 0.0 { logits } else { &[] };
    for (class, &logit) in smoothed.iter().enumerate() {
        let target = spread * weights.of_class(class);
        loss += f64::from(target * softmax.negative_log(logit));
        all_targets += f64::from(target);
    }
    let all_targets = all_targets as f32;

    if let Some(gradient) = gradient {
        let (whole, tail) = gradient.split_at_mut(chunks.len() * MAX_LANES);
        for (to, logit) in whole.iter_mut().zip(logits) {
            *to = softmax.gradient(*logit, 0.0, all_targets) * scale;
        }
        let mut lanes = rest;
        for lane in &mut lanes {
            *lane = softmax.gradient(*lane, 0.0, all_targets) * scale;
        }
        tail.copy_from_slice(&lanes[..tail.len()]);
        if let Some(to) = gradient.get_mut(class) {
            *to = softmax.gradient(label_logit, label_target, all_targets) * scale;
        }
        for (class, to) in gradient[..smoothed.len()].iter_mut().enumerate() {
            *to -= spread * weights.of_class(class) * scale;
        }
    }
    let hit = label_logit == largest && !logits[..class].contains(&largest);
    (loss, hit.into())
}

#[inline(always)]
fn padded(logits: &[f32]) -> [f32; MAX_LANES] {
    let mut lanes = [f32::NEG_INFINITY; MAX_LANES];
    for (at, lane) in lanes.iter_mut().enumerate() {
        *lane = logits.get(at).copied().unwrap_or(*lane);
    }
    lanes
}

/// One row's mean elementwise loss and hit.
#[inline(always)]
fn compare(
    criterion: Criterion,
    outputs: &[f32],
    targets: &[f32],
    gradient: Option<&mut [f32]>,
    scale: f32,
) -> (f64, f64) {
    assert_eq!(outputs.len(), targets.len());
    let terms =
        || outputs.iter().zip(targets).map(|(&output, &target)| criterion.term(output, target));
    let scale = scale / outputs.len() as f32;
    for (to, term) in gradient.unwrap_or_default().iter_mut().zip(terms()) {
        *to = term.gradient * scale;
    }
    let (mut value, mut hits) = (0.0, 0.0);
    for term in terms() {
        value += f64::from(term.value);
        hits += f64::from(term.hit);
    }
    (value / outputs.len() as f64, hits / outputs.len() as f64)
}
