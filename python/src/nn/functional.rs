//! The passes of `warpmill.torch.Network`, over parameters that PyTorch owns.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use warpmill::Buffer;

use super::{nodes, output_shape};
use crate::array::Shape;
use crate::backend::{self, Call, Stream};
use crate::error::{Error, Result};
use crate::lock;

type Object<'py> = Bound<'py, PyAny>;

/// The most unused tapes that are kept. A loop of steps alternates between two for each forward pass.
const SPARE_TAPES: usize = 8;

#[pyclass(frozen, module = "warpmill._native")]
pub struct Functional(Arc<Shared>);

struct Shared {
    network: Mutex<warpmill::Functional>,
    widths: [usize; 2],
    shapes: Vec<(String, Vec<usize>)>,
    /// Locked only with the GIL, which orders it with `fork`.
    spare: Mutex<Vec<warpmill::Tape>>,
}

/// One forward pass, for any number of backward passes.
#[pyclass(frozen, module = "warpmill._native")]
pub struct Tape {
    shared: Arc<Shared>,
    /// `None` only once it is dropped.
    tape: Mutex<Option<warpmill::Tape>>,
}

impl Shared {
    fn parameters(&self, call: &mut Call<'_>, given: &[Object<'_>]) -> Result<Vec<Buffer<f32>>> {
        let read = |(parameter, (name, shape)): (_, &(String, Vec<usize>))| {
            let parameter = call.read("a parameter", parameter)?;
            if parameter.shape() != shape {
                return Err(parameter.bad_shape(&format!("{} as {name}", Shape(shape))));
            }
            parameter.flat()
        };
        given.iter().zip(&self.shapes).map(read).collect()
    }
}

#[pymethods]
impl Functional {
    #[new]
    fn new(
        py: Python<'_>,
        inputs: usize,
        nodes: Vec<Object<'_>>,
        precision: &str,
        stream: &Stream,
    ) -> Result<Self> {
        let (builder, precision) =
            (nodes::builder(inputs, &nodes)?, backend::precision(precision)?);
        let call = Call::on(py, Some(stream), None)?;
        let network =
            call.run(|stream| Ok(warpmill::Functional::new(&builder, stream, precision)?))?;
        let shapes =
            network.parameters().iter().map(|it| (it.name().into(), it.shape().into())).collect();
        let (widths, spare) = (network.widths(), Mutex::default());
        Ok(Self(Arc::new(Shared { network: network.into(), widths, shapes, spare })))
    }

    /// Writes `out`. With a `seed` for dropout, it keeps what a backward pass needs.
    fn forward(
        &self,
        x: &Object<'_>,
        parameters: Vec<Object<'_>>,
        out: &Object<'_>,
        seed: Option<u64>,
        stream: &Stream,
    ) -> Result<Tape> {
        let (mut call, shared) = (Call::on(x.py(), Some(stream), None)?, &self.0);
        let (x, out) = (call.read("input", x)?, call.write("out", out)?);
        out.require_shape(&output_shape(&x, shared.widths)?)?;
        let parameters = shared.parameters(&mut call, &parameters)?;
        let (x, mut out, mut tape) = (x.flat()?, out.flat()?, lock(&shared.spare).pop());
        call.run(|stream| {
            let mut network = lock(&shared.network);
            let tape = match &mut tape {
                Some(tape) => tape,
                none => none.insert(network.tape(stream)?),
            };
            // SAFETY: this call has claimed the parameters, and each later pass binds its own.
            unsafe { network.bind(stream, tape, &parameters, false) }?;
            Ok(network.forward(stream, tape, seed, x.view(), out.view_mut())?)
        })?;
        Ok(Tape { shared: shared.clone(), tape: tape.into() })
    }
}

#[pymethods]
impl Tape {
    /// Overwrites those of the gradients that are not None. `parameters` have the forward pass's values.
    fn backward(
        &self,
        parameters: Vec<Object<'_>>,
        output_gradient: &Object<'_>,
        input_gradient: Option<&Object<'_>>,
        gradients: Vec<Option<Object<'_>>>,
        stream: &Stream,
    ) -> Result<()> {
        let mut call = Call::on(output_gradient.py(), Some(stream), None)?;
        let parameters = self.shared.parameters(&mut call, &parameters)?;
        let from = call.read("output_gradient", output_gradient)?.flat()?;
        let mut write =
            |it: Option<&Object<'_>>| it.map(|it| call.write("a gradient", it)?.flat()).transpose();
        let mut to = write(input_gradient)?;
        let mut gradients =
            gradients.iter().map(|it| write(it.as_ref())).collect::<Result<Vec<_>>>()?;
        call.run(|stream| {
            let (mut network, mut tape) = (lock(&self.shared.network), lock(&self.tape));
            let tape = tape.as_mut().ok_or_else(|| Error::runtime("the forward pass is gone"))?;
            // SAFETY: as in the forward pass.
            unsafe { network.bind(stream, tape, &parameters, true) }?;
            let to = to.as_mut().map(|to| to.view_mut());
            Ok(network.backward(stream, tape, from.view(), to, &mut gradients)?)
        })
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        let mut tape = lock(&self.tape).take();
        let mut spare = lock(&self.shared.spare);
        if spare.len() < SPARE_TAPES {
            spare.extend(tape.take());
        }
    }
}
