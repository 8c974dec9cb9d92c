//! Assembling a batch from a data set on the device.

use warpmill_formulas::Step;

use crate::backend::{MatrixSpan, Span};

/// Row `r` of `batch` becomes row `order[first + r]` of `features`, and likewise the targets.
pub(crate) struct Gather<F = f32> {
    pub features: Rows,
    /// `f32`, or on a card with tensor cores [`Bfloat16`](super::Bfloat16).
    pub batch: MatrixSpan<F>,
    /// From and to. Classes and values are both copied as 32-bit words.
    pub targets: (MatrixSpan<u32>, MatrixSpan<u32>),
    /// Valid row numbers. With none, rows are taken in turn.
    pub order: Option<Span<u32>>,
    /// Gives `first`.
    pub position: Position,
}

#[derive(Clone, Copy)]
pub(crate) enum Rows {
    /// Each byte is multiplied by `scale`.
    Bytes {
        values: MatrixSpan<u8>,
        scale: f32,
    },
    Floats(MatrixSpan<f32>),
}

#[derive(Clone, Copy)]
pub(crate) enum Position {
    Row(usize),
    /// `steps[cursor[0]].first_row`. That step is also copied to `current[0]`, for the step's other
    /// commands; its [`Score`](super::Score) advances the cursor. So one graph replays every step.
    Cursor {
        steps: Span<Step>,
        cursor: Span<u32>,
        current: Span<Step>,
    },
    /// There is no `first` or order: rows are drawn with this step's seed, as
    /// [`Selection::Random`](super::Selection::Random) draws them.
    Random(Span<Step>),
}
