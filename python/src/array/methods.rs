//! What Python sees of an `Array`, and the functions that make one.

use pyo3::exceptions::{PyBufferError, PyIndexError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PySlice, PyTuple};

use super::{Array, Dtype, Layout, Shape, dlpack, with_element};
use crate::backend::{Call, Stream};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::gil;

/// A new array of zeros.
#[pyfunction]
pub fn zeros(
    py: Python<'_>,
    shape: Vec<usize>,
    dtype: &Bound<'_, PyAny>,
    device: Option<&Device>,
    stream: Option<&Stream>,
) -> Result<Array> {
    Call::on(py, stream, device)?.zeros(&shape, Dtype::parse(dtype)?)
}

/// An array over the memory of `x`, with no copy.
///
/// `x` is anything with `__dlpack__`, such as an array of NumPy, PyTorch or CuPy. It stays alive as
/// long as the result does. On a card this waits for the work that was queued on `x`.
#[pyfunction]
#[pyo3(signature = (x, /, *, stream = None))]
pub fn from_dlpack(x: &Bound<'_, PyAny>, stream: Option<&Stream>) -> Result<Array> {
    let mut call = Call::for_operands(x.py(), stream, [x])?;
    let array = call.read("x", x)?.array;
    // The producer has made only this stream wait, and the array may be used on any.
    if array.device.ordinal().is_some() && !x.is_instance_of::<Array>() {
        call.run(|stream| Ok(stream.synchronize()?))?;
    }
    Ok(array)
}

#[pymethods]
impl Array {
    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.layout.shape)
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.layout.shape.len()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.layout.size()
    }

    /// The elements' type, as a `numpy.dtype`.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("numpy")?.call_method1("dtype", (self.dtype.to_string(),))
    }

    /// The device that holds it.
    #[getter]
    fn device(&self) -> Device {
        self.device.clone()
    }

    /// A view with the axes in reverse order.
    #[getter(T)]
    fn transposed(&self) -> Result<Self> {
        self.view(0, self.layout.transposed())
    }

    /// A view of a contiguous array in another shape. One length may be -1, for whatever is left.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> Result<Self> {
        let lengths: Vec<isize> = shape.extract().or_else(|error| match shape.len() {
            1 => shape.get_item(0)?.extract(),
            _ => Err(error),
        })?;
        if !self.layout.is_contiguous() {
            return Err(Error::value("only a contiguous array can be reshaped; copy it first"));
        }
        let size = self.size();
        let refusal =
            || Error::value(format!("cannot reshape {size} elements into {}", Shape(&lengths)));
        self.view(0, Layout::contiguous(&shape_for(size, &lengths).ok_or_else(refusal)?)?)
    }

    /// A copy on `device`, with the same strides.
    #[pyo3(signature = (device, *, stream = None))]
    fn to(&self, device: &Bound<'_, PyAny>, stream: Option<&Stream>) -> Result<Self> {
        self.copy_to(device.py(), &Device::new(device.py(), Some(device), None)?, stream)
    }

    /// A copy as a NumPy array, once the work on this has ended.
    fn numpy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let copy = self.copy_to(py, &Device::by_ordinal(py, None)?, None)?;
        Ok(py.import("numpy")?.call_method1("from_dlpack", (copy,))?)
    }

    /// The one element as a Python number, once the work on it has ended.
    fn item<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(self.numpy(py)?.call_method0("item")?)
    }

    fn __float__(&self, py: Python<'_>) -> Result<f64> {
        Ok(self.item(py)?.extract()?)
    }

    fn __int__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(self.item(py)?.call_method0("__int__")?)
    }

    // By default `ops.sum(x) == 6` would be false, whatever the sum.
    fn __eq__(&self, other: &Bound<'_, PyAny>) -> Result<Py<PyAny>> {
        let is_number = other.is_instance_of::<PyFloat>() || other.is_instance_of::<PyInt>();
        match is_number || other.is_instance_of::<Self>() {
            true => Err(Error::of_type("an Array cannot be compared; use .item() or .numpy()")),
            false => Ok(other.py().NotImplemented()),
        }
    }

    fn __bool__(&self, py: Python<'_>) -> Result<bool> {
        Ok(self.numpy(py)?.is_truthy()?)
    }

    fn __len__(&self) -> Result<usize> {
        self.layout.shape.first().copied().ok_or_else(|| Error::of_type("the array has no axes"))
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> Result<Self> {
        let keys =
            key.cast::<PyTuple>().map_or_else(|_| vec![key.clone()], |it| it.iter().collect());
        let out_of_range = |problem| Error::from(PyIndexError::new_err(problem));
        if keys.len() > self.ndim() {
            return Err(out_of_range(format!("the array has only {} axes", self.ndim())));
        }
        let (mut offset, mut layout) = (0usize, self.layout.clone());
        // From the last, so that removing an axis does not move those still to come.
        for (axis, key) in keys.iter().enumerate().rev() {
            let (extent, stride) = (layout.shape[axis] as isize, layout.strides[axis]);
            let first = if let Ok(slice) = key.cast::<PySlice>() {
                let taken = slice.indices(extent)?;
                let step = usize::try_from(taken.step);
                let step = step.map_err(|_| Error::value("a slice's step must be positive"))?;
                layout.shape[axis] = taken.slicelength;
                layout.strides[axis] = stride.saturating_mul(step);
                taken.start
            } else {
                let index = key.extract::<isize>().ok().filter(|_| !key.is_instance_of::<PyBool>());
                let index = index.ok_or_else(|| Error::of_type("an index is an int or a slice"))?;
                if !(-extent..extent).contains(&index) {
                    return Err(out_of_range(format!("axis {axis} has no index {index}")));
                }
                layout.shape.remove(axis);
                layout.strides.remove(axis);
                index.rem_euclid(extent)
            };
            offset = offset.saturating_add((first as usize).saturating_mul(stride));
        }
        self.view(offset, layout)
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        if self.device.ordinal().is_some() {
            let place = self.device.name();
            return Err(Error::of_type(format!("the array is on {place}; copy it with .numpy()")));
        }
        let (numpy, options) = (py.import("numpy")?, PyDict::new(py));
        let shared = numpy.call_method1("from_dlpack", (self.clone(),))?;
        copy.map(|copy| options.set_item("copy", copy)).transpose()?;
        let convert = if copy.is_some() { "array" } else { "asarray" };
        Ok(numpy.call_method(convert, (shared, dtype), Some(&options))?)
    }

    /// A DLPack capsule. It waits for the work on the array, so that any `stream` may use it.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        let refuse = |problem: &str| Err(PyBufferError::new_err(problem.to_owned()).into());
        let (here, there) =
            (self.__dlpack_device__(), dl_device.unwrap_or(self.__dlpack_device__()));
        match (there.0, stream) {
            (_, None | Some(-1)) | (dlpack::CUDA, Some(1..)) => {}
            (dlpack::CUDA, _) => {
                return Err(Error::value("`stream` is None, -1, 1, 2 or a handle"));
            }
            _ => return Err(Error::value("`stream` is None for an array on the CPU")),
        }
        let device = match there {
            _ if there == here => self.device.clone(),
            _ if copy == Some(false) => return refuse("another device needs a copy"),
            (dlpack::CPU, 0) => Device::by_ordinal(py, None)?,
            _ => {
                return refuse(
                    "an array is exported on its own device or the CPU; use .to() first",
                );
            }
        };
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        if there != here || copy == Some(true) {
            return dlpack::export(py, &self.copy_to(py, &device, None)?, is_versioned, true);
        }
        if self.is_read_only && !is_versioned {
            return refuse("the array is read-only, which DLPack before 1.0 cannot say");
        }
        refuse_capture(&self.device)?;
        gil::detach(py, || self.device.get())?;
        dlpack::export(py, self, is_versioned, false)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.device.ordinal().map_or((dlpack::CPU, 0), |ordinal| (dlpack::CUDA, ordinal as i32))
    }

    fn __repr__(&self) -> String {
        let (shape, device) = (Shape(&self.layout.shape), self.device.name());
        format!("Array(shape={shape}, dtype={}, device='{device}')", self.dtype)
    }
}

impl Array {
    fn copy_to(&self, py: Python<'_>, device: &Device, stream: Option<&Stream>) -> Result<Self> {
        let on_host = device.ordinal().is_none();
        let worker = if on_host && self.device.ordinal().is_some() { &self.device } else { device };
        refuse_capture(&self.device)?;
        let mut call = Call::on(py, stream, Some(worker))?;
        let from = call.read_array("the array", self.clone());
        let storage: super::Storage = with_element!(self.dtype, T => {
            let from = from.span::<T>()?;
            call.run(|stream| {
                if on_host == worker.ordinal().is_none() {
                    return Ok(stream.duplicate(&from)?.into());
                }
                let mut to = device.get()?.stream()?.zeros::<T>(from.len())?;
                stream.copy(&from, &mut to)?;
                // This reports what the card has found, such as an index that is out of range.
                stream.synchronize()?;
                Ok(to.into())
            })?
        });
        Ok(Self::new(storage, self.layout.clone(), self.dtype, device))
    }
}

/// `lengths` with any -1 worked out, if they make a shape of `size` elements.
fn shape_for(size: usize, lengths: &[isize]) -> Option<Vec<usize>> {
    let open = lengths.iter().position(|&length| length == -1);
    let known =
        |(axis, &length)| if open == Some(axis) { Some(1) } else { usize::try_from(length).ok() };
    let mut shape: Vec<usize> = lengths.iter().enumerate().map(known).collect::<Option<_>>()?;
    let product = |shape: &[usize]| shape.iter().copied().try_fold(1, usize::checked_mul);
    if let Some(axis) = open {
        shape[axis] = size.checked_div(product(&shape)?)?;
    }
    (product(&shape)? == size).then_some(shape)
}

/// Fails while this thread captures work on `device`, whose arrays lack that work's results.
fn refuse_capture(device: &Device) -> Result<()> {
    match Stream::capturing().filter(|stream| stream.device().opened() == device.opened()) {
        Some(_) => Err(Error::runtime(
            "reading an array cannot be captured in a graph; do it before or after the capture",
        )),
        None => Ok(()),
    }
}
