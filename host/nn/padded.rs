//! Room for a batch's rows.

use crate::{Buffer, Element, Matrix, MatrixMut, Result, Stream};

/// A matrix whose rows each start on a cache line, or in bf16 on half of one, with zeros between.
pub(crate) struct PaddedMatrix<T: Element = f32> {
    buffer: Buffer<T>,
    cols: usize,
}

impl<T: Element> PaddedMatrix<T> {
    const ROW_ALIGNMENT: usize = 16;

    pub fn zeros(stream: &Stream, rows: usize, cols: usize) -> Result<Self> {
        let len = rows.saturating_mul(cols.next_multiple_of(Self::ROW_ALIGNMENT));
        Ok(Self { buffer: stream.zeros(len)?, cols })
    }

    /// One of each of `widths`.
    pub fn many(stream: &Stream, rows: usize, widths: &[usize]) -> Result<Vec<Self>> {
        widths.iter().map(|&cols| Self::zeros(stream, rows, cols)).collect()
    }

    /// The first `rows` rows.
    pub fn top(&self, rows: usize) -> Result<Matrix<'_, T>> {
        let ld = self.cols.next_multiple_of(Self::ROW_ALIGNMENT);
        Matrix::strided(&self.buffer, rows, self.cols, ld)
    }

    pub fn top_mut(&mut self, rows: usize) -> Result<MatrixMut<'_, T>> {
        self.top(rows).map(MatrixMut)
    }
}
