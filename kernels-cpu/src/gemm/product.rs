//! The blocked dense product behind GEMM and the dense layers.
//!
//! A task owns a rectangle of `c`. For each block of the depth it packs its columns of `b` into
//! strips that stay in the second-level cache, and runs a few rows of `a` at a time along them.
//!
//! ```text
//!               +--+--+--+--+
//!               |  |  |  |  |  b: a block, in strips of one tile's width
//!               +--+--+--+--+
//!   a: 6 rows   +--+--+--+--+
//!   [========]  |##|->|  |  |  c: one tile is in registers
//! ```

use std::ops::Range;

use warpmill_formulas::Real;

use super::pack;
use super::tile::{self, Factors, Merge, PACKED_ROWS};
use crate::partition::{Cut, TaskPartition, pieces};
use crate::scratch::{Memory, Part, ScratchLayout};
use crate::simd::{self, Vector};
use crate::{Caches, Matrix, MatrixMut};

/// The depth of a block: six rows of `a` then take about a third of a first-level cache. Each
/// block's sum is rounded apart, so this alone is the same on every processor.
const DEPTH_BYTES: usize = 2048;

/// The right-hand factor.
#[derive(Clone, Copy)]
pub(crate) enum Right<'a, T> {
    Plain(Matrix<'a, T>),
    Transposed(Matrix<'a, T>),
    /// A layer's weights, which need no packing.
    Weights(Panels<'a, T>),
    TransposedWeights(Panels<'a, T>),
}

/// Column panels of one width, stored one after another.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a, T> {
    pub values: &'a [T],
    pub rows: usize,
    pub width: usize,
}

impl<'a, T: Copy> Panels<'a, T> {
    /// A block whose columns lie in one panel.
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Matrix<'a, T> {
        let (panel, first) = (cols.start / self.width, cols.start % self.width);
        let values = &self.values[panel * self.rows * self.width..];
        Matrix::new(values, self.rows, self.width, self.width).part(rows, first..first + cols.len())
    }
}

/// Is given each finished part of `c`, with its rows and columns, while it is still in the cache.
pub(crate) type Finish<'a, T> = &'a (dyn Fn(MatrixMut<'_, T>, Range<usize>, Range<usize>) + Sync);

/// `c = alpha * a * b + beta * c`, then `finish`.
pub(crate) struct Product<'a, T> {
    pub a: Matrix<'a, T>,
    pub transpose_a: bool,
    pub b: Right<'a, T>,
    pub c: MatrixMut<'a, T>,
    pub alpha: T,
    pub beta: T,
    pub finish: Finish<'a, T>,
}

/// How a [`Product`] is cut up, and where it packs.
pub(crate) struct Blocking<T> {
    rows: Cut,
    cols: Cut,
    depth: Cut,
    /// The most elements that a block of `b` may span and still be read where it lies.
    unpacked: usize,
    packed_a: Part<T>,
    packed_b: Part<T>,
}

impl<T: Real> Product<'_, T> {
    pub fn arrays<V: Vector<Element = T>>(
        &self,
        partition: TaskPartition<'_>,
        caches: Caches,
        arrays: &mut ScratchLayout,
    ) -> Blocking<T> {
        let ((m, n), width) = (self.c.shape(), tile::width::<V>());
        let k = if self.transpose_a { self.a.rows } else { self.a.cols };
        // An empty sum is still a block, so that `beta` and `finish` are applied.
        let depth = Cut::evenly(k, DEPTH_BYTES / size_of::<T>(), simd::MAX_LANES);
        // Each column has its part of the block of `b`, and of the rows of `c` that await `finish`.
        let blocks = n.div_ceil(caches.kept_in_l2((depth.size + PACKED_ROWS) * size_of::<T>()));
        let (packed_depth, unit) = match self.b {
            Right::Weights(panels) => (0, panels.width),
            _ => (depth.size, width),
        };
        // Tasks that share columns each fetch and pack them. So columns are cut first, unless
        // every task can have the rows to repay that.
        let (cols, row_parts) = if m >= partition.tasks * (PACKED_ROWS + packed_depth) {
            (Cut::into_parts(n, blocks, unit), partition.tasks)
        } else {
            let parts = if packed_depth == 0 { n } else { partition.tasks.max(blocks) };
            let cols = Cut::into_parts(n, parts, unit);
            (cols, partition.tasks / cols.count().max(1))
        };
        let rows = Cut::into_parts(m, row_parts, tile::ROWS);
        // A block that stays in half of the first-level cache as it lies gains nothing by packing.
        let unpacked = caches.l1 / 2 / size_of::<T>();
        let packed_a = arrays.private(if self.transpose_a { PACKED_ROWS * depth.size } else { 0 });
        let packed_b = arrays.private(cols.size * packed_depth);
        Blocking { rows, cols, depth, unpacked, packed_a, packed_b }
    }

    /// # Safety
    /// The processor has `V`, the shapes agree, and `memory` follows the scratch layout that gave `blocking`.
    pub unsafe fn run<V: Vector<Element = T>>(
        &self,
        partition: TaskPartition<'_>,
        blocking: &Blocking<T>,
        memory: Memory<'_>,
    ) {
        let Blocking { rows, cols, depth, unpacked, packed_a, packed_b } = *blocking;
        let blocks = depth.count().max(1);
        partition.for_each(rows.count() * cols.count(), &|thread, task| {
            let (rows, cols) = (rows.get(task / cols.count()), cols.get(task % cols.count()));
            for block in 0..blocks {
                let beta = if block == 0 { self.beta } else { T::ONE };
                let (depth, last) = (depth.get(block), block + 1 == blocks);
                // SAFETY: the rectangle is this task's, and the packing space this thread's.
                unsafe {
                    let b = self.strips::<V>(
                        depth.clone(),
                        cols.clone(),
                        unpacked,
                        memory.get(packed_b, thread),
                    );
                    for rows in pieces(rows.clone(), PACKED_ROWS) {
                        let a = self.rows::<V>(
                            rows.clone(),
                            depth.clone(),
                            memory.get(packed_a, thread),
                        );
                        self.tiles::<V>(a, &b, beta, rows.clone(), cols.clone());
                        if last {
                            (self.finish)(
                                self.c.part(rows.clone(), cols.clone()),
                                rows,
                                cols.clone(),
                            );
                        }
                    }
                }
            }
        });
    }

    /// A block of `b` as strips, packed into `space` if it must be.
    unsafe fn strips<V: Vector<Element = T>>(
        &self,
        depth: Range<usize>,
        cols: Range<usize>,
        unpacked: usize,
        space: *mut T,
    ) -> Strips<T> {
        let width = tile::width::<V>();
        let packed = Strips {
            start: space,
            ld: width,
            width,
            stride: depth.len() * width,
            depth: depth.len(),
        };
        let transpose = |from: Matrix<'_, T>, first_row: usize| {
            for (strip, rows) in pieces(0..from.rows, width).enumerate() {
                // SAFETY: `space` has a strip of the block's depth for each `width` columns.
                unsafe {
                    let to = space.add(strip * packed.stride + first_row * width);
                    pack::transposed::<V>(from.part(rows, 0..from.cols), to, width);
                }
            }
        };
        match self.b {
            Right::Plain(b)
                if cols.len().is_multiple_of(width)
                    && depth.len().saturating_mul(b.ld) <= unpacked =>
            {
                let start = b.at(depth.start, cols.start);
                return Strips { start, ld: b.ld, stride: width, ..packed };
            }
            // SAFETY: as above.
            Right::Plain(b) => unsafe {
                pack::strips::<V>(b.part(depth, cols), space, width, packed.stride)
            },
            Right::Transposed(b) => transpose(b.part(cols, depth), 0),
            Right::Weights(panels) => {
                let (start, width) =
                    (panels.block(depth, cols.start..cols.start + 1).at(0, 0), panels.width);
                return Strips { start, ld: width, width, stride: panels.rows * width, ..packed };
            }
            Right::TransposedWeights(panels) => {
                let first_panel = depth.start - depth.start % panels.width;
                for panel in pieces(first_panel..depth.end, panels.width) {
                    let start = panel.start.max(depth.start);
                    transpose(panels.block(cols.clone(), start..panel.end), start - depth.start);
                }
            }
        }
        packed
    }

    /// A block of `a` with its row and depth strides, packed into `space` if it is transposed.
    unsafe fn rows<V: Vector<Element = T>>(
        &self,
        rows: Range<usize>,
        depth: Range<usize>,
        space: *mut T,
    ) -> (*const T, usize, usize) {
        if !self.transpose_a {
            return (self.a.at(rows.start, depth.start), self.a.ld, 1);
        }
        // SAFETY: there are at most `PACKED_ROWS`, which makes one strip.
        unsafe { pack::strips::<V>(self.a.part(depth, rows), space, PACKED_ROWS, 0) };
        (space, 1, PACKED_ROWS)
    }

    unsafe fn tiles<V: Vector<Element = T>>(
        &self,
        (a, a_row_stride, a_depth_stride): (*const T, usize, usize),
        b: &Strips<T>,
        beta: T,
        rows: Range<usize>,
        cols: Range<usize>,
    ) {
        for tile_rows in pieces(rows.clone(), tile::ROWS) {
            let a = a.wrapping_add((tile_rows.start - rows.start) * a_row_stride);
            for (strip, strip_cols) in pieces(cols.clone(), b.width).enumerate() {
                for tile_cols in pieces(strip_cols.clone(), tile::width::<V>()) {
                    let corner = strip * b.stride + tile_cols.start - strip_cols.start;
                    let factors = Factors {
                        a,
                        a_row_stride,
                        a_depth_stride,
                        b: b.start.wrapping_add(corner),
                        b_depth_stride: b.ld,
                        depth: b.depth,
                    };
                    // SAFETY: the tile is inside the caller's rectangle, and its factors in the blocks.
                    unsafe {
                        let mut c = self.c.part(tile_rows.clone(), tile_cols);
                        for row in 0..tile_rows.len() {
                            simd::prefetch(c.at(row, 0), tile::width::<V>());
                        }
                        tile::multiply::<V>(
                            &factors,
                            Merge::Scale { alpha: self.alpha, beta },
                            &mut c,
                        );
                    }
                }
            }
        }
    }
}

/// A block of `b`: strips `stride` apart, each `depth` rows of `width` that are `ld` apart.
struct Strips<T> {
    start: *const T,
    width: usize,
    ld: usize,
    stride: usize,
    depth: usize,
}
