//! An array as the library takes it: a vector or a matrix of a known element.

use warpmill::{Buffer, Matrix, MatrixMut};

use crate::array::{Array, Rows, Shape, Stored};
use crate::error::{Error, Result};

/// An array that a [`Call`](super::Call) has claimed. Its buffers are for that call's work alone.
pub struct Operand {
    name: &'static str,
    pub array: Array,
}

/// A buffer, and the matrix in it.
pub struct Strided<T> {
    buffer: Buffer<T>,
    pub rows: Rows,
}

impl Operand {
    pub(super) fn new(name: &'static str, array: Array) -> Self {
        Self { name, array }
    }

    pub fn shape(&self) -> &[usize] {
        &self.array.layout.shape
    }

    /// The elements from the first to the last, with any gaps.
    pub fn span<T: Stored>(&self) -> Result<Buffer<T>> {
        // SAFETY: the call holds its claim while it works, and gives out no read-only array to write.
        unsafe { self.array.alias() }.ok_or_else(|| {
            let (name, found) = (self.name, self.array.dtype);
            Error::of_type(format!("`{name}` is {found}, but must be {}", T::NAMES))
        })
    }

    /// The elements of a contiguous array.
    pub fn flat<T: Stored>(&self) -> Result<Buffer<T>> {
        let span = self.span()?;
        if self.array.layout.is_contiguous() {
            Ok(span)
        } else {
            Err(self.bad_strides("be contiguous"))
        }
    }

    /// As a matrix whose columns are the last axis.
    pub fn matrix<T: Stored>(&self) -> Result<Strided<T>> {
        self.matrix_of(self.array.layout.rows())
    }

    /// As the matrix `rows`, if its strides allow one.
    pub fn matrix_of<T: Stored>(&self, rows: Option<Rows>) -> Result<Strided<T>> {
        let need = "have contiguous, evenly spaced rows";
        Ok(Strided { buffer: self.span()?, rows: rows.ok_or_else(|| self.bad_strides(need))? })
    }

    pub fn require_shape(&self, shape: &[usize]) -> Result<()> {
        if self.shape() == shape {
            Ok(())
        } else {
            Err(self.bad_shape(&format!("{}", Shape(shape))))
        }
    }

    pub fn require_axes(&self, axes: usize) -> Result<()> {
        if self.shape().len() == axes {
            Ok(())
        } else {
            Err(self.bad_shape(&format!("{axes}-dimensional")))
        }
    }

    pub fn bad_shape(&self, need: &str) -> Error {
        Error::value(format!(
            "`{}` has shape {}, but must be {need}",
            self.name,
            Shape(self.shape())
        ))
    }

    pub fn bad_strides(&self, need: &str) -> Error {
        let (name, shape, strides) =
            (self.name, Shape(self.shape()), Shape(&self.array.layout.strides));
        Error::value(format!(
            "`{name}` has shape {shape} with strides {strides} in elements, but must {need}; pass a contiguous copy"
        ))
    }
}

impl<T: Stored> Strided<T> {
    pub fn read(&self) -> warpmill::Result<Matrix<'_, T>> {
        Matrix::strided(&self.buffer, self.rows.rows, self.rows.cols, self.rows.ld)
    }

    pub fn write(&mut self) -> warpmill::Result<MatrixMut<'_, T>> {
        MatrixMut::strided(&mut self.buffer, self.rows.rows, self.rows.cols, self.rows.ld)
    }

    pub fn buffer(&mut self) -> &mut Buffer<T> {
        &mut self.buffer
    }
}
