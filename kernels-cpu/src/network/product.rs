//! Small matrix products on operands that are already in the cache: the only code here that is
//! compiled for each instruction set.
//!
//! Nothing is packed. A product is cut into register tiles of nearly equal size, so that none has too
//! few sums to hide the latency of a multiply-add.

use crate::gemm::tile::{self, Factors, ROWS};
use crate::simd::{Compress, Vector};

/// The most vectors in a row of a tile, which are those in a row of a panel of weights.
const MAX_VECTORS: usize = 4;
/// The rows whose dot products are made together, to share the loads of the weights.
const DOT_ROWS: usize = 4;

/// A row-major matrix whose shape its user knows.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    start: *mut f32,
    stride: usize,
}

impl Rows {
    pub fn new(start: *const f32, stride: usize) -> Self {
        Self { start: start.cast_mut(), stride }
    }

    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride + col)
    }

    /// Without its first `cols` columns.
    pub fn skip(self, cols: usize) -> Self {
        Self { start: self.at(0, cols), ..self }
    }

    /// `self * b`, where `b` has `depth` rows.
    pub fn times(self, b: Self, depth: usize) -> Factors<f32> {
        let (a, a_row_stride, b_depth_stride) = (self.start, self.stride, b.stride);
        Factors { a, a_row_stride, a_depth_stride: 1, b: b.start, b_depth_stride, depth }
    }

    /// `self^T * b`, where both have `depth` rows.
    pub fn transposed_times(self, b: Self, depth: usize) -> Factors<f32> {
        Factors { a_row_stride: 1, a_depth_stride: self.stride, ..self.times(b, depth) }
    }
}

/// `c = finish(a * b + addend)`. All but `a` are read and written in whole vectors.
pub(super) struct Product {
    pub factors: Factors<f32>,
    pub c: Rows,
    /// The rows of `c`, at least one, and its columns.
    pub shape: (usize, usize),
    /// It may be `c` itself.
    pub addend: Option<Rows>,
    pub finish: Finish,
}

/// What is cheap enough to do to a tile while it is in registers.
#[derive(Clone, Copy)]
pub(super) enum Finish {
    None,
    Relu,
    /// Multiplies by the slope of the ReLU whose outputs `c` held.
    TimesReluSlope,
    Times(Rows),
}

/// The products for one kind of vector that this processor has.
#[derive(Clone, Copy)]
pub(super) struct Products {
    /// A power of two.
    pub lanes: usize,
    multiply: unsafe fn(&Product),
    dot: unsafe fn(&Product),
}

impl Products {
    /// # Safety
    /// The processor has `V`.
    pub unsafe fn new<V: Compress>() -> Self {
        Self { lanes: V::LANES, multiply: multiply::<V>, dot: dot::<V> }
    }

    /// # Safety
    /// The operands are valid for the shape, and only the addend may overlap `c`.
    pub unsafe fn multiply(&self, product: &Product) {
        // SAFETY: the caller vouches for the operands, and `new`'s for the vector.
        unsafe { (self.multiply)(product) }
    }

    /// `c = a * b^T + addend`, and zeros to fill the one vector in each row of `c`.
    ///
    /// # Safety
    /// As for [`Self::multiply`], with the rows of `a` contiguous and a row of `b` for each column.
    pub unsafe fn dot(&self, product: &Product) {
        // SAFETY: as above.
        unsafe { (self.dot)(product) }
    }
}

/// The vectors across a tile of `height` rows. Its sums, a row of `b` and an element of `a` must all
/// fit in registers.
const fn tile_vectors<V: Vector>(height: usize) -> usize {
    let fitting = (V::REGISTERS - 1) / (height + 1);
    if fitting < MAX_VECTORS { fitting } else { MAX_VECTORS }
}

/// A rectangle of tiles of one size.
#[derive(Clone, Copy)]
struct Grid {
    top: usize,
    left: usize,
    down: usize,
    across: usize,
}

unsafe fn multiply<V: Compress>(product: &Product) {
    let (rows, vectors) = (product.shape.0, product.shape.1.div_ceil(V::LANES));
    if rows == 1 && vectors <= MAX_VECTORS {
        // One row would feel the divisions below.
        // SAFETY: the tile covers the product.
        return unsafe {
            any_tiles::<V>(product, Grid { top: 0, left: 0, down: 1, across: 1 }, 1, vectors)
        };
    }
    let down = rows.div_ceil(ROWS);
    let height = rows.div_ceil(down);
    let short = down * height - rows;
    let width = vectors.div_ceil(vectors.div_ceil(tile_vectors::<V>(height)));
    let (across, rest) = (vectors / width, vectors % width);
    for (left, across, width) in [(0, across, width), (across * width * V::LANES, 1, rest)] {
        let tall = Grid { top: 0, left, down: down - short, across };
        let below = Grid { top: tall.down * height, down: short, ..tall };
        for (grid, height) in [(tall, height), (below, height - 1)] {
            if grid.down > 0 && width > 0 {
                // SAFETY: the four grids cover the product.
                unsafe { any_tiles::<V>(product, grid, height, width) };
            }
        }
    }
}

unsafe fn any_tiles<V: Compress>(product: &Product, grid: Grid, height: usize, vectors: usize) {
    macro_rules! by_vectors {
        ($height:expr) => {
            match vectors {
                4 if const { tile_vectors::<V>($height) >= 4 } => {
                    tiles::<V, $height, 4>(product, grid)
                }
                3 if const { tile_vectors::<V>($height) >= 3 } => {
                    tiles::<V, $height, 3>(product, grid)
                }
                2 => tiles::<V, $height, 2>(product, grid),
                _ => tiles::<V, $height, 1>(product, grid),
            }
        };
    }
    // SAFETY: the caller's tiles, which have no more vectors than `tile_vectors` allows.
    unsafe {
        match height {
            1 => by_vectors!(1),
            2 => by_vectors!(2),
            3 => by_vectors!(3),
            4 => by_vectors!(4),
            5 => by_vectors!(5),
            _ => by_vectors!(ROWS),
        }
    }
}

/// Makes tiles of `M` rows of `N` vectors, a column of them at a time.
unsafe fn tiles<V: Compress, const M: usize, const N: usize>(product: &Product, grid: Grid) {
    // SAFETY: the tiles are inside the product, whose rows have whole vectors.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for left in (0..grid.across).map(|tile| grid.left + tile * N * V::LANES) {
                    for top in (0..grid.down).map(|tile| grid.top + tile * M) {
                        one_tile::<V, M, N>(product, top, left);
                    }
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn one_tile<V: Compress, const M: usize, const N: usize>(
    Product { factors, c, addend, finish, .. }: &Product,
    top: usize,
    left: usize,
) {
    let a = factors.a.wrapping_add(top * factors.a_row_stride);
    let factors = Factors { a, b: factors.b.wrapping_add(left), ..*factors };
    // SAFETY: the caller vouches for `V` and for the tile.
    unsafe {
        let mut sums = tile::sums::<V, M, N>(&factors);
        // Evaluates `$body` for each vector of sums and its place in `$matrix`.
        macro_rules! each {
            ($sum:ident, $place:ident in $matrix:expr => $body:expr) => {{
                let matrix = Rows { start: $matrix.at(top, left), ..*$matrix };
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (at, $sum) in sums.iter_mut().enumerate() {
                        let $place = matrix.at(row, at * V::LANES);
                        $body;
                    }
                }
            }};
        }
        if let Some(addend) = addend {
            each!(sum, from in addend => *sum = sum.add(V::load(from)));
        }
        match finish {
            Finish::None => each!(sum, to in c => sum.store(to)),
            Finish::Relu => each!(sum, to in c => sum.where_positive(*sum).store(to)),
            Finish::TimesReluSlope => {
                each!(sum, to in c => sum.where_positive(V::load(to)).store(to))
            }
            Finish::Times(slopes) => {
                each!(sum, from in slopes => *sum = sum.mul(V::load(from)));
                each!(sum, to in c => sum.store(to));
            }
        }
    }
}

unsafe fn dot<V: Compress>(product: &Product) {
    let Product { factors, c, shape: (rows, cols), addend, .. } = *product;
    let a = Rows::new(factors.a, factors.a_row_stride);
    let b = Rows::new(factors.b, factors.b_depth_stride);
    let (whole, rest) = (factors.depth / V::LANES * V::LANES, factors.depth % V::LANES);
    // SAFETY: a missing row repeats the last, and no load of `a` goes past the depth.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                for top in (0..rows).step_by(DOT_ROWS) {
                    let group: [_; DOT_ROWS] = std::array::from_fn(|at| (top + at).min(rows - 1));
                    for row in group {
                        V::zero().store(c.at(row, 0));
                    }
                    for col in 0..cols {
                        let mut sums = [V::zero(); DOT_ROWS];
                        for at in (0..whole).step_by(V::LANES) {
                            let weights = V::load(b.at(col, at));
                            for (sum, row) in sums.iter_mut().zip(group) {
                                *sum = V::load(a.at(row, at)).mul_add(weights, *sum);
                            }
                        }
                        if rest > 0 {
                            let weights = V::load(b.at(col, whole));
                            for (sum, row) in sums.iter_mut().zip(group) {
                                *sum = V::load_first(a.at(row, whole), rest).mul_add(weights, *sum);
                            }
                        }
                        for (sum, row) in sums.into_iter().zip(group) {
                            let addend = addend.map_or(0.0, |addend| *addend.at(row, col));
                            *c.at(row, col) = sum.sum() + addend;
                        }
                    }
                }
            },
        );
    }
}
