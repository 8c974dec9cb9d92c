//! Turning borrowed operands into a command that is safe to run.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::graph::Capture;
use super::{Branch, State, Stream};
use crate::backend::command::Command;
use crate::backend::{Access, Allocation, MatrixSpan, Queue, Span};
use crate::{Element, Error, ErrorKind, Matrix, MatrixMut, Result, View, ViewMut};

/// One operation being described. It hands out the spans that a command is made of, checks each for
/// its device and for overlap, and keeps the borrows until the command is submitted.
///
/// Up to `N` operands need no heap memory.
pub(crate) struct Operation<'a, const N: usize = 10> {
    stream: &'a Stream,
    name: &'static str,
    operands: SmallVec<[Operand<'a>; N]>,
    /// Where the operands of the command being described start. Only those must not overlap.
    command_start: usize,
    /// What about this operation a graph could not hold.
    uncapturable: Option<&'static str>,
}

pub(super) struct Operand<'a> {
    name: &'static str,
    pub allocation: Option<&'a Arc<Allocation>>,
    addresses: Range<u64>,
    pub writes: bool,
}

impl<'a, const N: usize> Operation<'a, N> {
    #[inline(always)]
    pub(super) fn new(stream: &'a Stream, name: &'static str) -> Self {
        Self { stream, name, operands: SmallVec::new(), command_start: 0, uncapturable: None }
    }

    pub(super) fn stream(&self) -> &'a Stream {
        self.stream
    }

    pub(super) fn begin_command(&mut self) {
        self.command_start = self.operands.len();
    }

    pub fn read<T: Element>(&mut self, name: &'static str, view: View<'a, T>) -> Result<Span<T>> {
        self.local(name, view, false)
    }

    /// The command may read these elements too.
    pub fn write<T: Element>(
        &mut self,
        name: &'static str,
        view: ViewMut<'a, T>,
    ) -> Result<Span<T>> {
        self.local(name, view.0, true)
    }

    pub fn read_matrix<T: Element>(
        &mut self,
        name: &'static str,
        matrix: Matrix<'a, T>,
    ) -> Result<MatrixSpan<T>> {
        Ok(matrix_span(self.local(name, matrix.view, false)?, matrix))
    }

    pub fn write_matrix<T: Element>(
        &mut self,
        name: &'static str,
        matrix: MatrixMut<'a, T>,
    ) -> Result<MatrixSpan<T>> {
        Ok(matrix_span(self.local(name, matrix.0.view, true)?, matrix.0))
    }

    /// Checks that two operands, given by name and length, are equally long.
    pub fn same_length(&self, left: (&str, usize), right: (&str, usize)) -> Result<()> {
        let side = |(name, len)| format!("`{name}` has {len} elements");
        if left.1 == right.1 {
            Ok(())
        } else {
            Err(self.fail(Error::shape(side(left), side(right))))
        }
    }

    /// Names this operation and its device in `error`.
    pub fn fail(&self, error: impl Into<Error>) -> Error {
        self.stream.attribute(self.name, error)
    }

    /// Runs, queues or captures `command`, whose spans all came from this operation.
    pub fn submit(self, command: impl Command) -> Result<()> {
        let State { queue, captures } = &mut *self.stream.state();
        let result = match captures.ours() {
            Some(capture) => {
                self.capture(capture, Branch::Main, [Box::new(command) as Box<dyn Command>])
            }
            // SAFETY: the operands are the command's spans, and they are still borrowed.
            None => unsafe { self.run(queue, &command) },
        };
        result.map_err(|error| self.fail(error))
    }

    /// Like [`Self::submit`], but at once even during a capture: for filling a new buffer.
    pub(super) fn run_now(self, command: impl Command) -> Result<()> {
        // SAFETY: the operands are the command's spans, and they are still borrowed.
        let result = unsafe { self.run(&mut self.stream.state().queue, &command) };
        result.map_err(|error| self.fail(error))
    }

    /// # Safety
    /// The spans of `command` all came from this operation.
    unsafe fn run(&self, queue: &mut Queue, command: &dyn Command) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { queue.run(self.accesses(), || Ok(()), [command]) }
    }

    pub(super) fn capture(
        &self,
        capture: &mut Capture,
        branch: Branch,
        commands: impl IntoIterator<Item = Box<dyn Command>>,
    ) -> Result<()> {
        if let Some(what) = self.uncapturable {
            return Err(ErrorKind::Capture { what }.into());
        }
        capture.keep(&self.operands, branch, commands);
        Ok(())
    }

    /// An operand that only a copy can reach.
    pub(super) fn remote<T: Element>(
        &mut self,
        name: &'static str,
        view: View<'a, T>,
        writes: bool,
    ) -> Result<Span<T>> {
        self.uncapturable = Some("a copy to or from another device or the host");
        self.add(name, view, writes, self.stream.device().0.copies_with(view.place()))
    }

    pub(super) fn local<T: Element>(
        &mut self,
        name: &'static str,
        view: View<'a, T>,
        writes: bool,
    ) -> Result<Span<T>> {
        if view.allocation.is_none() || view.place().is_staging() {
            self.uncapturable = Some("work on a slice or on pinned memory");
        }
        self.add(name, view, writes, self.stream.device().0.computes_in(view.place()))
    }

    fn add<T: Element>(
        &mut self,
        name: &'static str,
        view: View<'a, T>,
        writes: bool,
        reachable: bool,
    ) -> Result<Span<T>> {
        if !reachable {
            let place = view.place().to_string();
            return Err(self.fail(ErrorKind::WrongDevice { operand: name, place }));
        }
        let start = view.span.address;
        let addresses = start..start + (view.len() * size_of::<T>()) as u64;
        // Borrows rule this out, but for buffers that wrap a caller's memory.
        let clash = self.operands[self.command_start..].iter().find(|other| {
            (writes || other.writes)
                && addresses.start.max(other.addresses.start)
                    < addresses.end.min(other.addresses.end)
        });
        if let Some(other) = clash {
            return Err(self.fail(ErrorKind::Overlap { first: other.name, second: name }));
        }
        self.operands.push(Operand { name, allocation: view.allocation, addresses, writes });
        Ok(view.span)
    }

    pub(super) fn accesses(&self) -> impl Iterator<Item = Access<'a>> + Clone {
        self.operands.iter().filter_map(|operand| {
            Some(Access { allocation: operand.allocation?, writes: operand.writes })
        })
    }
}

fn matrix_span<T: Element>(span: Span<T>, shape: Matrix<'_, T>) -> MatrixSpan<T> {
    /// Enough for any kernel to count a row as aligned.
    const ALIGNED: usize = 16;

    let (rows, cols, ld) = (shape.rows(), shape.cols(), shape.ld());
    // With no second row to reach, nothing bounds `ld`, and a kernel's offsets could overflow.
    let most = cols.checked_next_multiple_of(ALIGNED).filter(|_| rows <= 1 || cols == 0);
    MatrixSpan { span, rows, cols, ld: most.map_or(ld, |most| ld.min(most)) }
}
