//! Losses with row weights, class weights and settings, at the level of commands.

use warpmill_formulas::weighting::TOTALS;
use warpmill_formulas::{Criterion, Dropout, Step};

use super::dense::narrow;
use super::guarded::{Guarded, Placement};
use super::loss::targets_for;
use super::random::{Data, Random};
use super::reference::{Objective, Table};
use super::{CheckList, Deviation};
use crate::backend::command::{
    DenseForward, DenseHead, Divisor, LossOperands, LossWeights, Score, StepSource, SumWeights,
    Targets,
};
use crate::stream::Operation;
use crate::{Activation, Buffer, Loss, Matrix, Precision, Result, Stream};

/// One batch, whose weights are added up and which is then scored.
#[derive(Clone, Debug)]
pub struct ObjectiveCase {
    /// The loss and its settings.
    pub objective: Objective,
    /// What is scored.
    pub outputs: Table,
    /// What they should be.
    pub targets: Table,
    /// One for each row.
    pub row_weights: Option<Vec<f64>>,
    /// Whether the outputs come through a last layer that copies them, fused with the loss.
    pub after_layer: bool,
    /// The elements between two rows of each operand.
    pub gap: usize,
}

/// What a device makes of an [`ObjectiveCase`].
#[derive(Debug)]
pub struct Weighted {
    /// The sum of the weights.
    pub divisor: f64,
    /// Four for each row.
    pub totals: Vec<f64>,
    /// Of the mean loss.
    pub gradient: Vec<f32>,
}

pub(super) fn list(checks: &mut CheckList) {
    for &loss in Loss::ALL {
        // Binary cross-entropy takes class weights only with one output.
        let narrow = if loss == Loss::BinaryCrossEntropy { 1 } else { 10 };
        for (name, shape, after_layer) in [("wide", [9, 70], false), ("fused", [13, narrow], true)]
        {
            checks.add(format!("{}, weighted, {name}", loss.name()), move |stream| {
                ObjectiveCase { after_layer, ..ObjectiveCase::new(loss, shape) }.check(stream)
            });
        }
    }
}

impl ObjectiveCase {
    /// Every weight and setting that `loss` takes. Each fifth row has weight 0, and holds NaN.
    pub fn new(loss: Loss, [rows, cols]: [usize; 2]) -> Self {
        let mut random = Random::new(rows as u64);
        let classes = match (loss, cols) {
            (Loss::CrossEntropy, _) => cols,
            (Loss::BinaryCrossEntropy, 1) => 2,
            _ => 0,
        };
        let class_weights = (0..classes).map(|class| [0.5, 3.0, 0.0, 1.25][class % 4]).collect();
        let objective =
            Objective { loss, label_smoothing: 0.125, huber_delta: 0.375, class_weights };
        let row_weights = Some((0..rows).map(|row| [1.5, 0.25, 2.0, 1.0, 0.0][row % 5]).collect());
        let values = random.values(rows * cols, Data::Dense);
        let outputs = Table::from_fn(rows, cols, |row, col| match row % 5 {
            4 => f64::NAN,
            _ => f64::from(4.0 * values[row * cols + col] as f32),
        });
        let targets = targets_for(loss, [rows, cols]);
        Self { objective, outputs, targets, row_weights, after_layer: false, gap: 2 }
    }

    /// Compares the sum of the weights, each row's totals, and the gradient.
    pub fn check(&self, stream: &Stream) -> Result<Deviation> {
        let weights = self.row_weights.clone().unwrap_or_else(|| vec![1.0; self.outputs.rows]);
        let (totals, gradient) = self.objective.score(&self.outputs, &self.targets, &weights);
        let divisor: f64 = (0..totals.rows).map(|row| totals.row(row)[2]).sum();
        let found = self.compute(stream)?;

        let tolerance = 32.0 * Deviation::epsilon::<f32>();
        // A small loss is the difference of numbers near 1, and no more exact than they are.
        let scale = |index: usize| totals.values[index].abs() + weights[index / TOTALS];
        Ok(Deviation::scaled(&found.totals, &totals.values, scale, tolerance)
            .worse(Deviation::normwise(&[found.divisor], &[divisor], tolerance))
            .worse(Deviation::scaled(
                &found.gradient,
                &gradient.values,
                |index| gradient.values[index].abs() + weights[index / gradient.cols] / divisor,
                tolerance,
            )))
    }

    /// Runs the two commands.
    pub fn compute(&self, stream: &Stream) -> Result<Weighted> {
        let (rows, cols, objective) = (self.outputs.rows, self.outputs.cols, &self.objective);
        let placement = Placement { offset: 1, gap: self.gap };
        let batch = DeviceBatch::new(stream, self, placement)?;
        let mut divisor = Guarded::<f64>::poisoned(stream, 1, 1)?;
        let mut operation = stream.operation("loss");
        let (targets, weights) = batch.describe(&mut operation)?;
        let sum = operation.write("sum", divisor.view_mut()?)?;
        operation.submit(SumWeights { targets, weights, sum })?;

        let layout = stream.device().0.layout(cols, cols, false);
        let mut identity = vec![0.0; layout.len()];
        (0..cols).for_each(|col| identity[layout.index(col, col)] = 1.0);
        let identity = stream.upload(&identity)?;
        let given = Guarded::new(stream, &self.outputs.values, [rows, cols], placement)?;
        let mut copy = Guarded::new(stream, &[], [rows, cols], placement)?;
        let mut gradient = Guarded::new(stream, &[], [rows, cols], placement)?;
        let mut totals = Guarded::vector(stream, &vec![0.0; TOTALS * rows], 1)?;

        let mut operation = stream.operation("loss");
        let (targets, weights) = batch.describe(&mut operation)?;
        let loss = LossOperands {
            criterion: Criterion {
                loss: objective.loss,
                label_smoothing: objective.label_smoothing as f32,
                huber_delta: objective.huber_delta as f32,
            },
            targets,
            weights,
            divisor: Divisor::Weight(operation.read("divisor", divisor.view()?)?),
            totals: operation.write("totals", totals.view_mut()?)?,
            cursor: None,
        };
        let score = Score {
            outputs: operation.read_matrix("outputs", given.matrix()?)?,
            gradient: Some(operation.write_matrix("gradient", gradient.matrix_mut()?)?),
            loss,
        };
        if self.after_layer {
            let weights = operation.read("weights", identity.view())?;
            let forward = DenseForward {
                input: score.outputs,
                weights,
                factors: weights,
                layout,
                addend: None,
                activation: Activation::Identity,
                dropout: Dropout::NONE,
                step: StepSource::Fixed(Step::default()),
                output: operation.write_matrix("output", copy.matrix_mut()?)?,
                slope: None,
                precision: Precision::F32,
            };
            let gradient = score.gradient;
            operation.submit(DenseHead { forward, loss, gradient, input_gradient: None })?;
        } else {
            operation.submit(score)?;
        }
        let (totals, gradient) = (totals.read(stream)?, gradient.read(stream)?);
        Ok(Weighted { divisor: divisor.read(stream)?[0], totals, gradient })
    }
}

/// A case's targets and weights on a device.
struct DeviceBatch {
    /// For cross-entropy: the classes, and the distance from one to the next.
    classes: Option<(Buffer<u32>, usize)>,
    values: Guarded<f32>,
    row_weights: Option<Guarded<f32>>,
    class_weights: Option<Buffer<f32>>,
}

impl DeviceBatch {
    fn new(stream: &Stream, case: &ObjectiveCase, placement: Placement) -> Result<Self> {
        let (Table { rows, cols, values }, ld) = (&case.targets, placement.gap + 1);
        let mut classes = vec![u32::MAX; rows * ld];
        (0..*rows).for_each(|row| classes[row * ld] = values[row] as u32);
        let classes = (stream.upload(&classes)?, ld);
        let column = |weights: &Vec<f64>| Guarded::new(stream, weights, [*rows, 1], placement);
        let class_weights = narrow(&case.objective.class_weights);
        Ok(Self {
            classes: (case.objective.loss == Loss::CrossEntropy).then_some(classes),
            values: Guarded::new(stream, values, [*rows, *cols], placement)?,
            row_weights: case.row_weights.as_ref().map(column).transpose()?,
            class_weights: (!class_weights.is_empty()).then_some(stream.upload(&class_weights)?),
        })
    }

    fn describe<'a>(&'a self, operation: &mut Operation<'a>) -> Result<(Targets, LossWeights)> {
        let targets = match &self.classes {
            Some((classes, ld)) => {
                let column = Matrix::strided(classes, classes.len() / ld, 1, *ld)?;
                Targets::Classes(operation.read_matrix("targets", column)?)
            }
            None => Targets::Values(operation.read_matrix("targets", self.values.matrix()?)?),
        };
        let mut weights = LossWeights::default();
        if let Some(rows) = &self.row_weights {
            weights.rows = Some(operation.read_matrix("row weights", rows.matrix()?)?);
        }
        if let Some(classes) = &self.class_weights {
            weights.classes = Some(operation.read("class weights", classes.view())?);
        }
        Ok((targets, weights))
    }
}
