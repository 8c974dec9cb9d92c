//! Loss, accuracy and the loss's gradient.

use std::ops::Add;

use super::batch::{self, Labels};
use super::{Objective, Target};
use crate::backend::MatrixSpan;
use crate::backend::command::{Divisor, LossOperands, LossWeights, Score, SumWeights, Targets};
use crate::stream::ListOperation;
use crate::{Buffer, Error, Loss, Matrix, MatrixMut, Result, Stream, View, ViewMut};

/// The numbers that [`Score`] adds up for each row.
const TOTALS: usize = 4;

/// Adds up a loss on the device, batch after batch, so that the host need not wait for each.
///
/// ```
/// use warpmill::{Device, Loss, Scorer};
///
/// let stream = Device::best()?.stream()?;
/// let (outputs, targets) = (stream.upload(&[1.0, 5.0])?, stream.upload(&[1.0f32, 3.0])?);
/// let mut scorer = Scorer::new(Loss::Mse);
/// scorer.add(&stream, outputs.matrix(2, 1)?, &targets)?;
/// assert_eq!(scorer.take(&stream)?.mean_loss(), 2.0);
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Debug)]
pub struct Scorer {
    objective: Objective,
    class_weights: Option<Buffer<f32>>,
    /// The sum of one batch's weights, once a batch has had any.
    pub(crate) batch_weight: Option<Buffer<f64>>,
    /// Totals for each row of a batch. Only the last is written, but for a graph that was captured
    /// before a larger batch came.
    sums: Vec<Buffer<f64>>,
}

/// Sums over rows, each by its weight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Totals {
    /// The sum of the rows' losses.
    pub loss: f64,
    /// The rows that were classified correctly; zero unless [`Loss::classifies`].
    pub hits: f64,
    /// The rows, each by its class's weight too.
    pub weight: f64,
    /// The rows.
    pub rows: f64,
}

/// The operands of a [`Score`], but for the outputs and their gradient. Whoever makes one has the
/// scorer and the cursor to itself.
pub(crate) struct Scoring<'a> {
    pub scorer: &'a Scorer,
    pub labels: Labels<'a>,
    /// The rows of the whole batch, on all devices.
    pub batch_rows: usize,
    pub cursor: Option<View<'a, u32>>,
}

impl Scorer {
    /// A scorer with nothing added yet. It takes the device of the first stream that it is given.
    pub fn new(loss: Loss) -> Self {
        Self::with_objective(loss.into())
    }

    /// Like [`Self::new`], for a loss with settings.
    pub fn with_objective(objective: Objective) -> Self {
        Self { objective, class_weights: None, batch_weight: None, sums: Vec::new() }
    }

    /// Adds each row's loss and hit to the totals. A class out of range makes the loss NaN.
    pub fn add<'a, T: Target>(
        &mut self,
        stream: &Stream,
        outputs: Matrix<'_, f32>,
        targets: impl Into<View<'a, T>>,
    ) -> Result<()> {
        self.score(stream, outputs, batch::Targets::new(targets.into(), None), None)
    }

    /// Like [`Self::add`], and also writes the gradient of the batch's mean loss with respect to
    /// `outputs`.
    pub fn gradient<'a, T: Target>(
        &mut self,
        stream: &Stream,
        outputs: Matrix<'_, f32>,
        targets: impl Into<View<'a, T>>,
        gradient: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let targets = batch::Targets::new(targets.into(), None);
        self.score(stream, outputs, targets, Some(gradient.into()))
    }

    /// Like [`Self::add`], with a [weight](crate::Batch::weights) for each row.
    pub fn add_weighted<'a, T: Target>(
        &mut self,
        stream: &Stream,
        outputs: Matrix<'_, f32>,
        targets: impl Into<View<'a, T>>,
        weights: impl Into<View<'a, f32>>,
    ) -> Result<()> {
        self.score(stream, outputs, batch::Targets::new(targets.into(), Some(weights.into())), None)
    }

    /// Like [`Self::gradient`], with a [weight](crate::Batch::weights) for each row.
    pub fn gradient_weighted<'a, T: Target>(
        &mut self,
        stream: &Stream,
        outputs: Matrix<'_, f32>,
        targets: impl Into<View<'a, T>>,
        weights: impl Into<View<'a, f32>>,
        gradient: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let targets = batch::Targets::new(targets.into(), Some(weights.into()));
        self.score(stream, outputs, targets, Some(gradient.into()))
    }

    /// Waits for the totals, and starts again from zero. It is an error if a row's weight was
    /// negative or not finite.
    pub fn take(&mut self, stream: &Stream) -> Result<Totals> {
        let (mut totals, mut bad_row) = (Totals::default(), None);
        for sums in &mut self.sums {
            let sums = stream.download_and_clear(sums.view_mut())?;
            for (row, &[loss, hits, weight, rows]) in sums.as_chunks().0.iter().enumerate() {
                totals = totals + Totals { loss, hits, weight, rows };
                bad_row = bad_row.or(rows.is_nan().then_some(row));
            }
        }
        bad_row.map_or(Ok(totals), |row| {
            let problem =
                format!("row {row} of a batch had a weight that is negative or not finite");
            Err(stream.attribute("take", Error::invalid(problem)))
        })
    }

    pub(crate) fn objective(&self) -> &Objective {
        &self.objective
    }

    /// Checks `targets` against outputs of `rows` by `cols`.
    pub(crate) fn check<'a>(
        &self,
        stream: &Stream,
        (rows, cols): (usize, usize),
        batch::Targets { words, are_classes, weights }: batch::Targets<'a>,
    ) -> Result<Labels<'a>> {
        let mut check = stream.operation("loss");
        let name = self.objective.loss().name();
        let problem = match (self.objective.loss() == Loss::CrossEntropy, are_classes) {
            (true, false) => Some(format!("{name} needs a `u32` class for each row")),
            (false, true) => Some(format!("{name} needs an `f32` target for each output")),
            _ => (cols == 0).then(|| "the outputs have no columns".into()),
        };
        if let Some(problem) = problem {
            return Err(check.fail(Error::invalid(problem)));
        }
        let width = if are_classes { 1 } else { cols };
        let lens =
            [("targets", words.len(), width), ("weights", weights.map_or(rows, |it| it.len()), 1)];
        if let Some((name, len, _)) = lens.iter().find(|(_, len, width)| *len != rows * width) {
            let given = format!("`{name}` has {len} elements");
            return Err(check.fail(Error::shape(format!("`outputs` is {rows}x{cols}"), given)));
        }
        self.objective.check(cols).map_err(|error| check.fail(error))?;
        check.read("targets", words)?;
        let weights = weights.map(|weights| Matrix::new(weights, rows, 1)).transpose()?;
        Ok(Labels { targets: Matrix::new(words, rows, width)?, weights })
    }

    /// Makes room to score `rows` at a time. The objective has been checked.
    pub(crate) fn reserve(
        &mut self,
        stream: &Stream,
        rows: usize,
        row_weights: bool,
    ) -> Result<()> {
        if let (Some(weights), None) = (&self.objective.class_weights, &self.class_weights) {
            self.class_weights = Some(stream.upload(weights)?);
        }
        if self.objective.is_weighted(row_weights) && self.batch_weight.is_none() {
            self.batch_weight = Some(stream.zeros(1)?);
        }
        if self.sums.last().is_none_or(|sums| sums.len() < TOTALS * rows) {
            self.sums.push(stream.zeros(TOTALS * rows.next_power_of_two())?);
        }
        Ok(())
    }

    fn score<'a>(
        &mut self,
        stream: &Stream,
        outputs: Matrix<'_, f32>,
        targets: batch::Targets<'a>,
        gradient: Option<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (rows, cols, mut check) = (outputs.rows(), outputs.cols(), stream.operation("loss"));
        check.read_matrix("outputs", outputs)?;
        let labels = self.check(stream, (rows, cols), targets)?;
        self.reserve(stream, rows, labels.weights.is_some())?;
        let gradient = gradient.map(|gradient| {
            check.same_length(("outputs", rows * cols), ("gradient", gradient.len()))?;
            MatrixMut::new(gradient, rows, cols)
        });
        let gradient = gradient.transpose()?;
        let scoring = Scoring { scorer: self, labels, batch_rows: rows, cursor: None };
        let mut list = stream.command_list("loss");
        if gradient.is_some() && scoring.batch_weight().is_some() {
            list.push(|operation| scoring.describe_sum(operation))?;
        }
        list.push(|operation| {
            let outputs = operation.read_matrix("outputs", outputs)?;
            let gradient = gradient.map(|it| operation.write_matrix("gradient", it)).transpose()?;
            scoring.describe(operation, outputs, gradient)
        })?;
        list.submit()
    }
}

impl<'a> Scoring<'a> {
    /// The command that adds up the weights of a weighted batch.
    pub fn describe_sum(&self, operation: &mut ListOperation<'a>) -> Result<SumWeights> {
        let sum = self.batch_weight().ok_or_else(|| Error::invalid("the batch has no weights"))?;
        let (targets, weights) = self.describe_labels(operation)?;
        Ok(SumWeights { targets, weights, sum: operation.write("the scorer", ViewMut(sum))? })
    }

    pub fn describe(
        &self,
        operation: &mut ListOperation<'a>,
        outputs: MatrixSpan<f32>,
        gradient: Option<MatrixSpan<f32>>,
    ) -> Result<Score> {
        let loss = self.describe_loss(operation, outputs.rows, gradient.is_some())?;
        Ok(Score { outputs, gradient, loss })
    }

    /// For a batch of `rows`. With no `gradient`, the batch's weights need not have been added up.
    pub fn describe_loss(
        &self,
        operation: &mut ListOperation<'a>,
        rows: usize,
        gradient: bool,
    ) -> Result<LossOperands> {
        let (targets, weights) = self.describe_labels(operation)?;
        let sums = self.scorer.sums.last().map_or(View::from(&[]), Buffer::view);
        let cursor = self.cursor.map(|cursor| operation.write("cursor", ViewMut(cursor)));
        Ok(LossOperands {
            criterion: self.scorer.objective.criterion,
            targets,
            weights,
            divisor: match self.batch_weight().filter(|_| gradient) {
                Some(weight) => Divisor::Weight(operation.read("the scorer", weight)?),
                None => Divisor::Rows(self.batch_rows),
            },
            totals: operation.write("the scorer", ViewMut(sums.slice(..TOTALS * rows)?))?,
            cursor: cursor.transpose()?,
        })
    }

    fn batch_weight(&self) -> Option<View<'a, f64>> {
        let weighted = self.scorer.objective.is_weighted(self.labels.weights.is_some());
        self.scorer.batch_weight.as_ref().filter(|_| weighted).map(Buffer::view)
    }

    fn describe_labels(&self, operation: &mut ListOperation<'a>) -> Result<(Targets, LossWeights)> {
        let Labels { targets, weights } = self.labels;
        let targets = match self.scorer.objective.loss() {
            Loss::CrossEntropy => Targets::Classes(operation.read_matrix("targets", targets)?),
            _ => Targets::Values(operation.read_matrix("targets", targets.cast())?),
        };
        let rows = weights.map(|weights| operation.read_matrix("weights", weights)).transpose()?;
        let classes = self.scorer.class_weights.as_ref().map(Buffer::view);
        let classes = classes.map(|weights| operation.read("the scorer", weights)).transpose()?;
        Ok((targets, LossWeights { rows, classes }))
    }
}

impl Totals {
    /// The mean loss; NaN if no row had any weight.
    pub fn mean_loss(&self) -> f64 {
        self.loss / self.weight
    }

    /// The share of the rows that were classified correctly.
    pub fn accuracy(&self) -> f64 {
        self.hits / self.rows
    }
}

impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            loss: self.loss + other.loss,
            hits: self.hits + other.hits,
            weight: self.weight + other.weight,
            rows: self.rows + other.rows,
        }
    }
}
