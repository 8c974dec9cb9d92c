//! What an encoding's backward pass is given.

use std::marker::PhantomData;

use warpmill_formulas::encoding::Encoder;

use super::Encoding;
use super::table_gradient::TableGradient;
use crate::dense::{GradientSink, Sink};
use crate::optimize::Updater;
use crate::partition::TaskPartition;
use crate::{Isa, Matrix, MatrixMut, OutOfMemory, Pool, Scratch};

/// The gradient of an encoding's input if wanted, and that of its table.
#[derive(Debug)]
pub struct Backward<'a> {
    /// The encoding.
    pub encoder: Encoder,
    /// What the forward pass was given.
    pub input: Matrix<'a, f32>,
    /// The loss's gradient with respect to the encoding's outputs.
    pub delta: Matrix<'a, f32>,
    /// Shaped as the input, and zero in the columns that are not read. It is computed from the table
    /// as it was before any update.
    pub input_gradient: Option<MatrixMut<'a, f32>>,
    /// Whether to add to what `input_gradient` holds.
    pub accumulate: bool,
    /// The table, which counts as a weight with no bias, and what becomes of its gradient.
    pub sink: GradientSink<'a>,
}

impl Backward<'_> {
    /// Runs the pass.
    ///
    /// # Errors
    /// `scratch` could not grow.
    ///
    /// # Panics
    /// The shapes do not agree.
    pub fn run(self, pool: &Pool, isa: Isa, scratch: &mut Scratch) -> Result<(), OutOfMemory> {
        let Self { encoder, input, delta, input_gradient, accumulate, sink } = self;
        let (table, sparse) = match &sink {
            GradientSink::Discard { weights } | GradientSink::Store { weights, .. } => {
                (*weights, false)
            }
            GradientSink::Update { weights, update } => (&**weights, update.tensors[0].sparse),
        };
        let encoding = Encoding::new(encoder, table);
        encoding.check(input, delta.shape());
        // The memory comes first, so that nothing has been written if there is none.
        let table_gradient = match sink {
            GradientSink::Discard { .. } => None,
            _ => Some(TableGradient::new(pool, isa, &encoding, input, delta, sparse, scratch)?),
        };
        if let Some(gradient) = input_gradient {
            let partition = TaskPartition::exact(pool, isa, 2 * encoding.work(input.rows));
            encoding.input_gradient(partition, input, delta, gradient, accumulate);
        }
        if let (Some(table_gradient), Some(sink)) = (table_gradient, table_sink(sink)) {
            // SAFETY: the sink's buffers are as long as the table.
            unsafe { table_gradient.run(sink) };
        }
        Ok(())
    }
}

/// None if the gradient is not wanted. The stored gradient of a frozen table becomes zeros.
fn table_sink(sink: GradientSink<'_>) -> Option<Sink<'_>> {
    match sink {
        GradientSink::Discard { .. } => None,
        GradientSink::Store { gradient, frozen: [true, _], .. } => {
            gradient.fill(0.0);
            None
        }
        GradientSink::Store { weights, gradient, accumulate, .. } => {
            assert_eq!(gradient.len(), weights.len());
            Some(Sink::Store { gradient: gradient.as_mut_ptr(), accumulate, borrow: PhantomData })
        }
        GradientSink::Update { weights, update } => {
            Updater::for_tensors(update, weights).0[0].map(Sink::Update)
        }
    }
}
