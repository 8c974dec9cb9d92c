//! Telling a child of `fork` from its parent.

use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::gil;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process that something was made in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Process(usize);

impl Process {
    pub fn current() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether it is the one that imported this module.
    pub fn is_first(self) -> bool {
        self.0 == 0
    }

    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

pub fn watch_forks(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    // Windows has no fork.
    let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? else { return Ok(()) };
    let hooks = PyDict::new(py);
    hooks.set_item("before", wrap_pyfunction!(before, py)?)?;
    hooks.set_item("after_in_parent", wrap_pyfunction!(after_in_parent, py)?)?;
    hooks.set_item("after_in_child", wrap_pyfunction!(after_in_child, py)?)?;
    register.call((), Some(&hooks)).map(drop)
}

#[pyfunction]
fn before(py: Python<'_>) {
    gil::before_fork(py);
}

#[pyfunction]
fn after_in_parent() {
    gil::after_fork(false);
}

#[pyfunction]
fn after_in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    gil::after_fork(true);
}
