//! Running on a stream that the caller owns, in whichever context that is.

use std::ptr;
use std::sync::Arc;

use cust::sys::{self, CUcontext, CUstream};

use super::platform::ContextName;
use super::{Checked, Context, Cuda};
use crate::{Error, Result};

/// The handles that name no one stream: the legacy default one, twice, and each thread's own.
const DEFAULT_STREAMS: [usize; 2] = [0, 1];
const PER_THREAD_STREAM: usize = 2;

impl Cuda {
    /// # Safety
    /// `raw` is a stream of `ours`'s driver. It and its context outlive all that uses the result.
    pub unsafe fn borrow(ours: &Arc<Context>, raw: CUstream) -> Result<Self> {
        if raw.addr() == PER_THREAD_STREAM {
            return Err(Error::invalid(
                "the per-thread default stream cannot be shared; make a stream",
            ));
        }
        let mut theirs = ptr::null_mut();
        ours.platform.entered(|| {
            if !DEFAULT_STREAMS.contains(&raw.addr()) {
                // SAFETY: the caller vouches for the stream, and the call writes one handle.
                return unsafe { sys::cuStreamGetCtx(raw, &mut theirs) }.check("cuStreamGetCtx");
            }
            // SAFETY: the call writes one handle.
            unsafe { sys::cuCtxGetCurrent(&mut theirs) }.check("cuCtxGetCurrent")?;
            // Every context has a default stream, and the thread may be working with another card.
            if !theirs.is_null() && current_device()? != ours.card.device {
                theirs = ours.raw();
            }
            Ok(())
        })?;
        if theirs.is_null() || theirs == ours.raw() {
            return Ok(Self::over(ours, raw, None));
        }
        Ok(Self::over(&ours.sibling(theirs)?, raw, None))
    }
}

impl Context {
    /// A caller's own context on this card.
    fn sibling(&self, raw: CUcontext) -> Result<Arc<Self>> {
        let name = ContextName::Callers { ordinal: self.card.ordinal, address: raw.addr() };
        self.platform.context(name, || {
            let context = Self::over(self.platform.clone(), self.card.clone(), raw, None);
            match context.bound(current_device)? == self.card.device {
                true => Ok(context),
                false => Err(Error::invalid("the stream is on another card")),
            }
        })
    }
}

fn current_device() -> Result<cust::device::Device> {
    cust::context::CurrentContext::get_device().check("cuCtxGetDevice")
}

#[cfg(all(test, sim))]
mod tests {
    use warpmill_cuda_sim::{Card, Machine};

    use super::*;
    use crate::backend::cuda::Platform;

    #[test]
    fn the_default_stream_is_that_of_the_card_asked_for() -> Result<()> {
        let cards = ["h100"; 2].map(|name| Card::named(name).unwrap());
        let platform = Platform::simulated(Machine::new(cards.into()))?;
        let (current, asked_for) = (platform.open(0)?, platform.open(1)?);
        // SAFETY: the default stream lives as long as its context.
        let cuda = current.bound(|| unsafe { Cuda::borrow(&asked_for, ptr::null_mut()) })?;
        assert!(Arc::ptr_eq(cuda.context(), &asked_for));
        Ok(())
    }
}
