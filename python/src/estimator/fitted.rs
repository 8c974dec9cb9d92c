//! A trained model: predicting with it, its file and its pickle.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use numpy::ndarray::Array2;
use numpy::{IntoPyArray, PyArray2};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyType};
use warpmill::OptimizerState;
use warpmill::store::{Model, PREPROCESSING_NOTE};
use warpmill_data::{OutputKind, Predictor, Recipe, Task};

use super::console::{Console, exception};
use super::input::{Matrix, Table};
use super::layers::{self, LayerArrays, NewLayer};
use super::settings::name_of;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::process::Process;
use crate::{gil, lock};

/// The key of the model's note that only Python reads.
const ESTIMATOR_NOTE: &str = "estimator";

type Values<'py> = Bound<'py, PyArray2<f64>>;
type Pickle<'py> = (Bound<'py, PyType>, (Bound<'py, PyBytes>, Vec<Bound<'py, PyBytes>>));

/// An estimator's networks and preprocessing. It never changes.
#[pyclass(frozen, module = "warpmill._native")]
pub struct FittedModel {
    pub model: Model,
    pub recipe: Recipe,
    /// One for each member, or none.
    pub optimizers: Vec<OptimizerState>,
    /// Only locked with the GIL held, and so never across a fork.
    loaded: Mutex<Option<Loaded>>,
}

/// The model on a device.
struct Loaded {
    /// The estimator's `device`, as it was given.
    device: Py<PyAny>,
    process: Process,
    predictor: Arc<Predictor>,
}

impl FittedModel {
    pub fn new(model: Model, recipe: Recipe, optimizers: Vec<OptimizerState>) -> Self {
        Self { model, recipe, optimizers, loaded: Mutex::default() }
    }

    fn predictor(&self, device: &Bound<'_, PyAny>) -> Result<Arc<Predictor>> {
        let is_usable = |it: &&Loaded| it.device.is(device) && it.process.is_current();
        if let Some(usable) = lock(&self.loaded).as_ref().filter(is_usable) {
            return Ok(usable.predictor.clone());
        }
        let (py, opened) = (device.py(), Device::new(device.py(), Some(device), None)?);
        let load = || Predictor::new(&opened.get()?, &self.model).map_err(exception);
        let (predictor, device) = (Arc::new(gil::detach(py, load)?), device.clone().unbind());
        let new = Loaded { device, process: Process::current(), predictor: predictor.clone() };
        let _old = lock(&self.loaded).replace(new);
        Ok(predictor)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // A card's memory belongs to the parent of a fork.
        if !self.process.is_current() {
            std::mem::forget(self.predictor.clone());
        }
    }
}

#[pymethods]
impl FittedModel {
    /// From the content of a model's file, and of one for each member's optimizer.
    #[new]
    fn from_bytes(model: &[u8], optimizers: Vec<Bound<'_, PyBytes>>) -> Result<Self> {
        let model = Model::from_bytes(model)?;
        let recipe = Recipe::of(&model)?.ok_or_else(|| Error::value("it has no preprocessing"))?;
        let optimizers = optimizers.iter().map(|it| OptimizerState::from_bytes(it.as_bytes()));
        Ok(Self::new(model, recipe, optimizers.collect::<warpmill::Result<_>>()?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<Pickle<'py>> {
        let states = self.optimizers.iter().map(|it| Ok(PyBytes::new(py, &it.to_bytes()?)));
        let model = PyBytes::new(py, &self.model.to_bytes()?);
        Ok((py.get_type::<Self>(), (model, states.collect::<Result<_>>()?)))
    }

    /// Reads a file for a classifier, or for a regressor.
    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf, classifies: bool, warn: Py<PyAny>) -> Result<Self> {
        gil::detach(py, || {
            let mut model = Model::read(&path)?;
            let task = if classifies { Task::Classify } else { Task::Regress };
            let cpu = warpmill::Device::cpu_with_threads(1)?;
            let predictor = Predictor::new(&cpu, &model).map_err(exception)?.task(task);
            Console::new(false, &warn).tell(predictor.notes())?;
            let recipe = predictor.recipe().clone();
            if classifies == (recipe.output_kind() == OutputKind::Values) {
                let other = if classifies { "MLPRegressor" } else { "MLPClassifier" };
                return Err(Error::value(format!("load {} with {other}.load", path.display())));
            }
            model.notes.extend(recipe.to_notes());
            Ok(Self::new(model, recipe, Vec::new()))
        })
    }

    /// Writes a model file, with the estimator's own `note`.
    fn write(&self, py: Python<'_>, path: PathBuf, note: String) -> Result<()> {
        let mut model = self.model.clone();
        model.notes.insert(ESTIMATOR_NOTE.to_owned(), note);
        gil::detach(py, || Ok(model.write(path)?))
    }

    /// A row of probabilities or quantities for each row of `table`.
    fn predict<'py>(
        &self,
        table: Table<'py>,
        names: Option<Vec<String>>,
        device: &Bound<'py, PyAny>,
        warn: &Bound<'py, PyAny>,
    ) -> Result<Values<'py>> {
        let (py, predictor, cells) = (device.py(), self.predictor(device)?, table.cells()?);
        let console = Console::new(false, warn.as_unbound());
        let rows = cells.rows(names.as_deref());
        let predict = || console.polling(|poll| predictor.predict_memory(&rows.polling(poll)));
        let predictions = gil::detach(py, predict)?;
        console.tell(predictions.notes())?;
        let shape = (predictions.len(), self.recipe.output_names().len());
        let values = Array2::from_shape_vec(shape, predictions.into_values());
        Ok(values.map_err(|_| Error::value("some rows have no prediction"))?.into_pyarray(py))
    }

    /// Like `predict`, but None unless `array` has rows of `width` numbers that need no conversion.
    fn predict_plain<'py>(
        &self,
        array: &Bound<'py, PyAny>,
        width: usize,
        device: &Bound<'py, PyAny>,
        warn: &Bound<'py, PyAny>,
    ) -> Result<Option<Values<'py>>> {
        let matrix = Matrix::of(array).filter(|it| it.shape()[0] > 0 && it.shape()[1] == width);
        matrix.map(|matrix| self.predict(Table::Matrix(matrix), None, device, warn)).transpose()
    }

    /// The weight and the bias of each layer, as PyTorch has them.
    fn layers<'py>(&self, py: Python<'py>) -> Result<Vec<LayerArrays<'py>>> {
        layers::read(py, &self.model)
    }

    /// A copy with other weights and biases.
    fn with_layers(&self, layers: Vec<NewLayer<'_>>) -> Result<Self> {
        let model = layers::replace(&self.model, &layers)?;
        Ok(Self::new(model, self.recipe.clone(), self.optimizers.clone()))
    }

    /// The nodes of each member, with their settings and arrays.
    fn members<'py>(&self, py: Python<'py>) -> Result<Vec<Vec<Bound<'py, PyDict>>>> {
        self.model.members().map(|member| layers::describe(py, &member)).collect()
    }

    /// The hidden layers' widths.
    #[getter]
    fn hidden(&self) -> Vec<usize> {
        self.model.layers().iter().skip(1).map(|layer| layer.inputs).collect()
    }

    /// What follows the first layer.
    #[getter]
    fn activation(&self) -> &'static str {
        name_of(self.model.layers()[0].activation)
    }

    /// The number of a network's outputs.
    #[getter]
    fn outputs(&self) -> usize {
        self.recipe.outputs()
    }

    /// What turns those into predictions.
    #[getter]
    fn out_activation(&self) -> &'static str {
        match self.recipe.output_kind() {
            OutputKind::Values => "identity",
            OutputKind::Classes if self.recipe.outputs() > 1 => "softmax",
            _ => "logistic",
        }
    }

    /// The classes' names, unless it predicts quantities or flags.
    #[getter]
    fn classes(&self) -> Vec<String> {
        self.recipe.classes().to_vec()
    }

    /// Whether it predicts several yes-or-no labels.
    #[getter]
    fn has_flags(&self) -> bool {
        self.recipe.output_kind() == OutputKind::Flags
    }

    /// Whether a frame's columns may hold more than numbers.
    #[getter]
    fn reads_tables(&self) -> bool {
        self.recipe.takes_text() || self.recipe.is_auto() && !self.recipe.columns().is_empty()
    }

    /// Whether it has the automatic preprocessing.
    #[getter]
    fn is_auto(&self) -> bool {
        self.recipe.is_auto()
    }

    /// The preprocessing, as JSON.
    #[getter]
    fn preprocessing(&self) -> &str {
        self.model.notes.get(PREPROCESSING_NOTE).map_or("", String::as_str)
    }

    /// What `write` was given, if this was read from such a file.
    #[getter]
    fn note(&self) -> Option<&str> {
        self.model.notes.get(ESTIMATOR_NOTE).map(String::as_str)
    }
}
