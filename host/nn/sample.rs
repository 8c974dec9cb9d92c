//! Room for the rows that a step draws at random, where the program cannot draw them itself.

use super::{Labels, PaddedMatrix, StepOperand};
use crate::backend::command::{Gather, Position, Rows};
use crate::stream::CommandList;
use crate::{Matrix, MatrixMut, Result, Stream};

/// Each step fills it before use, in the same operation, so graphs can share it with direct calls.
pub(crate) struct Sample {
    features: PaddedMatrix,
    targets: PaddedMatrix,
    weights: PaddedMatrix,
    rows: usize,
    target_width: usize,
}

impl Sample {
    /// Makes `sample` fit `rows` rows of a data set with these features and labels.
    pub fn reserve(
        sample: &mut Option<Self>,
        stream: &Stream,
        rows: usize,
        (features, labels): (Matrix<'_, f32>, Labels<'_>),
    ) -> Result<()> {
        let target_width = labels.targets.cols();
        if sample.as_ref().is_none_or(|it| it.rows < rows || it.target_width != target_width) {
            let matrix = |cols| PaddedMatrix::zeros(stream, rows, cols);
            let (features, targets) = (matrix(features.cols())?, matrix(target_width)?);
            *sample = Some(Self { features, targets, weights: matrix(1)?, rows, target_width });
        }
        Ok(())
    }

    /// Adds the drawing of `rows` rows to `list`, and gives them. The caller has this to itself.
    pub fn describe<'a>(
        &'a self,
        list: &mut CommandList<'a>,
        step: StepOperand<'a>,
        rows: usize,
        (features, labels): (Matrix<'a, f32>, Labels<'a>),
    ) -> Result<(Matrix<'a, f32>, Labels<'a>)> {
        let targets = self.targets.top(rows)?.cast();
        // The same seed draws the same rows, so the weights can take the features' place.
        let mut draw = |from, room: &'a PaddedMatrix| {
            let to = room.top(rows)?;
            list.push(|operation| {
                Ok(Gather {
                    features: Rows::Floats(operation.read_matrix("features", from)?),
                    batch: operation.write_matrix("the workspace", MatrixMut(to))?,
                    targets: (
                        operation.read_matrix("targets", labels.targets)?,
                        operation.write_matrix("the workspace", MatrixMut(targets))?,
                    ),
                    order: None,
                    position: Position::Random(operation.read("step", step.view()?)?),
                })
            })?;
            Ok::<_, crate::Error>(to)
        };
        let weights = labels.weights.map(|weights| draw(weights, &self.weights)).transpose()?;
        Ok((draw(features, &self.features)?, Labels { targets, weights }))
    }
}
