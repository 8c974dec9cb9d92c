//! A stream of either backend.

use std::ops::Range;
use std::time::Instant;

use smallvec::SmallVec;

use super::allocation::hold_all;
#[cfg(cuda)]
use super::allocation::lock_all;
use super::command::{Command, Execute};
use super::cpu::Cpu;
#[cfg(cuda)]
use super::cuda::{self, Cuda};
use super::{Access, Activity, Moment};
use crate::Result;

/// The buffers that are locked with no heap memory: enough for the training step of a deep network.
const BUFFERS: usize = 128;

pub(crate) enum Queue {
    Cpu(Cpu),
    #[cfg(cuda)]
    Cuda(Cuda),
}

/// Commands made ready to be replayed on one queue.
pub(crate) struct Recording {
    #[cfg(cuda)]
    graph: Option<cuda::Graph>,
    commands: Vec<Box<dyn Command>>,
}

/// Commands of a recording that need only its first `fork` to have ended, and not all before them.
/// A card runs them beside the others. The CPU runs every command in its turn.
#[cfg_attr(not(cuda), expect(dead_code))]
pub(crate) struct SideBranch {
    pub fork: usize,
    pub commands: Range<usize>,
}

impl Queue {
    /// Runs or queues `commands` after all earlier conflicting work on their allocations, unless
    /// `check` fails once no other thread can use those.
    ///
    /// # Safety
    /// `accesses` covers the commands' spans, but for host slices that the caller has borrowed.
    pub unsafe fn run<'a, 'c>(
        &mut self,
        accesses: impl Iterator<Item = Access<'a>> + Clone,
        check: impl FnOnce() -> Result<()>,
        commands: impl IntoIterator<Item = &'c dyn Command>,
    ) -> Result<()> {
        let mut commands = commands.into_iter();
        match self {
            Self::Cpu(cpu) => {
                let mut held = SmallVec::new();
                hold_all::<BUFFERS>(accesses.clone(), &mut held)?;
                admit(accesses, check)?;
                cpu.activity.launch_calls += 1;
                commands.try_for_each(|command| {
                    cpu.activity.kernels += 1;
                    // SAFETY: the locks and the caller's borrows keep other users out.
                    unsafe { Execute::<Cpu>::execute(command, cpu) }
                })
            }
            #[cfg(cuda)]
            Self::Cuda(cuda) => {
                let locked = &mut lock_all::<BUFFERS>(accesses.clone());
                admit(accesses, check)?;
                // SAFETY: `ordered` makes other users of the allocations wait for this work.
                cuda.ordered(locked, |cuda| commands.try_for_each(|it| unsafe { it.execute(cuda) }))
            }
        }
    }

    /// Prepares `commands` for [`Self::replay`] without running them. `branches` are in order.
    #[cfg_attr(not(cuda), expect(unused_variables))]
    pub fn record(
        &mut self,
        commands: Vec<Box<dyn Command>>,
        branches: &[SideBranch],
    ) -> Result<Recording> {
        Ok(Recording {
            #[cfg(cuda)]
            graph: match self {
                Self::Cuda(cuda) if !commands.is_empty() => {
                    Some(cuda.capture(&commands, branches)?)
                }
                _ => None,
            },
            commands,
        })
    }

    /// Like [`Self::run`], with one launch on a card.
    ///
    /// # Safety
    /// This queue made `recording`, and `accesses` are guarded and cover its commands' spans.
    pub unsafe fn replay<'a>(
        &mut self,
        accesses: impl Iterator<Item = Access<'a>> + Clone,
        check: impl FnOnce() -> Result<()>,
        recording: &Recording,
    ) -> Result<()> {
        #[cfg(cuda)]
        if let (Self::Cuda(cuda), Some(graph)) = (&mut *self, &recording.graph) {
            let locked = &mut lock_all::<BUFFERS>(accesses.clone());
            admit(accesses, check)?;
            // SAFETY: `ordered` makes other users of the allocations wait for this work.
            return cuda.ordered(locked, |cuda| unsafe { cuda.replay(graph) });
        }
        // SAFETY: passed on from the caller.
        unsafe { self.run(accesses, check, recording.commands.iter().map(Box::as_ref)) }
    }

    pub fn synchronize(&mut self) -> Result<()> {
        match self {
            Self::Cpu(_) => Ok(()),
            #[cfg(cuda)]
            Self::Cuda(cuda) => cuda.synchronize_checked(),
        }
    }

    /// The end of the work queued so far.
    pub fn now(&mut self) -> Result<Moment> {
        match self {
            Self::Cpu(_) => Ok(Moment::Past(Instant::now())),
            #[cfg(cuda)]
            Self::Cuda(cuda) => cuda.timed_mark().map(Moment::Queued),
        }
    }

    /// Makes later work start after `moment`.
    pub fn wait_for(&mut self, moment: &Moment) -> Result<()> {
        match (self, moment) {
            #[cfg(cuda)]
            (Self::Cuda(cuda), Moment::Queued(mark)) => cuda.wait_for(mark),
            _ => moment.wait(),
        }
    }

    /// The `CUstream`; null for the CPU.
    pub fn raw(&self) -> *mut std::ffi::c_void {
        match self {
            Self::Cpu(_) => std::ptr::null_mut(),
            #[cfg(cuda)]
            Self::Cuda(cuda) => cuda.raw().cast(),
        }
    }

    pub fn activity(&self) -> Activity {
        match self {
            Self::Cpu(cpu) => Activity { allocations: super::cpu::allocations(), ..cpu.activity },
            #[cfg(cuda)]
            Self::Cuda(cuda) => cuda.context().activity(),
        }
    }
}

/// Stamps the writes of work that passes `check`, in their order. Its allocations are locked.
fn admit<'a>(
    accesses: impl Iterator<Item = Access<'a>>,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    check()?;
    accesses.filter(|access| access.writes).for_each(|access| access.allocation.stamp.note());
    Ok(())
}
