//! A block's traffic with the caller's memory: its inputs, and what the last layer ends in.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use warpmill_formulas::encoding::Encoder;
use warpmill_formulas::weighting::TOTALS;

use super::plan::Plan;
use super::{End, Network, Objective};
use crate::encoding::{Invalid, find_invalid};
use crate::gather::Gather;
use crate::loss::{Score, Targets};
use crate::pool::SharedPtr;
use crate::simd::{LINE, prefetch};
use crate::{Isa, Matrix, MatrixMut};

/// A [`Network`] whose shapes agree, and of whose rows each task has its own.
pub(super) struct Batch<'a> {
    pub network: Network<'a>,
    /// The objective's totals, if there is one.
    totals: SharedPtr<f64>,
    /// The first value so far that could not be encoded.
    invalid: Mutex<Option<(Encoder, Invalid)>>,
}

impl<'a> Batch<'a> {
    /// # Panics
    /// The shapes do not agree.
    pub fn new(mut network: Network<'a>, plan: &Plan<'_>) -> Self {
        let Network { rows, input, ref input_copy, ref input_gradient, .. } = network;
        let (inputs, outputs) = (plan.stages[0].layout.inputs, plan.last().layout.outputs);
        let encoded = network.encodings.iter().map(|encoding| encoding.encoder.outputs());
        assert_eq!(encoded.reduce(|left, right| left + right).unwrap_or(input.cols), inputs);
        assert!(input_copy.as_ref().is_none_or(|copy| copy.shape() == (rows, input.cols)));
        assert!(input_gradient.as_ref().is_none_or(|gradient| gradient.shape() == (rows, inputs)));
        let mut totals: &mut [f64] = &mut [];
        match &mut network.end {
            End::Output(output) => assert_eq!(output.shape(), (rows, outputs)),
            End::OutputGradient(gradient) => assert_eq!(gradient.shape(), (rows, outputs)),
            End::Loss(objective) => {
                totals = std::mem::take(&mut objective.totals);
                assert!(totals.len() / TOTALS >= rows);
            }
        }
        Self { network, totals: SharedPtr(totals.as_mut_ptr()), invalid: Mutex::new(None) }
    }

    /// The first value that could not be encoded, with its row of the input.
    pub fn into_invalid(self) -> Option<(Encoder, Invalid)> {
        let (encoder, found) = self.invalid.into_inner().unwrap_or_else(PoisonError::into_inner)?;
        Some((encoder, Invalid { row: self.network.selection.source(found.row), ..found }))
    }

    /// Asks for what `rows` will read.
    pub fn prefetch(&self, rows: Range<usize>) {
        let Network { input, selection, ref end, .. } = self.network;
        for source in rows.clone().map(|row| selection.source(row)) {
            prefetch_row(input, source);
            let End::Loss(Objective { targets, weights, .. }) = *end else { continue };
            match targets {
                Targets::Classes(classes) => prefetch_row(classes, source),
                Targets::Values(values) => prefetch_row(values, source),
            }
            weights.rows.inspect(|weights| prefetch_row(*weights, source));
        }
        if matches!(end, End::Loss(_)) {
            prefetch(self.totals.get().wrapping_add(rows.start * TOTALS), rows.len() * TOTALS);
        }
    }

    /// The batch's `rows` of the input: where they lie if that is possible and allowed, or else as a
    /// copy in `area`.
    ///
    /// # Safety
    /// `rows` are this task's.
    pub unsafe fn select<'b>(
        &'b self,
        rows: Range<usize>,
        mut area: MatrixMut<'b, f32>,
        may_stay: bool,
    ) -> Matrix<'b, f32> {
        let Network { input, selection, ref input_copy, .. } = self.network;
        let selected = match selection {
            // The comparison keeps a sum from wrapping.
            Gather::From(first) if may_stay && first <= input.rows => {
                input.part(first + rows.start..first + rows.end, 0..input.cols)
            }
            _ => {
                for (at, row) in rows.clone().enumerate() {
                    area.row(at).copy_from_slice(input.row(selection.source(row)));
                }
                area.into_shared()
            }
        };
        if let Some(input_copy) = input_copy {
            // SAFETY: the caller's promise.
            unsafe { write_rows(selected, input_copy, rows) };
        }
        selected
    }

    /// Fills `to` with the encodings of `selected`, which are the batch's rows from `first` on.
    pub fn encode(
        &self,
        isa: Isa,
        first: usize,
        selected: Matrix<'_, f32>,
        to: MatrixMut<'_, f32>,
    ) {
        let mut left = 0;
        for encoding in self.network.encodings {
            if let Some(found) = find_invalid(&encoding.encoder, selected) {
                self.report(encoding.encoder, Invalid { row: first + found.row, ..found });
            }
            let cols = left..left + encoding.encoder.outputs();
            left = cols.end;
            // SAFETY: one part is alive at a time.
            encoding.encode_rows(isa, selected, unsafe { to.part(0..selected.rows, cols) });
        }
    }

    /// Keeps the earliest row of the batch, so that the threads do not decide which is reported.
    #[cold]
    fn report(&self, encoder: Encoder, found: Invalid) {
        let mut earliest = self.invalid.lock().unwrap_or_else(PoisonError::into_inner);
        if earliest.is_none_or(|(_, earliest)| found.row < earliest.row) {
            *earliest = Some((encoder, found));
        }
    }

    /// Takes the last layer's `outputs`, and gives the loss's gradient with respect to them.
    ///
    /// # Safety
    /// `rows` are this task's.
    pub unsafe fn finish(
        &self,
        isa: Isa,
        rows: Range<usize>,
        outputs: Matrix<'_, f32>,
        gradient: Option<MatrixMut<'_, f32>>,
    ) {
        match self.network.end {
            // SAFETY: the caller's promise.
            End::Output(ref all) => unsafe { write_rows(outputs, all, rows) },
            End::OutputGradient(all) => {
                let Some(mut gradient) = gradient else { return };
                for (at, row) in rows.enumerate() {
                    gradient.row(at).copy_from_slice(all.row(row));
                }
            }
            End::Loss(Objective { criterion, targets, weights, mean, .. }) => {
                // SAFETY: `new` checked that these rows have totals, and they are this task's.
                let totals = unsafe {
                    let start = self.totals.get().add(rows.start * TOTALS);
                    std::slice::from_raw_parts_mut(start, rows.len() * TOTALS)
                };
                let score = Score { criterion, outputs, targets, weights, gradient, mean, totals };
                score.run_selected(isa, self.network.selection, rows.start);
            }
        }
    }
}

/// Asks for every cache line that a row touches.
#[inline(always)]
fn prefetch_row<T: Copy>(matrix: Matrix<'_, T>, row: usize) {
    let start = matrix.at(row, 0).cast::<u8>();
    let skipped = start.addr() % LINE;
    prefetch(start.wrapping_sub(skipped), skipped + matrix.cols * size_of::<T>());
}

/// Copies `block` to `rows` of `all`.
///
/// # Safety
/// No other task uses those rows.
pub(super) unsafe fn write_rows(
    block: Matrix<'_, f32>,
    all: &MatrixMut<'_, f32>,
    rows: Range<usize>,
) {
    // SAFETY: the caller's promise.
    let mut to = unsafe { all.part(rows, 0..block.cols) };
    (0..block.rows).for_each(|row| to.row(row).copy_from_slice(block.row(row)));
}
