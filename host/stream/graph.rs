//! Capturing operations once and replaying them with one launch.
//!
//! A capture only collects commands. The driver's capture runs afterwards, over those commands
//! alone, so nothing that the caller does can break its rules.

use std::fmt;
use std::mem::take;
use std::sync::Arc;

use super::Stream;
use super::list::{Branch, Condition};
use super::operation::Operand;
use crate::backend::command::Command;
use crate::backend::{Access, Allocation, Recording, SideBranch, this_thread};
use crate::{Buffer, Element, Error, Result};

/// Operations that [`Stream::replay`] runs again on whatever their buffers then hold.
///
/// A graph keeps its buffers alive. Scalar arguments stay as they were when captured, but an
/// optimizer's steps follow [its learning rate](crate::Optimizer::set_learning_rate).
///
/// ```
/// let stream = warpmill::Device::best()?.stream()?;
/// let (mut from, mut to) = (stream.zeros::<u32>(2)?, stream.zeros(2)?);
/// let graph = stream.capture(|| stream.copy(&from, &mut to))?;
/// stream.copy(&[7, 8], &mut from)?;
/// stream.replay(&graph)?;
/// assert_eq!(stream.download(&to)?, [7, 8]);
/// # Ok::<(), warpmill::Error>(())
/// ```
pub struct Graph {
    recording: Recording,
    /// All that was captured but the commands and branches, which are in `recording`.
    captured: Capture,
    stream: Stream,
}

#[derive(Default)]
pub(super) struct Capture {
    commands: Vec<Box<dyn Command>>,
    branches: Vec<SideBranch>,
    /// Each allocation once. Those that are written are in the order of their last writes.
    buffers: Vec<Use>,
    /// What must hold for a replay to run.
    pub conditions: Vec<Condition<Arc<Allocation>>>,
    preparations: Vec<Box<Preparation>>,
}

/// An allocation, and how many commands there were after its last use and after its last write.
struct Use {
    allocation: Arc<Allocation>,
    used_until: usize,
    written_until: Option<usize>,
}

type Preparation = dyn Fn(&Stream) -> Result<()> + Send + Sync;

/// A stream's unfinished captures. Each takes the work of the thread that began it, and no other's.
#[derive(Default)]
pub(super) struct Captures(Vec<(usize, Capture)>);

impl Captures {
    /// This thread's.
    pub fn ours(&mut self) -> Option<&mut Capture> {
        self.position().map(|at| &mut self.0[at].1)
    }

    fn end_ours(&mut self) -> Option<Capture> {
        self.position().map(|at| self.0.swap_remove(at).1)
    }

    fn position(&self) -> Option<usize> {
        self.0.iter().position(|(thread, _)| *thread == this_thread())
    }
}

impl Capture {
    pub fn keep(
        &mut self,
        operands: &[Operand<'_>],
        branch: Branch,
        commands: impl IntoIterator<Item = Box<dyn Command>>,
    ) {
        let start = self.commands.len();
        self.commands.extend(commands);
        let end = self.commands.len();
        if branch == Branch::Side {
            let fork = operands.iter().filter_map(|operand| self.conflicts_until(operand)).max();
            self.branches.push(SideBranch { fork: fork.unwrap_or(0), commands: start..end });
        }
        for &Operand { allocation, writes, .. } in operands {
            let Some(allocation) = allocation else { continue };
            allocation.guard();
            match self.position(allocation) {
                Some(at) if !writes => self.buffers[at].used_until = end,
                known => {
                    drop(known.map(|at| self.buffers.remove(at)));
                    let (allocation, written_until) = (allocation.clone(), writes.then_some(end));
                    self.buffers.push(Use { allocation, used_until: end, written_until });
                }
            }
        }
    }

    /// How many commands there were after the last that `operand` must wait for.
    fn conflicts_until(&self, operand: &Operand<'_>) -> Option<usize> {
        let earlier = &self.buffers[self.position(operand.allocation?)?];
        if operand.writes { Some(earlier.used_until) } else { earlier.written_until }
    }

    /// A number that is larger for a later write in this capture, or `None` if there is none.
    pub fn last_write(&self, allocation: &Arc<Allocation>) -> Option<usize> {
        self.position(allocation).filter(|&at| self.buffers[at].written_until.is_some())
    }

    fn position(&self, allocation: &Arc<Allocation>) -> Option<usize> {
        self.buffers.iter().position(|kept| Arc::ptr_eq(&kept.allocation, allocation))
    }
}

/// Ends a capture that the caller's code left by an error or a panic.
struct Capturing<'a>(&'a Stream);

impl Drop for Capturing<'_> {
    fn drop(&mut self) {
        // Freeing its buffers can wait for work, so the stream is unlocked first.
        let abandoned = self.0.state().captures.end_ours();
        drop(abandoned);
    }
}

impl Stream {
    /// Collects the operations that `work` gives this stream into a graph, without running them.
    ///
    /// Waiting, events, and copies to or from the host or another device are errors meanwhile.
    /// [`Self::zeros`] and [`Self::upload`] take effect at once, and are not replayed. So does
    /// whatever other threads give this stream.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        self.refuse_capture("capture", "a capture")?;
        self.state().captures.0.push((this_thread(), Capture::default()));
        let _capturing = Capturing(self);
        work()?;
        let mut captured = self.state().captures.end_ours().unwrap_or_default();
        let (commands, branches) = (take(&mut captured.commands), take(&mut captured.branches));
        let recording = self.with_queue("capture", |queue| queue.record(commands, &branches))?;
        Ok(Graph { recording, captured, stream: self.clone() })
    }

    /// Runs a graph that this stream captured.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // The graph's kernels use the working memory of the stream that captured them.
        if !Arc::ptr_eq(&self.0, &graph.stream.0) {
            let problem = "a graph replays only on the stream that captured it";
            return Err(self.attribute("replay", Error::invalid(problem)));
        }
        let Capture { buffers, conditions, preparations, .. } = &graph.captured;
        if !preparations.is_empty() {
            self.refuse_capture("replay", "this call")?;
            let prepared = preparations.iter().try_for_each(|prepare| prepare(self));
            prepared.map_err(|error| self.attribute("replay", error))?;
        }
        self.with_queue("replay", |queue| {
            let accesses = buffers.iter().map(|Use { allocation, written_until, .. }| Access {
                allocation,
                writes: written_until.is_some(),
            });
            let check = || conditions.iter().try_for_each(Condition::check);
            // SAFETY: this queue recorded it, and `keep` guarded and listed every operand.
            unsafe { queue.replay(accesses, check, &graph.recording) }
        })
    }

    /// Has each replay of the graph that this thread is capturing call `prepare` first.
    pub(crate) fn before_replay(
        &self,
        prepare: impl Fn(&Self) -> Result<()> + Send + Sync + 'static,
    ) {
        if let Some(capture) = self.state().captures.ours() {
            capture.preparations.push(Box::new(prepare));
        }
    }

    /// Whether this thread's work on this stream is being captured.
    pub(crate) fn is_capturing(&self) -> bool {
        self.state().captures.ours().is_some()
    }

    /// Whether this thread's capture so far writes `buffer`.
    pub(crate) fn has_captured_write(&self, buffer: &Buffer<impl Element>) -> bool {
        let written = |capture: &mut Capture| capture.last_write(buffer.allocation());
        self.state().captures.ours().and_then(written).is_some()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers = self.captured.buffers.len();
        write!(f, "a graph over {buffers} buffers on {}", self.stream.device())
    }
}
