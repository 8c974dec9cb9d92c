//! NumPy's arrays as the data crate's rows, with no copy.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use warpmill_data::memory::{Column, Labels, Numbers, Rows};

use crate::error::Result;

/// All that `fit` is given.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Data<'py> {
    pub features: Table<'py>,
    names: Option<Vec<String>>,
    labels: LabelArray<'py>,
    classes: Option<Vec<String>>,
    label_names: Option<Vec<String>>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
}

#[derive(FromPyObject)]
pub enum Table<'py> {
    Matrix(Matrix<'py>),
    Columns(Vec<ColumnArray<'py>>),
}

pub enum Matrix<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
    U8(PyReadonlyArray2<'py, u8>),
}

#[derive(FromPyObject)]
pub enum ColumnArray<'py> {
    Numbers(PyReadonlyArray1<'py, f64>),
    Integers(PyReadonlyArray1<'py, i64>),
    /// Codes, their texts, and whether those are declared to be categories.
    Texts(PyReadonlyArray1<'py, i64>, Vec<String>, bool),
}

#[derive(FromPyObject)]
enum LabelArray<'py> {
    Classes(PyReadonlyArray1<'py, u32>),
    Values(PyReadonlyArray2<'py, f64>),
}

/// A table's memory, which can be read without the GIL.
pub enum Cells<'a> {
    Matrix(Numbers<'a>, usize),
    Columns(Vec<Column<'a>>),
}

/// The rows to train on, and the parts of them that the scikit-learn recipe looks at itself.
#[derive(Clone, Copy)]
pub struct Examples<'a> {
    pub rows: Rows<'a>,
    pub labels: Labels<'a>,
    pub weights: Option<&'a [f64]>,
}

impl<'py> Matrix<'py> {
    /// `None` unless `array` is contiguous rows of a type that is read as it is.
    pub fn of(array: &Bound<'py, PyAny>) -> Option<Self> {
        fn typed<'py, T: numpy::Element>(
            array: &Bound<'py, PyAny>,
        ) -> Option<PyReadonlyArray2<'py, T>> {
            use numpy::PyArrayMethods;
            let array = array.cast::<numpy::PyArray2<T>>().ok()?;
            let is_plain = array.is_c_contiguous() && array.data().is_aligned();
            array.try_readonly().ok().filter(|_| is_plain)
        }
        let floats = || typed(array).map(Self::F64).or_else(|| typed(array).map(Self::F32));
        floats().or_else(|| typed(array).map(Self::U8))
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::F64(array) => array.shape(),
            Self::F32(array) => array.shape(),
            Self::U8(array) => array.shape(),
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for Matrix<'py> {
    type Error = PyErr;

    fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let wrong = || crate::error::Error::of_type("this is not a contiguous matrix of numbers");
        Ok(Self::of(&array).ok_or_else(wrong)?)
    }
}

impl Table<'_> {
    pub fn cells(&self) -> Result<Cells<'_>> {
        Ok(match self {
            Self::Matrix(matrix) => {
                let numbers = match matrix {
                    Matrix::F64(array) => Numbers::F64(slice(array)?),
                    Matrix::F32(array) => Numbers::F32(slice(array)?),
                    Matrix::U8(array) => Numbers::U8(slice(array)?),
                };
                Cells::Matrix(numbers, matrix.shape()[1])
            }
            Self::Columns(columns) => {
                Cells::Columns(columns.iter().map(ColumnArray::column).collect::<Result<_>>()?)
            }
        })
    }
}

impl ColumnArray<'_> {
    fn column(&self) -> Result<Column<'_>> {
        Ok(match self {
            Self::Numbers(array) => Column::Numbers(slice(array)?),
            Self::Integers(array) => Column::Integers(slice(array)?),
            Self::Texts(codes, values, false) => Column::Texts { codes: slice(codes)?, values },
            Self::Texts(codes, values, true) => Column::Categories { codes: slice(codes)?, values },
        })
    }
}

impl Cells<'_> {
    pub fn rows<'a>(&'a self, names: Option<&'a [String]>) -> Rows<'a> {
        let rows = match self {
            Self::Matrix(numbers, width) => Rows::matrix(*numbers, *width),
            Self::Columns(columns) => Rows::columns(columns),
        };
        names.map_or(rows, |names| rows.names(names))
    }
}

impl Data<'_> {
    /// `cells` are those of [`Self::features`].
    pub fn examples<'a>(&'a self, cells: &'a Cells, classifies: bool) -> Result<Examples<'a>> {
        let labels = match &self.labels {
            LabelArray::Classes(indices) => Labels::Classes {
                indices: slice(indices)?,
                classes: self.classes.as_deref().unwrap_or_default(),
            },
            LabelArray::Values(array) => match (slice(array)?, array.shape()[1]) {
                (values, width) if classifies => Labels::Flags { values, width },
                (values, width) => Labels::Values { values, width },
            },
        };
        let weights = self.weights.as_ref().map(slice).transpose()?;
        let rows = cells.rows(self.names.as_deref()).labels(labels);
        let rows = rows.label_names(self.label_names.as_deref().unwrap_or_default());
        Ok(Examples { rows: weights.map_or(rows, |it| rows.weights(it)), labels, weights })
    }
}

impl Examples<'_> {
    /// The index of a row's class, if rows have one.
    pub fn class(&self, row: u32) -> Option<usize> {
        let Labels::Classes { indices, .. } = self.labels else { return None };
        Some(indices[row as usize] as usize)
    }
}

pub fn slice<'a, T: numpy::Element, D: numpy::ndarray::Dimension>(
    array: &'a numpy::PyReadonlyArray<'_, T, D>,
) -> Result<&'a [T]> {
    let slice = array.as_slice().ok().filter(|_| array.is_c_contiguous());
    slice.ok_or_else(|| crate::error::Error::value("an array is not contiguous"))
}
