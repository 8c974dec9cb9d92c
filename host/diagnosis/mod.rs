//! What a machine has to compute with, and what holds it back.

mod advice;
#[cfg(cuda)]
mod cuda;
mod json;
mod system;
mod text;

use std::path::Path;

use self::system::System;
use crate::Device;
use crate::backend::Processor;
use crate::backend::cpu::{Cores, available_memory};
use crate::parallel::Link;

/// A report on the CPU, the driver, the cards, their links and NVIDIA's libraries, with advice for
/// each problem found. It displays as text, and is what `warpmill doctor` prints.
///
/// Making one cannot fail: what does not work is part of the report. It runs a small kernel on
/// every card, and copies a pattern over every link.
///
/// ```
/// let diagnosis = warpmill::Diagnosis::new(&warpmill::Device::cpu());
/// println!("{diagnosis}");
/// ```
#[derive(Clone, Debug)]
pub struct Diagnosis {
    cpu: Cpu,
    system: System,
    cuda: Cuda,
}

#[derive(Clone, Debug)]
struct Cpu {
    /// The vector instructions in use, or why none can be.
    isa: Result<&'static str, String>,
    /// Those that it has, fastest first.
    isas: Vec<&'static str>,
    threads: usize,
    cores: usize,
    free_bytes: usize,
}

#[derive(Clone, Debug)]
struct Cuda {
    /// The newest CUDA that the driver supports, such as 12090, or why there is no driver.
    version: Result<u32, String>,
    simulated: bool,
    cards: Vec<Card>,
    links: Vec<Pair>,
    cublas: Library,
    nccl: Library,
}

#[derive(Clone, Debug, Default)]
struct Card {
    ordinal: usize,
    name: String,
    sm: u32,
    multiprocessors: u32,
    core_mhz: u32,
    memory_mhz: u32,
    total_bytes: usize,
    free_bytes: Option<usize>,
    /// From the clocks; in `f32`, without tensor cores.
    peak_gflops: f64,
    peak_gb_per_s: f64,
    /// The architectures of the PTX modules that it runs.
    ptx: Vec<u32>,
    /// Why it cannot be used.
    problem: Option<String>,
}

#[derive(Clone, Debug)]
struct Pair {
    from: usize,
    to: usize,
    /// What a test of their link found, or why it could not be made.
    link: Result<Link, String>,
}

#[derive(Clone, Debug, Default)]
struct Library {
    copies: Vec<LibraryCopy>,
    /// Why none is used, although a card could use one.
    problem: Option<String>,
}

#[derive(Clone, Debug)]
struct LibraryCopy {
    /// `None` for the simulator's stand-in.
    path: Option<String>,
    version: String,
    source: &'static str,
    /// The cards that would use it.
    used_by: Vec<usize>,
}

impl Diagnosis {
    /// Examines this machine. The CPU is described as `cpu` uses it, if that is a CPU device.
    pub fn new(cpu: &Device) -> Self {
        #[cfg(cuda)]
        let cuda = Cuda::examine(crate::backend::cuda::Platform::system());
        #[cfg(not(cuda))]
        let cuda = Cuda::without_driver(crate::device::WITHOUT_CUDA.into());
        Self::with(cpu, cuda)
    }

    /// The same, with a simulator's cards in place of the real ones.
    #[cfg(sim)]
    pub fn simulated(cpu: &Device, simulator: &crate::sim::Simulator) -> Self {
        Self::with(cpu, Cuda::examine(Ok(simulator.platform.clone())))
    }

    fn with(cpu: &Device, cuda: Cuda) -> Self {
        let all = Cores::all();
        #[allow(irrefutable_let_patterns, reason = "without CUDA there is no other device")]
        let used = if let Processor::Cpu(cores) = &cpu.0 { cores } else { &all };
        let cpu = Cpu {
            isa: used.isa().map(|isa| isa.name()).map_err(|error| error.to_string()),
            isas: Device::cpu_isas(),
            threads: used.threads,
            cores: all.threads,
            free_bytes: available_memory(),
        };
        Self { cpu, system: System::under(Path::new("/")), cuda }
    }
}

impl Cuda {
    fn without_driver(problem: String) -> Self {
        let (cards, links, cublas, nccl) = Default::default();
        Self { version: Err(problem), simulated: false, cards, links, cublas, nccl }
    }

    fn libraries(&self) -> [(&'static str, &Library); 2] {
        [("cuBLAS", &self.cublas), ("NCCL", &self.nccl)]
    }
}

/// 12090 is 12.9.
fn cuda_version(number: u32) -> String {
    format!("{}.{}", number / 1000, number % 1000 / 10)
}

fn gibibytes(bytes: usize) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
