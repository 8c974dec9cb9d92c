//! A model's parameters as NumPy arrays.

use numpy::ndarray::ArrayD;
use numpy::{IntoPyArray, PyArray1, PyArrayDyn, PyReadonlyArrayDyn, PyUntypedArrayMethods as _};
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use warpmill::store::Model;
use warpmill::{EncodingKind, LayerWeights, Mlp, NodeKind, Stream};

use super::input::slice;
use crate::error::{Error, Result};

pub type LayerArrays<'py> = (Bound<'py, PyArrayDyn<f32>>, Bound<'py, PyArray1<f32>>);
pub type NewLayer<'py> = (PyReadonlyArrayDyn<'py, f32>, PyReadonlyArrayDyn<'py, f32>);

/// The weight and the bias of each dense layer.
pub fn read<'py>(py: Python<'py>, model: &Model) -> Result<Vec<LayerArrays<'py>>> {
    let (stream, mlp) = build_plain(model)?;
    let arrays = mlp.layers().iter().enumerate().map(|(index, layer)| {
        let LayerWeights { weight, bias } = mlp.read_layer(&stream, index)?;
        Ok((array(py, &[layer.outputs, layer.inputs], weight)?, bias.into_pyarray(py)))
    });
    arrays.collect()
}

/// `model` with these weights and biases.
pub fn replace(model: &Model, layers: &[NewLayer]) -> Result<Model> {
    let (stream, mut mlp) = build_plain(model)?;
    if layers.len() != model.layers().len() {
        return Err(Error::value(format!("the network has {} layers", model.layers().len())));
    }
    for (index, ((weight, bias), layer)) in layers.iter().zip(model.layers()).enumerate() {
        let (inputs, outputs) = (layer.inputs, layer.outputs);
        if weight.shape() != [outputs, inputs] {
            return Err(Error::value(format!(
                "coefs_[{index}] needs the shape ({inputs}, {outputs})"
            )));
        }
        let weights = LayerWeights { weight: slice(weight)?.to_vec(), bias: slice(bias)?.to_vec() };
        if !weights.weight.iter().chain(&weights.bias).all(|value| value.is_finite()) {
            return Err(Error::value(format!("layer {index} would hold NaN or infinity")));
        }
        mlp.write_layer(&stream, index, &weights)?;
    }
    Ok(Model::of(&mlp, &stream)?)
}

/// The kind, the activation, the settings and the arrays of each node of one network.
pub fn describe<'py>(py: Python<'py>, model: &Model) -> Result<Vec<Bound<'py, PyDict>>> {
    let (stream, mlp) = build(model)?;
    let describe = |(index, node): (usize, &warpmill::Node)| {
        let entry = PyDict::new(py);
        let kind = match node.kind {
            NodeKind::Dense { .. } => "dense",
            NodeKind::Scale => "scale",
            NodeKind::LayerNorm { epsilon, .. } => {
                entry.set_item("epsilon", epsilon).map(|()| "layer_norm")?
            }
            NodeKind::Add { skip, .. } => entry.set_item("skip", skip).map(|()| "add")?,
            NodeKind::Encode(encoding) if encoding.kind() == EncodingKind::Identity => {
                let columns = encoding.columns();
                entry.set_item("columns", (columns.start, columns.end)).map(|()| "identity")?
            }
            other => return Err(Error::value(format!("to_torch has no module for {other:?}"))),
        };
        entry.set_item("kind", kind)?;
        entry.set_item("activation", node.activation.name())?;
        for parameter in mlp.parameters() {
            if let Some(part) = parameter.name().strip_prefix(&format!("{}.", 2 * index)) {
                let values = mlp.read_parameter(&stream, parameter.name())?;
                entry.set_item(part, array(py, parameter.shape(), values)?)?;
            }
        }
        Ok(entry)
    };
    mlp.nodes().iter().enumerate().map(describe).collect()
}

/// One thread, so that it needs no pool and works in a child of `fork`.
fn build(model: &Model) -> Result<(Stream, Mlp)> {
    let stream = warpmill::Device::cpu_with_threads(1)?.stream()?;
    let mlp = model.build(&stream)?;
    Ok((stream, mlp))
}

/// A network that its dense layers describe, as they do scikit-learn's.
fn build_plain(model: &Model) -> Result<(Stream, Mlp)> {
    let is_plain = |kind| matches!(kind, NodeKind::Dense { .. } | NodeKind::Encode(_));
    if model.members().len() == 1 && model.nodes().iter().all(|node| is_plain(node.kind)) {
        return build(model);
    }
    let problem = "only one network of plain layers has coefs_ and intercepts_; use to_torch()";
    Err(PyAttributeError::new_err(problem).into())
}

fn array<'py>(
    py: Python<'py>,
    shape: &[usize],
    values: Vec<f32>,
) -> Result<Bound<'py, PyArrayDyn<f32>>> {
    let array = ArrayD::from_shape_vec(shape, values);
    Ok(array.map_err(|error| Error::runtime(error.to_string()))?.into_pyarray(py))
}
