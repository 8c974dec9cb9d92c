//! A network's nodes as dictionaries, with the fields of the classes in `warpmill.nn`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use warpmill::{Encoding, EncodingKind, HashGrid, Init, Mlp, MlpBuilder, Node, NodeKind};

use crate::backend::{activation, choose};
use crate::error::{Error, Result};

pub fn init(name: &str) -> Result<Init> {
    let siren = Init::Siren { frequency: 30.0 };
    let inits = [("lecun", Init::LeCun), ("he", Init::He), ("xavier", Init::Xavier)];
    choose("init", name, inits.into_iter().chain([("zeros", Init::Zeros), ("siren", siren)]))
}

pub fn builder(inputs: usize, nodes: &[Bound<'_, PyAny>]) -> Result<MlpBuilder> {
    nodes.iter().try_fold(Mlp::builder(inputs), add)
}

fn add(builder: MlpBuilder, node: &Bound<'_, PyAny>) -> Result<MlpBuilder> {
    macro_rules! field {
        ($name:literal) => {
            field!($name as _)
        };
        ($name:literal as $type:ty) => {
            node.get_item($name)?
                .extract::<$type>()
                .map_err(|error| bad_field(node, $name, error))?
        };
    }
    let columns = || Ok::<_, Error>(field!("start")..field!("stop"));
    let builder = match field!("kind" as String).as_str() {
        "Identity" => return Ok(builder.encode(Encoding::identity(columns()?))),
        "Frequency" => {
            return Ok(builder.encode(Encoding::frequency(columns()?, field!("frequencies"))));
        }
        "Embedding" => {
            let table =
                Encoding::embedding(field!("column"), field!("entries"), field!("features"));
            return Ok(builder.encode(table));
        }
        "HashGrid" => {
            let grid = HashGrid::new()
                .levels(field!("levels"))
                .features(field!("features"))
                .table_size(field!("table_size"))
                .base_resolution(field!("base_resolution"))
                .growth(field!("growth"))
                .smoothstep(field!("smoothstep"));
            return Ok(builder.encode(Encoding::hash_grid(columns()?, grid)));
        }
        "Dense" => {
            let builder = builder.dense(field!("outputs"), warpmill::Activation::Identity);
            let builder = if field!("bias") { builder } else { builder.without_bias() };
            match field!("init" as Option<String>) {
                Some(name) => builder.layer_init(init(&name)?),
                None => builder,
            }
        }
        "LayerNorm" => builder.layer_norm_with_epsilon(field!("epsilon")),
        "Scale" => builder.scale(),
        "Residual" => builder.add_skip(field!("skip")),
        kind => return Err(Error::value(format!("there is no kind of layer '{kind}'"))),
    };
    Ok(builder.activation(activation(&field!("activation" as String))?).dropout(field!("dropout")))
}

/// Python's own `error` names neither the layer nor the field.
fn bad_field(node: &Bound<'_, PyAny>, name: &str, error: PyErr) -> Error {
    let (Ok(kind), Ok(value)) = (node.get_item("kind"), node.get_item(name)) else {
        return error.into();
    };
    let problem = format!("{kind} cannot have {name}={value:?}");
    match error.is_instance_of::<PyTypeError>(node.py()) {
        true => Error::of_type(format!("{problem}: {}", error.value(node.py()))),
        false => Error::value(problem),
    }
}

pub fn describe<'py>(py: Python<'py>, node: &Node) -> Result<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    macro_rules! set {
        ($($name:ident = $value:expr),*) => {{ $(fields.set_item(stringify!($name), $value)?;)* }};
    }
    let unknown = || Error::runtime("the network has a kind of layer that Python lacks");
    match node.kind {
        NodeKind::Dense { outputs, bias, .. } => {
            set!(kind = "Dense", outputs = outputs, bias = bias)
        }
        NodeKind::LayerNorm { epsilon, .. } => {
            set!(kind = "LayerNorm", epsilon = shortest(epsilon))
        }
        NodeKind::Scale => set!(kind = "Scale"),
        NodeKind::Add { skip, .. } => set!(kind = "Residual", skip = skip),
        NodeKind::Encode(encoding) => {
            let columns = encoding.columns();
            match encoding.kind() {
                EncodingKind::Embedding { entries, features, .. } => {
                    set!(
                        kind = "Embedding",
                        column = columns.start,
                        entries = entries,
                        features = features
                    );
                    return Ok(fields);
                }
                EncodingKind::Identity => set!(kind = "Identity"),
                EncodingKind::Frequency { frequencies, .. } => {
                    set!(kind = "Frequency", frequencies = frequencies)
                }
                EncodingKind::HashGrid(grid) => {
                    set!(kind = "HashGrid", levels = grid.levels, features = grid.features);
                    set!(table_size = grid.table_size, base_resolution = grid.base_resolution);
                    set!(growth = shortest(grid.growth), smoothstep = grid.smoothstep);
                }
                _ => return Err(unknown()),
            }
            set!(start = columns.start, stop = columns.end);
            return Ok(fields);
        }
        _ => return Err(unknown()),
    }
    set!(activation = node.activation.name(), dropout = shortest(node.dropout));
    Ok(fields)
}

/// The Python float that was most likely rounded to `value`: 0.1, and not 0.10000000149.
fn shortest(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(value.into())
}
