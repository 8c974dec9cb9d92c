//! Matrix transpose.
//!
//! A task writes a band of the output's rows, a square tile at a time, so that both matrices are
//! touched in whole cache lines. Within a tile, squares are transposed in vector registers.

use warpmill_formulas::Real;

use crate::simd::{self, MAX_LANES, Vector, prefetch, with_vector};
use crate::vector::TASK_LEN;
use crate::{Isa, Matrix, MatrixMut, Pool};

/// The side of a tile: two cache lines of `f32`.
const SIDE: usize = 32;

/// `out = xᵀ`. Without `x`, `out` is square and is transposed in place.
pub fn transpose<T: Real>(pool: &Pool, isa: Isa, x: Option<Matrix<'_, T>>, out: MatrixMut<'_, T>) {
    let (rows, cols) = out.shape();
    if cols == 0 {
        return;
    }
    let band = TASK_LEN.div_ceil(cols).next_multiple_of(SIDE);
    let side = |start: usize, len: usize| start..len.min(start + SIDE);
    pool.for_each(rows.div_ceil(band), |_, task| {
        let mut kept = None;
        for top in (task * band..rows.min((task + 1) * band)).step_by(SIDE) {
            for left in (if x.is_some() { 0 } else { top }..cols).step_by(SIDE) {
                let (down, across) = (side(top, rows), side(left, cols));
                // SAFETY: this task alone has the tile.
                let mut upper = unsafe { out.part(down.clone(), across.clone()) };
                if let Some(x) = x {
                    // The next tile's rows are too short for the hardware to see them coming.
                    for row in 0..SIDE {
                        prefetch(x.at(left + SIDE + row, top), SIDE);
                        prefetch(upper.at(row, SIDE), SIDE);
                    }
                    tile(isa, x.part(across, down), upper);
                    continue;
                }
                let kept = kept.get_or_insert([T::ZERO; SIDE * SIDE]);
                let mut kept = MatrixMut::new(kept, across.len(), down.len(), SIDE);
                tile(isa, upper.shared(), kept.reborrow());
                let mut lower = if left == top {
                    upper
                } else {
                    // SAFETY: no task starts below the diagonal, so the mirror image is free too.
                    let lower = unsafe { out.part(across.clone(), down) };
                    tile(isa, lower.shared(), upper.reborrow());
                    lower
                };
                (0..across.len()).for_each(|row| lower.row(row).copy_from_slice(kept.row(row)));
            }
        }
    });
}

/// `to = fromᵀ`.
pub(crate) fn tile<T: Real>(isa: Isa, from: Matrix<'_, T>, to: MatrixMut<'_, T>) {
    assert_eq!(to.shape(), (from.cols, from.rows));
    // SAFETY: the shapes fit, `isa` proves the instructions, and the lanes are of type `T`.
    unsafe {
        match T::DOUBLE {
            false => with_vector!(isa, V = F32 => in_squares::<V, T>(from, to)),
            true => with_vector!(isa, V = F64 => in_squares::<V, T>(from, to)),
        }
    }
}

/// # Safety
/// The processor has `V`, whose elements are `T`, and `to` has the transposed shape.
unsafe fn in_squares<V: Vector, T: Copy>(from: Matrix<'_, T>, mut to: MatrixMut<'_, T>) {
    // SAFETY: the caller's promise; no load or store goes past the height and the width.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for left in (0..from.cols).step_by(V::LANES) {
                    for top in (0..from.rows).step_by(V::LANES) {
                        let (height, width) = (from.rows - top, from.cols - left);
                        let mut square = [V::zero(); MAX_LANES];
                        for (row, vector) in square[..V::LANES].iter_mut().enumerate() {
                            if row < height {
                                *vector = V::load_first(from.at(top + row, left).cast(), width);
                            }
                        }
                        for (row, vector) in simd::transpose(square)[..V::LANES].iter().enumerate()
                        {
                            if row < width {
                                vector.store_first(to.at(left + row, top).cast(), height);
                            }
                        }
                    }
                }
            },
        );
    }
}
