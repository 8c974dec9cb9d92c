//! The innermost product: a tile of sums that stays in registers.
//!
//! Each step along the depth loads a row of `b` and multiplies it by one broadcast element of `a`
//! for each row of the tile. Six rows by four vectors fill 32 registers; six by two fill 16.

use warpmill_formulas::Real;

use crate::MatrixMut;
use crate::simd::Vector;

/// The rows of a whole tile.
pub(crate) const ROWS: usize = 6;
/// The rows of a transposed `a` that are packed together: whole tiles, and whole cache lines.
pub(crate) const PACKED_ROWS: usize = 48;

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

/// How `a * b` joins what `c` holds.
#[derive(Clone, Copy)]
pub(crate) enum Merge<T> {
    /// `c = alpha * a * b + beta * c`, where `c` is not read if `beta` is zero.
    Scale { alpha: T, beta: T },
    /// The sums start from `c`, and so get the bits of one product over both depths.
    Resume,
}

/// Merges `a * b` into `c`, which is at most a tile.
///
/// # Safety
/// The processor has `V`, and `factors` are valid for the shape of `c`.
#[inline(always)]
pub(crate) unsafe fn multiply<V: Vector>(
    factors: &Factors<V::Element>,
    merge: Merge<V::Element>,
    c: &mut MatrixMut<'_, V::Element>,
) {
    macro_rules! by_rows {
        ($vectors:literal) => {
            match c.shape().0 {
                ..=2 => sized::<V, 2, $vectors>(factors, merge, c),
                3..=4 => sized::<V, 4, $vectors>(factors, merge, c),
                _ => sized::<V, ROWS, $vectors>(factors, merge, c),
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
    merge: Merge<V::Element>,
    c: &mut MatrixMut<'_, V::Element>,
) {
    // SAFETY: a missing row repeats the one before and is not stored; `c` is cut at its last column.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let (rows, cols) = c.shape();
                let mut sums = [[V::zero(); N]; M];
                let (alpha, beta) = match merge {
                    Merge::Scale { alpha, beta } => (alpha, beta),
                    Merge::Resume => {
                        for (row, sums) in sums.iter_mut().enumerate() {
                            for (col, sum) in (0..).step_by(V::LANES).zip(sums) {
                                *sum = V::load_first(c.at(row.min(rows - 1), col), cols - col);
                            }
                        }
                        (V::Element::ONE, V::Element::ZERO)
                    }
                };
                // With 16 registers a step is short, and its counters cost a tenth of its time
                // unless it is unrolled. That needs constant strides, or registers run out.
                let unroll = const { V::REGISTERS == 16 && M == ROWS } && rows == M;
                let rest = match *factors {
                    all @ Factors { a_depth_stride: 1, .. } if unroll => {
                        unrolled(&mut sums, Factors { a_depth_stride: 1, ..all })
                    }
                    all @ Factors { a_row_stride: 1, a_depth_stride: PACKED_ROWS, .. }
                        if unroll =>
                    {
                        unrolled(
                            &mut sums,
                            Factors { a_row_stride: 1, a_depth_stride: PACKED_ROWS, ..all },
                        )
                    }
                    all => all,
                };
                accumulate(&mut sums, &rest, rows);
                if rows == M && cols == N * V::LANES {
                    store(sums, alpha, beta, c, (M, N * V::LANES));
                } else {
                    store(sums, alpha, beta, c, (rows, cols));
                }
            },
        );
    }
}

/// `a * b` for `M` rows of `N` vectors.
///
/// # Safety
/// The processor has `V`, and `factors` are valid for that shape.
#[inline(always)]
pub(crate) unsafe fn sums<V: Vector, const M: usize, const N: usize>(
    factors: &Factors<V::Element>,
) -> [[V; N]; M] {
    // SAFETY: the same contract.
    unsafe {
        let mut sums = [[V::zero(); N]; M];
        // As in `sized`. Lower tiles are too rare to be worth the code.
        let unroll = const { V::REGISTERS == 16 && M >= ROWS - 1 && N > 1 };
        let rest = match *factors {
            all @ Factors { a_depth_stride: 1, .. } if unroll => {
                unrolled(&mut sums, Factors { a_depth_stride: 1, ..all })
            }
            all @ Factors { a_row_stride: 1, .. } if unroll => {
                unrolled(&mut sums, Factors { a_row_stride: 1, ..all })
            }
            all => all,
        };
        accumulate(&mut sums, &rest, M);
        sums
    }
}

/// [`accumulate`] for `M` rows, a few steps at a time. Returns the steps that are left.
#[inline(always)]
unsafe fn unrolled<V: Vector, const M: usize, const N: usize>(
    sums: &mut [[V; N]; M],
    mut factors: Factors<V::Element>,
) -> Factors<V::Element> {
    const STEPS: usize = 4;
    while factors.depth >= STEPS {
        // SAFETY: the caller vouches for the whole depth.
        unsafe { accumulate(sums, &Factors { depth: STEPS, ..factors }, M) };
        factors.a = factors.a.wrapping_add(STEPS * factors.a_depth_stride);
        factors.b = factors.b.wrapping_add(STEPS * factors.b_depth_stride);
        factors.depth -= STEPS;
    }
    factors
}

/// Adds `a * b` to `sums`. If `rows` is `M - 1`, the last repeats the one before.
#[inline(always)]
unsafe fn accumulate<V: Vector, const M: usize, const N: usize>(
    sums: &mut [[V; N]; M],
    factors: &Factors<V::Element>,
    rows: usize,
) {
    let Factors { mut a, a_row_stride, a_depth_stride, mut b, b_depth_stride, depth } = *factors;
    // SAFETY: the same contract.
    unsafe {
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
