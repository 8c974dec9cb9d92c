//! The loops that apply an activation to a kernel's results.
//!
//! Each is compiled for every activation and instruction set, so all kernels share these two.

use warpmill_formulas::math::{is_moderate, sin_cos_moderate};
use warpmill_formulas::{Activation, Dropout, Real, RowMask, with_activation};

use crate::{Isa, MatrixMut};

/// `values = activation(values + bias)`.
#[inline(never)]
pub(crate) fn activate<T: Real>(
    isa: Isa,
    mut values: MatrixMut<'_, T>,
    bias: Option<&[T]>,
    activation: Activation,
) {
    if bias.is_none() && activation == Activation::Identity {
        return;
    }
    // Something is always added, since ReLU in place would compile to masked stores, which take
    // over ten times as long on AMD's processors. Adding minus zero changes nothing.
    let zeros = [T::of(-0.0); 64];
    let terms = bias.filter(|bias| !bias.is_empty()).unwrap_or(&zeros);
    isa.vectorize(
        #[inline(always)]
        move || {
            let rows = values.shape().0;
            if activation == Activation::Sine {
                for row in 0..rows {
                    sine(values.row(row), bias);
                }
                return;
            }
            with_activation!(activation, F => for row in 0..rows {
                for values in values.row(row).chunks_mut(terms.len()) {
                    for (value, term) in values.iter_mut().zip(terms) {
                        *value = F.apply(*value + *term);
                    }
                }
            });
        },
    );
}

/// `row = sin(row + bias)`.
#[inline(always)]
fn sine<T: Real>(row: &mut [T], bias: Option<&[T]>) {
    add_bias(row, bias);
    if all_moderate(row) {
        for value in row {
            *value = sin_cos_moderate(*value).0;
        }
    } else {
        for value in row {
            *value = Activation::Sine.apply(*value);
        }
    }
}

/// The part of a dropout mask that lies over some values.
#[derive(Clone, Copy)]
pub(crate) struct Mask {
    pub dropout: Dropout,
    pub seed: u32,
    /// The row and the column of the first value, in the whole output.
    pub corner: (usize, usize),
}

/// `values = activation(values + bias) * mask`. `slopes` receives the derivative times the mask.
#[inline(never)]
pub(crate) fn activate_masked(
    isa: Isa,
    mut values: MatrixMut<'_, f32>,
    bias: Option<&[f32]>,
    activation: Activation,
    Mask { dropout, seed, corner: (top, left) }: Mask,
    mut slopes: Option<MatrixMut<'_, f32>>,
) {
    if slopes.is_none() {
        activate(isa, values.reborrow(), bias, activation);
        if dropout == Dropout::NONE {
            return;
        }
    }
    isa.vectorize(
        #[inline(always)]
        move || {
            for row in 0..values.shape().0 {
                let (values, mask) = (values.row(row), dropout.row(seed, (top + row) as u32));
                let Some(slopes) = &mut slopes else {
                    for (col, value) in values.iter_mut().enumerate() {
                        *value *= mask.factor((left + col) as u32);
                    }
                    continue;
                };
                add_bias(values, bias);
                let moderate_sine = activation == Activation::Sine && all_moderate(values);
                let row = Row { values, slopes: slopes.row(row), mask, left };
                if moderate_sine {
                    #[allow(
                        clippy::redundant_closure,
                        reason = "only a closure is sure to be inlined"
                    )]
                    row.fill(
                        #[inline(always)]
                        |x| sin_cos_moderate(x),
                    );
                    continue;
                }
                with_activation!(activation, F => {
                    row.fill(#[inline(always)] |x| F.apply_with_slope(x))
                });
            }
        },
    );
}

/// Pre-activations from column `left` on, and the place for their slopes.
struct Row<'a> {
    values: &'a mut [f32],
    slopes: &'a mut [f32],
    mask: RowMask,
    left: usize,
}

impl Row<'_> {
    /// Stores the value and the slope that `function` gives, each times the mask.
    #[inline(always)]
    fn fill(self, function: impl Fn(f32) -> (f32, f32)) {
        for (col, (value, slope)) in self.values.iter_mut().zip(self.slopes).enumerate() {
            let (y, derivative) = function(*value);
            let factor = self.mask.factor((self.left + col) as u32);
            (*value, *slope) = (y * factor, derivative * factor);
        }
    }
}

#[inline(always)]
fn add_bias<T: Real>(row: &mut [T], bias: Option<&[T]>) {
    for (value, bias) in row.iter_mut().zip(bias.unwrap_or_default()) {
        *value += *bias;
    }
}

/// Whether the cheaper sine serves for all of `angles`. An early exit would not vectorize.
#[inline(always)]
fn all_moderate<T: Real>(angles: &[T]) -> bool {
    let mut all = true;
    for &angle in angles {
        all &= is_moderate(angle);
    }
    all
}
