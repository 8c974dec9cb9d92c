//! Networks: on their own with an optimizer, or as a function for PyTorch.

mod functional;
mod network;
mod nodes;
mod openmp;
mod optimizer;
mod scorer;

use pyo3::prelude::*;

use crate::backend::Operand;
use crate::error::Result;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<network::Mlp>()?;
    module.add_class::<optimizer::Optimizer>()?;
    module.add_class::<scorer::Scorer>()?;
    module.add_class::<functional::Functional>()?;
    module.add_class::<functional::Tape>()?;
    module.add_function(wrap_pyfunction!(openmp::openmp_stream, module)?)
}

/// The shape of a network's output for `x`, whose last axis must have its `inputs`.
fn output_shape(x: &Operand, [inputs, outputs]: [usize; 2]) -> Result<Vec<usize>> {
    match x.shape() {
        [rows @ .., last] if *last == inputs => Ok([rows, &[outputs]].concat()),
        _ => Err(x.bad_shape(&format!("(..., {inputs})"))),
    }
}
