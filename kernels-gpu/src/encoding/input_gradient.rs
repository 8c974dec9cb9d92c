//! The gradient with respect to an encoding's input.

use warpmill_formulas::encoding::grid::{self, Coordinate};
use warpmill_formulas::encoding::{EncoderKind, frequency_gradient};

use super::Encoding;
use super::output::Cell;
use crate::device::hint::rolled;

impl Encoding {
    /// The gradient of any `column` of a row. `input` gives the row's columns, and `deltas` the
    /// gradient of each of the encoding's outputs.
    ///
    /// # Safety
    /// The table is live, and nothing is writing it.
    #[inline(always)]
    pub(super) unsafe fn input_gradient(
        &self,
        column: u32,
        input: impl Fn(u32) -> f32 + Copy,
        deltas: impl Fn(u32) -> f32,
    ) -> f32 {
        let encoder = &self.encoder;
        let (own, levels) =
            (column.wrapping_sub(encoder.first_column() as u32), encoder.levels() as u32);
        match encoder.kind() {
            _ if own >= encoder.columns() as u32 => 0.0,
            EncoderKind::Identity => deltas(own),
            EncoderKind::Frequency => rolled(levels).fold(0.0, |sum, k| {
                let sine = 2 * (own * levels + k);
                sum + frequency_gradient(input(column), k, [deltas(sine), deltas(sine + 1)])
            }),
            EncoderKind::HashGrid if Coordinate::is_inside(input(column)) => {
                // SAFETY: the caller's promise.
                unsafe { self.through_levels(own as usize, input, deltas) }
            }
            EncoderKind::HashGrid | EncoderKind::Embedding => 0.0,
        }
    }

    /// # Safety
    /// As for [`Self::input_gradient`].
    #[inline(always)]
    unsafe fn through_levels(
        &self,
        along: usize,
        input: impl Fn(u32) -> f32 + Copy,
        deltas: impl Fn(u32) -> f32,
    ) -> f32 {
        let (features, mut sum) = (self.encoder.features() as u32, 0.0);
        for level in rolled(self.encoder.levels() as u32) {
            let cell = Cell::new(self, self.encoder.level(level as usize), input, drop);
            for corners in cell.groups() {
                let slopes = corners.map(|corner| grid::weight_slope(&cell.axes, corner, along));
                for feature in rolled(features) {
                    let terms: [f32; 4] = core::array::from_fn(|i| {
                        // SAFETY: a cell's elements are in the table.
                        let value = unsafe {
                            self.table.add(cell.element(corners[i], feature)).read_only()
                        };
                        cell.select(corners[i], slopes[i] * value, 0.0)
                    });
                    let slope = (terms[0] + terms[1]) + (terms[2] + terms[3]);
                    sum += slope * deltas(level * features + feature);
                }
            }
        }
        sum
    }
}
