//! Checking a launch against the card's limits, and running it.

use std::ffi::c_void;
use std::sync::Arc;

use super::State;
use super::allocation::freed_too_early;
use super::device::{MAX_BLOCK, MAX_GRID, MAX_THREADS};
use super::failure::{Failure, Result, code, require};
use super::freeze::freeze;
use super::handle::Handle;
use super::module::Function;
use super::schedule::{Task, Work};
use crate::ptx::{self, Launch, Mapping};
use crate::{FaultKind, KernelFault};

const MAX_PARAMETER_BYTES: usize = 4096;

pub struct KernelRun {
    function: Function,
    launch: Launch,
}

impl KernelRun {
    pub fn kernel(&self) -> &ptx::Kernel {
        self.function.kernel()
    }

    /// The first limit that it breaks.
    fn excess(&self) -> Option<String> {
        let Launch { grid, block, dynamic_shared, params, .. } = &self.launch;
        let within = |shape: &[u32; 3], limits: [u32; 3]| {
            shape.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size))
        };
        let (threads, shared) = (self.function.max_threads(), self.function.max_dynamic_shared);
        let threads = threads.min(MAX_THREADS);
        Some(match self.kernel().required_threads {
            _ if !within(grid, MAX_GRID) => format!("grid {grid:?} is empty or over {MAX_GRID:?}"),
            _ if !within(block, MAX_BLOCK) => {
                format!("block {block:?} is empty or over {MAX_BLOCK:?}")
            }
            Some(required) if required != *block => format!("block {block:?} is not {required:?}"),
            _ if block.iter().product::<u32>() > threads => {
                format!("block {block:?} has over {threads} threads")
            }
            _ if *dynamic_shared > shared => {
                format!("{dynamic_shared} bytes of shared memory are over the {shared} allowed")
            }
            _ if params.len() > MAX_PARAMETER_BYTES => {
                format!("{} bytes of parameters are over {MAX_PARAMETER_BYTES}", params.len())
            }
            _ => return None,
        })
    }
}

impl State {
    /// # Safety
    /// `arguments` must be null or point to one value for each of the kernel's parameters.
    pub unsafe fn launch(
        &mut self,
        function: Handle,
        (grid, block, shared): ([u32; 3], [u32; 3], u32),
        stream: Handle,
        arguments: *const *const u8,
        extra: *const c_void,
    ) -> Result {
        let stream = self.resolve(stream)?;
        let function = self.current_function(function)?.clone();
        if !extra.is_null() {
            return Err(Failure::unsupported("arguments passed through `extra`"));
        }
        let places = &function.kernel().params;
        require(places.is_empty() || !arguments.is_null(), || "the arguments are missing".into())?;
        let mut params = vec![0; places.last().map_or(0, |place| place.end)];
        for (index, place) in places.iter().enumerate() {
            // SAFETY: the caller passes a value of each parameter's size.
            unsafe {
                (*arguments.add(index)).copy_to(params[place.clone()].as_mut_ptr(), place.len())
            };
        }
        freeze(&mut params);

        let first_block_only = self.injection.first_block_only;
        let launch =
            Launch { grid, block, dynamic_shared: shared as usize, params, first_block_only };
        let run = KernelRun { function, launch };
        if let Some(excess) = run.excess() {
            let message = format!("kernel {}: {excess}", run.kernel().name);
            return Err(Failure::fault(FaultKind::LaunchLimit, code::INVALID_VALUE, message));
        }
        self.counters.launches += u64::from(self.streams.get(stream)?.capture.is_none());
        self.submit(stream, Task::Kernel(Arc::new(run)))
    }

    pub fn run_kernel(&mut self, work: &Work, run: &KernelRun) -> Result {
        if self.modules.get(run.function.module).is_err() {
            let message = format!("the module of {} was unloaded", work.by);
            return Err(Failure::fault(FaultKind::FreedInUse, code::LAUNCH_FAILED, message));
        }
        let peers = &self.contexts.get(work.context)?.peers;
        let mut mappings: Vec<_> = (self.blocks.iter_mut())
            .filter(|(_, block)| block.context == work.context || peers.contains(&block.context))
            .map(|(&base, block)| Mapping { base, allocation: &mut block.memory })
            .collect();
        let outcome = run.kernel().launch(&run.launch, &mut mappings);
        let outcome = outcome.map_err(|fault| self.explain(work, &fault))?;

        let counted = self.counters.kernels.entry(run.kernel().name.clone()).or_default();
        counted.runs += 1;
        let shared_bytes = run.kernel().static_shared + run.launch.dynamic_shared;
        counted.shared_bytes = counted.shared_bytes.max(shared_bytes);
        counted.work += &outcome.counters;
        for footprint in outcome.footprints {
            self.touch(work, footprint.base, footprint.read, false)?;
            self.touch(work, footprint.base, footprint.written, true)?;
        }
        Ok(())
    }

    /// Adds what the driver knows about the address.
    fn explain(&self, work: &Work, fault: &ptx::Fault) -> Failure {
        let failure = |code, note| {
            Failure::fault(FaultKind::Kernel(fault.kind), code, format!("{fault}{note}"))
        };
        match (fault.kind, fault.address) {
            (KernelFault::OutOfBounds, Some(at)) if self.freed_at(at).is_some() => {
                let freed = freed_too_early(at, &work.by);
                Failure { message: format!("{}: {fault}", freed.message), ..freed }
            }
            (KernelFault::OutOfBounds, Some(at))
                if self.locate(at, 1).is_ok_and(|(_, block)| block.context != work.context) =>
            {
                failure(code::ILLEGAL_ADDRESS, "; that is another device's memory")
            }
            (KernelFault::OutOfBounds, _) => failure(code::ILLEGAL_ADDRESS, ""),
            (KernelFault::Misaligned, _) => failure(code::MISALIGNED_ADDRESS, ""),
            _ => failure(code::LAUNCH_FAILED, ""),
        }
    }
}
