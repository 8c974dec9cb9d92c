//! `warpmill._native`: the part of the Python package that is written in Rust.

mod array;
mod backend;
mod device;
mod error;
mod estimator;
mod gil;
mod nn;
mod process;

use std::ffi::OsString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

/// Locks even after a panic, which has become an exception: the library's objects stay usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the command line, and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| warpmill_cli::run(arguments))
}

/// The native part of warpmill. Import its names from `warpmill`.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    error::make_panics_ordinary(module.py())?;
    process::watch_forks(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_class::<device::Device>()?;
    backend::register(module)?;
    estimator::register(module)?;
    nn::register(module)?;
    // PyO3 lists every name there, and the stubs would have to repeat them.
    module.delattr("__all__")
}
