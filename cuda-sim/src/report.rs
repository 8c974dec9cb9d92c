//! What a machine can tell about the program that used it.

use std::collections::BTreeMap;
use std::fmt;

use crate::{KernelCounters, KernelFault, Traffic};

/// A broken contract. A card might have let it pass.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// Which one.
    pub kind: FaultKind,
    /// The `CUresult` that the program got for it.
    pub code: u32,
    /// What happened, and where.
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// The contracts that the simulator enforces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// A running kernel broke a rule.
    Kernel(KernelFault),
    /// A launch was beyond the limits of the card or of the kernel.
    LaunchLimit,
    /// The PTX is invalid, or too new for the card or the driver.
    Module,
    /// Two streams, or a stream and the host, used the same memory with nothing to order them.
    Race,
    /// Memory or a module was released before the host had waited for the work that uses it.
    FreedInUse,
    /// A copy to the host, cuBLAS or NCCL read device memory that was never written.
    UnwrittenRead,
    /// No context was current, or not the one that the call needed.
    Context,
    /// A handle was stale, or of the wrong kind.
    Handle,
    /// An argument was invalid, such as a copy past the end of its allocation.
    Argument,
    /// A rule of stream capture was broken.
    Capture,
    /// NCCL's ranks disagreed, shared a device, or were driven by one thread without a group.
    Collective,
    /// The host waited for something that would never happen.
    Deadlock,
}

/// Something that the program made and has not released.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leak {
    /// Such as `device memory`, `stream` or `context`.
    pub what: &'static str,
    /// The device that it belongs to.
    pub device: usize,
    /// Its size if it is memory, and otherwise zero.
    pub bytes: usize,
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.bytes > 0 {
            write!(f, "{} bytes of ", self.bytes)?;
        }
        write!(f, "{} on device {}", self.what, self.device)
    }
}

/// What a machine has done, on all its cards together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Calls to the driver, cuBLAS and NCCL.
    pub calls: u64,
    /// Kernels launched one by one, outside any graph.
    pub launches: u64,
    /// Graphs launched.
    pub graph_launches: u64,
    /// The nodes on the longest path through each of those, which a card could not overlap.
    pub chained_nodes: u64,
    /// Waits of the host for a stream, an event, a context or a synchronous copy.
    pub host_synchronizations: u64,
    /// Allocations of device and of pinned memory.
    pub allocations: u64,
    /// Bytes copied from the host.
    pub bytes_to_device: u64,
    /// Bytes copied to the host.
    pub bytes_to_host: u64,
    /// Bytes copied from one place in a device to another.
    pub bytes_within_devices: u64,
    /// Bytes copied from one device to another, but not by NCCL.
    pub bytes_between_devices: u64,
    /// Matrix products that cuBLAS computed.
    pub cublas_products: u64,
    /// NCCL operations completed, each counted once for all its ranks.
    pub collectives: u64,
    /// Injected failures that have fired.
    pub injected_failures: u64,
    /// The kernels that ran, in graphs too, by name.
    pub kernels: BTreeMap<String, KernelRuns>,
}

impl Counters {
    /// How many kernels ran, in graphs too.
    pub fn kernel_runs(&self) -> u64 {
        self.kernels.values().map(|kernel| kernel.runs).sum()
    }

    /// The memory traffic of all kernels.
    pub fn traffic(&self) -> Traffic {
        let mut total = Traffic::default();
        self.kernels.values().for_each(|kernel| total += kernel.work.traffic);
        total
    }
}

/// All the runs of one kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelRuns {
    /// How many there were.
    pub runs: u64,
    /// What they did together.
    pub work: KernelCounters,
    /// The most shared memory that a block had, static and dynamic.
    pub shared_bytes: usize,
}
