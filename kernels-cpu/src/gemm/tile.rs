//! The innermost product: a tile of sums that stays in registers.
//!
//! Each step along the depth loads a row of `b` and multiplies it by one broadcast element of `a`
//! for each row of the tile. Six rows by four vectors fill 32 registers; six by two fill 16.

use warpmill_formulas::Real;

use crate::MatrixMut;
use crate::simd::Vector;

/// The rows of a whole tile.
pub(crate) const ROWS: usize = 6;

/// The columns of a whole tile.
pub(crate) const fn width<V: Vector>() -> usize {
    V::REGISTERS / 8 * V::LANES
}

/// Where a tile's factors are. The rows of `b` are readable in whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Factors<T> {
    pub a: *const T,
    pub a_row_stride: usize,
    pub a_depth_stride: usize,
    pub b: *const T,
    pub b_depth_stride: usize,
    pub depth: usize,
}

/// `c = alpha * a * b + beta * c`, where `c` is at most a tile and is not read if `beta` is zero.
///
/// # Safety
/// The processor has `V`, and `factors` are valid for the shape of `c`.
#[inline(always)]
pub(crate) unsafe fn multiply<V: Vector>(
    factors: &Factors<V::Element>,
    alpha: V::Element,
    beta: V::Element,
    c: &mut MatrixMut<'_, V::Element>,
) {
    macro_rules! by_rows {
        ($vectors:literal) => {
            match c.shape().0 {
                ..=2 => sized::<V, 2, $vectors>(factors, alpha, beta, c),
                3..=4 => sized::<V, 4, $vectors>(factors, alpha, beta, c),
                _ => sized::<V, ROWS, $vectors>(factors, alpha, beta, c),
            }
        };
    }
    // SAFETY: the chosen size covers `c`, with no vector to spare.
    unsafe {
        match c.shape().1.div_ceil(V::LANES) {
            4 if const { V::REGISTERS == 32 } => by_rows!(4),
            3 if const { V::REGISTERS == 32 } => by_rows!(3),
            2 => by_rows!(2),
            _ => by_rows!(1),
        }
    }
}

/// [`multiply`] for `M` or `M - 1` rows of `N` vectors.
#[inline(never)]
unsafe fn sized<V: Vector, const M: usize, const N: usize>(
    factors: &Factors<V::Element>,
    alpha: V::Element,
    beta: V::Element,
    c: &mut MatrixMut<'_, V::Element>,
) {
    // SAFETY: a missing row repeats the one before and is not stored; `c` is cut at its last column.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (rows, cols) = c.shape();
                let sums = sums::<V, M, N>(factors, rows);
                if rows == M && cols == N * V::LANES {
                    store(sums, alpha, beta, c, (M, N * V::LANES));
                } else {
                    store(sums, alpha, beta, c, (rows, cols));
                }
            },
        );
    }
}

/// `a * b` for `M` rows of `N` vectors. If `rows` is `M - 1`, the last repeats the one before.
///
/// # Safety
/// The processor has `V`, and `factors` are valid for `rows` rows of `N` vectors.
#[inline(always)]
pub(crate) unsafe fn sums<V: Vector, const M: usize, const N: usize>(
    factors: &Factors<V::Element>,
    rows: usize,
) -> [[V; N]; M] {
    let Factors { mut a, a_row_stride, a_depth_stride, mut b, b_depth_stride, depth } = *factors;
    // SAFETY: the same contract.
    unsafe {
        let mut sums = [[V::zero(); N]; M];
        for _ in 0..depth {
            let b_row = V::load_many::<N>(b);
            for (row, sums) in sums.iter_mut().enumerate() {
                let row = if row == M - 1 { rows - 1 } else { row };
                let factor = V::splat(*a.add(row * a_row_stride));
                for (sum, b) in sums.iter_mut().zip(b_row) {
                    *sum = factor.mul_add(b, *sum);
                }
            }
            (a, b) = (a.wrapping_add(a_depth_stride), b.wrapping_add(b_depth_stride));
        }
        sums
    }
}

#[inline(always)]
unsafe fn store<V: Vector, const M: usize, const N: usize>(
    sums: [[V; N]; M],
    alpha: V::Element,
    beta: V::Element,
    c: &mut MatrixMut<'_, V::Element>,
    (rows, cols): (usize, usize),
) {
    for (row, sums) in sums.into_iter().enumerate().take(rows) {
        for (at, sum) in sums.into_iter().enumerate() {
            let to = c.at(row, at * V::LANES);
            let count = if at == N - 1 { cols - at * V::LANES } else { V::LANES };
            // SAFETY: `sum` proves the instruction set, and `count` lanes are inside `c`.
            unsafe {
                let mut value = sum.mul(V::splat(alpha));
                if beta != V::Element::ZERO {
                    value = V::load_first(to, count).mul_add(V::splat(beta), value);
                }
                value.store_first(to, count);
            }
        }
    }
}
