//! A network as a function of parameters that a framework owns, in PyTorch's layout.
//!
//! Tables are read, and their gradients written, where the caller has them. The other parameters
//! have a layout of the device's own, so each pass packs them and unpacks their gradients.

use std::mem::swap;
use std::sync::Arc;

use super::backward::SavedPasses;
use super::{Mlp, MlpBuilder, Parameter};
use crate::backend::command::Layout;
use crate::{Buffer, Error, Matrix, MatrixMut, Precision, Result, Stream, View, ViewMut, ops};

/// The bytes that a table must start on a multiple of to be used in place: the widest load.
const TABLE_ALIGNMENT: usize = 64;

/// A network with no parameters of its own, for the Python package. This is no stable API.
pub struct Functional {
    /// Its buckets are empty, except while it has a tape's.
    mlp: Mlp,
}

/// What one forward pass keeps for its backward pass. A later forward pass can reuse the memory.
pub struct Tape {
    network: Arc<()>,
    saved: SavedPasses,
    /// Each bucket's values, and whether they are the caller's own.
    values: Vec<(Buffer<f32>, bool)>,
}

impl Functional {
    /// The network that `builder` describes, on `stream`'s device.
    pub fn new(builder: &MlpBuilder, stream: &Stream, precision: Precision) -> Result<Self> {
        let mut mlp = builder.build_blank(stream)?;
        (mlp.options.precision, mlp.options.keeps_encodings) = (precision, true);
        for bucket in &mut mlp.parameters.buckets {
            bucket.values = stream.zeros(0)?;
        }
        Ok(Self { mlp })
    }

    /// The names and shapes of the parameters, in the order that the passes take them.
    pub fn parameters(&self) -> &[Parameter] {
        self.mlp.parameters()
    }

    /// The numbers in a row of input, and of output.
    pub fn widths(&self) -> [usize; 2] {
        [self.mlp.inputs(), self.mlp.outputs()]
    }

    /// An empty tape.
    pub fn tape(&self, stream: &Stream) -> Result<Tape> {
        let values = self.mlp.parameters.buckets.iter().map(|_| Ok((stream.zeros(0)?, false)));
        Ok(Tape {
            network: self.mlp.parameters.identity.clone(),
            saved: SavedPasses::new(stream)?,
            values: values.collect::<Result<_>>()?,
        })
    }

    /// Gives `tape` the `parameters` for the passes that follow. Before a backward pass it needs
    /// `only_tables`, which their owner may have moved.
    ///
    /// # Safety
    /// The tape may keep [aliases](Buffer::alias) of them. Nothing writes those during its passes.
    pub unsafe fn bind(
        &self,
        stream: &Stream,
        tape: &mut Tape,
        parameters: &[Buffer<f32>],
        only_tables: bool,
    ) -> Result<()> {
        self.check(tape, parameters.iter().map(Some))?;
        let pairs = self.parameters().iter().zip(parameters);
        for (tensor, given) in pairs.filter(|(tensor, _)| !only_tables || self.is_table(tensor)) {
            let layout = self.mlp.parameters.buckets[tensor.bucket].packing.0;
            let (values, is_lent) = &mut tape.values[tensor.bucket];
            if self.is_used_in_place(tensor, given) {
                // Dropping the earlier alias would wait for its work.
                if !values.is_same(given) {
                    // SAFETY: passed on from the caller.
                    (*values, *is_lent) = (unsafe { given.alias(..) }?, true);
                }
                continue;
            }
            if *is_lent || values.is_empty() {
                (*values, *is_lent) = (stream.zeros(layout.len())?, false);
            }
            for Block { packed, plain, inputs, outputs } in blocks(layout, tensor.part) {
                let from = Matrix::strided(given.slice(plain..)?, outputs, inputs, inputs)?;
                let to = values.slice_mut(packed..)?;
                transpose(stream, from, MatrixMut::strided(to, inputs, outputs, layout.panel)?)?;
            }
        }
        Ok(())
    }

    /// [`Mlp::forward`] with the dropout of `seed`, or with no seed [`Mlp::predict`].
    pub fn forward(
        &mut self,
        stream: &Stream,
        tape: &mut Tape,
        seed: Option<u64>,
        input: View<'_, f32>,
        output: ViewMut<'_, f32>,
    ) -> Result<()> {
        self.with_tape(tape, |mlp| {
            let Some(seed) = seed else { return mlp.predict(stream, input, output) };
            mlp.seed = seed;
            mlp.seed_count.iter_mut().try_for_each(|count| stream.clear(count.view_mut()))?;
            mlp.forward(stream, input, output)
        })
    }

    /// Continues `tape`'s forward pass, and overwrites the `gradients` that are given.
    pub fn backward(
        &mut self,
        stream: &Stream,
        tape: &mut Tape,
        output_gradient: View<'_, f32>,
        input_gradient: Option<ViewMut<'_, f32>>,
        gradients: &mut [Option<Buffer<f32>>],
    ) -> Result<()> {
        self.check(tape, gradients.iter().map(Option::as_ref))?;
        let mut lent = Vec::new();
        for (index, gradient) in gradients.iter().enumerate() {
            let tensor = &self.parameters()[index];
            if gradient.as_ref().is_some_and(|it| self.is_used_in_place(tensor, it)) {
                lent.push((index, tensor.bucket));
            }
            let settings = tensor.settings().frozen(gradient.is_none());
            if self.mlp.parameters.set_settings(index, settings) {
                self.mlp.passes.clear();
            }
        }
        self.with_tape(tape, |mlp| {
            let mut exchange = |mlp: &mut Mlp| {
                for &(index, bucket) in &lent {
                    swap(&mut mlp.parameters.buckets[bucket].gradient, &mut gradients[index]);
                }
            };
            exchange(mlp);
            let result = match input_gradient {
                Some(gradient) => mlp.backward_to_input(stream, output_gradient, gradient),
                None => mlp.backward(stream, output_gradient),
            };
            exchange(mlp);
            result
        })?;
        for (index, (tensor, gradient)) in self.parameters().iter().zip(gradients).enumerate() {
            let bucket = &self.mlp.parameters.buckets[tensor.bucket];
            let (Some(found), Some(gradient)) = (&bucket.gradient, gradient) else { continue };
            if lent.contains(&(index, tensor.bucket)) {
                continue;
            }
            let layout = bucket.packing.0;
            for Block { packed, plain, inputs, outputs } in blocks(layout, tensor.part) {
                let from = Matrix::strided(found.slice(packed..)?, inputs, outputs, layout.panel)?;
                let to = MatrixMut::strided(gradient.slice_mut(plain..)?, outputs, inputs, inputs)?;
                transpose(stream, from, to)?;
            }
        }
        Ok(())
    }

    fn is_table(&self, tensor: &Parameter) -> bool {
        self.mlp.parameters.buckets[tensor.bucket].node < self.mlp.architecture.encoders().len()
    }

    fn is_used_in_place(&self, tensor: &Parameter, buffer: &Buffer<f32>) -> bool {
        self.is_table(tensor) && buffer.as_ptr().addr().is_multiple_of(TABLE_ALIGNMENT)
    }

    /// Fails unless `tape` is this network's, and `buffers` are as long as its parameters.
    fn check<'a>(
        &self,
        tape: &Tape,
        buffers: impl ExactSizeIterator<Item = Option<&'a Buffer<f32>>>,
    ) -> Result<()> {
        let fits = |(buffer, tensor): (Option<&Buffer<f32>>, &Parameter)| {
            buffer.is_none_or(|buffer| buffer.len() == tensor.tensor.len())
        };
        if buffers.len() != self.parameters().len() || !buffers.zip(self.parameters()).all(fits) {
            return Err(Error::invalid("the tensors do not have the parameters' shapes"));
        }
        self.check_tape(tape)
    }

    fn check_tape(&self, tape: &Tape) -> Result<()> {
        match Arc::ptr_eq(&tape.network, &self.mlp.parameters.identity) {
            true => Ok(()),
            false => Err(Error::invalid("the tape is another network's")),
        }
    }

    /// Runs `work` on the network with `tape`'s parameters and activations.
    fn with_tape(
        &mut self,
        tape: &mut Tape,
        work: impl FnOnce(&mut Mlp) -> Result<()>,
    ) -> Result<()> {
        self.check_tape(tape)?;
        if tape.values.iter().any(|(values, _)| values.is_empty()) {
            return Err(Error::invalid("the tape has no parameters; bind them first"));
        }
        let mut exchange = |mlp: &mut Mlp| {
            swap(&mut mlp.saved, &mut tape.saved);
            let pairs = mlp.parameters.buckets.iter_mut().zip(&mut tape.values);
            pairs.for_each(|(bucket, (values, _))| swap(&mut bucket.values, values));
        };
        exchange(&mut self.mlp);
        let result = work(&mut self.mlp);
        exchange(&mut self.mlp);
        result
    }
}

/// The part of a tensor that lies in one panel: `inputs` by `outputs` there, and transposed in PyTorch.
struct Block {
    /// Where it starts in the bucket, and in the tensor.
    packed: usize,
    plain: usize,
    inputs: usize,
    outputs: usize,
}

/// The blocks of a bucket's weight, which is `part` 0, or of its bias.
fn blocks(layout: Layout, part: usize) -> impl Iterator<Item = Block> {
    let (first_input, inputs) = if part == 0 { (0, layout.inputs) } else { (layout.inputs, 1) };
    (0..layout.outputs).step_by(layout.panel).map(move |first| Block {
        packed: layout.index(first_input, first),
        plain: first * inputs,
        inputs,
        outputs: layout.panel.min(layout.outputs - first),
    })
}

/// [`ops::transpose`], but a plain copy for a contiguous vector.
fn transpose(stream: &Stream, from: Matrix<'_, f32>, to: MatrixMut<'_, f32>) -> Result<()> {
    let len = from.rows().max(from.cols());
    match [from.view.len(), to.0.view.len()] == [len; 2] {
        true => stream.copy(from.view, ViewMut(to.0.view)),
        false => ops::transpose(stream, from, to),
    }
}
