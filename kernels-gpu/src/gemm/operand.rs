//! Walking an operand along `k`, a step at a time.
//!
//! A step's worth is a *window* of the matrix as it is stored. The threads cover it in rows of
//! neighbouring *pieces*, so every sector fetched is used whichever way the operand lies. A piece is
//! a quad, or eight bf16. Past its edges an operand reads as zeros.

use core::marker::PhantomData;

use super::Tile;
use super::block::Shape;
use crate::device::hint::opaque;
use crate::device::{Global, thread};
use crate::element::Element;
use crate::matrix::{Matrix, Slot};

/// One factor's part in a kernel.
pub trait Operand {
    type Element: Element;
    const TILE: Tile;
    /// The rows or columns of the tile that it contributes to.
    const SPAN: u32;
    /// Whether neighbours in memory are neighbours along `k`.
    const ALONG_K: bool;

    /// The elements in a piece.
    const PIECE: u32 = if Self::Element::BF16 { 8 } else { 4 };
    /// The window's rows.
    const ROWS: u32 = if Self::ALONG_K { Self::SPAN } else { Self::TILE.depth() };
    /// Its columns.
    const COLS: u32 = Self::SPAN * Self::TILE.depth() / Self::ROWS;
    /// The threads side by side: a 128-byte line, unless the window is narrower or has few rows.
    const ACROSS: u32 = {
        let line = if Self::COLS < 8 * Self::PIECE { Self::COLS / Self::PIECE } else { 8 };
        let needed = Self::TILE.threads() / Self::ROWS;
        if line > needed { line } else { needed }
    };
    /// The pieces that each thread fetches.
    const SHARE: u32 = Self::ROWS * Self::COLS / Self::PIECE / Self::TILE.threads();

    /// The row and column of this thread's first piece in the window.
    #[inline(always)]
    fn first() -> (u32, u32) {
        let thread = thread::thread_idx_x();
        (thread / Self::ACROSS, thread % Self::ACROSS * Self::PIECE)
    }

    /// The rows and columns from there to its piece number `index`.
    #[inline(always)]
    fn offset(index: u32) -> (u32, u32) {
        let down = Self::TILE.threads() / Self::ACROSS;
        let in_column = Self::ROWS / down;
        (index % in_column * down, index / in_column * Self::ACROSS * Self::PIECE)
    }
}

/// `a` in `op(a) * op(b)`.
pub struct Left<S, const TRANSPOSED: bool>(PhantomData<S>);
/// `b` in `op(a) * op(b)`.
pub struct Right<S, const TRANSPOSED: bool>(PhantomData<S>);

impl<S: Shape, const TRANSPOSED: bool> Operand for Left<S, TRANSPOSED> {
    type Element = S::Element;
    const TILE: Tile = S::TILE;
    const SPAN: u32 = S::TILE.rows;
    const ALONG_K: bool = !TRANSPOSED;
}

impl<S: Shape, const TRANSPOSED: bool> Operand for Right<S, TRANSPOSED> {
    type Element = S::Element;
    const TILE: Tile = S::TILE;
    const SPAN: u32 = S::TILE.cols;
    const ALONG_K: bool = TRANSPOSED;
}

/// Where this thread's first piece of the current window is.
pub struct Window<O: Operand> {
    start: Global<O::Element>,
    ld: usize,
    /// From there to the matrix's edges.
    rows_left: i32,
    cols_left: i32,
}

impl<O: Operand> Window<O> {
    /// The window at term `k`, for the tile whose rows or columns start at `origin`.
    #[inline(always)]
    pub fn new(matrix: Matrix<O::Element>, origin: u32, k: u32) -> Self {
        let ((top, left), (down, across)) =
            (if O::ALONG_K { (origin, k) } else { (k, origin) }, O::first());
        let (row, col) = (top + down, left + across);
        Self {
            start: matrix.at(row, col),
            ld: matrix.ld,
            rows_left: matrix.rows.wrapping_sub(row) as i32,
            cols_left: matrix.cols.wrapping_sub(col) as i32,
        }
    }

    /// The place of this thread's piece number `index`.
    #[inline(always)]
    pub fn slot(&self, index: u32) -> Slot<O::Element> {
        let (down, across) = O::offset(index);
        Slot {
            start: self.start.add(down as usize * self.ld + across as usize),
            room: if (down as i32) < self.rows_left { self.cols_left - across as i32 } else { 0 },
        }
    }

    /// Whether all this thread's quads are whole. They are a multiple of four rows and columns
    /// apart, so they are aligned alike, and the last is nearest to both edges.
    #[inline(always)]
    pub fn is_whole(&self) -> bool {
        self.slot(O::SHARE - 1).is_whole()
    }

    /// Whether all of the window is inside the matrix, which is the same for every thread.
    #[inline(always)]
    pub fn is_inside(&self) -> bool {
        let (down, across) = O::first();
        (self.rows_left >= (O::ROWS - down) as i32) & (self.cols_left >= (O::COLS - across) as i32)
    }

    /// Moves on to the next step.
    #[inline(always)]
    pub fn advance(&mut self) {
        let depth = O::TILE.depth();
        let (down, across) = if O::ALONG_K { (0, depth) } else { (depth, 0) };
        let start = self.start.add(down as usize * self.ld + across as usize);
        // Left to itself, the compiler keeps a pointer for each element that an edge might need.
        self.start = Global::new(opaque(start.address()));
        self.rows_left -= down as i32;
        self.cols_left -= across as i32;
    }
}
