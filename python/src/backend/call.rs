//! One call into the library: its stream, its operands, and the work without the GIL.

use pyo3::prelude::*;

use super::claims::{self, Claim};
use super::{Operand, Stream, graph};
use crate::array::{Array, Dtype, Layout, dlpack, with_element};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::gil;

pub struct Call<'py> {
    py: Python<'py>,
    pub stream: Stream,
    claims: Vec<Claim>,
    /// Other libraries' arrays, which must outlive the work.
    borrowed: Vec<Array>,
}

impl<'py> Call<'py> {
    /// On `stream`; or on the thread's current one, if that suits `device`; or on `device`'s own.
    pub fn on(py: Python<'py>, stream: Option<&Stream>, device: Option<&Device>) -> Result<Self> {
        let is_there =
            |stream: &Stream| device.is_none_or(|it| it.opened() == stream.device().opened());
        if let (Some(stream), Some(device)) = (stream.filter(|it| !is_there(it)), device) {
            let (theirs, ours) = (stream.device().name(), device.name());
            return Err(Error::value(format!(
                "the stream is on {theirs}, but the work is on {ours}"
            )));
        }
        Self::new(
            py,
            match (stream.cloned().or_else(|| Stream::current().filter(is_there)), device) {
                (Some(stream), _) => stream,
                (None, Some(device)) => Stream::default_of(py, device)?,
                (None, None) => Stream::default_of(py, &Device::new(py, None, None)?)?,
            },
        )
    }

    /// The same, for the device that `operands` are on: a card, if any is on one.
    pub fn for_operands<'a>(
        py: Python<'py>,
        stream: Option<&Stream>,
        operands: impl IntoIterator<Item = &'a Bound<'py, PyAny>>,
    ) -> Result<Self>
    where
        'py: 'a,
    {
        if let Some(stream) = stream.cloned().or_else(Stream::capturing) {
            return Self::new(py, stream);
        }
        let (mut ours, mut card) = (None::<&Device>, None);
        for operand in operands {
            match operand.cast::<Array>().map(|array| &array.get().device) {
                Ok(device) if device.ordinal().is_some() => {
                    return Self::on(py, None, Some(device));
                }
                Ok(device) => ours = ours.or(Some(device)),
                Err(_) => card = card.or(dlpack::ordinal_of(operand)?),
            }
        }
        match Stream::current().filter(|stream| stream.device().ordinal() == card) {
            Some(stream) => Self::new(py, stream),
            None if card.is_none() && ours.is_some() => Self::on(py, None, ours),
            None => Self::on(py, None, Some(&Device::by_ordinal(py, card)?)),
        }
    }

    fn new(py: Python<'py>, stream: Stream) -> Result<Self> {
        stream.get()?;
        Ok(Self { py, stream, claims: Vec::new(), borrowed: Vec::new() })
    }

    /// An input: an `Array`, or any other library's.
    pub fn read(&mut self, name: &'static str, object: &Bound<'_, PyAny>) -> Result<Operand> {
        let array = self.take(name, object)?;
        Ok(self.read_array(name, array))
    }

    pub fn read_array(&mut self, name: &'static str, array: Array) -> Operand {
        self.claim(name, array, false)
    }

    /// An output.
    pub fn write(&mut self, name: &'static str, object: &Bound<'_, PyAny>) -> Result<Operand> {
        match self.take(name, object)? {
            array if array.is_read_only => Err(Error::value(format!("`{name}` is read-only"))),
            array => Ok(self.claim(name, array, true)),
        }
    }

    /// `out`, which must have `shape`, or else a new array. The second is what Python gets back.
    pub fn output(
        &mut self,
        out: Option<&Bound<'py, PyAny>>,
        shape: &[usize],
        dtype: Dtype,
    ) -> Result<(Operand, Bound<'py, PyAny>)> {
        let out = match out {
            Some(out) => out.clone(),
            None => Bound::new(self.py, self.zeros(shape, dtype)?)?.into_any(),
        };
        let operand = self.write("out", &out)?;
        operand.require_shape(shape)?;
        Ok((operand, out))
    }

    pub fn zeros(&self, shape: &[usize], dtype: Dtype) -> Result<Array> {
        let (layout, stream, device) =
            (Layout::contiguous(shape)?, self.stream.get()?, self.stream.device());
        gil::detach(
            self.py,
            || with_element!(dtype, T => Ok(Array::new(stream.zeros::<T>(layout.size())?, layout, dtype, device))),
        )
    }

    /// Does `work`, the only place where the operands' buffers may be used.
    pub fn run<T: Send>(
        self,
        work: impl FnOnce(&warpmill::Stream) -> Result<T> + Send,
    ) -> Result<T> {
        let Self { py, stream, claims, borrowed } = self;
        let is_captured = graph::note_claims(&stream, &claims);
        // What has ended is dropped with the GIL, which its deleters would otherwise wait for.
        let (result, _ended) = gil::detach(py, || {
            let _held = claims::hold(&claims);
            let result = work(stream.get()?)?;
            let is_queued =
                !is_captured && !borrowed.is_empty() && stream.device().ordinal().is_some();
            Ok::<_, Error>((
                result,
                if is_queued { stream.keep_until_done(&borrowed)? } else { Vec::new() },
            ))
        })?;
        Ok(result)
    }

    fn take(&mut self, name: &str, object: &Bound<'_, PyAny>) -> Result<Array> {
        if let Ok(array) = object.cast::<Array>() {
            return Ok(array.get().clone());
        }
        let array = dlpack::import(name, object, &self.stream)?;
        self.borrowed.push(array.clone());
        Ok(array)
    }

    fn claim(&mut self, name: &'static str, array: Array, writes: bool) -> Operand {
        self.claims.extend(array.host_addresses().map(|addresses| Claim { addresses, writes }));
        Operand::new(name, array)
    }
}
