//! The loops that apply an activation to a kernel's results.
//!
//! Each is compiled for every activation and instruction set, so all kernels share these two.

use warpmill_formulas::math::{is_moderate, sin_cos_moderate};
use warpmill_formulas::{Activation, Dropout, Real, with_activation};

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
    match &mut slopes {
        Some(slopes) => {
            activate_with_slopes(isa, values.reborrow(), bias, activation, slopes.reborrow())
        }
        None => activate(isa, values.reborrow(), bias, activation),
    }
    if dropout == Dropout::NONE {
        return;
    }
    isa.vectorize(
        #[inline(always)]
        move || {
            for row in 0..values.shape().0 {
                let mask = dropout.row(seed, (top + row) as u32);
                let values = values.row(row).iter_mut();
                let Some(slopes) = &mut slopes else {
                    for (col, value) in values.enumerate() {
                        *value *= mask.factor((left + col) as u32);
                    }
                    continue;
                };
                for (col, (value, slope)) in values.zip(slopes.row(row)).enumerate() {
                    let factor = mask.factor((left + col) as u32);
                    (*value, *slope) = (*value * factor, *slope * factor);
                }
            }
        },
    );
}

/// `values = activation(values + bias)`. `slopes` receives the derivative.
fn activate_with_slopes(
    isa: Isa,
    mut values: MatrixMut<'_, f32>,
    bias: Option<&[f32]>,
    activation: Activation,
    mut slopes: MatrixMut<'_, f32>,
) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for row in 0..values.shape().0 {
                let (values, slopes) = (values.row(row), slopes.row(row));
                add_bias(values, bias);
                if activation == Activation::Sine && all_moderate(values) {
                    for (value, slope) in values.iter_mut().zip(slopes) {
                        (*value, *slope) = sin_cos_moderate(*value);
                    }
                    continue;
                }
                with_activation!(activation, F => for (value, slope) in values.iter_mut().zip(slopes) {
                    (*value, *slope) = F.apply_with_slope(*value);
                });
            }
        },
    );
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
