//! An input encoding's passes.
//!
//! A table, its gradient and its moments are whole allocations: a row of features for each entry.
//! A coordinate that is NaN, or an id that is not an entry, is reported as a bad index is. Its
//! features are zeros, and it adds to no gradient.

use warpmill_formulas::encoding::Encoder;

use super::GradientSink;
use crate::Error;
use crate::backend::{MatrixSpan, Span};

/// `output = encoding(input)`.
pub(crate) struct Encode {
    /// All of the network's input columns.
    pub input: MatrixSpan<f32>,
    /// What an error calls the first of these rows.
    pub first_row: usize,
    pub encoder: Encoder,
    /// Empty if the encoding has none.
    pub table: Span<f32>,
    pub output: MatrixSpan<f32>,
}

/// The gradient of an encoding's input if wanted, then that of its table.
pub(crate) struct EncodeBackward {
    pub input: MatrixSpan<f32>,
    pub encoding: EncodingOperands,
    /// The loss's gradient with respect to this encoding's outputs.
    pub delta: MatrixSpan<f32>,
    /// Shaped as `input`, and zero in the columns that the encoding does not read. It is computed
    /// from the table as it was before any update.
    pub input_gradient: Option<MatrixSpan<f32>>,
    /// Whether to add to what `input_gradient` holds.
    pub accumulate: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct EncodingOperands {
    pub encoder: Encoder,
    /// Empty if the encoding has none.
    pub table: Span<f32>,
    /// What becomes of the table's gradient. A frozen table has none.
    pub sink: Option<GradientSink>,
}

/// For a value in a network's input that is no id of an embedding with `entries`, or else is no
/// coordinate of a grid.
pub(crate) fn invalid_input(
    row: usize,
    column: usize,
    value: f32,
    entries: Option<usize>,
) -> Error {
    let wanted = match entries {
        Some(entries) => format!("an embedding needs a whole number from 0 to {}", entries - 1),
        None => "a hash grid needs a coordinate".into(),
    };
    Error::invalid(format!("row {row}, column {column} of the input is {value}, but {wanted}"))
}
