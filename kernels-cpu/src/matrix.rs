//! Borrowed row-major matrices. The gaps between their rows are never touched.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice;

/// A matrix to read, whose rows start `ld` elements apart.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    start: *const T,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) ld: usize,
    borrow: PhantomData<&'a [T]>,
}

/// A matrix to write.
#[derive(Debug)]
pub struct MatrixMut<'a, T>(Matrix<'a, T>, PhantomData<&'a mut [T]>);

// SAFETY: a `Matrix` is a set of `&[T]`.
unsafe impl<T: Sync> Send for Matrix<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Matrix<'_, T> {}

impl<'a, T: Copy> Matrix<'a, T> {
    /// # Panics
    /// The rows overlap, or do not fit in `data`.
    pub fn new(data: &'a [T], rows: usize, cols: usize, ld: usize) -> Self {
        let ld = checked_ld(data.len(), rows, cols, ld);
        // SAFETY: every row is inside `data`.
        unsafe { Self::from_raw(data.as_ptr(), rows, cols, ld) }
    }

    /// # Safety
    /// The rows are initialized, and nothing writes them during `'a`.
    pub unsafe fn from_raw(start: *const T, rows: usize, cols: usize, ld: usize) -> Self {
        let start = if rows == 0 || cols == 0 { NonNull::dangling().as_ptr() } else { start };
        Self { start, rows, cols, ld, borrow: PhantomData }
    }

    pub(crate) fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The address of an element, which may lie outside.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, col: usize) -> *const T {
        self.start.wrapping_add(row * self.ld + col)
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &'a [T] {
        assert!(row < self.rows);
        // SAFETY: it is one of the borrowed rows.
        unsafe { slice::from_raw_parts(self.at(row, 0), self.cols) }
    }

    #[inline(always)]
    pub(crate) fn part(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && cols.end <= self.cols);
        Self { start: self.at(rows.start, cols.start), rows: rows.len(), cols: cols.len(), ..*self }
    }

    /// The matrix of the same shape that starts `elements` further on.
    ///
    /// # Safety
    /// That one is borrowed as this one is.
    pub(crate) unsafe fn shifted(&self, elements: usize) -> Self {
        Self { start: self.start.wrapping_add(elements), ..*self }
    }
}

impl<'a, T: Copy> MatrixMut<'a, T> {
    /// # Panics
    /// The rows overlap, or do not fit in `data`.
    pub fn new(data: &'a mut [T], rows: usize, cols: usize, ld: usize) -> Self {
        let ld = checked_ld(data.len(), rows, cols, ld);
        // SAFETY: the rows are disjoint parts of `data`.
        unsafe { Self::from_raw(data.as_mut_ptr(), rows, cols, ld) }
    }

    /// # Safety
    /// The rows are initialized and disjoint, and nothing else uses them during `'a`.
    pub unsafe fn from_raw(start: *mut T, rows: usize, cols: usize, ld: usize) -> Self {
        // SAFETY: the inner matrix is only lent out through `&self`.
        Self(unsafe { Matrix::from_raw(start, rows, cols, ld) }, PhantomData)
    }

    pub(crate) fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    /// The address of an element, which may lie outside.
    #[inline(always)]
    pub(crate) fn at(&mut self, row: usize, col: usize) -> *mut T {
        self.0.at(row, col).cast_mut()
    }

    #[inline(always)]
    pub(crate) fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.0.rows);
        // SAFETY: it is one of the borrowed rows.
        unsafe { slice::from_raw_parts_mut(self.at(row, 0), self.0.cols) }
    }

    /// The part that one task of a parallel region writes.
    ///
    /// # Safety
    /// Parts that are alive together do not overlap.
    #[inline(always)]
    pub(crate) unsafe fn part(&self, rows: Range<usize>, cols: Range<usize>) -> MatrixMut<'_, T> {
        MatrixMut(self.0.part(rows, cols), PhantomData)
    }

    /// The matrix of the same shape that starts `elements` further on.
    ///
    /// # Safety
    /// That one is borrowed as this one is, and no other that is in use overlaps it.
    pub(crate) unsafe fn shifted(&self, elements: usize) -> MatrixMut<'_, T> {
        // SAFETY: the caller's promise.
        MatrixMut(unsafe { self.0.shifted(elements) }, PhantomData)
    }

    pub(crate) fn shared(&self) -> Matrix<'_, T> {
        self.0
    }

    pub(crate) fn into_shared(self) -> Matrix<'a, T> {
        self.0
    }

    pub(crate) fn reborrow(&mut self) -> MatrixMut<'_, T> {
        MatrixMut(self.0, PhantomData)
    }
}

/// Panics unless the rows fit in `len` elements, and gives an `ld` with which no offset can wrap.
fn checked_ld(len: usize, rows: usize, cols: usize, ld: usize) -> usize {
    let fits = || cols <= ld && (rows - 1).saturating_mul(ld).saturating_add(cols) <= len;
    assert!(rows == 0 || cols == 0 || fits(), "{rows}x{cols} with ld {ld} in {len} elements");
    // With no second row to reach, nothing bounds `ld`.
    if cols == 0 { 0 } else { ld.min(len) }
}
