//! The libraries' errors as Python's ordinary exceptions.

use std::error::Error as _;
use std::io;

use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::panic::PanicException;
use pyo3::prelude::*;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An exception. `?` makes one of Python's errors and of both libraries', with or without the GIL.
#[derive(Debug)]
pub struct Error(PyErr);

impl Error {
    /// A `ValueError`.
    pub fn value(message: impl Into<String>) -> Self {
        Self(PyValueError::new_err(message.into()))
    }

    /// A `TypeError`.
    pub fn of_type(message: impl Into<String>) -> Self {
        Self(PyTypeError::new_err(message.into()))
    }

    /// A `RuntimeError`.
    pub fn runtime(message: impl Into<String>) -> Self {
        Self(PyRuntimeError::new_err(message.into()))
    }

    /// The exception for `error`, with a `message` in the caller's own words.
    pub fn of_data(error: &warpmill_data::Error, message: String) -> Self {
        use warpmill_data::ErrorKind;
        match (error.backend(), error.kind()) {
            (Some(cause), _) => Self::of_backend(cause, message),
            (None, ErrorKind::Io(kind)) => Self::of_io(kind, message),
            (None, ErrorKind::TooLarge) => Self(PyMemoryError::new_err(message)),
            _ => Self::value(message),
        }
    }

    fn of_backend(error: &warpmill::Error, message: String) -> Self {
        use warpmill::ErrorKind::*;
        if let Some(raised) = error.source().and_then(|source| source.downcast_ref::<PyErr>()) {
            return Self(crate::gil::attach(|py| raised.clone_ref(py)));
        }
        match error.kind() {
            Invalid { .. } | Shape { .. } | WrongDevice { .. } | Overlap { .. } => {
                Self::value(message)
            }
            // scikit-learn raises this too when its weights are not finite.
            Diverged { .. } | Format { .. } => Self::value(message),
            OutOfMemory { .. } => Self(PyMemoryError::new_err(message)),
            Io { source, .. } => Self::of_io(source.kind(), message),
            _ => Self::runtime(message),
        }
    }

    /// An `OSError`, or its subclass for `kind`, such as `FileNotFoundError`.
    fn of_io(kind: io::ErrorKind, message: String) -> Self {
        match kind {
            io::ErrorKind::Other => Self(PyOSError::new_err(message)),
            _ => Self(io::Error::new(kind, message).into()),
        }
    }
}

impl From<warpmill::Error> for Error {
    fn from(error: warpmill::Error) -> Self {
        Self::of_backend(&error, error.to_string())
    }
}

impl From<warpmill_data::Error> for Error {
    fn from(error: warpmill_data::Error) -> Self {
        Self::of_data(&error, error.to_string())
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}

/// Carries an exception out of a callback of the library. It is raised again as it was.
impl From<Error> for warpmill::Error {
    fn from(error: Error) -> Self {
        Self::other(error.0)
    }
}

/// Makes a panic a `RuntimeError`. PyO3's own class is a `BaseException`, which ends a worker process.
pub fn make_panics_ordinary(py: Python<'_>) -> PyResult<()> {
    py.get_type::<PanicException>().setattr("__bases__", (py.get_type::<PyRuntimeError>(),))
}
