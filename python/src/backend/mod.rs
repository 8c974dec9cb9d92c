//! Streams, and the operations on arrays.

mod call;
mod claims;
mod elementwise;
mod graph;
mod matrix;
mod operand;
mod reduce;
mod stream;

use pyo3::prelude::*;

use crate::array;
use crate::error::{Error, Result};
pub use call::Call;
pub use operand::Operand;
pub use stream::Stream;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<array::Array>()?;
    module.add_class::<Stream>()?;
    module.add_class::<stream::Event>()?;
    module.add_class::<graph::Graph>()?;
    module.add_function(wrap_pyfunction!(array::zeros, module)?)?;
    module.add_function(wrap_pyfunction!(array::from_dlpack, module)?)?;
    module.add_function(wrap_pyfunction!(elementwise::elementwise, module)?)?;
    module.add_function(wrap_pyfunction!(elementwise::copy, module)?)?;
    module.add_function(wrap_pyfunction!(reduce::reduce, module)?)?;
    module.add_function(wrap_pyfunction!(matrix::gemm, module)?)?;
    module.add_function(wrap_pyfunction!(matrix::softmax, module)?)?;
    module.add_function(wrap_pyfunction!(matrix::gather_rows, module)?)?;
    module.add_function(wrap_pyfunction!(matrix::scatter_add_rows, module)?)
}

/// The one of `choices` that is called `name`. `what` says what they are.
pub fn choose<T>(
    what: &str,
    name: &str,
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> Result<T> {
    let (names, mut choices): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
    match names.iter().position(|&known| known == name) {
        Some(index) => Ok(choices.swap_remove(index)),
        None => Err(Error::value(format!("there is no {what} '{name}'; use {}", names.join(", ")))),
    }
}

pub fn activation(name: &str) -> Result<warpmill::Activation> {
    choose("activation", name, warpmill::Activation::ALL.iter().map(|&it| (it.name(), it)))
}

pub fn precision(name: &str) -> Result<warpmill::Precision> {
    use warpmill::Precision::*;
    choose("precision", name, [("f32", F32), ("tf32", Tf32), ("bf16", Bf16)])
}
