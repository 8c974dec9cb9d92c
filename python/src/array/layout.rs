//! Shapes and strides, in elements.

use std::fmt;

use crate::error::{Error, Result};

/// NumPy's limit.
pub const MOST_AXES: usize = 64;

/// Where an array's elements lie, from the first. Neither its size nor its span overflows.
#[derive(Clone, PartialEq, Eq)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

/// Rows that are each contiguous, `ld` elements apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub rows: usize,
    pub cols: usize,
    pub ld: usize,
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn contiguous(shape: &[usize]) -> Result<Self> {
        let (mut strides, mut stride) = (vec![0; shape.len()], 1usize);
        for (slot, &extent) in strides.iter_mut().zip(shape).rev() {
            *slot = stride;
            stride = stride.saturating_mul(extent.max(1));
        }
        if shape.len() > MOST_AXES || isize::try_from(stride).is_err() {
            return Err(Error::value(format!("the shape {} is too large", Shape(shape))));
        }
        Ok(Self { shape: shape.to_vec(), strides })
    }

    pub fn strided(shape: &[usize], strides: &[i64]) -> Result<Self> {
        let mut layout = Self::contiguous(shape)?;
        // A stride that is never taken may be anything.
        for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1 && !shape.contains(&0)) {
            layout.strides[axis] = strides[axis].try_into().map_err(|_| {
                Error::value("an array with a negative stride is not supported; pass a copy")
            })?;
        }
        match isize::try_from(layout.span()) {
            Ok(_) => Ok(layout),
            Err(_) => Err(Error::value("the array's strides are too large")),
        }
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements from the first to the last.
    pub fn span(&self) -> usize {
        if self.size() == 0 {
            return 0;
        }
        let reaches = self.axes().map(|(extent, stride)| (extent - 1).saturating_mul(stride));
        reaches.fold(1, usize::saturating_add)
    }

    pub fn is_contiguous(&self) -> bool {
        self.size() == 0 || self.rows().is_some_and(|it| it.ld == it.cols)
    }

    /// As a matrix whose columns are the last axis, if the others make evenly spaced rows.
    pub fn rows(&self) -> Option<Rows> {
        let mut axes = self.axes().rev();
        let (cols, step) = axes.next().unwrap_or((1, 1));
        let (mut rows, mut ld, mut is_even) = (1usize, cols, step == 1 || cols == 1);
        for (extent, stride) in axes.filter(|&(extent, _)| extent != 1) {
            ld = if rows == 1 { stride } else { ld };
            is_even &= Some(stride) == rows.checked_mul(ld) && ld >= cols;
            rows *= extent;
        }
        match self.size() {
            0 => Some(Rows { rows, cols, ld: cols }),
            _ => is_even.then_some(Rows { rows, cols, ld }),
        }
    }

    /// With the axes from `first` on alone.
    pub fn tail(&self, first: usize) -> Self {
        Self { shape: self.shape[first..].to_vec(), strides: self.strides[first..].to_vec() }
    }

    /// With the axes in reverse order.
    pub fn transposed(&self) -> Self {
        let (shape, strides) = self.axes().rev().unzip();
        Self { shape, strides }
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}

/// Displays as Python's tuple.
pub struct Shape<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Shape<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<_> = self.0.iter().map(T::to_string).collect();
        write!(f, "({}{})", extents.join(", "), if extents.len() == 1 { "," } else { "" })
    }
}
