//! The named tensors that a network learns. Optimizers, all-reduce and checkpoints see only these.

use std::ops::Range;
use std::sync::Arc;

use warpmill_formulas::TensorRule;

use super::{Architecture, NodeKind, NodeName, TensorShape};
use crate::backend::command::Layout;
use crate::backend::vec_of;
use crate::{Buffer, Error, Result, Stream, View};

/// A value for each of a network's tensors, in their order and in PyTorch's layout.
pub(crate) type HostTensors = Arc<[Vec<f32>]>;

/// One tensor that an [`Mlp`](super::Mlp) learns.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub(crate) tensor: TensorShape,
    settings: ParameterSettings,
    pub(super) bucket: usize,
    /// 0 for its bucket's weight, 1 for the bias.
    pub(super) part: usize,
}

/// How optimizers treat one [`Parameter`]. Files do not keep this.
///
/// ```
/// use warpmill::{Activation, Device, Mlp, ParameterSettings};
///
/// let mlp = Mlp::builder(4).dense(8, Activation::Relu).dense(1, Activation::Identity);
/// let mut mlp = mlp.build(&Device::best()?.stream()?)?;
/// mlp.set_parameter_settings("0.weight", ParameterSettings::new().frozen(true))?;
/// let bias = ParameterSettings::new().weight_decay(false).rate_factor(0.1);
/// mlp.set_parameter_settings("2.bias", bias)?;
/// # Ok::<(), warpmill::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct ParameterSettings {
    /// Whether it stays as it is. Its gradient is then zero, and so counts for nothing in clipping.
    pub frozen: bool,
    /// Whether the optimizer's weight decay applies to it.
    pub weight_decay: bool,
    /// What the learning rate is multiplied by.
    pub rate_factor: f32,
    /// For an encoding's table: whether a value whose gradient is zero, and its moments, stay as
    /// they are. A fused step then costs the same however large the table is.
    pub sparse: bool,
}

pub(crate) struct Parameters {
    tensors: Vec<Parameter>,
    pub buckets: Vec<Bucket>,
    /// Tells this store from every other, copies included, for as long as anyone asks.
    pub identity: Arc<()>,
    /// Whether its values came from a file or another network.
    pub is_restored: bool,
}

/// A node's weight and bias, which share a buffer so that one kernel can update both.
pub(crate) struct Bucket {
    pub(super) node: usize,
    pub owner: NodeName,
    pub packing: Packing,
    pub values: Buffer<f32>,
    /// Made by the first pass that stores one.
    pub gradient: Option<Buffer<f32>>,
    tensors: Range<usize>,
}

/// How a bucket's tensors lie in a buffer: their values, their gradient or a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Packing(pub Layout);

impl Parameter {
    /// Its name, here and in files: `0.weight`, `0.bias`, `2.weight` and so on.
    pub fn name(&self) -> &str {
        &self.tensor.name
    }

    /// Its shape as PyTorch has it: outputs by inputs for a dense layer's weight.
    pub fn shape(&self) -> &[usize] {
        &self.tensor.shape
    }

    /// How optimizers treat it.
    pub fn settings(&self) -> ParameterSettings {
        self.settings
    }
}

impl ParameterSettings {
    /// Trained at the optimizer's own rate and weight decay.
    pub const fn new() -> Self {
        Self { frozen: false, weight_decay: true, rate_factor: 1.0, sparse: false }
    }

    /// Sets [`frozen`](field@Self::frozen).
    pub const fn frozen(self, frozen: bool) -> Self {
        Self { frozen, ..self }
    }

    /// Sets [`weight_decay`](field@Self::weight_decay).
    pub const fn weight_decay(self, weight_decay: bool) -> Self {
        Self { weight_decay, ..self }
    }

    /// Sets [`rate_factor`](field@Self::rate_factor).
    pub const fn rate_factor(self, rate_factor: f32) -> Self {
        Self { rate_factor, ..self }
    }

    /// Sets [`sparse`](field@Self::sparse).
    pub const fn sparse(self, sparse: bool) -> Self {
        Self { sparse, ..self }
    }

    pub(crate) fn rule(self) -> TensorRule {
        let Self { frozen, weight_decay, rate_factor, sparse } = self;
        TensorRule { rate_factor, decay_factor: f32::from(weight_decay), frozen, sparse }
    }
}

impl Default for ParameterSettings {
    fn default() -> Self {
        Self::new()
    }
}

impl Parameters {
    pub const NO_GRADIENT: &str = "the network has no gradient; call `backward` first";

    pub(super) fn zeros(stream: &Stream, architecture: &Architecture) -> Result<Self> {
        let (mut tensors, mut buckets) = (Vec::new(), Vec::new());
        for (node, kind) in architecture.nodes().iter().map(|node| node.kind).enumerate() {
            let (first, bucket, settings) = (tensors.len(), buckets.len(), Default::default());
            let own = architecture.tensors_of(node).enumerate();
            tensors.extend(own.map(|(part, tensor)| Parameter { tensor, settings, bucket, part }));
            let (inputs, bias) = (architecture.width(node), tensors.len() - first == 2);
            let layout = match kind {
                _ if tensors.len() == first => continue,
                NodeKind::Dense { outputs, .. } => stream.device().0.layout(inputs, outputs, bias),
                NodeKind::Encode(_) => Packing::flat(tensors[first].tensor.len()).0,
                _ => Layout::vector(inputs, bias),
            };
            buckets.push(Bucket {
                node,
                owner: architecture.name(node),
                packing: Packing(layout),
                values: stream.zeros(layout.len())?.tracked(),
                gradient: None,
                tensors: first..tensors.len(),
            });
        }
        Ok(Self { tensors, buckets, identity: Arc::default(), is_restored: false })
    }

    pub fn tensors(&self) -> &[Parameter] {
        &self.tensors
    }

    pub fn packings(&self) -> Vec<Packing> {
        self.buckets.iter().map(|bucket| bucket.packing).collect()
    }

    pub(super) fn find(&self, name: &str) -> Result<usize> {
        self.tensors.iter().position(|tensor| tensor.name() == name).ok_or_else(|| {
            let [first, last] = [0, self.tensors.len() - 1].map(|at| self.tensors[at].name());
            Error::invalid(format!(
                "there is no parameter {name:?}: they are {first:?} to {last:?}"
            ))
        })
    }

    /// The bucket that holds the parameters of the node numbered `node`, if it has any.
    pub(super) fn bucket_of(&self, node: usize) -> Option<usize> {
        self.buckets.binary_search_by_key(&node, |bucket| bucket.node).ok()
    }

    /// How a bucket's weight and bias are updated. A missing bias is as the weight.
    pub fn rules(&self, bucket: usize) -> [TensorRule; 2] {
        let Range { start, end } = self.buckets[bucket].tensors;
        [start, end - 1].map(|tensor| self.tensors[tensor].settings.rule())
    }

    /// Whether any of a bucket's tensors is not frozen.
    pub fn trains(&self, bucket: usize) -> bool {
        self.rules(bucket).iter().any(|rule| !rule.frozen)
    }

    /// Says whether that froze or unfroze the tensor, which leaves its bucket with no gradient.
    pub(super) fn set_settings(&mut self, tensor: usize, settings: ParameterSettings) -> bool {
        let tensor = &mut self.tensors[tensor];
        let changed = std::mem::replace(&mut tensor.settings, settings).frozen != settings.frozen;
        if changed {
            self.buckets[tensor.bucket].gradient = None;
        }
        changed
    }

    /// Gives every bucket that trains room for a gradient.
    pub fn reserve_gradients(&mut self, stream: &Stream) -> Result<()> {
        for index in 0..self.buckets.len() {
            if self.trains(index) && self.buckets[index].gradient.is_none() {
                let bucket = &mut self.buckets[index];
                bucket.gradient = Some(stream.zeros(bucket.values.len())?.tracked());
            }
        }
        Ok(())
    }

    pub fn read(&self, stream: &Stream) -> Result<HostTensors> {
        Packing::read_all(stream, self.buckets.iter().map(|it| (it.packing, it.values.view())))
    }

    /// `tensors` have this store's shapes.
    pub fn write(&mut self, stream: &Stream, tensors: &[Vec<f32>]) -> Result<()> {
        self.is_restored = true;
        let buffers = self.buckets.iter_mut().map(|bucket| (bucket.packing, &mut bucket.values));
        Packing::write_all(stream, buffers, tensors)
    }

    /// Replaces a bucket's weight and bias, which have their shapes, or else become zeros.
    pub(super) fn write_bucket(
        &mut self,
        stream: &Stream,
        bucket: usize,
        parts: [Option<&[f32]>; 2],
    ) -> Result<()> {
        let Bucket { packing, values, .. } = &mut self.buckets[bucket];
        stream.copy(&packing.pack(parts)?, values)
    }
}

impl Packing {
    /// One tensor of `len` elements, as it is.
    pub fn flat(len: usize) -> Self {
        Self(Layout { inputs: 1, outputs: len, panel: len.max(1), bias: false })
    }

    /// The tensors in all of `buffers`, in turn.
    pub fn read_all<'a>(
        stream: &Stream,
        buffers: impl Iterator<Item = (Self, View<'a, f32>)>,
    ) -> Result<HostTensors> {
        let mut tensors = Vec::new();
        for (packing, buffer) in buffers {
            tensors.extend(packing.read(stream, buffer)?);
        }
        Ok(tensors.into())
    }

    /// Fills `buffers` from `tensors`, which have their shapes.
    pub fn write_all<'a>(
        stream: &Stream,
        buffers: impl Iterator<Item = (Self, &'a mut Buffer<f32>)>,
        tensors: &[Vec<f32>],
    ) -> Result<()> {
        let mut tensors = tensors.iter().map(Vec::as_slice);
        for (packing, buffer) in buffers {
            let parts = [tensors.next(), packing.0.bias.then(|| tensors.next()).flatten()];
            stream.copy(&packing.pack(parts)?, buffer)?;
        }
        Ok(())
    }

    /// The weight in `buffer`, and the bias if there is one.
    pub(super) fn read(self, stream: &Stream, buffer: View<'_, f32>) -> Result<Vec<Vec<f32>>> {
        let (packed, Layout { inputs, outputs, panel, bias }) = (stream.download(buffer)?, self.0);
        let mut weight = vec_of(std::iter::repeat_n(0.0, inputs * outputs))?;
        for (output, row) in weight.chunks_mut(inputs).enumerate() {
            let column = packed[self.0.index(0, output)..].iter().step_by(panel);
            row.iter_mut().zip(column).for_each(|(slot, value)| *slot = *value);
        }
        let biases = (0..outputs).map(|output| packed[self.0.index(inputs, output)]);
        Ok([weight].into_iter().chain(bias.then(|| vec_of(biases)).transpose()?).collect())
    }

    fn pack(self, [weight, bias]: [Option<&[f32]>; 2]) -> Result<Vec<f32>> {
        let Layout { inputs, panel, .. } = self.0;
        let mut packed = vec_of(std::iter::repeat_n(0.0, self.0.len()))?;
        for (output, row) in weight.unwrap_or_default().chunks(inputs).enumerate() {
            let column = packed[self.0.index(0, output)..].iter_mut().step_by(panel);
            column.zip(row).for_each(|(slot, value)| *slot = *value);
        }
        for (output, value) in bias.unwrap_or_default().iter().enumerate() {
            packed[self.0.index(inputs, output)] = *value;
        }
        Ok(packed)
    }
}
