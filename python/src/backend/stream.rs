//! Streams and events.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ptr;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::graph::{self, Graph};
use crate::array::Array;
use crate::device::{Device, forked};
use crate::error::{Error, Result};
use crate::process::Process;
use crate::{gil, lock};

/// The most calls whose operands a shared stream keeps alive. Further ahead than this, the host waits.
const MOST_PENDING: usize = 64;

/// DLPack's number for the legacy default stream.
const LEGACY_DEFAULT: usize = 1;

/// Each device's own stream, and the streams of other libraries. The second stay for good, with
/// their owners, since any array that one has worked on may still ask it whether it is done.
static DEFAULTS: Mutex<Vec<Stream>> = Mutex::new(Vec::new());
static SHARED: Mutex<Vec<(usize, Stream, Py<PyAny>)>> = Mutex::new(Vec::new());

thread_local!(static CURRENT: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) });

/// A queue of work on `device`. Within `with stream:` it is this thread's default there.
///
/// On a card an operation returns once it is queued, and a stream waits by itself for other
/// streams' conflicting work on the same `Array`. On the CPU an operation has ended when it returns.
#[pyclass(frozen, module = "warpmill")]
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    stream: warpmill::Stream,
    device: Device,
    process: Process,
    /// For another library's stream: its arrays that queued work still uses.
    pending: Option<Mutex<VecDeque<InUse>>>,
}

/// Arrays, and the event that ends the work on them.
type InUse = (warpmill::Event, Vec<Array>);

impl Stream {
    pub fn over(stream: warpmill::Stream, device: &Device, is_shared: bool) -> Self {
        let (process, pending) = (Process::current(), is_shared.then(Mutex::default));
        Self(Arc::new(Inner { stream, device: device.clone(), process, pending }))
    }

    /// The stream of the innermost `with` block, or capture.
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(|streams| streams.last().cloned())
    }

    /// That stream, if this thread is capturing it. It takes even the work that is elsewhere, as an
    /// error: that must not run once, and never again.
    pub fn capturing() -> Option<Self> {
        Self::current().filter(graph::is_capturing)
    }

    pub fn default_of(py: Python<'_>, device: &Device) -> Result<Self> {
        gil::detach(py, || {
            let (device, mut all) = (device.in_this_process()?, lock(&DEFAULTS));
            if let Some(stream) = all.iter().find(|stream| stream.device().is_same(&device)) {
                return Ok(stream.clone());
            }
            let stream = Self::over(device.opened().stream()?, &device, false);
            all.push(stream.clone());
            Ok(stream)
        })
    }

    /// The library's stream. In a child of `fork`, a card's is an error.
    pub fn get(&self) -> Result<&warpmill::Stream> {
        match self.0.process.is_current() || self.device().ordinal().is_none() {
            true => Ok(&self.0.stream),
            false => Err(forked()),
        }
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What `__dlpack__` is told. A simulated stream's handle means nothing to a real driver.
    pub fn dlpack_handle(&self, py: Python<'_>) -> Result<usize> {
        let stream = self.get()?;
        let handle = gil::detach(py, || stream.as_raw().addr());
        Ok(if handle == 0 || stream.device().is_simulated() { LEGACY_DEFAULT } else { handle })
    }

    /// Sees to it that other libraries' `arrays` outlive the queued work, and that their owners' next
    /// use follows it: by waiting, unless this is their stream. Gives back earlier ones that are done.
    pub fn keep_until_done(&self, arrays: &[Array]) -> Result<Vec<Array>> {
        let (stream, mut ended) = (self.get()?, Vec::new());
        let Some(pending) = &self.0.pending else {
            return Ok(stream.synchronize().map(|()| ended)?);
        };
        let mut pending = lock(pending);
        while let Some((event, _)) = pending.front() {
            if pending.len() >= MOST_PENDING {
                event.synchronize()?;
            } else if !event.is_done()? {
                break;
            }
            ended.extend(pending.pop_front().into_iter().flat_map(|(_, arrays)| arrays));
        }
        pending.push_back((stream.record()?, arrays.to_vec()));
        Ok(ended)
    }

    pub fn enter(&self) {
        CURRENT.with_borrow_mut(|streams| streams.push(self.clone()));
    }

    pub fn exit(&self) {
        let _left = CURRENT.with_borrow_mut(|streams| {
            streams.iter().rposition(|stream| stream.is(self)).map(|at| streams.remove(at))
        });
    }
}

#[pymethods]
impl Stream {
    #[new]
    #[pyo3(signature = (device = None))]
    fn new(py: Python<'_>, device: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let device = Device::new(py, device, None)?;
        gil::detach(py, || Ok(Self::over(device.get()?.stream()?, &device, false)))
    }

    /// A stream that queues its work on `other`, a CUDA stream of PyTorch, CuPy or any library with
    /// `__cuda_stream__`. Calls on it do not wait for that library's arrays.
    ///
    /// `device` is the stream's card; by default the one that it names, or card 0. `other` is kept for good.
    #[staticmethod]
    #[pyo3(signature = (other, device = None))]
    fn wrap(other: &Bound<'_, PyAny>, device: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let py = other.py();
        let handle: usize = if let Some(protocol) = other.getattr_opt("__cuda_stream__")? {
            let pair = if protocol.is_callable() { protocol.call0()? } else { protocol };
            pair.get_item(1)?.extract()?
        } else if let Some(handle) = other.getattr_opt("cuda_stream")?.or(other.getattr_opt("ptr")?)
        {
            handle.extract()?
        } else {
            return Err(Error::of_type("`other` is not a CUDA stream: it has no __cuda_stream__"));
        };
        let device = match device.cloned().or(other.getattr_opt("device")?) {
            Some(device) => Device::new(py, Some(&device), None)?,
            None => {
                // CuPy's null stream has -1.
                let ordinal = other.getattr_opt("device_id")?.and_then(|id| id.extract().ok());
                Device::by_ordinal(py, ordinal.or(Some(0)))?
            }
        };
        if device.ordinal().is_none() {
            return Err(Error::value("only a card's stream can be wrapped"));
        }
        let owner = other.clone().unbind();
        gil::detach(py, || {
            let (opened, mut all) = (device.get()?, lock(&SHARED));
            if let Some(known) =
                all.iter().find(|it| it.0 == handle && it.1.device().is_same(&device))
            {
                return Ok(known.1.clone());
            }
            // SAFETY: by the protocol it is a stream that lives as long as its owner, which is kept.
            let stream = unsafe {
                warpmill::Stream::from_raw(&opened, ptr::with_exposed_provenance_mut(handle))
            }?;
            let stream = Self::over(stream, &device, true);
            all.push((handle, stream.clone(), owner));
            Ok(stream)
        })
    }

    /// The device that it works on.
    #[getter(device)]
    fn get_device(&self) -> Device {
        self.device().clone()
    }

    /// Waits until everything queued here has ended.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        let _ended = gil::detach(py, || {
            // Taken first, as another thread may queue more meanwhile.
            let ended = self.0.pending.as_ref().map(|pending| std::mem::take(&mut *lock(pending)));
            self.get()?.synchronize().map(|()| ended).map_err(Error::from)
        })?;
        Ok(())
    }

    /// Marks the end of the work queued so far.
    fn record(&self, py: Python<'_>) -> Result<Event> {
        gil::detach(py, || Ok(Event { event: self.get()?.record()?, stream: self.clone() }))
    }

    /// Makes this stream's later work start after `event`.
    fn wait(&self, py: Python<'_>, event: &Event) -> Result<()> {
        gil::detach(py, || Ok(self.get()?.wait(event.get()?)?))
    }

    /// Calls `work`, and collects its operations on this stream into a graph without running them.
    ///
    /// This is the default stream meanwhile. Waiting, and copies with the host, are errors.
    fn capture(&self, work: &Bound<'_, PyAny>) -> Result<Graph> {
        graph::capture(self, work)
    }

    fn __cuda_stream__(&self, py: Python<'_>) -> Result<(u32, usize)> {
        if self.device().ordinal().is_none() {
            return Err(Error::of_type("a stream on the CPU is not a CUDA stream"));
        }
        gil::detach(py, || Ok((0, self.get()?.as_raw().expose_provenance())))
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this.get().enter();
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.exit();
    }

    fn __repr__(&self) -> String {
        format!("Stream('{}')", self.device().name())
    }
}

/// A point in a stream's work, made by `Stream.record`.
#[pyclass(frozen, module = "warpmill")]
pub struct Event {
    event: warpmill::Event,
    stream: Stream,
}

impl Event {
    fn get(&self) -> Result<&warpmill::Event> {
        self.stream.get().map(|_| &self.event)
    }
}

#[pymethods]
impl Event {
    /// Whether the stream has got this far.
    fn is_done(&self, py: Python<'_>) -> Result<bool> {
        gil::detach(py, || Ok(self.get()?.is_done()?))
    }

    /// Waits until the stream has got this far.
    fn synchronize(&self, py: Python<'_>) -> Result<()> {
        gil::detach(py, || Ok(self.get()?.synchronize()?))
    }

    /// The seconds from `earlier` to this event on their device's clock, once both have happened.
    fn since(&self, py: Python<'_>, earlier: &Self) -> Result<f64> {
        gil::detach(py, || Ok(self.get()?.since(earlier.get()?)?.as_secs_f64()))
    }
}
