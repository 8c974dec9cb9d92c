//! What `MLPClassifier` and `MLPRegressor` call. Python checks the parameters and hands over arrays;
//! all preprocessing and arithmetic is here or below.

mod console;
mod fit;
mod fitted;
mod input;
mod layers;
mod settings;
mod sklearn;
mod validation;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<fitted::FittedModel>()?;
    module.add_function(wrap_pyfunction!(fit::fit, module)?)
}
