//! Loss, accuracy and the loss's gradient.

use std::slice;

use warpmill_formulas::math::exp;
use warpmill_formulas::weighting::{Mean, RowWeight, TOTALS, binary_class_weight};
use warpmill_formulas::{Criterion, Loss, Softmax};

use crate::gather::Gather;
use crate::partition::{TaskPartition, pieces};
use crate::simd::MAX_LANES;
use crate::{Isa, Matrix, MatrixMut, Pool};

/// What scoring one output costs, in multiply-adds.
const OUTPUT_WORK: usize = 20;
/// What a row's softmax adds to that: two reductions and a logarithm, which wait for each other.
const SOFTMAX_WORK: usize = 400;
/// The rows in a [`Group`]: no more than the ways of a cache, in case all fall into one set.
const GROUP_ROWS: usize = 8;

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
        let row_work = if matches!(targets, Targets::Classes(_)) { SOFTMAX_WORK } else { 0 };
        let partition = TaskPartition::flushing(pool, isa, rows * (cols * OUTPUT_WORK + row_work));
        partition.for_each_range(rows, GROUP_ROWS, &|rows| {
            // SAFETY: the tasks' rows are disjoint.
            let (totals, gradient) = unsafe {
                let totals = totals.part(rows.clone(), 0..TOTALS).at(0, 0);
                let gradient = gradient.as_ref().map(|all| all.part(rows.clone(), 0..cols));
                (slice::from_raw_parts_mut(totals, rows.len() * TOTALS), gradient)
            };
            let outputs = outputs.part(rows.clone(), 0..cols);
            let part = Score { criterion, outputs, targets, weights, gradient, mean, totals };
            part.run_selected(isa, Gather::From(0), rows.start);
        });
    }

    /// Scores, on this thread, outputs that are a batch's rows from `first` on. `selection` finds
    /// their targets and weights.
    pub(crate) fn run_selected(self, isa: Isa, selection: Gather<'_>, first: usize) {
        let Self { criterion, outputs, targets, weights, gradient, mean, totals } = self;
        let (totals, _) = totals.as_chunks_mut::<TOTALS>();
        isa.vectorize(
            #[inline(always)]
            move || {
                for rows in pieces(0..outputs.rows, GROUP_ROWS) {
                    let mut group = Group::default();
                    for (lane, row) in rows.clone().enumerate() {
                        let source = selection.source(first + row);
                        let weight = weights.of_row(source);
                        group.sources[lane] = source;
                        group.weights[lane] = weight.0;
                        group.class_weights[lane] = weights.of_target(targets, source);
                        group.scales[lane] = weight.gradient_scale(mean);
                    }
                    let cols = 0..outputs.cols;
                    let outputs = outputs.part(rows.clone(), cols.clone());
                    // SAFETY: this is the only part that is alive.
                    let gradient =
                        gradient.as_ref().map(|all| unsafe { all.part(rows.clone(), cols) });
                    match targets {
                        Targets::Classes(classes) => {
                            group.classify(criterion, outputs, classes, weights, gradient)
                        }
                        Targets::Values(values) => {
                            group.compare(criterion, outputs, values, gradient)
                        }
                    }
                    group.add_to(&mut totals[rows]);
                }
            },
        );
    }
}

/// Rows that are scored together, one in each lane, since most are too short to fill a vector.
#[derive(Default)]
struct Group {
    /// Their rows of the targets.
    sources: [usize; GROUP_ROWS],
    weights: [f32; GROUP_ROWS],
    class_weights: [f32; GROUP_ROWS],
    /// The factors on their gradients.
    scales: [f32; GROUP_ROWS],
    losses: [f64; GROUP_ROWS],
    hits: [f64; GROUP_ROWS],
}

impl Group {
    /// Each row's cross-entropy and hit.
    #[inline(always)]
    fn classify(
        &mut self,
        criterion: Criterion,
        outputs: Matrix<'_, f32>,
        classes: Matrix<'_, u32>,
        weights: Weights<'_>,
        mut gradient: Option<MatrixMut<'_, f32>>,
    ) {
        for row in 0..outputs.rows {
            let (class, scale) = (classes.row(self.sources[row])[0] as usize, self.scales[row]);
            let mut gradient = gradient.as_mut().map(|gradient| gradient.row(row));
            if scale == 0.0 {
                gradient.take().unwrap_or_default().fill(0.0);
            }
            (self.losses[row], self.hits[row]) =
                classify(criterion, outputs.row(row), class, weights, gradient, scale);
        }
    }

    /// Each row's mean elementwise loss and hit.
    #[inline(always)]
    fn compare(
        &mut self,
        criterion: Criterion,
        outputs: Matrix<'_, f32>,
        targets: Matrix<'_, f32>,
        mut gradient: Option<MatrixMut<'_, f32>>,
    ) {
        let (rows, cols) = outputs.shape();
        assert_eq!(targets.cols, cols);
        let (mut pairs, mut factors) = ([(&[][..], &[][..]); GROUP_ROWS], [0.0; GROUP_ROWS]);
        for lane in 0..GROUP_ROWS {
            // A lane with no row repeats the last.
            let row = lane.min(rows - 1);
            pairs[lane] = (outputs.row(row), targets.row(self.sources[row]));
            factors[lane] = self.scales[lane] * self.class_weights[lane] / cols as f32;
        }
        for col in 0..cols {
            let mut lanes = [[0.0; GROUP_ROWS]; 2];
            for (lane, (outputs, targets)) in pairs.into_iter().enumerate() {
                (lanes[0][lane], lanes[1][lane]) = (outputs[col], targets[col]);
            }
            // Each arm has a constant loss, and so no branches.
            let slopes = match criterion.loss {
                loss @ Loss::BinaryCrossEntropy => {
                    self.add_terms(Criterion { loss, ..criterion }, lanes)
                }
                loss @ Loss::Mse => self.add_terms(Criterion { loss, ..criterion }, lanes),
                loss @ Loss::Huber => self.add_terms(Criterion { loss, ..criterion }, lanes),
                _ => self.add_terms(criterion, lanes),
            };
            let Some(gradient) = &mut gradient else { continue };
            for row in 0..rows {
                let counts = self.scales[row] != 0.0;
                gradient.row(row)[col] = if counts { slopes[row] * factors[row] } else { 0.0 };
            }
        }
        for lane in 0..GROUP_ROWS {
            self.losses[lane] =
                self.losses[lane] / cols as f64 * f64::from(self.class_weights[lane]);
            self.hits[lane] /= cols as f64;
        }
    }

    /// Adds one output of each row to its loss and hits, and gives the loss's derivatives.
    #[inline(always)]
    fn add_terms(
        &mut self,
        criterion: Criterion,
        [outputs, targets]: [[f32; GROUP_ROWS]; 2],
    ) -> [f32; GROUP_ROWS] {
        let mut slopes = [0.0; GROUP_ROWS];
        for lane in 0..GROUP_ROWS {
            let term = criterion.term(outputs[lane], targets[lane]);
            self.losses[lane] += f64::from(term.value);
            self.hits[lane] += f64::from(term.hit);
            slopes[lane] = term.gradient;
        }
        slopes
    }

    #[inline(always)]
    fn add_to(&self, totals: &mut [[f64; TOTALS]]) {
        let (class_weights, ones) = (self.class_weights.map(f64::from), [1.0; GROUP_ROWS]);
        let mut terms: [_; TOTALS] = [self.losses, self.hits, class_weights, ones];
        for terms in &mut terms {
            for (term, weight) in terms.iter_mut().zip(self.weights) {
                *term = RowWeight(weight).weigh(*term);
            }
        }
        for (lane, totals) in totals.iter_mut().enumerate() {
            for (total, terms) in totals.iter_mut().zip(&terms) {
                *total += terms[lane];
            }
        }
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
