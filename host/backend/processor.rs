//! A device of either backend.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::command::{Layout, NetworkShape, Precision};
#[cfg(cuda)]
use super::cuda::{self, Context, Cuda};
use super::{Link, Place, Queue, cpu};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) enum Processor {
    Cpu(Arc<cpu::Cores>),
    #[cfg(cuda)]
    Cuda(Arc<Context>),
}

impl Processor {
    pub fn queue(&self) -> Result<Queue> {
        Ok(match self {
            Self::Cpu(cores) => Queue::Cpu(cpu::Cpu::new(cores)?),
            #[cfg(cuda)]
            Self::Cuda(context) => Queue::Cuda(Cuda::new(context)?),
        })
    }

    /// A queue over a caller's stream on this card, and the device that is that stream's context.
    ///
    /// # Safety
    /// `raw` is a `CUstream`. It and its context outlive everything that is made from the result.
    pub unsafe fn borrow_queue(&self, raw: *mut c_void) -> Result<(Self, Queue)> {
        match self {
            Self::Cpu(_) if raw.is_null() => Ok((self.clone(), self.queue()?)),
            Self::Cpu(_) => Err(Error::invalid("the CPU cannot run a CUDA stream")),
            #[cfg(cuda)]
            Self::Cuda(context) => {
                // SAFETY: passed on from the caller.
                let cuda = unsafe { Cuda::borrow(context, raw.cast()) }?;
                Ok((Self::Cuda(cuda.context().clone()), Queue::Cuda(cuda)))
            }
        }
    }

    /// Where this device's buffers are.
    pub fn place(&self) -> Place {
        match self {
            Self::Cpu(_) => Place::Host,
            #[cfg(cuda)]
            Self::Cuda(context) => Place::Card(context.clone()),
        }
    }

    /// Host memory that this device copies from fastest.
    pub fn staging_place(&self) -> Place {
        match self {
            Self::Cpu(_) => Place::Staging,
            #[cfg(cuda)]
            Self::Cuda(context) => Place::Pinned(context.clone()),
        }
    }

    /// Whether this device's kernels can use memory in `place`.
    pub fn computes_in(&self, place: &Place) -> bool {
        match (self, place) {
            (Self::Cpu(_), Place::Host | Place::Staging) => true,
            #[cfg(cuda)]
            (Self::Cpu(_), Place::Pinned(_)) => true,
            #[cfg(cuda)]
            (Self::Cuda(ours), Place::Card(theirs)) => Arc::ptr_eq(ours, theirs),
            #[cfg(cuda)]
            _ => false,
        }
    }

    /// Whether this device can copy between its own memory and `place`.
    pub fn copies_with(&self, place: &Place) -> bool {
        match (self, place) {
            #[cfg(cuda)]
            (Self::Cuda(_), Place::Host | Place::Staging) => true,
            #[cfg(cuda)]
            (Self::Cuda(ours), Place::Pinned(theirs) | Place::Card(theirs)) => {
                ours.shares_driver_with(theirs)
            }
            _ => self.computes_in(place),
        }
    }

    /// How copies get from this device to `other`.
    pub fn link_to(&self, other: &Self) -> Result<Link> {
        match (self, other) {
            _ if self.computes_in(&other.place()) => Ok(Link::Direct),
            #[cfg(cuda)]
            (Self::Cuda(ours), Self::Cuda(theirs)) if ours.shares_driver_with(theirs) => {
                cuda::link(ours, theirs)
            }
            _ => Ok(Link::Indirect),
        }
    }

    /// The card's context, or `None` for the CPU.
    #[cfg(cuda)]
    pub fn context(&self) -> Option<&Arc<Context>> {
        match self {
            Self::Cpu(_) => None,
            Self::Cuda(context) => Some(context),
        }
    }

    /// Fails if this is a card that has died.
    pub fn check_alive(&self) -> Result<()> {
        match self {
            Self::Cpu(_) => Ok(()),
            #[cfg(cuda)]
            Self::Cuda(context) => context.check_alive(),
        }
    }

    /// The `f32` operations a second that a card can do at most.
    pub fn peak_flops(&self) -> Option<f64> {
        match self {
            Self::Cpu(_) => None,
            #[cfg(cuda)]
            Self::Cuda(context) => Some(context.card.peak_flops()),
        }
    }

    /// The name of its kernels. Devices with the same lay weights out alike, and update them alike.
    pub fn family(&self) -> Result<&'static str> {
        match self {
            Self::Cpu(cores) => Ok(cores.isa()?.name()),
            #[cfg(cuda)]
            Self::Cuda(_) => Ok("cuda"),
        }
    }

    /// The bytes that can still be allocated.
    pub fn free_memory(&self) -> Result<usize> {
        match self {
            Self::Cpu(_) => Ok(cpu::available_memory()),
            #[cfg(cuda)]
            Self::Cuda(context) => Ok(cuda::free_memory(context)? + context.cached_memory()),
        }
    }

    /// The bytes that dropped buffers have left for later ones. The CPU leaves that to its allocator.
    pub fn cached_memory(&self) -> usize {
        match self {
            Self::Cpu(_) => 0,
            #[cfg(cuda)]
            Self::Cuda(context) => context.cached_memory(),
        }
    }

    pub fn release_cached_memory(&self) {
        #[cfg(cuda)]
        if let Self::Cuda(context) = self {
            context.release_cached_memory();
        }
    }

    /// The names of the tilings that can be forced on matrix products. The CPU has none.
    pub fn tilings(&self) -> Vec<String> {
        match self {
            Self::Cpu(_) => Vec::new(),
            #[cfg(cuda)]
            Self::Cuda(_) => {
                use cuda::{Algorithm, Tiling};
                Tiling::all_kinds().map(|tiling| Algorithm::Tiles(tiling).to_string()).collect()
            }
        }
    }

    /// Makes every stream's products take the one of [`Self::tilings`] with this index, or none.
    #[cfg_attr(not(cuda), expect(unused_variables))]
    pub fn force_tiling(&self, index: Option<usize>) {
        #[cfg(cuda)]
        if let Self::Cuda(context) = self {
            let tiling = index.and_then(|index| cuda::Tiling::all_kinds().nth(index));
            super::lock(&context.tuning).forced = tiling;
        }
    }

    pub fn supports(&self, precision: Precision) -> bool {
        match self {
            #[cfg(cuda)]
            Self::Cuda(context) if context.card.has_tensor_cores() => true,
            _ => precision == Precision::F32,
        }
    }

    /// Whether a network of this shape runs as one command.
    pub fn fuses(&self, shape: &NetworkShape<'_>) -> bool {
        match self {
            Self::Cpu(cores) => cpu::fuses(cores, shape),
            #[cfg(cuda)]
            Self::Cuda(context) => cuda::fuses(&context.card, shape),
        }
    }

    /// Whether dense layers' weight gradients are best made together, after all input gradients. A
    /// card saves launches so, but the CPU makes a layer's two gradients in one pass over its weights.
    pub fn groups_weight_gradients(&self) -> bool {
        !matches!(self, Self::Cpu(_))
    }

    /// How this device's kernels want a layer's weights laid out.
    pub fn layout(&self, inputs: usize, outputs: usize, bias: bool) -> Layout {
        let panel = match self {
            Self::Cpu(cores) => cpu::panel_width(cores, outputs),
            #[cfg(cuda)]
            Self::Cuda(_) => cuda::panel_width(outputs),
        };
        Layout { inputs, outputs, panel, bias }
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(cores) => cores.fmt(f),
            #[cfg(cuda)]
            Self::Cuda(context) => context.fmt(f),
        }
    }
}
