//! CUDA graphs.

use std::ptr;

use cust::sys::{self, CUgraphExec, CUstreamCaptureMode};

use super::call::Handle;
use super::{Checked, Cuda, Mark, Owned};
use crate::Result;
use crate::backend::command::Command;
use crate::backend::{SideBranch, lock};

/// What becomes of the work that a stream is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// It is skipped, after loading and allocating what it needs, which a capture would forbid.
    Rehearsing,
    Capturing {
        kernels: u64,
    },
}

pub(crate) struct Graph {
    executable: Owned<Executable>,
    kernels: u64,
}

struct Executable(Handle<CUgraphExec>);

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and the driver lets a running graph finish.
        unsafe { sys::cuGraphExecDestroy(self.0.0) };
    }
}

impl Cuda {
    /// Whether a command should only prepare, and queue nothing.
    pub fn is_rehearsing(&self) -> bool {
        self.phase == Phase::Rehearsing
    }

    /// Counts a kernel that was just queued or captured.
    pub fn count_kernel(&mut self) {
        match &mut self.phase {
            Phase::Capturing { kernels } => *kernels += 1,
            _ => self.count_launch(1),
        }
    }

    fn count_launch(&self, kernels: u64) {
        self.context().count(|activity| {
            activity.kernels += kernels;
            activity.launch_calls += 1;
        });
    }

    pub fn capture(
        &mut self,
        commands: &[Box<dyn Command>],
        branches: &[SideBranch],
    ) -> Result<Graph> {
        let context = self.context().clone();
        if self.side.is_none() && !branches.is_empty() {
            self.side = Some(Box::new(Self::new(&context)?));
        }
        let executable = Owned::new(&context, || {
            self.execute_all(commands, branches, Phase::Rehearsing)?;
            context.retry_without_cache(|| {
                let _capturing = lock(&context.capturing);
                self.capture_rehearsed(commands, branches)
            })
        });
        let kernels = match std::mem::replace(&mut self.phase, Phase::Running) {
            Phase::Capturing { kernels } => kernels,
            _ => 0,
        };
        Ok(Graph { executable: executable?, kernels })
    }

    fn capture_rehearsed(
        &mut self,
        commands: &[Box<dyn Command>],
        branches: &[SideBranch],
    ) -> Result<Executable> {
        // Other threads stay free to allocate meanwhile.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let (mut graph, mut executable) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is alive, each call writes one handle, and `graph` has no other owner.
        unsafe {
            sys::cuStreamBeginCapture_v2(self.raw(), mode).check("cuStreamBeginCapture")?;
            let captured = self.execute_all(commands, branches, Phase::Capturing { kernels: 0 });
            let ended = sys::cuStreamEndCapture(self.raw(), &mut graph).check("cuStreamEndCapture");
            let instantiated = captured.and(ended).and_then(|()| {
                sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0)
                    .check("cuGraphInstantiate")
            });
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            instantiated.map(|()| Executable(Handle(executable)))
        }
    }

    fn execute_all(
        &mut self,
        commands: &[Box<dyn Command>],
        branches: &[SideBranch],
        phase: Phase,
    ) -> Result<()> {
        self.phase = phase;
        let mut forks = vec![None; branches.len()];
        let mut next = 0;
        while next < commands.len() {
            for (branch, fork) in branches.iter().zip(&mut forks) {
                if branch.fork == next && !self.is_rehearsing() {
                    *fork = Some(self.mark(false)?);
                }
            }
            let branch = branches.iter().position(|branch| branch.commands.contains(&next));
            let part = branch.map_or(next..next + 1, |at| branches[at].commands.clone());
            next = part.end;
            match branch {
                Some(at) => self.execute_aside(&commands[part], forks[at].as_deref())?,
                None => self.execute_in_turn(&commands[part])?,
            }
        }
        Ok(())
    }

    fn execute_in_turn(&mut self, commands: &[Box<dyn Command>]) -> Result<()> {
        // SAFETY: this stream is rehearsing or capturing, so nothing runs and no memory is touched.
        commands.iter().try_for_each(|command| unsafe { command.execute(self) })
    }

    /// Puts `commands` on a branch that starts at `fork`, and ends here. A rehearsal has no fork.
    fn execute_aside(&mut self, commands: &[Box<dyn Command>], fork: Option<&Mark>) -> Result<()> {
        let Some(mut side) = self.side.take() else { return self.execute_in_turn(commands) };
        side.phase = self.phase;
        let result = match fork {
            None => side.execute_in_turn(commands),
            Some(fork) => side.wait_for(fork).and_then(|()| {
                let executed = side.execute_in_turn(commands);
                // Even a capture that has failed must not end with a branch that was never joined.
                let join = || self.wait_for(&*side.mark(false)?);
                executed.and(join().inspect_err(|_| drop(join())))
            }),
        };
        (self.phase, self.side) = (side.phase, Some(side));
        result
    }

    /// # Safety
    /// This stream captured `graph`, and the contract of each of its commands holds. The context is
    /// current.
    pub unsafe fn replay(&mut self, graph: &Graph) -> Result<()> {
        self.clear_table_sums()?;
        // SAFETY: passed on from the caller.
        unsafe { sys::cuGraphLaunch(graph.executable.0.0, self.raw()) }.check("cuGraphLaunch")?;
        self.count_launch(graph.kernels);
        self.index_report.expect();
        Ok(())
    }
}
