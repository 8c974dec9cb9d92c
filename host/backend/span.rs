//! Operands as the backends see them: addresses and shapes, with no lifetime.
//!
//! A command gets them from an `Operation`, which keeps their memory alive and free of races for as
//! long as the command runs.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

/// Consecutive elements.
#[derive(Debug)]
pub(crate) struct Span<T> {
    pub address: u64,
    pub len: usize,
    element: PhantomData<fn() -> T>,
}

/// A row-major matrix whose rows start `ld` elements apart. The gaps may be someone else's data.
#[derive(Debug)]
pub(crate) struct MatrixSpan<T> {
    /// From the first element to the last, gaps included.
    pub span: Span<T>,
    pub rows: usize,
    pub cols: usize,
    pub ld: usize,
}

impl<T> Span<T> {
    pub fn new(address: u64, len: usize) -> Self {
        Self { address, len, element: PhantomData }
    }

    /// The address as a pointer, which is only valid on the device that it belongs to.
    pub fn pointer(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// The same memory as other elements, which are no more strictly aligned.
    pub fn cast<U>(self) -> Span<U> {
        Span::new(self.address, self.len * size_of::<T>() / size_of::<U>())
    }

    /// # Safety
    /// The span belongs to the CPU command being executed, and has no live mutable slice.
    pub unsafe fn slice<'a>(self) -> &'a [T] {
        // SAFETY: the operation keeps `len` initialized elements alive and free of other writers.
        unsafe { std::slice::from_raw_parts(self.non_null(), self.len) }
    }

    /// # Safety
    /// The CPU command being executed writes this span, which has no other live slice.
    pub unsafe fn slice_mut<'a>(self) -> &'a mut [T] {
        // SAFETY: the operation has the elements to itself.
        unsafe { std::slice::from_raw_parts_mut(self.non_null(), self.len) }
    }

    /// An empty buffer has no address, but an empty slice needs one.
    fn non_null(self) -> *mut T {
        if self.len == 0 { NonNull::dangling().as_ptr() } else { self.pointer() }
    }
}

impl<T> MatrixSpan<T> {
    /// Those of its columns.
    pub fn columns(self, columns: Range<usize>) -> Self {
        let cols = columns.len();
        let len = if self.rows == 0 { 0 } else { (self.rows - 1) * self.ld + cols };
        let address = self.span.address + (columns.start * size_of::<T>()) as u64;
        Self { span: Span::new(address, len), cols, ..self }
    }
}

impl<T> Clone for Span<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Clone for MatrixSpan<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Span<T> {}
impl<T> Copy for MatrixSpan<T> {}
