//! `forward` and `backward` as separate calls, and the activations that wait between them.

use std::sync::Arc;

use warpmill_formulas::Step;

use super::{Mlp, Operands, Pass, Purpose, Sink, StepOperand, UpdateOperands};
use crate::backend::command::Advance;
use crate::stream::CommandList;
use crate::{Buffer, Error, Matrix, MatrixMut, Result, Stream, View, ViewMut};

const NO_BATCH: &str = "there is no batch; call `forward` first";
const OTHER_BATCH: &str = "its forward pass is no longer the last one; replay or call that first";
const STALE_BATCH: &str = "the weights have changed since the forward pass; call `forward` again";

/// The activations of the last direct call to `forward`, and of each one that a graph holds.
///
/// A graph has its own, so that replaying it cannot spoil another thread's batch.
pub(super) struct SavedPasses {
    /// In the order of their calls.
    passes: Vec<SavedPass>,
    /// Empty. Every forward pass writes it, just before its own marker.
    any_marker: Buffer<u8>,
}

struct SavedPass {
    pass: Pass,
    rows: usize,
    captured: bool,
    /// Has the seed of its dropout, if there is any.
    step: Option<Buffer<Step>>,
    /// Empty, and written by the pass with these rows, which tells when that last ran.
    marker: Buffer<u8>,
}

/// A backward pass whose operands are checked and whose memory is ready.
pub(crate) struct Backward<'a> {
    pass: usize,
    saved: usize,
    output_gradient: Matrix<'a, f32>,
    input_gradient: Option<MatrixMut<'a, f32>>,
}

impl Mlp {
    /// Computes `output` as training does, with dropout, and keeps what [`Self::backward`] needs.
    pub fn forward<'a>(
        &mut self,
        stream: &Stream,
        input: impl Into<View<'a, f32>>,
        output: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (input, mut output) = (input.into(), output.into());
        let rows = self.count_rows(stream, "forward", input, Some(&mut output))?;
        let pass = self.saved.take_reusable(stream);
        let saved = self.saved_pass(stream, pass, rows)?;
        self.saved.passes.push(saved);

        let SavedPasses { passes, any_marker } = &self.saved;
        let saved = &passes[passes.len() - 1];
        let step = saved.step.as_ref().map(Buffer::view);
        let mut list = stream.command_list("forward");
        if let Some(step) = step {
            list.push(|operation| {
                let (seed, step) = (self.describe_seeds(operation)?, ViewMut(step));
                Ok(Advance { optimizer: None, seed, step: operation.write("step", step)? })
            })?;
        }
        let operands = Operands {
            input: Some(Matrix::new(input, rows, self.inputs())?),
            output: Some(MatrixMut::new(output, rows, self.outputs())?),
            step: StepOperand(step),
            ..Operands::new(self, rows)
        };
        saved.pass.describe(&mut list, &operands)?;
        list.mark(any_marker)?;
        list.mark(&saved.marker)?;
        list.submit()
    }

    /// Replaces every parameter's gradient, given the loss's gradient with respect to the output
    /// of the last [`Self::forward`] that was called, or that this thread replayed since.
    ///
    /// It is an error if the weights have changed in between.
    pub fn backward<'a>(
        &mut self,
        stream: &Stream,
        output_gradient: impl Into<View<'a, f32>>,
    ) -> Result<()> {
        self.run_backward(stream, Sink::Store, output_gradient.into(), None)
    }

    /// Like [`Self::backward`], and also writes the loss's gradient with respect to the input.
    pub fn backward_to_input<'a>(
        &mut self,
        stream: &Stream,
        output_gradient: impl Into<View<'a, f32>>,
        input_gradient: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        self.run_backward(stream, Sink::Store, output_gradient.into(), Some(input_gradient.into()))
    }

    /// Like [`Self::backward`], but adds to the parameters' gradients. Start a sum with that, or
    /// with [`Self::clear_gradients`].
    pub fn accumulate<'a>(
        &mut self,
        stream: &Stream,
        output_gradient: impl Into<View<'a, f32>>,
    ) -> Result<()> {
        self.run_backward(stream, Sink::Accumulate, output_gradient.into(), None)
    }

    /// Like [`Self::accumulate`], and also overwrites `input_gradient`.
    pub fn accumulate_to_input<'a>(
        &mut self,
        stream: &Stream,
        output_gradient: impl Into<View<'a, f32>>,
        input_gradient: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let input_gradient = Some(input_gradient.into());
        self.run_backward(stream, Sink::Accumulate, output_gradient.into(), input_gradient)
    }

    /// Finds the forward pass to continue, and checks the operands against it.
    pub(crate) fn prepare_backward<'a>(
        &mut self,
        stream: &Stream,
        sink: Sink,
        output_gradient: View<'a, f32>,
        mut input_gradient: Option<ViewMut<'a, f32>>,
    ) -> Result<Backward<'a>> {
        let mut check = stream.operation("backward");
        let saved = self.saved.last(stream).ok_or_else(|| check.fail(Error::invalid(NO_BATCH)))?;
        let (rows, inputs, outputs) =
            (self.saved.passes[saved].rows, self.inputs(), self.outputs());
        check
            .same_length(("output", rows * outputs), ("output_gradient", output_gradient.len()))?;
        check.read("output_gradient", output_gradient)?;
        if let Some(gradient) = &mut input_gradient {
            check.same_length(("input", rows * inputs), ("input_gradient", gradient.len()))?;
            check.write("input_gradient", gradient.reborrow())?;
        }
        drop(check);
        self.check_device(stream, "backward")?;
        let purpose = Purpose::Backward { sink, to_input: input_gradient.is_some() };
        let options = self.saved.passes[saved].pass.program.options;
        Ok(Backward {
            pass: self.reserve_with(stream, purpose, options, rows)?,
            saved,
            output_gradient: Matrix::new(output_gradient, rows, outputs)?,
            input_gradient: input_gradient
                .map(|it| MatrixMut::new(it, rows, inputs))
                .transpose()?,
        })
    }

    /// Adds `backward` to `list`. The caller has `&mut self`, and any `update` to itself.
    pub(crate) fn describe_backward<'a>(
        &'a self,
        list: &mut CommandList<'a>,
        backward: Backward<'a>,
        update: Option<(UpdateOperands<'a>, StepOperand<'a>)>,
    ) -> Result<()> {
        let SavedPass { pass: forward, rows, marker, step, .. } =
            &self.saved.passes[backward.saved];
        list.require_written(marker, NO_BATCH);
        if list.is_captured() {
            list.require_order(&self.saved.any_marker, marker, OTHER_BATCH);
        }
        for bucket in &self.parameters.buckets {
            list.require_order(&bucket.values, marker, STALE_BATCH);
        }
        let operands = Operands {
            output_gradient: Some(backward.output_gradient),
            input_gradient: backward.input_gradient,
            saved: Some((forward, StepOperand(step.as_ref().map(Buffer::view)))),
            update: update.map(|(update, _)| update),
            step: update.map(|(_, step)| step).unwrap_or_default(),
            ..Operands::new(self, *rows)
        };
        self.pass(backward.pass).describe(list, &operands)
    }

    fn run_backward<'a>(
        &mut self,
        stream: &Stream,
        sink: Sink,
        output_gradient: View<'a, f32>,
        input_gradient: Option<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let backward = self.prepare_backward(stream, sink, output_gradient, input_gradient)?;
        let mut list = stream.command_list("backward");
        self.describe_backward(&mut list, backward, None)?;
        list.submit()
    }

    /// `reused`, or a new one, ready for `rows`.
    fn saved_pass(
        &self,
        stream: &Stream,
        reused: Option<SavedPass>,
        rows: usize,
    ) -> Result<SavedPass> {
        let (mut pass, step) = match reused.filter(|it| it.pass.program.options == self.options) {
            Some(saved) if saved.rows == rows => return Ok(saved),
            Some(saved) => (saved.pass, saved.step),
            None => {
                let step = self.architecture.has_dropout().then(|| stream.zeros(1));
                (Pass::new(self, Purpose::Forward), step.transpose()?)
            }
        };
        pass.reserve(stream, rows)?;
        let (captured, marker) = (stream.is_capturing(), stream.marker()?);
        Ok(SavedPass { pass, rows, captured, step, marker })
    }
}

impl SavedPasses {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { passes: Vec::new(), any_marker: stream.marker()? })
    }

    /// Forgets the passes whose graphs are gone, and takes the one that a new pass may overwrite.
    fn take_reusable(&mut self, stream: &Stream) -> Option<SavedPass> {
        let capturing = stream.is_capturing();
        // A new capture may never run, so what ran last has to stay.
        let last = self.last_run().filter(|_| capturing);
        let mut indices = 0..;
        self.passes.retain(|saved| {
            let in_graph = Arc::strong_count(saved.marker.allocation()) > 1;
            indices.next() == last || !saved.captured || in_graph
        });
        let reusable = self.passes.iter().position(|saved| match capturing {
            true => stream.has_captured_write(&saved.marker),
            false => !saved.captured,
        });
        reusable.map(|index| self.passes.remove(index))
    }

    /// The pass that `backward` continues. A capture takes the last that was called, as nothing
    /// has to have run until it is replayed.
    fn last(&self, stream: &Stream) -> Option<usize> {
        if stream.is_capturing() { self.passes.len().checked_sub(1) } else { self.last_run() }
    }

    fn last_run(&self) -> Option<usize> {
        let times = self.passes.iter().enumerate().filter_map(|(index, saved)| {
            let stamp = &saved.marker.allocation().stamp;
            Some((stamp.time().filter(|_| !saved.captured || stamp.is_ours())?, index))
        });
        times.max().map(|(_, index)| index)
    }
}
