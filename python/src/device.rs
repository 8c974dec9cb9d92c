//! Devices by name, each opened once in a process.

use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, OnceLock};

use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::error::{Error, Result};
use crate::process::Process;
use crate::{gil, lock};

const FORKED: &str = "CUDA cannot be used in a child of fork() once the parent has used it; start \
                      processes with the 'spawn' method, or use device='cpu'";

/// Every device so far. None is ever dropped: in a child, a pool would wait for threads that are gone.
static OPENED: Mutex<Vec<(Name, Process, warpmill::Device)>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Cpu { threads: Option<usize> },
    Cuda(usize),
    Simulated(String),
}

/// The CPU, or one CUDA card.
///
/// `name` is "cpu", "cuda", "cuda:1", "sim:h100" for a simulated card, a `torch.device` or a
/// `Device`. None or "auto" is the fastest card, or else the CPU. The CPU has `threads` threads: by
/// default `OMP_NUM_THREADS`, and at most one for each core.
#[pyclass(frozen, module = "warpmill")]
#[derive(Clone)]
pub struct Device {
    name: Name,
    process: Process,
    opened: warpmill::Device,
}

impl Device {
    /// The library's device. In a child of `fork` the CPU has new threads, and a card is an error.
    pub fn get(&self) -> Result<warpmill::Device> {
        Ok(self.in_this_process()?.opened)
    }

    pub fn in_this_process(&self) -> Result<Self> {
        match &self.name {
            _ if self.process.is_current() => Ok(self.clone()),
            Name::Cpu { .. } => Self::open(self.name.clone()),
            _ => Err(forked()),
        }
    }

    /// The library's device as it was opened, perhaps by the parent process.
    pub fn opened(&self) -> &warpmill::Device {
        &self.opened
    }

    /// The real card with this number, or the CPU.
    pub fn by_ordinal(py: Python<'_>, ordinal: Option<usize>) -> Result<Self> {
        static CPU: Mutex<Option<Device>> = Mutex::new(None);
        if let Some(ordinal) = ordinal {
            return gil::detach(py, || Self::open(Name::Cuda(ordinal)));
        }
        // Every operand in host memory asks. The GIL orders this lock with `fork`.
        let known = lock(&CPU).clone().filter(|cpu| cpu.process.is_current());
        known.map_or_else(
            || {
                let cpu = gil::detach(py, || Self::open(Name::Cpu { threads: None }))?;
                Ok(lock(&CPU).insert(cpu).clone())
            },
            Ok,
        )
    }

    /// Whether the two are equal in their threads and their process too.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.name, self.process) == (&other.name, other.process)
    }

    fn open(name: Name) -> Result<Self> {
        let process = Process::current();
        let mut all = lock(&OPENED);
        let key = match name {
            Name::Cpu { threads: None } => Name::Cpu { threads: Some(default_threads()) },
            _ => name.clone(),
        };
        if let Some((.., opened)) = all.iter().find(|it| it.0 == key && it.1 == process) {
            return Ok(Self { name, process, opened: opened.clone() });
        }
        let is_kin = |other: &Name| std::mem::discriminant(other) == std::mem::discriminant(&key);
        let opened = match &key {
            Name::Cpu { threads } => warpmill::Device::cpu_with_threads(threads.unwrap_or(1))?,
            _ if all.iter().any(|it| is_kin(&it.0) && it.1 != process) => {
                return Err(forked());
            }
            // Another library may have used CUDA before the fork.
            Name::Cuda(ordinal) if !process.is_first() => warpmill::Device::cuda(*ordinal)
                .map_err(|error| Error::runtime(format!("{error}. {FORKED}")))?,
            Name::Cuda(ordinal) => warpmill::Device::cuda(*ordinal)?,
            Name::Simulated(card) => simulate(card)?,
        };
        all.push((key, process, opened.clone()));
        Ok(Self { name, process, opened })
    }

    /// The fastest card, or the CPU, and what kept a better one from being used.
    fn best(threads: Option<usize>) -> Result<(Self, Vec<String>)> {
        static CHOICE: Mutex<Option<Option<usize>>> = Mutex::new(None);
        let mut choice = lock(&CHOICE);
        // Keeps the card's context until `open` has it.
        let found = choice.is_none().then(warpmill::Device::best_with_warnings);
        let mut warnings: Vec<_> =
            found.iter().flat_map(|it| &it.1).map(|it| it.to_string()).collect();
        let ordinal = *choice.get_or_insert_with(|| found.as_ref().and_then(|it| it.0.ordinal()));
        match ordinal.map(|ordinal| Self::open(Name::Cuda(ordinal))) {
            Some(Ok(card)) => return Ok((card, warnings)),
            Some(Err(error)) if Process::current().is_first() => return Err(error),
            Some(Err(_)) => warnings.push(FORKED.into()),
            None => {}
        }
        Ok((Self::open(Name::Cpu { threads })?, warnings))
    }
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name = None, threads = None))]
    pub fn new(
        py: Python<'_>,
        name: Option<&Bound<'_, PyAny>>,
        threads: Option<usize>,
    ) -> Result<Self> {
        let text = match name.filter(|name| !name.is_none()) {
            None => "auto".into(),
            Some(name) => match name.cast::<Self>() {
                Ok(device) if threads.is_none() => return Ok(device.get().clone()),
                Ok(device) => device.get().name(),
                Err(_) => name.str()?.to_string(),
            },
        };
        let name = match text.split_once(':').unwrap_or((&text, "0")) {
            ("auto", "0") => {
                let (device, warnings) = gil::detach(py, || Self::best(threads))?;
                for warning in warnings {
                    let text = format!("{warning}. Using {} instead", device.opened);
                    let text = CString::new(text).unwrap_or_default();
                    PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &text, 1)?;
                }
                return Ok(device);
            }
            ("cpu", "0") => Some(Name::Cpu { threads }),
            ("cuda", ordinal) => ordinal.parse().ok().map(Name::Cuda),
            ("sim", card) => Some(Name::Simulated(card.into())),
            _ => None,
        };
        let known = "use 'auto', 'cpu', 'cuda', 'cuda:1' or 'sim:h100'";
        let name =
            name.ok_or_else(|| Error::value(format!("'{text}' is not a device; {known}")))?;
        gil::detach(py, || Self::open(name))
    }

    /// "cpu", "cuda:0" or "sim:h100".
    #[getter]
    pub fn name(&self) -> String {
        match &self.name {
            Name::Cpu { .. } => "cpu".into(),
            Name::Cuda(ordinal) => format!("cuda:{ordinal}"),
            Name::Simulated(card) => format!("sim:{card}"),
        }
    }

    /// The card's number, or None for the CPU.
    #[getter]
    pub fn ordinal(&self) -> Option<usize> {
        self.opened.ordinal()
    }

    /// The number of CUDA cards: zero where there is no driver.
    #[staticmethod]
    fn cuda_count(py: Python<'_>) -> usize {
        gil::detach(py, warpmill::Device::cuda_count)
    }

    /// The bytes that can still be allocated.
    fn free_memory(&self, py: Python<'_>) -> Result<usize> {
        gil::detach(py, || Ok(self.get()?.free_memory()?))
    }

    /// Gives the memory of dropped arrays back to the driver, for other libraries to use.
    fn release_cached_memory(&self, py: Python<'_>) -> Result<()> {
        gil::detach(py, || Ok(self.get()?.release_cached_memory()?))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.opened == other.opened
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.name().hash(&mut hasher);
        hasher.finish()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String, Option<usize>)) {
        let threads = if let Name::Cpu { threads } = self.name { threads } else { None };
        (py.get_type::<Self>(), (self.name(), threads))
    }

    fn __str__(&self) -> String {
        self.opened.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Device('{}')", self.name())
    }
}

/// The error for a card in a child of `fork`.
pub fn forked() -> Error {
    Error::runtime(FORKED)
}

/// A thread for each core, or as few as `OMP_NUM_THREADS` says, which joblib sets in its workers.
fn default_threads() -> usize {
    // Finding them reads the cgroup's files.
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from));
    let limit = std::env::var("OMP_NUM_THREADS").ok();
    let limit = limit.and_then(|list| list.split(',').next()?.trim().parse().ok());
    limit.filter(|&limit| limit > 0).map_or(cores, |limit| cores.min(limit))
}

#[cfg(sim)]
fn simulate(card: &str) -> Result<warpmill::Device> {
    Ok(warpmill::sim::Simulator::new([card])?.device(0)?)
}

#[cfg(not(sim))]
fn simulate(card: &str) -> Result<warpmill::Device> {
    Err(Error::runtime(format!("cannot simulate {card}: that needs 64-bit Linux")))
}
