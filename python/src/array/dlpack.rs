//! DLPack's capsules. The library takes and lends flat tensors; shapes, strides and flags are added here.

use std::ffi::CStr;
use std::ptr::{self, NonNull};
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};
use warpmill::Buffer;
use warpmill::dlpack::{DLManagedTensor, DLManagedTensorVersioned, DLTensor, Managed};

use super::layout::MOST_AXES;
use super::{Array, Dtype, Layout, Storage, with_element};
use crate::backend::Stream;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::gil;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;

const READ_ONLY: u64 = 1;
const COPIED: u64 = 2;

/// A managed tensor, as a capsule holds it.
trait Capsuled: Managed {
    /// The capsule's name before it is consumed, and after.
    const NAMES: [&CStr; 2];

    /// The tensor and its flags, unless it is of a later major version.
    fn parts(&mut self) -> Option<(&mut DLTensor, Option<&mut u64>)>;
    fn destructor(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Capsuled for DLManagedTensorVersioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn parts(&mut self) -> Option<(&mut DLTensor, Option<&mut u64>)> {
        (self.version[0] == 1).then_some((&mut self.dl_tensor, Some(&mut self.flags)))
    }

    fn destructor(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Capsuled for DLManagedTensor {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn parts(&mut self) -> Option<(&mut DLTensor, Option<&mut u64>)> {
        Some((&mut self.dl_tensor, None))
    }

    fn destructor(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

/// The card that another library's array is on, or `None` for the CPU.
pub fn ordinal_of(object: &Bound<'_, PyAny>) -> Result<Option<usize>> {
    match object.getattr_opt(intern!(object.py(), "__dlpack_device__"))? {
        Some(method) => ordinal(method.call0()?.extract()?),
        None => Ok(None),
    }
}

fn ordinal(device: (i32, i32)) -> Result<Option<usize>> {
    match device {
        (CPU | CUDA_HOST, _) => Ok(None),
        (CUDA, ordinal @ 0..) => Ok(Some(ordinal as usize)),
        (kind, _) => {
            Err(Error::value(format!("DLPack's device type {kind} is not the CPU or CUDA")))
        }
    }
}

/// An array over `object`, a producer or a capsule, for `stream`'s next work.
pub fn import(name: &str, object: &Bound<'_, PyAny>, stream: &Stream) -> Result<Array> {
    let capsule = match object.is_instance_of::<PyCapsule>() {
        true => object.clone(),
        false => request(name, object, stream)?,
    };
    let imported = match consume::<DLManagedTensorVersioned>(name, &capsule, stream)? {
        None => consume::<DLManagedTensor>(name, &capsule, stream)?,
        array => array,
    };
    imported.ok_or_else(|| Error::value(format!("`{name}` is not an unused DLPack capsule")))
}

/// Asks a producer for a capsule. It makes `stream` wait for its own work on the array.
fn request<'py>(
    name: &str,
    object: &Bound<'py, PyAny>,
    stream: &Stream,
) -> Result<Bound<'py, PyAny>> {
    let py = object.py();
    let Some(method) = object.getattr_opt(intern!(py, "__dlpack__"))? else {
        let kind = object.get_type().name()?;
        return Err(Error::of_type(format!(
            "`{name}` must be an array with __dlpack__, not {kind}"
        )));
    };
    // PyTorch would lend such a view's memory, and say nothing of its sign.
    if let Some(is_negated) = object.getattr_opt(intern!(py, "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        return Err(Error::value(format!("`{name}` is negated lazily; call its resolve_neg()")));
    }
    let options = PyDict::new(py);
    if let Some(ordinal) = ordinal_of(object)? {
        check_card(name, ordinal, stream)?;
        options.set_item(intern!(py, "stream"), stream.dlpack_handle(py)?)?;
    }
    options.set_item(intern!(py, "max_version"), (1, 0))?;
    match method.call((), Some(&options)) {
        // A producer from before DLPack 1.0.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item("max_version")?;
            Ok(method.call((), Some(&options))?)
        }
        result => Ok(result?),
    }
}

fn check_card(name: &str, ordinal: usize, stream: &Stream) -> Result<()> {
    if stream.device().ordinal() == Some(ordinal) {
        return Ok(());
    }
    let ours = stream.device().name();
    Err(Error::value(format!("`{name}` is on cuda:{ordinal}, but the work is on {ours}")))
}

/// A flat tensor over the span of `original`, whose deleter it calls.
#[repr(C)]
struct Flat<M> {
    managed: DLManagedTensor,
    len: i64,
    original: NonNull<M>,
}

/// Takes the tensor from `capsule` if that holds an `M`. One that is refused stays the capsule's.
fn consume<M: Capsuled>(
    name: &str,
    capsule: &Bound<'_, PyAny>,
    stream: &Stream,
) -> Result<Option<Array>> {
    // SAFETY: the capsule is a live object, and the GIL is held.
    if unsafe { tensor_in::<M>(capsule.as_ptr()) }.is_none() {
        return Ok(None);
    }
    // This lets go of the GIL, so it comes before the capsule is read and marked.
    let host = Device::by_ordinal(capsule.py(), None)?;
    let (on_host, on_card) = (host.opened(), stream.get()?.device());
    // SAFETY: as above.
    let Some(mut original) = (unsafe { tensor_in::<M>(capsule.as_ptr()) }) else { return Ok(None) };
    // SAFETY: by its name the capsule holds a live `M`, which only its consumer uses.
    let parts = unsafe { original.as_mut() }.parts();
    let (&mut tensor, flags) = parts.ok_or_else(|| Error::value("only DLPack 1 is supported"))?;
    let is_read_only = flags.is_some_and(|flags| *flags & READ_ONLY != 0);
    // SAFETY: the producer vouches for the tensor.
    let (dtype, layout) = (Dtype::from_dlpack(tensor.dtype)?, unsafe { layout_of(&tensor) }?);
    let card = ordinal((tensor.device.device_type, tensor.device.device_id))?;
    card.map(|ordinal| check_card(name, ordinal, stream)).transpose()?;
    let (device, opened) =
        if card.is_some() { (stream.device(), on_card) } else { (&host, on_host) };

    let (strides, dtype_stored) = (ptr::null_mut(), dtype.stored().dlpack);
    let dl_tensor = DLTensor { ndim: 1, dtype: dtype_stored, strides, ..tensor };
    let deleter = Some(delete_flat::<M> as _);
    let managed = DLManagedTensor { dl_tensor, manager_ctx: ptr::null_mut(), deleter };
    let flat = Box::into_raw(Box::new(Flat { managed, len: layout.span() as i64, original }));
    // SAFETY: `flat` is ours, and starts with a tensor of memory that `original` keeps alive. DLPack
    // lets any thread call a deleter. After an error nobody else has `flat`.
    let storage = unsafe {
        (*flat).managed.dl_tensor.shape = &raw mut (*flat).len;
        let managed = NonNull::new_unchecked(flat).cast::<DLManagedTensor>();
        with_element!(dtype, T => Buffer::<T>::from_dlpack(opened, managed).map(Storage::from))
            .inspect_err(|_| drop(Box::from_raw(flat)))?
    };
    // SAFETY: the name is static, and the call cannot fail on a valid capsule.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr()) };
    Ok(Some(Array { is_read_only, ..Array::new(storage, layout, dtype, device) }))
}

/// # Safety
/// `tensor`'s shape and strides are as DLPack describes.
unsafe fn layout_of(tensor: &DLTensor) -> Result<Layout> {
    let malformed = || Error::value("the DLPack tensor has no valid shape");
    let axes =
        usize::try_from(tensor.ndim).ok().filter(|&it| it <= MOST_AXES).ok_or_else(malformed)?;
    // SAFETY: each is null or has a number for each axis.
    let list =
        |first: *mut i64| (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, axes) });
    let shape = list(tensor.shape).or((axes == 0).then_some(&[])).ok_or_else(malformed)?;
    let shape = shape.iter().map(|&extent| usize::try_from(extent).map_err(|_| malformed()));
    let shape = shape.collect::<Result<Vec<_>>>()?;
    list(tensor.strides)
        .map_or_else(|| Layout::contiguous(&shape), |it| Layout::strided(&shape, it))
}

/// A capsule of `array`, once the work on it has ended.
pub fn export<'py>(
    py: Python<'py>,
    array: &Array,
    is_versioned: bool,
    is_copy: bool,
) -> Result<Bound<'py, PyAny>> {
    let flags = if array.is_read_only { READ_ONLY } else { 0 } | if is_copy { COPIED } else { 0 };
    match is_versioned {
        true => export_as::<DLManagedTensorVersioned>(py, array, flags),
        false => export_as::<DLManagedTensor>(py, array, flags),
    }
}

fn export_as<'py, M: Capsuled>(
    py: Python<'py>,
    array: &Array,
    flags: u64,
) -> Result<Bound<'py, PyAny>> {
    let Layout { shape, strides } = &array.layout;
    // As many axes as the array has, so that the tensor has room for its shape and strides.
    let mut flat = vec![1; shape.len()];
    flat.iter_mut().take(1).for_each(|extent| *extent = array.layout.span());
    let address = gil::detach(py, || {
        with_element!(array.dtype, T => {
            // SAFETY: the elements are not touched here, and the consumer is told if they are read-only.
            let buffer = unsafe { array.alias::<T>() };
            let buffer = buffer.ok_or_else(|| Error::runtime("the array is outside its memory"))?;
            Ok::<_, Error>(buffer.to_dlpack::<M>(&flat)?.as_ptr().expose_provenance())
        })
    })?;
    let managed = ptr::with_exposed_provenance_mut::<M>(address);
    // SAFETY: the tensor is new and ours alone, with a number for each axis in both lists. It
    // becomes the capsule's, or is deleted.
    unsafe {
        if let Some((tensor, own_flags)) = (*managed).parts() {
            tensor.dtype = array.dtype.dlpack;
            own_flags.into_iter().for_each(|own| *own = flags);
            for axis in 0..shape.len() {
                *tensor.shape.add(axis) = shape[axis] as i64;
                *tensor.strides.add(axis) = strides[axis] as i64;
            }
        }
        let capsule = ffi::PyCapsule_New(managed.cast(), M::NAMES[0].as_ptr(), Some(destroy::<M>));
        Ok(Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(managed))?)
    }
}

/// # Safety
/// `object` is a Python object, and the GIL is held.
unsafe fn tensor_in<M: Capsuled>(object: *mut ffi::PyObject) -> Option<NonNull<M>> {
    let name = M::NAMES[0].as_ptr();
    // SAFETY: passed on from the caller. Neither call sets an exception.
    unsafe {
        let is_valid = ffi::PyCapsule_IsValid(object, name) != 0;
        is_valid.then(|| NonNull::new(ffi::PyCapsule_GetPointer(object, name).cast()))?
    }
}

/// Deletes the tensor of a capsule that nobody has consumed.
unsafe extern "C" fn destroy<M: Capsuled>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this once, with the GIL, and an unused capsule owns its tensor.
    unsafe { tensor_in::<M>(capsule).into_iter().for_each(|managed| delete(managed.as_ptr())) }
}

unsafe extern "C" fn delete_flat<M: Capsuled>(flat: *mut DLManagedTensor) {
    // SAFETY: `consume` leaked this box and took over the original, and a deleter is called once.
    unsafe { delete(Box::from_raw(flat.cast::<Flat<M>>()).original.as_ptr()) }
}

/// # Safety
/// `managed` is live, and the caller's to delete.
unsafe fn delete<M: Capsuled>(managed: *mut M) {
    // SAFETY: passed on from the caller.
    unsafe { (*managed).destructor().into_iter().for_each(|delete| delete(managed)) }
}
