//! Several commands that are submitted as one operation.

use std::sync::Arc;

use smallvec::SmallVec;

use super::graph::Capture;
use super::{Operation, State, Stream};
use crate::backend::Allocation;
use crate::backend::command::AnyCommand;
use crate::{Buffer, Element, Error, Result};

/// An operation with room for the operands of a list's commands.
pub(crate) type ListOperation<'a> = Operation<'a, 160>;

/// Commands that run back to back: no other thread's work on their operands comes between them.
/// So a graph that shares their scratch memory cannot disturb it, and a refusal writes nothing.
pub(crate) struct CommandList<'a> {
    operation: ListOperation<'a>,
    commands: SmallVec<[AnyCommand; 32]>,
    conditions: SmallVec<[Condition<&'a Arc<Allocation>>; 16]>,
}

/// Where commands go in a graph.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Branch {
    /// After all the commands before them.
    Main,
    /// After only the last one whose operands conflict with theirs, and so perhaps beside others.
    /// An index that is out of range there would go unreported.
    Side,
}

/// `newer` must have been written, and after `older`. Both are [tracked](Buffer::tracked).
#[derive(Clone, Copy)]
pub(super) struct Condition<A> {
    newer: A,
    older: Option<A>,
    /// The error if it is not so.
    problem: &'static str,
}

impl Stream {
    /// Starts to describe the operation called `name`, of several commands.
    // Inlined, so that the list is made in place and not copied.
    #[inline(always)]
    pub(crate) fn command_list(&self, name: &'static str) -> CommandList<'_> {
        CommandList {
            operation: Operation::new(self, name),
            commands: SmallVec::new(),
            conditions: SmallVec::new(),
        }
    }

    /// A buffer with no memory, for [`CommandList::mark`].
    pub(crate) fn marker(&self) -> Result<Buffer<u8>> {
        Ok(Buffer::uninitialized(self.device().0.place(), 0)?.tracked())
    }
}

impl<'a> CommandList<'a> {
    /// Adds the command that `describe` makes of spans from the operation that it is given.
    pub fn push<C: Into<AnyCommand>>(
        &mut self,
        describe: impl FnOnce(&mut ListOperation<'a>) -> Result<C>,
    ) -> Result<()> {
        self.operation.begin_command();
        let command = describe(&mut self.operation)?;
        self.commands.push(command.into());
        Ok(())
    }

    /// Counts a [marker](Stream::marker) as written by the commands so far.
    pub fn mark(&mut self, marker: &'a Buffer<u8>) -> Result<()> {
        self.operation.local("the marker", marker.view(), true).map(drop)
    }

    /// Whether the commands will go into a graph.
    pub fn is_captured(&self) -> bool {
        self.operation.stream().is_capturing()
    }

    /// Refuses the work with `problem` unless `buffer` has been written by the time that it runs.
    pub fn require_written(&mut self, buffer: &'a Buffer<impl Element>, problem: &'static str) {
        self.conditions.push(Condition { newer: buffer.allocation(), older: None, problem });
    }

    /// Likewise, unless `newer` has been written since `older` last was.
    pub fn require_order(
        &mut self,
        older: &'a Buffer<impl Element>,
        newer: &'a Buffer<impl Element>,
        problem: &'static str,
    ) {
        let (newer, older) = (newer.allocation(), Some(older.allocation()));
        self.conditions.push(Condition { newer, older, problem });
    }

    /// Runs, queues or captures the commands. It takes `&mut`, as the list is too large to move.
    pub fn submit(&mut self) -> Result<()> {
        self.submit_on(Branch::Main)
    }

    /// Like [`Self::submit`]. Later commands wait for these on either branch.
    pub fn submit_on(&mut self, branch: Branch) -> Result<()> {
        let Self { operation, commands, conditions } = self;
        let State { queue, captures } = &mut *operation.stream().state();
        let result = match captures.ours() {
            Some(capture) => {
                let commands = commands.drain(..).map(AnyCommand::boxed);
                let held = conditions.iter().try_for_each(|condition| condition.capture(capture));
                held.and_then(|()| operation.capture(capture, branch, commands))
            }
            None => {
                let check = || conditions.iter().try_for_each(Condition::check);
                let commands = commands.iter().map(AnyCommand::as_command);
                // SAFETY: the operands are the commands' spans, and they are still borrowed.
                unsafe { queue.run(operation.accesses(), check, commands) }
            }
        };
        result.map_err(|error| operation.fail(error))
    }
}

impl<A: AsRef<Allocation>> Condition<A> {
    pub fn check(&self) -> Result<()> {
        let time = |allocation: &A| allocation.as_ref().stamp.time();
        self.holds(time(&self.newer) > self.older.as_ref().and_then(time))
    }

    fn holds(&self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { Err(Error::invalid(self.problem)) }
    }
}

impl Condition<&Arc<Allocation>> {
    /// Decides it now if the capture writes either buffer, and else leaves it to each replay.
    fn capture(&self, capture: &mut Capture) -> Result<()> {
        let Self { newer, older, problem } = *self;
        match (capture.last_write(newer), older.and_then(|older| capture.last_write(older))) {
            (None, None) => {
                let (newer, older) = (newer.clone(), older.cloned());
                capture.conditions.push(Condition { newer, older, problem });
                Ok(())
            }
            (newer, older) => self.holds(newer > older),
        }
    }
}
