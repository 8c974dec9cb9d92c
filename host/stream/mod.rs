//! Streams: the queues that all work goes through.

mod event;
mod foreign;
mod graph;
mod list;
mod operation;
mod transfer;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::backend::{Activity, Queue, lock};
use crate::{Device, Error, ErrorKind, Result};
pub use event::Event;
use graph::Captures;
pub use graph::Graph;
pub(crate) use list::{Branch, CommandList, ListOperation};
pub(crate) use operation::Operation;

/// A queue of work on one device. Its operations run in the order that they were given.
///
/// On a card an operation returns once it is queued, and streams run beside one another. A stream
/// waits by itself for other streams' conflicting work on the same buffers. On the CPU an
/// operation has ended when it returns. Clones are the same stream.
///
/// ```
/// let device = warpmill::Device::best()?;
/// let (first, second) = (device.stream()?, device.stream()?);
/// let source = first.upload(&[1u32, 2, 3])?;
/// let mut target = first.zeros(3)?;
/// first.copy(&source, &mut target)?;
/// assert_eq!(second.download(&target)?, [1, 2, 3]); // waits for the copy
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    device: Device,
    state: Mutex<State>,
}

struct State {
    queue: Queue,
    /// While a thread has one of these, its operations are kept instead of run.
    captures: Captures,
}

impl Device {
    /// A new stream on this device.
    pub fn stream(&self) -> Result<Stream> {
        let queue = self.0.queue().map_err(|error| error.during("stream").on(self))?;
        Ok(Stream::new(self.clone(), queue))
    }
}

impl Stream {
    fn new(device: Device, queue: Queue) -> Self {
        let state = Mutex::new(State { queue, captures: Captures::default() });
        Self(Arc::new(Shared { device, state }))
    }

    /// The device that this stream works on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Waits until everything queued here has ended.
    pub fn synchronize(&self) -> Result<()> {
        self.with_queue("synchronize", Queue::synchronize)
    }

    /// Starts to describe the operation called `name`.
    pub(crate) fn operation(&self, name: &'static str) -> Operation<'_> {
        Operation::new(self, name)
    }

    pub(crate) fn activity(&self) -> Activity {
        self.state().queue.activity()
    }

    /// Fails during a capture, which cannot hold `what`.
    pub(crate) fn refuse_capture(&self, name: &'static str, what: &'static str) -> Result<()> {
        if self.is_capturing() {
            Err(self.attribute(name, ErrorKind::Capture { what }))
        } else {
            Ok(())
        }
    }

    /// Does something that a graph cannot hold.
    pub(crate) fn with_queue<R>(
        &self,
        name: &'static str,
        work: impl FnOnce(&mut Queue) -> Result<R>,
    ) -> Result<R> {
        self.refuse_capture(name, "this call")?;
        work(&mut self.state().queue).map_err(|error| self.attribute(name, error))
    }

    /// Lends the queues of distinct streams that nobody captures on, for work that spans them.
    pub(crate) fn with_queues<'a, R>(
        streams: impl Iterator<Item = &'a Self>,
        work: impl FnOnce(Vec<&mut Queue>) -> R,
    ) -> R {
        let mut states: Vec<_> = streams.map(Self::state).collect();
        work(states.iter_mut().map(|state| &mut state.queue).collect())
    }

    /// Names `operation` and this stream's device in `error`.
    pub(crate) fn attribute(&self, operation: &'static str, error: impl Into<Error>) -> Error {
        error.into().during(operation).on(self.device())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a stream on {}", self.device())
    }
}
