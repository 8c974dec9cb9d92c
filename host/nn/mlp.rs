//! A network on a device.

use std::fmt;

use warpmill_formulas::random::Sequence;

use super::backward::SavedPasses;
use super::program::Options;
use super::{Architecture, Layer, Node, Parameters, Pass, Purpose, Sample};
use crate::backend::command::SeedCounter;
use crate::stream::ListOperation;
use crate::{Buffer, Device, Error, Precision, Result, Stream, View, ViewMut};

/// A multilayer perceptron of any depth and widths, on one device: a list of [`Node`]s.
///
/// A batch is its rows one after another. The first pass over a larger batch than before allocates
/// room for it; later ones allocate nothing. [`Optimizer::train_step`](crate::Optimizer::train_step)
/// and [`Trainer`](crate::Trainer) run the four steps below fused.
///
/// ```
/// use warpmill::{Activation, Device, Loss, Mlp, Scorer, Sgd};
///
/// let stream = Device::best()?.stream()?;
/// let mut mlp = Mlp::builder(2)
///     .dense(16, Activation::Tanh)
///     .dense(2, Activation::Identity)
///     .build(&stream)?;
/// let x = stream.upload(&[0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0])?;
/// let xor = stream.upload(&[0u32, 1, 1, 0])?;
/// let (mut logits, mut gradient) = (stream.zeros(8)?, stream.zeros(8)?);
/// let (mut scorer, mut sgd) = (Scorer::new(Loss::CrossEntropy), Sgd::new(0.3).momentum(0.9));
/// for _ in 0..200 {
///     mlp.forward(&stream, &x, &mut logits)?;
///     scorer.gradient(&stream, logits.matrix(4, 2)?, &xor, &mut gradient)?;
///     mlp.backward(&stream, &gradient)?;
///     sgd.step(&stream, &mut mlp)?;
/// }
/// mlp.predict(&stream, &x, &mut logits)?;
/// let logits = stream.download(&logits)?;
/// assert!(logits[0] > logits[1] && logits[2] < logits[3]);
/// # Ok::<(), warpmill::Error>(())
/// ```
pub struct Mlp {
    pub(crate) architecture: Architecture,
    pub(crate) parameters: Parameters,
    device: Device,
    pub(super) options: Options,
    pub(super) seed: u64,
    /// The training passes so far, which gives each new dropout masks, replayed or not. It is `None`
    /// if no node has dropout.
    pub(super) seed_count: Option<Buffer<u64>>,
    /// One for each purpose so far, but [`Purpose::Forward`]. Each run is one operation and leaves
    /// nothing in them, so graphs can share them with direct calls.
    pub(super) passes: Vec<Pass>,
    pub(super) saved: SavedPasses,
    pub(crate) sample: Option<Sample>,
    pub(crate) preprocessing: Option<String>,
}

impl Mlp {
    pub(crate) fn blank(stream: &Stream, architecture: Architecture, seed: u64) -> Result<Self> {
        Ok(Self {
            parameters: Parameters::zeros(stream, &architecture)?,
            seed_count: architecture.has_dropout().then(|| stream.zeros(1)).transpose()?,
            architecture,
            device: stream.device().clone(),
            options: Options::default(),
            seed,
            passes: Vec::new(),
            saved: SavedPasses::new(stream)?,
            sample: None,
            preprocessing: None,
        })
    }

    /// The nodes, from input to output.
    pub fn nodes(&self) -> &[Node] {
        self.architecture.nodes()
    }

    /// The dense layers among the nodes. There is at least one.
    pub fn layers(&self) -> &[Layer] {
        self.architecture.layers()
    }

    /// The numbers in a row of input.
    pub fn inputs(&self) -> usize {
        self.architecture.inputs()
    }

    /// The numbers in a row of output.
    pub fn outputs(&self) -> usize {
        self.architecture.outputs()
    }

    /// The device that holds the weights.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// How the factors of the matrix products are rounded.
    pub fn precision(&self) -> Precision {
        self.options.precision
    }

    /// Changes that rounding. The weights stay `f32`.
    pub fn set_precision(&mut self, precision: Precision) {
        self.options.precision = precision;
    }

    /// Keeps the network and its copies off the whole-network kernels, to test or time the others.
    #[doc(hidden)]
    pub fn force_layer_path(&mut self) {
        self.options.layer_path = true;
    }

    /// The same network, weights and settings on `stream`'s device, which may be another one.
    pub fn copy_to(&self, stream: &Stream) -> Result<Self> {
        let ours = self.device.stream()?;
        let mut copy = Self::blank(stream, self.architecture.clone(), self.seed)?;
        copy.parameters.write(stream, &self.parameters.read(&ours)?)?;
        for (index, tensor) in self.parameters.tensors().iter().enumerate() {
            copy.parameters.set_settings(index, tensor.settings());
        }
        copy.preprocessing.clone_from(&self.preprocessing);
        let count = self.seed_count.as_ref().map(|count| stream.upload(&ours.download(count)?));
        Ok(Self { options: self.options, seed_count: count.transpose()?, ..copy })
    }

    /// Readies the pass for `purpose` to take `rows`, and gives its number for [`Self::pass`].
    pub(crate) fn reserve(
        &mut self,
        stream: &Stream,
        purpose: Purpose,
        rows: usize,
    ) -> Result<usize> {
        self.reserve_with(stream, purpose, self.options, rows)
    }

    pub(super) fn reserve_with(
        &mut self,
        stream: &Stream,
        purpose: Purpose,
        options: Options,
        rows: usize,
    ) -> Result<usize> {
        let is_wanted =
            |pass: &Pass| (pass.program.purpose, pass.program.options) == (purpose, options);
        let index = self.passes.iter().position(is_wanted).unwrap_or_else(|| {
            self.passes.push(Pass::with_options(self, purpose, options));
            self.passes.len() - 1
        });
        if purpose.stores_gradients() {
            self.parameters.reserve_gradients(stream)?;
        }
        self.passes[index].reserve(stream, rows).map(|()| index)
    }

    pub(crate) fn pass(&self, index: usize) -> &Pass {
        &self.passes[index]
    }

    /// What counts this network's training passes, if it has dropout. The caller has `&mut self`.
    pub(crate) fn describe_seeds<'a>(
        &'a self,
        operation: &mut ListOperation<'a>,
    ) -> Result<Option<SeedCounter>> {
        let Some(count) = &self.seed_count else { return Ok(None) };
        // Random streams 0 to layers - 1 seeded the weights, so dropout takes the last one.
        let seeds = Sequence::new(self.seed).branch(u64::MAX);
        let count = operation.write("the network", ViewMut(count.view()))?;
        Ok(Some(SeedCounter { seeds, count }))
    }

    /// Fails unless `stream` can reach the weights, before anything is allocated on it.
    pub(crate) fn check_device(&self, stream: &Stream, name: &'static str) -> Result<()> {
        let weights = self.parameters.buckets[0].values.view();
        stream.operation(name).read("the network", weights).map(drop)
    }

    /// Checks a pass's input and any output before any of it runs, and gives their number of rows.
    pub(crate) fn count_rows(
        &self,
        stream: &Stream,
        name: &'static str,
        input: View<'_, f32>,
        output: Option<&mut ViewMut<'_, f32>>,
    ) -> Result<usize> {
        let mut check = stream.operation(name);
        let (inputs, outputs, rows) = (self.inputs(), self.outputs(), input.len() / self.inputs());
        let has = |name, len| format!("`{name}` has {len} elements");
        if !input.len().is_multiple_of(inputs) {
            let reads = format!("the network reads rows of {inputs}");
            return Err(check.fail(Error::shape(reads, has("input", input.len()))));
        }
        if let Some(output) =
            output.as_ref().filter(|it| rows.checked_mul(outputs) != Some(it.len()))
        {
            let writes = format!("the network writes {rows} rows of {outputs}");
            return Err(check.fail(Error::shape(writes, has("output", output.len()))));
        }
        self.check_device(stream, name)?;
        check.read("input", input)?;
        output.map(|output| check.write("output", output.reborrow())).transpose()?;
        Ok(rows)
    }
}

impl fmt::Debug for Mlp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {}", self.inputs())?;
        self.layers().iter().try_for_each(|layer| write!(f, "-{}", layer.outputs))?;
        write!(f, " network on {}", self.device)
    }
}
