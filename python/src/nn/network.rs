//! A network that owns its parameters. `warpmill.nn.Network` is its public face.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use warpmill::{Buffer, ParameterSettings};

use super::{nodes, output_shape};
use crate::array::{Array, Dtype, Layout};
use crate::backend::{self, Call, Operand, Stream};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::{gil, lock};

type Object<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "warpmill._native")]
pub struct Mlp {
    pub mlp: Mutex<warpmill::Mlp>,
    #[pyo3(get)]
    pub device: Device,
    /// The numbers in a row of input, and of output.
    #[pyo3(get)]
    pub widths: [usize; 2],
    /// Each parameter's name and shape.
    #[pyo3(get)]
    shapes: Vec<(String, Vec<usize>)>,
    #[pyo3(get)]
    has_preprocessing: bool,
}

impl Mlp {
    fn make(
        py: Python<'_>,
        device: Option<&Device>,
        make: impl FnOnce(&warpmill::Stream) -> warpmill::Result<warpmill::Mlp> + Send,
    ) -> Result<Self> {
        let call = Call::on(py, None, device)?;
        let device = call.stream.device().clone();
        let mlp = call.run(|stream| Ok(make(stream)?))?;
        let shapes =
            mlp.parameters().iter().map(|it| (it.name().into(), it.shape().into())).collect();
        let (widths, has_preprocessing) =
            ([mlp.inputs(), mlp.outputs()], mlp.preprocessing().is_some());
        Ok(Self { mlp: mlp.into(), device, widths, shapes, has_preprocessing })
    }

    pub fn call<'py>(&self, py: Python<'py>, stream: Option<&Stream>) -> Result<Call<'py>> {
        Call::on(py, stream.or(Stream::capturing().as_ref()), Some(&self.device))
    }

    /// The buffers of a backward pass.
    pub fn gradients(
        &self,
        call: &mut Call<'_>,
        output_gradient: &Object<'_>,
        input_gradient: Option<&Object<'_>>,
    ) -> Result<(Buffer<f32>, Option<Buffer<f32>>)> {
        let from = call.read("output_gradient", output_gradient)?;
        let shape = output_shape(&from, [self.widths[1], self.widths[0]])?;
        let to = input_gradient.map(|it| call.write("input_gradient", it)).transpose()?;
        to.iter().try_for_each(|to| to.require_shape(&shape))?;
        Ok((from.flat()?, to.as_ref().map(Operand::flat).transpose()?))
    }

    fn shape_of(&self, name: &str) -> Result<&[usize]> {
        let found = self.shapes.iter().find(|(known, _)| known == name);
        Ok(&found.ok_or_else(|| Error::value(format!("there is no parameter '{name}'")))?.1)
    }
}

#[pymethods]
impl Mlp {
    #[new]
    fn new(
        py: Python<'_>,
        inputs: usize,
        nodes: Vec<Object<'_>>,
        init: &str,
        seed: u64,
        device: Option<&Device>,
    ) -> Result<Self> {
        let builder = nodes::builder(inputs, &nodes)?.init(nodes::init(init)?).seed(seed);
        Self::make(py, device, |stream| builder.build(stream))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, device: Option<&Device>) -> Result<Self> {
        Self::make(py, device, |stream| warpmill::Mlp::load(stream, path))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        self.call(py, None)?.run(|stream| Ok(lock(&self.mlp).save(stream, path)?))
    }

    fn copy_to(&self, py: Python<'_>, device: &Device) -> Result<Self> {
        self.call(py, None)?;
        Self::make(py, Some(device), |stream| lock(&self.mlp).copy_to(stream))
    }

    fn blend_from(
        &self,
        py: Python<'_>,
        other: &Self,
        fraction: f32,
        stream: Option<&Stream>,
    ) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Err(Error::value("a network cannot be blended with itself"));
        }
        self.call(py, stream)?.run(|stream| {
            // In the order of their addresses, as another thread may blend them the other way.
            let theirs_first = (std::ptr::from_ref(other) < self).then(|| lock(&other.mlp));
            let mut ours = lock(&self.mlp);
            let theirs = theirs_first.unwrap_or_else(|| lock(&other.mlp));
            Ok(match fraction == 1.0 {
                true => ours.copy_from(stream, &theirs),
                false => ours.blend_from(stream, &theirs, fraction),
            }?)
        })
    }

    fn nodes<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyDict>>> {
        let all = gil::detach(py, || lock(&self.mlp).nodes().to_vec());
        all.iter().map(|node| nodes::describe(py, node)).collect()
    }

    fn set_precision(&self, py: Python<'_>, precision: &str) -> Result<()> {
        let precision = backend::precision(precision)?;
        gil::detach(py, || lock(&self.mlp).set_precision(precision));
        Ok(())
    }

    fn configure(
        &self,
        py: Python<'_>,
        name: &str,
        settings: (bool, bool, f32, bool),
    ) -> Result<()> {
        let (frozen, weight_decay, rate_factor, sparse) = settings;
        let settings = ParameterSettings::new().frozen(frozen).weight_decay(weight_decay);
        let settings = settings.rate_factor(rate_factor).sparse(sparse);
        gil::detach(py, || Ok(lock(&self.mlp).set_parameter_settings(name, settings)?))
    }

    /// A copy of a parameter, or of its gradient, on the CPU.
    fn read(&self, py: Python<'_>, name: &str, gradient: bool) -> Result<Array> {
        let (layout, host) =
            (Layout::contiguous(self.shape_of(name)?)?, Device::by_ordinal(py, None)?);
        self.call(py, None)?.run(|stream| {
            let values = match gradient {
                true => lock(&self.mlp).read_parameter_gradient(stream, name),
                false => lock(&self.mlp).read_parameter(stream, name),
            };
            Ok(Array::new(host.opened().stream()?.upload(&values?)?, layout, Dtype::F32, &host))
        })
    }

    /// Replaces a parameter with `values`, which are on the CPU.
    fn write(&self, py: Python<'_>, name: &str, values: &Object<'_>) -> Result<()> {
        let mut call = Call::for_operands(py, None, [values])?;
        let values = call.read("values", values)?;
        values.require_shape(self.shape_of(name)?)?;
        let values = call.run(|stream| Ok(stream.download(&values.flat::<f32>()?)?))?;
        self.call(py, None)?
            .run(|stream| Ok(lock(&self.mlp).write_parameter(stream, name, &values)?))
    }

    fn forward<'py>(
        &self,
        x: &Object<'py>,
        out: Option<&Object<'py>>,
        stream: Option<&Stream>,
        training: bool,
    ) -> Result<Object<'py>> {
        let mut call = self.call(x.py(), stream)?;
        let x = call.read("x", x)?;
        let (to, out) = call.output(out, &output_shape(&x, self.widths)?, Dtype::F32)?;
        let (x, mut to) = (x.flat::<f32>()?, to.flat::<f32>()?);
        call.run(|stream| {
            Ok(match training {
                true => lock(&self.mlp).forward(stream, &x, &mut to),
                false => lock(&self.mlp).predict(stream, &x, &mut to),
            }?)
        })?;
        Ok(out)
    }

    fn backward(
        &self,
        output_gradient: &Object<'_>,
        input_gradient: Option<&Object<'_>>,
        stream: Option<&Stream>,
        accumulate: bool,
    ) -> Result<()> {
        let mut call = self.call(output_gradient.py(), stream)?;
        let (from, mut to) = self.gradients(&mut call, output_gradient, input_gradient)?;
        call.run(|stream| {
            let mut mlp = lock(&self.mlp);
            Ok(match (&mut to, accumulate) {
                (None, false) => mlp.backward(stream, &from),
                (None, true) => mlp.accumulate(stream, &from),
                (Some(to), false) => mlp.backward_to_input(stream, &from, to),
                (Some(to), true) => mlp.accumulate_to_input(stream, &from, to),
            }?)
        })
    }
}
