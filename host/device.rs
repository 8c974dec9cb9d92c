//! Choosing a device.

use std::fmt;

#[cfg(cuda)]
use crate::backend::cuda::Platform;
use crate::backend::{Processor, cpu::Cores};
use crate::{Precision, Result};

/// Why a build for the CPU alone has no cards.
#[cfg(not(cuda))]
pub(crate) const WITHOUT_CUDA: &str =
    "this build has no CUDA, which needs 64-bit Linux and warpmill's `cuda` feature";

/// The CPU, or one CUDA card. Clones are cheap, and name the same device.
///
/// ```
/// use warpmill::Device;
///
/// let device = Device::best()?;
/// println!("computing on {device}");
/// let stream = device.stream()?;
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Processor);

impl Device {
    /// The CPU, with a thread for each core that the process's affinity and cgroup allow.
    pub fn cpu() -> Self {
        Self(Processor::Cpu(Cores::all()))
    }

    /// The CPU with `threads` threads. Results do not depend on their number.
    pub fn cpu_with_threads(threads: usize) -> Result<Self> {
        Ok(Self(Processor::Cpu(Cores::new(threads, None)?)))
    }

    /// The CPU, held to one of [`Self::cpu_isas`]. The variable `WARPMILL_ISA` does the same for
    /// the other CPU devices.
    pub fn cpu_with_isa(threads: usize, isa: &str) -> Result<Self> {
        Ok(Self(Processor::Cpu(Cores::new(threads, Some(isa))?)))
    }

    /// The CPU on another runtime's threads.
    ///
    /// # Safety
    /// As for [`warpmill_kernels_cpu::Pool::borrowed`].
    #[doc(hidden)]
    pub unsafe fn cpu_with_borrowed_threads(
        threads: usize,
        region: warpmill_kernels_cpu::ParallelRegion,
    ) -> Result<Self> {
        // SAFETY: passed on from the caller.
        Ok(Self(Processor::Cpu(unsafe { Cores::borrowed(threads, region) }?)))
    }

    /// Those of `avx512`, `avx2`, `neon` and `portable` that this processor can run.
    pub fn cpu_isas() -> Vec<&'static str> {
        warpmill_kernels_cpu::Isa::available().map(|isa| isa.name()).collect()
    }

    /// The CUDA card numbered `ordinal`, counting those that `CUDA_VISIBLE_DEVICES` shows.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        #[cfg(cuda)]
        return Ok(Self(Processor::Cuda(Platform::system()?.open(ordinal)?)));
        #[cfg(not(cuda))]
        Err(crate::Error::unavailable(format!("cannot use GPU {ordinal}: {WITHOUT_CUDA}")))
    }

    /// The number of CUDA cards: zero where there is no driver. [`Self::cuda`] says why.
    pub fn cuda_count() -> usize {
        #[cfg(cuda)]
        return Platform::system().and_then(|platform| platform.count()).unwrap_or(0);
        #[cfg(not(cuda))]
        0
    }

    /// The fastest CUDA card that can be opened, or the CPU if there is none.
    ///
    /// [`Self::best_with_warnings`] also says why a card was passed over.
    pub fn best() -> Result<Self> {
        Ok(Self::best_with_warnings().0)
    }

    /// The [best](Self::best) device, and what kept a better one from being used: a driver that is
    /// installed but broken, or a card that could not be opened. Having no driver or no card is not
    /// such a fault.
    ///
    /// ```
    /// let (device, warnings) = warpmill::Device::best_with_warnings();
    /// warnings.iter().for_each(|warning| eprintln!("using {device}, because {warning}"));
    /// ```
    pub fn best_with_warnings() -> (Self, Vec<crate::Error>) {
        #[cfg(cuda)]
        let (card, warnings) = match Platform::system_if_present() {
            Ok(platform) => platform.map(|platform| platform.open_fastest()).unwrap_or_default(),
            Err(error) => (None, vec![error]),
        };
        #[cfg(cuda)]
        return (card.map_or_else(Self::cpu, |card| Self(Processor::Cuda(card))), warnings);
        #[cfg(not(cuda))]
        (Self::cpu(), Vec::new())
    }

    /// The card's number, or `None` for the CPU.
    pub fn ordinal(&self) -> Option<usize> {
        self.0.place().ordinal()
    }

    /// The CPU's threads, or `None` for a card.
    pub fn threads(&self) -> Option<usize> {
        match &self.0 {
            Processor::Cpu(cores) => Some(cores.threads),
            #[cfg(cuda)]
            Processor::Cuda(_) => None,
        }
    }

    /// The CPU with the same instructions and `threads` threads of its own. A card stays as it is.
    #[doc(hidden)]
    pub fn with_threads(&self, threads: usize) -> Result<Self> {
        match &self.0 {
            Processor::Cpu(cores) => Ok(Self(Processor::Cpu(cores.with_threads(threads)?))),
            #[cfg(cuda)]
            Processor::Cuda(_) => Ok(self.clone()),
        }
    }

    /// Whether this is a simulated card, whose timings say nothing about a real one.
    pub fn is_simulated(&self) -> bool {
        match &self.0 {
            Processor::Cpu(_) => false,
            #[cfg(cuda)]
            Processor::Cuda(context) => context.platform.is_simulated(),
        }
    }

    /// Whether matrix products really use `precision` here. If not, they are computed in `f32`.
    pub fn supports(&self, precision: Precision) -> bool {
        self.0.supports(precision)
    }

    /// The bytes that can still be allocated, [cached](Self::cached_memory) ones included. On the
    /// CPU this respects the limits of the cgroup and of `ulimit`. The host's page cache counts as
    /// free, there and on a card that shares the host's memory.
    pub fn free_memory(&self) -> Result<usize> {
        self.0.free_memory().map_err(|error| error.on(self))
    }

    /// The bytes of a card's memory that dropped buffers have left for later ones; 0 on the CPU.
    pub fn cached_memory(&self) -> usize {
        self.0.cached_memory()
    }

    /// Gives the [cached memory](Self::cached_memory) back to the driver, for other libraries and
    /// programs to use. It waits for the work that still uses that memory.
    ///
    /// warpmill does this by itself before it refuses an allocation, and when the card's last stream
    /// is dropped.
    pub fn release_cached_memory(&self) -> Result<()> {
        self.0.release_cached_memory();
        self.0.check_alive()
    }
}

/// Devices are equal when they share buffers, so the CPU equals itself at any thread count.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.0.computes_in(&other.0.place())
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_string())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
