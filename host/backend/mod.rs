//! The two backends, and the only place that asks which one a device has.

mod allocation;
pub(crate) mod command;
mod communicator;
pub(crate) mod cpu;
#[cfg(cuda)]
pub(crate) mod cuda;
mod link;
mod moment;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
mod processor;
mod queue;
mod ranks;
mod span;
mod stamp;

use std::sync::{Mutex, MutexGuard, PoisonError};

use warpmill_kernels_cpu::vector::HasKernels;

pub(crate) use allocation::{Access, Allocation, Place};
pub(crate) use communicator::Communicator;
pub use cpu::{try_to_vec, vec_with_room};
pub use link::Link;
pub(crate) use moment::Moment;
pub(crate) use processor::Processor;
pub(crate) use queue::{Queue, Recording, SideBranch};
pub(crate) use ranks::{Collective, RankInfo, Ranks};
pub(crate) use span::{MatrixSpan, Span};
pub(crate) use stamp::this_thread;

/// `items` in a vector, or an error where collecting them would abort for lack of memory.
pub(crate) fn vec_of<T>(items: impl ExactSizeIterator<Item = T>) -> crate::Result<Vec<T>> {
    let mut vec = vec_with_room(items.len())?;
    vec.extend(items);
    Ok(vec)
}

/// A number that both backends have kernels for: `f32` or `f64`.
pub(crate) trait Scalar: HasKernels {}

impl<T: HasKernels> Scalar for T {}

/// Locks even after a panic in the caller's code: no lock here guards a half-made state.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error for a refused allocation. Whatever was counted as `free`, the refusal shows that less
/// than `requested` is to be had in one piece.
pub(crate) fn out_of_memory(requested: usize, free: usize) -> crate::Error {
    crate::ErrorKind::OutOfMemory { requested, free: free.min(requested.saturating_sub(1)) }.into()
}

/// The work that a device has been asked for. The CPU counts each command as one kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Activity {
    pub kernels: u64,
    pub launch_calls: u64,
    pub host_syncs: u64,
    pub allocations: u64,
    pub host_to_device_bytes: u64,
}
